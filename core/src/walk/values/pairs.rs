//! Comparing and combining two values, as the two branches of a conditional or the two ends of a loop body give.

use std::rc::Rc;

use super::value::Value;
use crate::walk::stop::Result;

/// Whether two values are one, whatever the inputs.
pub(crate) fn is_same(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::None, Value::None) | (Value::Device, Value::Device) | (Value::Unknown, Value::Unknown) => {
            true
        }
        (Value::Int(a), Value::Int(b)) | (Value::Bool(a), Value::Bool(b)) => a == b,
        (Value::Float(a), Value::Float(b)) => a == b,
        (Value::Number(a, _), Value::Number(b, _)) => a == b,
        (Value::Str(a), Value::Str(b)) => a == b,
        _ => is_same_object(a, b) == Some(true),
    }
}

/// Whether two tensors, lists, dicts or objects are one. It gives `None` for any other pair.
pub(crate) fn is_same_object(a: &Value, b: &Value) -> Option<bool> {
    match (a, b) {
        (Value::Tensor(a), Value::Tensor(b)) => Some(a.is(b)),
        (Value::List(a), Value::List(b)) => Some(Rc::ptr_eq(a, b)),
        (Value::Dict(a), Value::Dict(b)) => Some(Rc::ptr_eq(a, b)),
        (Value::Object(a), Value::Object(b)) => Some(Rc::ptr_eq(a, b)),
        _ => None,
    }
}

/// Two values of one structure, with `leaf` making each part of the result from the parts of both. Lists and
/// dicts are taken apart only if `deep`.
pub(crate) fn zip(
    a: &Value,
    b: &Value,
    deep: bool,
    leaf: &mut dyn FnMut(&Value, &Value) -> Result<Value>,
) -> Result<Value> {
    let mut each = |a: &[Value], b: &[Value]| {
        a.iter().zip(b).map(|(a, b)| zip(a, b, deep, leaf)).collect::<Result<Vec<_>>>()
    };
    let open = deep && !is_same(a, b);
    Ok(match (a, b) {
        (Value::Tuple(a), Value::Tuple(b)) if a.len() == b.len() => Value::Tuple(each(a, b)?.into()),
        (Value::List(a), Value::List(b)) if open && a.len() == b.len() => {
            Value::list(each(&a.items(), &b.items())?)
        }
        (Value::Dict(a), Value::Dict(b)) if open && a.len() == b.len() => {
            let pair = |(a, b): ((Value, Value), (Value, Value))| {
                each(&[a.0, a.1], &[b.0, b.1]).map(|both| (both[0].clone(), both[1].clone()))
            };
            Value::dict(a.items().into_iter().zip(b.items()).map(pair).collect::<Result<_>>()?)
        }
        _ => leaf(a, b)?,
    })
}
