//! What an operator's schema says about a call of it.

use super::value::{TensorRef, Value};
use crate::frontend::{Parameter, Schema};
use crate::host::Data;
use crate::walk::stop::{Result, Stop};

pub(crate) fn makes_tensors(schema: &Schema) -> bool {
    schema.results.iter().any(|result| result.ty.holds_tensors())
}

/// Whether the operator changes this argument. One with an observer does so only while that is on, which its
/// converter refuses.
pub(crate) fn is_written(schema: &Schema, parameter: &Parameter) -> bool {
    parameter.is_written && schema.name != "aten::fused_moving_avg_obs_fake_quant"
}

/// The tensor that an in-place or `out=` operator writes to.
pub(crate) fn written_tensor<'a>(schema: &Schema, inputs: &'a [Value]) -> Result<Option<&'a TensorRef>> {
    let written = schema.arguments.iter().zip(inputs).filter(|(parameter, _)| is_written(schema, parameter));
    match &written.map(|(_, value)| value).collect::<Vec<_>>()[..] {
        [] | [Value::Unknown] => Ok(None),
        [Value::Tensor(tensor)] if schema.results.len() == 1 => Ok(Some(tensor)),
        _ if inputs.iter().any(Value::has_unknown_part) => Err(Stop::Invalid("an input is unknown".into())),
        _ => Err(Stop::unsupported("it changes a list, or several tensors, in place")),
    }
}

/// The value of the parameter called `name`.
pub(crate) fn argument<'a>(schema: &Schema, inputs: &'a [Value], name: &str) -> Option<&'a Value> {
    schema.arguments.iter().zip(inputs).find(|(parameter, _)| parameter.name == name).map(|(_, value)| value)
}

/// Whether `value` is the parameter's default.
pub(crate) fn is_default(parameter: &Parameter, value: &Value) -> bool {
    parameter.default.as_ref().is_some_and(|default| equals(value, default))
}

fn equals(value: &Value, default: &Data) -> bool {
    match (value, default) {
        (Value::List(list), Data::List(defaults)) => {
            list.len() == defaults.len() && list.items().iter().zip(defaults).all(|(v, d)| equals(v, d))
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
