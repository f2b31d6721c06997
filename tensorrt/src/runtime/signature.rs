//! The checks that come before TensorRT sees a plan or an input, so that a mistake gets a plain message.

use std::collections::HashMap;

use super::Description;
use crate::error::{Error, Result};
use crate::manifest::Manifest;
use crate::manifest::{Noise, Profile, Size, TensorRt, TensorSpec};

pub(super) fn check_plan(manifest: &Manifest, ours: &TensorRt, allow_host_code: bool) -> Result<()> {
    let theirs = &manifest.tensorrt;
    let numbers =
        |version: &str| version.split('.').map(|part| part.parse().unwrap_or(0)).collect::<Vec<u32>>();
    let built = numbers(&theirs.version);
    let running = numbers(&ours.version);
    let later = manifest.version_compatible && built.first() == running.first() && built <= running;
    if theirs.flavor != ours.flavor || !(built == running || later) {
        let advice = "Convert the model again here, or use that TensorRT";
        Err(Error::Runtime(format!("the plan was built by {theirs}, and this program has {ours}. {advice}.")))
    } else if (manifest.version_compatible || manifest.plugins_embedded) && !allow_host_code {
        Err(Error::Runtime(
            "the plan holds code for the CPU; if you trust it, allow host code (--allow-host-code)".into(),
        ))
    } else {
        Ok(())
    }
}

/// Checks named tensors against an engine's inputs, and returns the position in `given` of each input.
pub fn check_inputs(inputs: &[TensorSpec], given: &[(&str, Description)]) -> Result<Vec<usize>> {
    for (index, (name, _)) in given.iter().enumerate() {
        if inputs.iter().all(|input| input.name != *name) {
            let names: Vec<_> = inputs.iter().map(|input| format!("`{}`", input.name)).collect();
            return Err(Error::Inputs(format!(
                "`{name}` matches none of the engine's inputs, which are {}",
                names.join(", ")
            )));
        } else if given[..index].iter().any(|(earlier, _)| earlier == name) {
            return Err(Error::Inputs(format!("`{name}` is given twice")));
        }
    }
    let mut symbols = HashMap::new();
    let position = |input: &TensorSpec| {
        let name = &input.name;
        let position = given.iter().position(|(given, _)| given == name);
        let position = position.ok_or_else(|| Error::Inputs(format!("the input `{name}` is missing")))?;
        let Description { dtype, shape } = &given[position].1;
        let within = input.shape.iter().zip(shape).all(|(wanted, size)| match wanted {
            Size::Fixed(fixed) => fixed == size,
            Size::Dynamic { min, max, .. } => (min..=max).contains(&size),
        });
        if *dtype != input.dtype || shape.len() != input.shape.len() || !within {
            return Err(Error::Inputs(format!("`{name}` is {dtype}{shape:?}, and must be {input}")));
        }
        for (axis, (wanted, size)) in input.shape.iter().zip(shape).enumerate() {
            if let Size::Dynamic { expr, .. } = wanted
                && let Some(earlier) = symbols.insert(expr.clone(), size).filter(|earlier| *earlier != size)
            {
                return Err(Error::Inputs(format!(
                    "{name}.size({axis}) is {size}, and must equal {expr}, which is {earlier}"
                )));
            }
        }
        Ok(position)
    };
    inputs.iter().map(position).collect()
}

/// Each of `noise` that is not among `given`, with the type and the shape that it must have beside them.
pub fn missing_noise<'a>(
    noise: &'a [Noise],
    inputs: &[TensorSpec],
    given: &[(&str, Description)],
) -> Vec<(&'a Noise, Description)> {
    let given_as = |name: &str| given.iter().find(|(own, _)| *own == name).map(|(_, tensor)| tensor);
    let size_of = |wanted: &Size| match wanted {
        Size::Fixed(size) => *size,
        // A size that is missing or out of range is for `check_inputs` to report.
        Size::Dynamic { min, max, .. } => {
            let mut sizes = inputs
                .iter()
                .filter_map(|input| Some(input.shape.iter().zip(&given_as(&input.name)?.shape)))
                .flatten();
            sizes.find(|(own, _)| *own == wanted).map_or(*min, |(_, size)| *size.clamp(min, max))
        }
    };
    let describe = |noise: &'a Noise| {
        let input = inputs.iter().find(|input| input.name == noise.input)?;
        Some((noise, Description::new(input.dtype, &input.shape.iter().map(size_of).collect::<Vec<_>>())))
    };
    noise.iter().filter(|noise| given_as(&noise.input).is_none()).filter_map(describe).collect()
}

/// The index of the first of `profiles` that takes these tensors, after the checks of [`check_inputs`].
pub fn choose_profile(
    profiles: &[Profile],
    inputs: &[TensorSpec],
    given: &[(&str, Description)],
) -> Result<usize> {
    let shapes: Vec<_> = check_inputs(inputs, given)?.into_iter().map(|at| &given[at].1.shape).collect();
    let takes = |profile: &Profile| {
        let mut sizes = inputs.iter().zip(&shapes).flat_map(|(input, shape)| input.shape.iter().zip(*shape));
        sizes.all(|(wanted, size)| match wanted {
            Size::Dynamic { expr, .. } => {
                profile.get(expr).is_none_or(|[min, _, max]| (min..=max).contains(size))
            }
            Size::Fixed(_) => true,
        })
    };
    if profiles.is_empty() {
        return Ok(0);
    }
    profiles.iter().position(takes).ok_or_else(|| {
        Error::Inputs(format!("none of the engine's {} profiles takes the shapes {shapes:?}", profiles.len()))
    })
}
