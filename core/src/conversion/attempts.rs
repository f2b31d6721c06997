//! Walks a model with inputs that are as free as it can take.

use crate::frontend::Module;
use crate::inputs::Inputs;
use crate::model::Model;
use crate::options::Options;
use crate::samples::Samples;
use crate::walk::{Ending, Mode, Unproved, Walked, walk, walk_recorded};
use crate::{Error, Result};

/// The assumptions of a recorded program for which its model must be run again. If there are none, it fails as a
/// conversion's walk would.
pub fn unproved(model: &Model, samples: Samples, options: &Options) -> Result<Vec<Unproved>> {
    Inputs::resolved(&model.0, &samples, options, |mut inputs| {
        Ok(match walk_recorded(&model.0, &mut inputs, options, Mode::Quick)? {
            Ending::Complete(_) => Vec::new(),
            Ending::Incomplete(unproved) => unproved,
        })
    })
}

/// Dynamic integers that are in the way of a conversion are frozen.
pub(super) fn walk_freely(module: &Module, inputs: &Inputs, options: &Options) -> Result<(Inputs, Walked)> {
    with_ranges(module, inputs, options).or_else(|error| {
        let reason = format!("the model does not convert with it as an input: {}", in_brief(&error));
        let frozen = inputs.with_frozen_integers(&reason).ok_or(error)?;
        with_ranges(module, &frozen, options)
    })
}

/// Unless the user gave ranges, an exported program has its own. Each starts at 1 if the program can take that.
fn with_ranges(module: &Module, inputs: &Inputs, options: &Options) -> Result<(Inputs, Walked)> {
    let attempt = |mut inputs: Inputs| Ok((walk(module, &mut inputs, options, Mode::Quick)?, inputs));
    let has_shapes = !options.shapes.is_empty() || !options.profiles.is_empty();
    let mut not_one = Vec::new();
    let (walked, mut inputs) = if has_shapes || module.stored.is_empty() {
        attempt(inputs.clone())?
    } else {
        let from_one = |sizes: &[usize]| attempt(inputs.with_stored_ranges(module, sizes));
        let candidates = Inputs::sizes_that_may_be_one(module);
        match from_one(&candidates) {
            Ok(widest) => widest,
            Err(error) if candidates.is_empty() => return Err(error),
            Err(_) => {
                let mut widest = from_one(&[])?;
                let mut accepted = Vec::new();
                for size in candidates {
                    match from_one(&[&accepted[..], &[size]].concat()) {
                        Ok(wider) => {
                            widest = wider;
                            accepted.push(size);
                        }
                        Err(error) => not_one.push((size, in_brief(&error))),
                    }
                }
                widest
            }
        }
    };
    let departures = inputs.departures(module, has_shapes, &not_one);
    inputs.assumptions.extend(departures);
    Ok((inputs, walked))
}

fn in_brief(error: &Error) -> String {
    match error {
        Error::Unsupported(report) if let Some(first) = report.obstacles().first() => {
            format!("{}: {}", first.op, first.reason.as_deref().unwrap_or("it has no converter"))
        }
        other => other.to_string().split([';', '\n']).next().unwrap_or_default().to_owned(),
    }
}
