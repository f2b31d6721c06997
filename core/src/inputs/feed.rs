//! From the values of one call to an engine's input tensors.

use tch2trt_tensorrt::manifest::{Argument, Structure};

use super::nesting::canonical;
use super::{Samples, as_engine_takes, integers, no_such_input};
use crate::error::{Error, Result};
use crate::host::{Host, Tensor};

/// The tensors of `feed` in the engine's order, with the engine's names. Anything else in `feed` must be what
/// the engine was converted with.
pub(crate) fn order(host: &dyn Host, arguments: &[Argument], feed: Samples) -> Result<Vec<(String, Tensor)>> {
    let inputs: Vec<_> =
        arguments.iter().flat_map(|argument| argument.value.leaves(&argument.name)).collect();
    let path_of = |name: &str| canonical(arguments.iter().map(|argument| &*argument.name), name);
    let mut given = Vec::new();
    match feed {
        Samples::Named(named) => {
            let is_fixed = |name: &str, x: &Tensor| {
                arguments.iter().any(|a| a.name == path_of(name) && is_fixed_at(&a.value, x))
            };
            for (name, tensor) in named.into_iter().filter(|(name, tensor)| !is_fixed(name, tensor)) {
                let by_name = inputs.iter().find(|(_, own)| **own == name);
                let found = by_name.or_else(|| inputs.iter().find(|(path, _)| *path == path_of(&name)));
                let argument = arguments.iter().find(|argument| argument.name == path_of(&name));
                let unknown = || match argument.and_then(|argument| fixed_number(&argument.value)) {
                    Some(fixed) => {
                        Error::Inputs(format!("`{}` is fixed at {fixed} in the engine", path_of(&name)))
                    }
                    None => no_such_input(&format!("`{name}`"), inputs.iter().map(|(_, name)| *name)),
                };
                given.push((found.ok_or_else(unknown)?.1, tensor));
            }
        }
        Samples::InOrder(values) if values.len() > arguments.len() => {
            return Err(Error::Inputs(format!(
                "there are {} values for {} arguments",
                values.len(),
                arguments.len()
            )));
        }
        Samples::InOrder(values) => {
            for (Argument { name, value: own, .. }, value) in arguments.iter().zip(values) {
                let value =
                    value.to_structure().map_err(|what| Error::Inputs(format!("`{name}` holds {what}")))?;
                let value = integers::as_tensors(host, own, &value)?;
                own.zip(&value, &mut |name, tensor| given.push((name, tensor.clone()))).ok_or_else(|| {
                    Error::Inputs(format!(
                        "apart from its tensors, `{name}` must be what it was in the conversion: {own:?}"
                    ))
                })?;
            }
        }
    }
    let only = |(_, name): &(String, &String)| match &given
        .iter()
        .filter(|(own, _)| own == name)
        .collect::<Vec<_>>()[..]
    {
        [(_, tensor)] => Ok((name.to_string(), as_engine_takes(name, tensor)?)),
        [] => Err(Error::Inputs(format!("the feed has no `{name}`"))),
        _ => Err(Error::Inputs(format!("`{name}` is given twice"))),
    };
    inputs.iter().map(only).collect()
}

/// Whether `argument` is a number that was fixed at this very value.
fn is_fixed_at(argument: &Structure, value: &Tensor) -> bool {
    value.dim() == 0 && value.item().is_ok_and(|value| Some(value.to_f64()) == fixed_number(argument))
}

fn fixed_number(argument: &Structure) -> Option<f64> {
    match argument {
        Structure::Int(fixed) => Some(*fixed as f64),
        Structure::Float(fixed) => Some(*fixed),
        Structure::Bool(fixed) => Some(f64::from(*fixed)),
        _ => None,
    }
}
