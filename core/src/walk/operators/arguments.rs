//! The walk's values as a converter sees them.

use tch2trt_network::DType;
use tch2trt_network::converter::{Arg, Args, Converter};

use crate::frontend::Schema;
use crate::host::Data;
use crate::walk::state::builder::Builder;
use crate::walk::stop::Result;
use crate::walk::values::schemas::{is_default, is_written};
use crate::walk::values::value::Value;

/// How far into a module's submodules its converter can read.
const DEEPEST_ATTRIBUTE: usize = 8;

/// The arguments of the functional form of an operator, which has no `out`.
pub(crate) fn operator_args(builder: &mut Builder, schema: &Schema, inputs: &[Value]) -> Result<Args> {
    let mut args = Args::new(schema.functional_name());
    for (index, value) in inputs.iter().enumerate() {
        match schema.arguments.get(index) {
            Some(parameter) if index > 0 && is_written(schema, parameter) => {}
            Some(parameter) if parameter.name == "dtype" && value.int() == Some(DType::F64.to_torch()) => {
                args.push("dtype", Arg::Int(DType::F32.to_torch().into()), false);
            }
            Some(parameter) => args.push(&parameter.name, arg(builder, value)?, is_default(parameter, value)),
            None => args.push(&index.to_string(), arg(builder, value)?, false),
        }
    }
    Ok(args)
}

/// The arguments of a whole call, followed by the attributes and items that can be reached from them.
pub(crate) fn call_args(
    builder: &mut Builder,
    converter: &Converter,
    schema: &Schema,
    arguments: &[Value],
) -> Result<Args> {
    let mut args = Args::new(converter.op());
    let named = schema.arguments.iter().zip(arguments);
    for (parameter, value) in named.clone().filter(|(parameter, _)| parameter.name != "self") {
        let is_optional = is_default(parameter, value) || matches!(value, Value::Object(_) | Value::Dict(_));
        args.push(&parameter.name, arg(builder, value)?, is_optional);
    }
    for (parameter, value) in named {
        push_parts(builder, &mut args, &parameter.name, value, 0);
    }
    Ok(args)
}

/// Adds the attributes or items of `value` under their paths. A part that no layer could use is left out.
fn push_parts(builder: &mut Builder, args: &mut Args, path: &str, value: &Value, depth: usize) {
    let mut parts: Vec<(String, Value)> = match value {
        Value::Object(object) if depth < DEEPEST_ATTRIBUTE => {
            object.attributes.borrow().clone().into_iter().collect()
        }
        Value::Dict(dict) if depth < DEEPEST_ATTRIBUTE => {
            let named = |(key, item): (Value, Value)| {
                if let Value::Str(key) = key {
                    Some((key.to_string(), item))
                } else {
                    Some((key.int()?.to_string(), item))
                }
            };
            dict.items().into_iter().filter_map(named).collect()
        }
        _ => Vec::new(),
    };
    parts.sort_by(|a, b| a.0.cmp(&b.0));
    for (name, part) in parts {
        let path = format!("{path}.{name}");
        if let Ok(arg) = arg(builder, &part) {
            args.push(&path, arg, true);
        }
        push_parts(builder, args, &path, &part, depth + 1);
    }
}

pub(crate) fn arg(builder: &mut Builder, value: &Value) -> Result<Arg> {
    if let Some(complex) = builder.complex(value)? {
        return Ok(Arg::Complex(complex));
    }
    Ok(match (value, value.known()) {
        (Value::None, _) => Arg::None,
        (_, Some(Data::Bool(truth))) => Arg::Bool(truth),
        (_, Some(Data::Float(number))) => Arg::Float(number),
        (Value::Int(dim), _) => Arg::Int(dim.clone()),
        (Value::Bool(_) | Value::Float(_) | Value::Number(..), _) => Arg::Number(builder.number(value)?),
        (Value::Str(text), _) => Arg::Str(text.to_string()),
        (Value::Tensor(tensor), _) if tensor.content().is_number() => {
            Arg::Number(builder.tensor(&tensor.content())?)
        }
        (Value::Tensor(tensor), _) => Arg::Tensor(builder.tensor(&tensor.content())?),
        (Value::List(list), _) => {
            Arg::List(list.items().iter().map(|item| arg(builder, item)).collect::<Result<_>>()?)
        }
        (Value::Tuple(items), _) => {
            Arg::List(items.iter().map(|item| arg(builder, item)).collect::<Result<_>>()?)
        }
        (other, _) => Arg::Other(other.describe()),
    })
}
