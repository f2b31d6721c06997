//! From the values of one call to an engine's input tensors.

use tch2trt_network::DType;
use tch2trt_network::program::{Argument, CallRules, Structure};

use super::nesting::canonical;
use super::{Samples, integers, no_such_input};
use crate::eval::largest_finite;
use crate::host::{Host, Tensor};
use crate::{Error, Result};

/// The most that rounding an f64 input may change an element, as a share of how far its elements are apart.
const MOST_LOST_SPREAD: f64 = 1e-3;
/// From this on, f32 has no fractions, and from twice this not every integer.
const NO_FRACTIONS: f64 = (1 << 23) as f64;

/// The tensors of `feed` in the engine's order, with the engine's names. Anything else in `feed` must be what
/// the engine was converted with.
pub(crate) fn order(
    host: &dyn Host,
    arguments: &[Argument],
    rules: &CallRules,
    feed: Samples,
) -> Result<Vec<(String, Tensor)>> {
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
            if let Some(Argument { name, value, .. }) =
                arguments[values.len()..].iter().find(|argument| rules.required.contains(&argument.name))
            {
                return Err(Error::Inputs(format!(
                    "`{name}` is missing, and the engine has {value:?} in place of the model's default"
                )));
            }
            for (Argument { name, value: own, .. }, value) in arguments.iter().zip(values) {
                let value =
                    value.to_structure().map_err(|what| Error::Inputs(format!("`{name}` holds {what}")))?;
                let value = integers::as_tensors(host, own, &value)?;
                own.zip(&value, &mut |name, tensor| given.push((name, tensor.clone()))).ok_or_else(|| {
                    Error::Inputs(format!(
                        "apart from its tensors, `{name}` must be what it was in the conversion: {own:?}"
                    ))
                })?;
                if rules.ordered.contains(name) && !own.is_ordered_like(&value) {
                    return Err(Error::Inputs(format!(
                        "the model reads the keys in `{name}` in order, so they must be as in the conversion: {own:?}"
                    )));
                }
            }
        }
    }
    let only = |(_, name): &(String, &String)| match &given
        .iter()
        .filter(|(own, _)| own == name)
        .collect::<Vec<_>>()[..]
    {
        [(_, tensor)] => Ok((name.to_string(), tensor.clone())),
        [] => Err(Error::Inputs(format!("the feed has no `{name}`"))),
        _ => Err(Error::Inputs(format!("`{name}` is given twice"))),
    };
    inputs.iter().map(only).collect()
}

/// Fails if the model would tell these tensors from contiguous copies of them, which is all that an engine sees.
pub(crate) fn check_rules(rules: &CallRules, inputs: &[(String, Tensor)]) -> Result<()> {
    for (position, (name, x)) in inputs.iter().enumerate() {
        if rules.contiguous && !x.is_contiguous() {
            return Err(Error::Inputs(format!(
                "the model's result depends on strides, and the engine is for a contiguous `{name}`"
            )));
        }
        for (other, y) in &inputs[..position] {
            let is_written = rules.writes.contains_key(name) || rules.writes.contains_key(other);
            let problem = match x.overlaps(y) {
                true if is_written => "share memory, and the model writes to one",
                true if rules.distinct && x.is_same_view(y) => {
                    "are one tensor, which the model treats differently"
                }
                _ => continue,
            };
            return Err(Error::Inputs(format!(
                "`{other}` and `{name}` {problem}; the engine is for two separate tensors"
            )));
        }
    }
    Ok(())
}

/// A complex input is taken as its pairs. TensorRT has no f64, and NumPy makes it unasked, so that is taken as f32
/// unless its values would be lost, as timestamps are.
pub(crate) fn as_engine_takes(name: &str, x: &Tensor) -> Result<Tensor> {
    let x = x.as_pairs()?;
    if x.dtype() != Some(DType::F64) || !x.layout().is_dense {
        return Ok(x);
    }
    let narrow = x.to_dtype(DType::F32)?;
    if x.numel() == 0 {
        return Ok(narrow);
    }
    let finite = x.nan_to_num(0.0, 0.0, 0.0)?;
    let rounded = narrow.nan_to_num(0.0, 0.0, 0.0)?.to_dtype(DType::F64)?;
    let lost = largest_finite(&rounded.sub(&finite)?)?;
    let (low, high) = finite.aminmax()?;
    let spread = high.sub(&low)?.item()?.to_f64();
    let largest = largest_finite(&finite)?;
    // Elements that differ only in f64's own last digits are one value.
    let has_spread = spread > largest * 1e-13;
    let loses_differences = has_spread && lost > spread * MOST_LOST_SPREAD;
    let loses_units = lost > 0.0 && largest >= NO_FRACTIONS && !has_spread;
    if loses_differences || loses_units || largest > f32::MAX.into() {
        return Err(Error::Inputs(format!(
            "`{name}` is f64, which TensorRT does not have, and f32 would change its values by up to {lost:.1e}; \
             subtract a common offset first, or pass f32 if that loss is harmless"
        )));
    }
    Ok(narrow)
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
