//! The network being built, and the means of adding to it.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use tch2trt_network::converter::{Arg, Args, Complex, Context, Converter, Outputs, Registry};
use tch2trt_network::{DType, Error as NetworkError, Layer, Network, Origin, Tensor, TensorId, TensorType};

use crate::frontend::Schema;
use crate::host::Data;
use crate::options::Options;
use crate::walk::stop::{Result, Stop};
use crate::walk::values::value::{Content, Value};

/// Up to this many elements, a broadcast constant is stored whole, because converters can do more with it.
const LARGEST_STORED_BROADCAST: usize = 1 << 12;

const COMPLEX_REFUSAL: &str =
    "it needs a complex tensor as a Python number, or in a branch or a loop that is decided only at run time";

/// Turns values into tensors and runs converters, on behalf of the node being walked.
pub(crate) struct Builder<'a> {
    registry: &'static Registry,
    options: &'a Options,
    network: Network,
    /// The node being walked.
    origin: Arc<Origin>,
    /// The first place where a Python float that is known only at run time became a tensor.
    narrowed_float: Option<Arc<Origin>>,
    /// The first operator whose result is f64 in PyTorch and f32 in the engine.
    narrowed_tensor: Option<Arc<Origin>>,
    /// The calls that gave a number of rows that depends on the data, by their results.
    shortenable: HashMap<TensorId, (&'static Converter, Args)>,
}

impl<'a> Builder<'a> {
    pub(crate) fn new(registry: &'static Registry, options: &'a Options) -> Self {
        Self {
            registry,
            options,
            network: Network::default(),
            origin: Origin::new("the model's inputs", "", None).into(),
            narrowed_float: None,
            narrowed_tensor: None,
            shortenable: HashMap::new(),
        }
    }

