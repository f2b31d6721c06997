//! The arguments of `forward` as the network's inputs, and its result as the network's outputs.

use std::rc::Rc;

use tch2trt_network::converter::Complex;
use tch2trt_network::program::{Key, ModelType, Structure};
use tch2trt_network::{DType, Origin, Scalar, Tensor};

use super::stop::{Result, Stop};
use super::values::value::{Content, Slot, TensorRef, Value};
use super::{Walk, arguments};
use crate::inputs::Inputs;
use crate::inputs::swappable::Chosen;
use crate::limits;

/// A tensor of the result, with the model's type for it if that is not its own.
type Output = (Tensor, Option<ModelType>);
/// The result, with the name of an output in place of each tensor.
pub(super) type NamedResult = Structure<(String, Option<ModelType>)>;

/// What a call begins with.
struct Arguments {
    /// Those of `forward`, without `self`.
    values: Vec<Value>,
    /// The memory of each input that is a tensor.
    inputs: Vec<Option<Rc<Slot>>>,
}

impl Walk<'_> {
    pub(super) fn forward(&mut self, inputs: &Inputs, swappable: &[Chosen]) -> Result<NamedResult> {
        let Arguments { values, inputs: tensors } = self.inputs(inputs)?;
        let containers = arguments::containers_in(&values);
        let model = self.model_with_inputs(swappable)?;
        let result = self.call_model(&model, values)?;
        let named = self.outputs(&result);
        self.may_keep_more = self.add_state_outputs(model)?;
        let named = named?;
        self.builder.enter(Origin::new("the model's arguments", "", None));
        let checked = self
            .add_written_inputs(inputs, &tensors)
            .and_then(|()| self.check_containers(inputs, &containers, &result));
        checked.map(|()| named)
    }

    fn call_model(&mut self, model: &Value, arguments: Vec<Value>) -> Result<Value> {
        let Value::Object(object) = model else { return Ok(Value::Unknown) };
        let hooks = &self.module.hooks;
        self.calls.enter_method(object);
        let result = hooks.call_around(
            &format!("{}.forward", object.class),
            model,
            arguments,
            |function, arguments| Ok(self.call(function, arguments)?.pop().unwrap_or(Value::None)),
        );
        self.calls.leave_method();
        result
    }

    fn outputs(&mut self, result: &Value) -> Result<NamedResult> {
        self.builder.enter(Origin::new("the model's result", "", None));
        let result = self.structure(result, 0)?;
        let count = result.leaves("").len();
        if count == 0 {
            return Err(Stop::unsupported("it holds no tensor"));
        }
        let mut names = self
            .builder
            .options()
            .output_names_for(count)
            .map_err(|error| Stop::Failed(error.into()))?
            .iter();
        result.try_map("output", &mut |path, (tensor, model_type)| {
            let name = names.next().map_or(path, String::as_str);
            self.builder.network_mut().add_output(name, tensor)?;
            Ok((name.to_owned(), *model_type))
        })
    }

    fn inputs(&mut self, inputs: &Inputs) -> Result<Arguments> {
        let mut values = Vec::new();
        for input in &inputs.tensors {
            let tensor = self.builder.network_mut().add_input(&input.name, input.ty.clone())?;
            values.push(match input.integer() {
                Some(sample) => Value::Number(tensor, Some(Scalar::Int(sample))),
                None => {
                    let copy = || input.as_model_takes(&input.sample.copy()?);
                    let sample = self.sampler.is_running().then(copy).transpose()?;
                    Value::Tensor(TensorRef::new(self.input_content(tensor, input.is_complex)?, sample))
                }
            });
        }
        let arguments = |values: &[Value]| -> Vec<_> {
            inputs.arguments.iter().map(|(_, structure)| Value::of_structure(structure, values)).collect()
        };
        let mut bindings = self.guard(&arguments(&values))?;
        for (input, value) in inputs.tensors.iter().zip(&mut values) {
            if let Some(size) = self.integer_argument(&input.path, &mut bindings)? {
                *value = size;
            }
        }
        let slot = |value: &Value| value.tensors().pop().map(|tensor| tensor.slot());
        Ok(Arguments { values: arguments(&values), inputs: values.iter().map(slot).collect() })
    }

    fn input_content(&mut self, tensor: Tensor, is_complex: bool) -> Result<Content> {
        if !is_complex {
            return Ok(Content::Network(tensor));
        }
        let mut part = |index: i64| self.builder.context().pick(&tensor, tensor.rank() - 1, index);
        Ok(Content::Complex([part(0)?, part(1)?].map(Content::Network).into()))
    }

    pub(super) fn output(&mut self, value: &Value, content: &Content) -> Result<Output> {
        let is_double =
            content.ty().is_some_and(|ty| ty.dtype == DType::F64) && !matches!(content, Content::Size(..));
        if is_double {
            self.builder.note_narrowed_tensor();
        }
        let Some(Complex { real, imaginary }) = self.builder.complex(value)? else {
            return Ok((self.builder.tensor(content)?, is_double.then_some(ModelType::F64)));
        };
        let pairs = self.builder.context().stack(&[&real, &imaginary], real.rank())?;
        Ok((pairs, Some(if is_double { ModelType::Complex128 } else { ModelType::Complex64 })))
    }

    /// The model's result with tensors as leaves. A number that is known only at run time becomes a tensor of rank 0.
    fn structure(&mut self, value: &Value, depth: usize) -> Result<Structure<Output>> {
        if depth > limits::NESTING {
            return Err(Stop::Failed(limits::too_deep("the model's result").into()));
        }
        if let Value::Placeholder(placeholder) = value {
            return Err(placeholder.refusal());
        }
        let mut each =
            |items: &[Value]| items.iter().map(|item| self.structure(item, depth + 1)).collect::<Result<_>>();
        Ok(match value {
            Value::List(list) => Structure::List(each(&list.items())?),
            Value::Tuple(items) => Structure::Tuple(each(items)?),
            Value::Dict(dict) => {
                let (keys, items): (Vec<_>, Vec<_>) = dict.items().into_iter().unzip();
                let key = |key: Value| match (key.int(), key) {
                    (Some(key), _) => Ok(Key::Int(key)),
                    (_, Value::Str(key)) => Ok(Key::Str(key.to_string())),
                    _ => {
                        Err(Stop::unsupported("it holds a dict whose keys are neither strings nor integers"))
                    }
                };
                let keys = keys.into_iter().map(key).collect::<Result<Vec<_>>>()?;
                Structure::Dict(keys.into_iter().zip(each(&items)?).collect())
            }
            Value::Tensor(tensor) => {
                self.refresh_all(std::slice::from_ref(value))?;
                Structure::Tensor(self.output(value, &tensor.content())?)
            }
            other => match other.known().map(|data| data.to_structure()) {
                Some(Ok(constant)) => {
                    constant.try_map("", &mut |_, _| Err(Stop::Invalid("a stray tensor".into())))?
                }
                Some(Err(what)) => return Err(Stop::unsupported(format!("it holds {what}"))),
                None => Structure::Tensor((self.builder.number(other)?, None)),
            },
        })
    }
}
