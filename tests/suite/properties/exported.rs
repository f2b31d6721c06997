//! Trying a program after `torch.export`.

use fastrand::Rng;
use serde_json::json;
use tch::Tensor;
use tch2trt::{Assumption, Conversion, Options, Samples, tensor_files};

use super::inputs::{Input, Values};
use super::programs::Program;
use super::scripted::{evaluate, is_unmet_requirement, refused_if_aliasing_varies};
use super::verdict::{Outcome, Verdict, agree};
use crate::worker::Worker;

/// One of this many programs is decomposed, which takes several times as long as exporting it.
const DECOMPOSED: u8 = 8;

pub fn compare(program: &Program, expected: &[Vec<Tensor>], worker: &mut Worker) -> Outcome {
    let mut random = Rng::with_seed(!program.seed);
    let inputs = program.inputs();
    let ranges = |input: &Input| (input.values != Values::Number).then(|| input.axes.clone());
    let style = json!({
        "dims": (["auto", "auto", "dynamic", "named"][random.usize(..4)]),
        "keywords": (["none", "none", "named", "gathered"][random.usize(..4)]),
        "symbolic_casts": random.bool(),
        "deferred_guards": random.u8(..4) == 0,
        "decomposed": random.u8(..DECOMPOSED) == 0,
    });
    let described: Vec<_> = inputs.iter().map(|input| json!([input.name, ranges(input)])).collect();
    write_feed(program, 0, worker);
    if let Err(why) = worker.ask(&json!({"body": program.body(), "inputs": described, "style": style})) {
        return Ok(Verdict::NotExportable(why));
    }
    let conversion = match prepare(program, style["dims"] == "named", worker) {
        Ok(conversion) => conversion,
        Err(error) => return Verdict::of_error(error).map_err(|why| format!("as {style}: {why}")),
    };
    let mut verdict = Verdict::Matches;
    for (feed, expected) in expected.iter().enumerate() {
        let outcome = match evaluate(&conversion, Samples::named(named_feed(program, feed))) {
            Ok(got) => match agree(&got, expected) {
                Ok(()) => Ok(Verdict::Matches),
                Err(why) if is_recorded(program, feed, &got, worker) => {
                    blame_export(program, feed, &conversion, why)
                }
                Err(why) => refused_if_aliasing_varies(program, &conversion, why),
            },
            Err(error) if feed > 0 && is_unmet_requirement(&error) => Ok(Verdict::MatchesWithinLimits),
            // A decomposition can divide by zero at a size of 1, and then the file fails in PyTorch too.
            Err(error) if has_small_size(program, feed) && !runs_in_pytorch(program, feed, worker) => {
                blame_export(program, feed, &conversion, error.to_string())
            }
            Err(error) => Err(error.to_string()),
        };
        let place = |why| format!("as {style}, on {}: {why}", program.describe_feed(feed));
        verdict = verdict.max(outcome.map_err(place)?);
    }
    Ok(verdict)
}

/// If the ranges are refused, this does what a user would: it tries them from 2, and then those that the file holds.
fn prepare(program: &Program, prefers_stored: bool, worker: &Worker) -> tch2trt::Result<Conversion> {
    let file = worker.path("program.pt2");
    let from = |least: i64| {
        let mut options = Options::new();
        for mut input in program.inputs().into_iter().filter(|input| input.values != Values::Number) {
            input.axes.iter_mut().for_each(|[min, max]| *min = least.clamp(*min, *max));
            options = options.shape(input.to_string().parse().unwrap());
        }
        options.prepare(&file, Samples::named(named_feed(program, 0)))
    };
    let stored = || Options::new().prepare(&file, Samples::generated());
    if prefers_stored {
        return stored();
    }
    let is_refused = |outcome: &tch2trt::Result<Conversion>| {
        outcome.as_ref().is_err_and(|error| error.to_string().contains("ranges"))
    };
    let mut outcome = from(0);
    if is_refused(&outcome) {
        outcome = from(2);
    }
    if is_refused(&outcome) { stored() } else { outcome }
}

fn named_feed(program: &Program, feed: usize) -> Vec<(String, Tensor)> {
    let named = |input: Input| {
        let value = match input.values {
            Values::Number => Tensor::from(input.sizes(program.seed, feed)[0]),
            _ => input.tensor(program.seed, feed),
        };
        (input.name.to_owned(), value)
    };
    program.inputs().into_iter().map(named).collect()
}

fn write_feed(program: &Program, feed: usize, worker: &Worker) {
    tensor_files::save(worker.path("feed.safetensors"), &named_feed(program, feed)).unwrap();
}

fn runs_in_pytorch(program: &Program, feed: usize, worker: &mut Worker) -> bool {
    write_feed(program, feed, worker);
    worker.ask(&json!("run")).is_ok()
}

fn has_small_size(program: &Program, feed: usize) -> bool {
    let is_small = |input: &Input| {
        let sizes = input.sizes(program.seed, feed);
        input.axes.iter().zip(sizes).any(|([min, max], size)| min < max && size < 2)
    };
    program.inputs().iter().filter(|input| input.values != Values::Number).any(is_small)
}

/// Whether PyTorch, when it loads the file, takes the feed and gets `got` too.
fn is_recorded(program: &Program, feed: usize, got: &[Tensor], worker: &mut Worker) -> bool {
    if !runs_in_pytorch(program, feed, worker) {
        return false;
    }
    let mut results = tensor_files::load(worker.path("results.safetensors")).unwrap();
    results.sort_by_key(|(position, _)| position.parse::<usize>().unwrap());
    agree(got, &results.into_iter().map(|(_, x)| x).collect::<Vec<_>>()).is_ok()
}

/// Export takes every dynamic size to be at least 2 and leaves no trace of that, so the conversion must say it.
fn blame_export(program: &Program, feed: usize, conversion: &Conversion, why: String) -> Outcome {
    if !has_small_size(program, feed) {
        return Ok(Verdict::Misrecorded);
    }
    let is_said = conversion.assumptions().iter().any(|each| matches!(each, Assumption::SizeOfOne { .. }));
    if is_said { Ok(Verdict::Assumed) } else { Err(why) }
}