    pub(crate) fn options(&self) -> &'a Options {
        self.options
    }

    pub(crate) fn network(&self) -> &Network {
        &self.network
    }

    pub(crate) fn network_mut(&mut self) -> &mut Network {
        &mut self.network
    }

    pub(crate) fn into_network(self) -> Network {
        self.network
    }

    pub(crate) fn context(&mut self) -> Context<'_> {
        Context::new(&mut self.network)
            .preferring_plugins(self.options.plugins)
            .with_capacity(self.options.capacity.map(i64::from))
    }

    pub(crate) fn origin(&self) -> &Arc<Origin> {
        &self.origin
    }

    /// Attributes the layers and the errors that follow to `origin`.
    pub(crate) fn enter(&mut self, origin: Origin) {
        self.origin = origin.into();
        self.network.set_origin(self.origin.clone());
    }

    pub(crate) fn narrowed_float(&self) -> Option<&Origin> {
        self.narrowed_float.as_deref()
    }

    /// Notes that the engine computes in f32 what Python computes in f64.
    pub(crate) fn note_narrowed_float(&mut self) {
        self.narrowed_float.get_or_insert_with(|| self.origin.clone());
    }

    pub(crate) fn narrowed_tensor(&self) -> Option<&Origin> {
        self.narrowed_tensor.as_deref()
    }

    pub(crate) fn note_narrowed_tensor(&mut self) {
        self.narrowed_tensor.get_or_insert_with(|| self.origin.clone());
    }

    /// The two parts of a complex tensor or number, and `None` for anything else.
    pub(crate) fn complex(&mut self, value: &Value) -> Result<Option<Complex>> {
        let [real, imaginary] = match value {
            Value::Complex(real, imaginary) => {
                [self.context().cast(*real, DType::F32)?, self.context().cast(*imaginary, DType::F32)?]
            }
            Value::Tensor(tensor) if let Some([real, imaginary]) = tensor.content().parts()? => {
                [self.tensor(&real)?, self.tensor(&imaginary)?]
            }
            _ => return Ok(None),
        };
        Ok(Some(Complex { real, imaginary }))
    }

    /// A number as a tensor of rank 0.
    pub(crate) fn number(&mut self, value: &Value) -> Result<Tensor> {
        if matches!(value, Value::Float(real) if real.constant().is_none()) {
            self.note_narrowed_float();
        }
        let mut ctx = Context::new(&mut self.network);
        Ok(match value {
            Value::Bool(truth) if truth.constant().is_some() => ctx.cast(truth, DType::Bool)?,
            Value::Bool(truth) => ctx.greater(truth, 0)?,
            Value::Int(dim) => ctx.cast(dim, DType::I64)?,
            Value::Float(real) => ctx.real(real)?,
            Value::Number(tensor, _) => tensor.clone(),
            // This happens only after an obstacle, which is what will be reported.
            Value::Unknown => return Err(Stop::Invalid("a value is unknown".into())),
            other => return Err(Stop::unsupported(format!("it needs {} as a tensor", other.describe()))),
        })
    }

    /// The network's tensor for `content`. A constant or a size gets its layer only now.
    pub(crate) fn tensor(&mut self, content: &Content) -> Result<Tensor> {
        match content {
            Content::Network(tensor) | Content::Narrowed(tensor) => Ok(tensor.clone()),
            Content::Complex(_) => Err(Stop::unsupported(COMPLEX_REFUSAL)),
            Content::Known(_) if content.is_complex() => Err(Stop::unsupported(COMPLEX_REFUSAL)),
            Content::Known(known) => {
                let (value, node) = &**known;
                if let Some(tensor) = node.get() {
                    return Ok(tensor.clone());
                }
                let large = value.ty().filter(|_| value.numel() > LARGEST_STORED_BROADCAST);
                let stored = if large.is_some() { &value.without_broadcast()? } else { value };
                let is_double = stored.dtype() == Some(DType::F64) && !content.is_number();
                let stored = if is_double { &stored.to_dtype(DType::F32)? } else { stored };
                let mut tensor = self.network.add_one(Layer::Constant(stored.to_weights()?), &[])?;
                if let Some(ty) = large {
                    tensor = Context::new(&mut self.network).expand(&tensor, &ty.shape)?;
                }
                Ok(node.get_or_init(|| tensor).clone())
            }
            Content::Size(value, dtype) => {
                let number = self.number(value)?;
                // Python's floats are f64, which TensorRT lacks.
                let dtype = if dtype.is_float() { number.dtype() } else { *dtype };
                Ok(Context::new(&mut self.network).cast(number, dtype)?)
            }
            Content::Unknown => Err(Stop::Invalid("a tensor is unknown".into())),
        }
    }

    /// A value of the type that libtorch gave for a node that could not be converted.
    pub(crate) fn stand_in(&mut self, sample: &Data) -> Value {
        Value::of(sample, &mut |tensor| {
            let name = format!("#{}", self.network.inputs().len());
            let Some(TensorType { dtype, shape }) = Content::known(tensor).ty() else {
                return Value::of_content(Content::Unknown);
            };
            let dtype = if dtype == DType::F64 { DType::F32 } else { dtype };
            let input = self.network.add_input(&name, TensorType { dtype, shape });
            Value::of_content(match input.map(Content::Network) {
                Ok(part) if tensor.is_complex() => Content::Complex([part.clone(), part].into()),
                other => other.unwrap_or(Content::Unknown),
            })
        })
    }

    pub(crate) fn operator_converter(&self, schema: &Schema) -> Option<&'static Converter> {
        self.registry.find(&schema.functional_name(), &schema.overload)
    }

    /// The converter that takes the operator's place when an operand is complex.
    pub(crate) fn complex_converter(&self, schema: &Schema) -> Option<&'static Converter> {
        self.registry.find(&schema.functional_name().replace("aten::", "complex::"), &schema.overload)
    }

    /// The converter for a whole call. TorchScript prefixes Python's names, and numbers the copies of a class
    /// or a method.
    pub(crate) fn call_converter(&self, function: &str) -> Option<&'static Converter> {
        let parts =
            function.split('.').filter(|part| *part != "__torch__" && !part.starts_with("___torch_mangle_"));
        let name = parts.collect::<Vec<_>>().join(".");
        let class = name.trim_end_matches(|c: char| c.is_ascii_digit()).strip_suffix(".forward");
        self.registry.find(&name, "").or_else(|| self.registry.find(class?, ""))
    }

    pub(crate) fn run_converter(
        &mut self,
        converter: &Converter,
        args: &Args,
    ) -> Result<Outputs, NetworkError> {
        self.run_converter_within(self.options.capacity.map(i64::from), converter, args)
    }

    /// As [`Builder::run_converter`], with `capacity` as the limit of each count.
    pub(crate) fn run_converter_within(
        &mut self,
        capacity: Option<i64>,
        converter: &Converter,
        args: &Args,
    ) -> Result<Outputs, NetworkError> {
        let mut ctx = self.context().with_capacity(capacity);
        let panicked =
            |_| NetworkError::Invalid(format!("its converter, in `{}`, panicked", converter.module()));
        catch_unwind(AssertUnwindSafe(|| converter.convert(&mut ctx, args))).map_err(panicked)?
    }

    /// Remembers the call that made `result`, in case only its first rows are read.
    pub(crate) fn note_shortenable(&mut self, result: &Tensor, converter: &'static Converter, args: Args) {
        self.shortenable.insert(result.id(), (converter, args));
    }

    /// Converts the call that made `x` again, and lets it stop after `rows` rows if its converter reads `most_rows`.
    pub(crate) fn shorten(&mut self, x: &Tensor, rows: i64) -> Option<Tensor> {
        let (converter, mut args) = self.shortenable.get(&x.id())?.clone();
        args.push("most_rows", Arg::Int(rows.into()), false);
        let slicing = Origin::clone(&self.origin);
        self.enter(Origin::clone(&self.network.producer(x)?.origin));
        let outputs = self.run_converter(converter, &args);
        self.enter(slicing);
        outputs.ok()?.into_vec().pop()?
    }
}
