//! The walk's values as a converter sees them.

use tch2trt_network::converter::{Arg, Args, Context};
use tch2trt_network::{Layer, Tensor};

use super::value::{Content, Value};
use super::{Step, Stop, Walk};
use crate::frontend::{Data, Schema};
use crate::tensors;

/// Up to this many elements, a broadcast constant is stored whole, because converters can do more with it.
const LARGEST_STORED_BROADCAST: usize = 1 << 12;

impl Walk<'_> {
    /// The arguments of the functional form of an operator, which has no `out`.
    pub(super) fn arguments(&mut self, schema: &Schema, inputs: &[Value]) -> Step<Args> {
        let mut args = Args::new(schema.functional_name());
        for (index, value) in inputs.iter().enumerate() {
            match schema.arguments.get(index) {
                Some(parameter) if parameter.is_written && index > 0 => {}
                Some(parameter) => {
                    let is_default =
                        parameter.default.as_ref().is_some_and(|default| is_default(value, default));
                    args.push(&parameter.name, self.arg(value)?, is_default);
                }
                None => args.push(&index.to_string(), self.arg(value)?, false),
            }
        }
        Ok(args)
    }

    pub(super) fn arg(&mut self, value: &Value) -> Step<Arg> {
        Ok(match (value, value.known()) {
            (Value::None, _) => Arg::None,
            (_, Some(Data::Bool(truth))) => Arg::Bool(truth),
            (_, Some(Data::Float(number))) => Arg::Float(number),
            (Value::Int(dim), _) => Arg::Int(dim.clone()),
            (Value::Bool(_) | Value::Float(_) | Value::Number(..), _) => Arg::Number(self.number(value)?),
            (Value::Str(text), _) => Arg::Str(text.to_string()),
            (Value::Tensor(tensor), _) if tensor.content().is_number() => {
                Arg::Number(self.tensor(&tensor.content())?)
            }
            (Value::Tensor(tensor), _) => Arg::Tensor(self.tensor(&tensor.content())?),
            (Value::List(list), _) => {
                Arg::List(list.items().iter().map(|item| self.arg(item)).collect::<Step<_>>()?)
            }
            (Value::Tuple(items), _) => {
                Arg::List(items.iter().map(|item| self.arg(item)).collect::<Step<_>>()?)
            }
            (other, _) => Arg::Other(other.describe()),
        })
    }

    /// The network's tensor for `content`. A constant or a size gets its layer only now.
    pub(super) fn tensor(&mut self, content: &Content) -> Step<Tensor> {
        match content {
            Content::Network(tensor) => Ok(tensor.clone()),
            Content::Known(known) => {
                let (value, node) = &**known;
                if let Some(tensor) = node.get() {
                    return Ok(tensor.clone());
                }
                let large = tensors::type_of(value).filter(|_| value.numel() > LARGEST_STORED_BROADCAST);
                let stored = if large.is_some() { &tensors::without_broadcast(value)? } else { value };
                let mut tensor = self.network.add_one(Layer::Constant(tensors::to_weights(stored)?), &[])?;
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
}

pub(super) fn is_default(value: &Value, default: &Data) -> bool {
    match (value, default) {
        (Value::List(list), Data::List(defaults)) => {
            list.len() == defaults.len() && list.items().iter().zip(defaults).all(|(v, d)| is_default(v, d))
        }
        (Value::Tensor(_), _) => false,
        _ => match (value.known(), default) {
            (Some(Data::Bool(a)), Data::Bool(b)) => a == *b,
            (Some(Data::Int(a)), Data::Int(b)) => a == *b,
            (Some(Data::Float(a)), Data::Float(b)) => a == *b,
            (Some(Data::Float(a)), Data::Int(b)) => a == *b as f64,
            (Some(Data::Str(a)), Data::Str(b)) => a == *b,
            _ => false,
        },
    }
}
