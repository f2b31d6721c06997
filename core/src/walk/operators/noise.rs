//! Random numbers, as inputs of the network.

use tch2trt_network::program::Distribution;
use tch2trt_network::{DType, Dim, Tensor, TensorType};

use crate::frontend::Operator;
use crate::host::Data;
use crate::walk::Walk;
use crate::walk::stop::{Result, Stop};
use crate::walk::values::schemas::argument;
use crate::walk::values::value::{Content, Value};

impl Walk<'_> {
    /// The result of a random operator.
    pub(super) fn draw(&mut self, operator: &Operator, inputs: &[Value]) -> Result<Value> {
        let schema = &operator.schema;
        let distribution = match schema.functional_name().trim_start_matches("aten::") {
            "rand" | "rand_like" | "uniform" | "multinomial" => Distribution::Uniform,
            "randn" | "randn_like" | "normal" | "normal_functional" => Distribution::Normal,
            _ => {
                return Err(Stop::unsupported(
                    "it is random, and an engine takes only uniform and normal noise",
                ));
            }
        };
        if self.regions.is_inside() {
            return Err(Stop::unsupported(
                "it is random, in a branch or a loop that is decided only at run time",
            ));
        }
        if let ("aten::multinomial", [weights, count, replacement, ..]) = (&*schema.name, inputs) {
            return self.multinomial(weights, count, replacement);
        }
        let counted = self.with_counts(operator, inputs)?;
        let inputs = counted.as_deref().unwrap_or(inputs);
        let given = |name: &str| argument(schema, inputs, name).filter(|value| !matches!(value, Value::None));
        let like = ["self", "mean", "std"].into_iter().filter_map(given).find_map(Value::tensor_type);
        let dtype = match given("dtype").and_then(Value::int) {
            Some(code) => DType::from_torch(code),
            None => Some(like.as_ref().map_or(DType::F32, |like| like.dtype)),
        };
        let Some(dtype) = dtype.filter(|_| !inputs.iter().any(Value::is_complex)) else {
            return Err(Stop::unsupported("it draws complex random numbers"));
        };
        let shape = match given("size") {
            Some(size) => sizes(size)?,
            None => self.broadcast_shape(&["self", "mean", "std"].map(given))?,
        };

        // The samples have PyTorch's own noise from here on.
        self.sampler.stop_probing();
        let mut noise = Value::of_content(Content::Network(self.standard_noise(distribution, &shape)?));
        let shift = given("mean").or(given("from"));
        let scale = match (given("to"), shift) {
            (Some(to), Some(from)) => Some(self.call_aten("sub", "float", &[to.clone(), from.clone()])?),
            _ => given("std").cloned(),
        };
        for (name, operand) in [("mul", scale.as_ref()), ("add", shift)] {
            if let Some(operand) = operand {
                noise = self.aten(name, "Tensor", &[noise, operand.clone()])?;
            }
        }
        self.aten("to", "dtype", &[noise, Value::of_int(dtype.to_torch())])
    }

    /// As in PyTorch, each weight is divided by an exponential draw, and the largest quotients win.
    fn multinomial(&mut self, weights: &Value, count: &Value, replacement: &Value) -> Result<Value> {
        let (Some(ty), Value::Int(draws)) = (weights.tensor_type(), count) else {
            return Err(Stop::unsupported("its number of samples depends on the data"));
        };
        let last = Value::of_int(-1);
        let mut shape = ty.shape;
        let mut weights =
            self.aten("to", "dtype", &[weights.clone(), Value::of_int(DType::F32.to_torch())])?;
        let is_repeated = *draws != 1 && matches!(replacement.known(), Some(Data::Bool(true)));
        if is_repeated {
            shape.insert(shape.len() - 1, draws.clone());
            weights = self.aten("unsqueeze", "", &[weights, Value::of_int(-2)])?;
        }
        self.sampler.stop_probing();
        let noise = Value::of_content(Content::Network(self.standard_noise(Distribution::Uniform, &shape)?));
        let logarithm = self.aten("log", "", &[noise])?;
        let exponential = self.aten("neg", "", &[logarithm])?;
        let quotients = self.aten("div", "Tensor", &[weights, exponential])?;
        if is_repeated {
            self.aten("argmax", "", &[quotients, last])
        } else {
            self.aten("topk", "", &[quotients, count.clone(), last])
        }
    }

    /// The shape that the tensors among `values` broadcast to.
    fn broadcast_shape(&mut self, values: &[Option<&Value>]) -> Result<Vec<Dim>> {
        let contents =
            values.iter().flatten().flat_map(|value| value.tensors()).map(|tensor| tensor.content());
        let tensors = contents.map(|content| self.builder.tensor(&content)).collect::<Result<Vec<_>>>()?;
        Ok(self.builder.context().broadcast_shape(&tensors.iter().collect::<Vec<_>>())?)
    }

    /// An input can have only fixed sizes and those of other inputs. For any other size it has the most that that
    /// can be, and the network takes the first part.
    fn standard_noise(&mut self, distribution: Distribution, shape: &[Dim]) -> Result<Tensor> {
        if !self.draws.begin() {
            return Ok(self.builder.context().full(shape, 0, DType::F32)?);
        }
        let held = |size: &Dim| match size.symbol() {
            Some(symbol) if !symbol.is_count => size.clone(),
            _ => size.bounds().1.into(),
        };
        let name = self.draws.free_name(self.builder.network());
        let ty = TensorType { dtype: DType::F32, shape: shape.iter().map(held).collect() };
        let input = self.builder.network_mut().add_input(&name, ty)?;
        self.draws.add(&name, distribution, input.clone());
        let mut ctx = self.builder.context();
        Ok(shape.iter().enumerate().try_fold(input, |x, (axis, size)| ctx.slice(&x, axis, 0, size, 1))?)
    }
}

fn sizes(list: &Value) -> Result<Vec<Dim>> {
    let size = |item| {
        if let Value::Int(size) = item { Ok(size) } else { Err(Stop::Invalid("a size is unknown".into())) }
    };
    list.leaves().into_iter().map(size).collect()
}
