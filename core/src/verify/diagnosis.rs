//! Comparing with PyTorch after every operator, to find where an error comes from.

use std::collections::HashMap;

use tch2trt_network::{DType, Network, Origin};

use super::{Difference, difference_as_a_whole};
use crate::eval::{evaluate_whole, run};
use crate::frontend::Module;
use crate::inputs::Inputs;
use crate::options::Options;
use crate::passes::{self, Calibration, Pin, PinReason, Reduction};
use crate::walk::{Mode, Walked, walk};
use crate::{Error, Result};

/// How far one output, or the result of one module, is from PyTorch's on the samples.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Deviation {
    /// The output's name, or the module's path.
    pub name: String,
    /// The error in the model's own types, as [`Verification`](tch2trt_network::program::Verification)
    /// measures it. A module's result is measured as a whole, and not part by part.
    pub error: f64,
    /// The error at the engine's precision, if that is fp16 or bf16.
    pub reduced_error: Option<f64>,
}

/// What one operator adds to the error that its inputs already have.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Loss {
    /// The operator.
    pub origin: Origin,
    /// The error that it adds, at the engine's precision.
    pub added_error: f64,
}

/// Where in a model the error arises.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Diagnosis {
    /// The error after each module's last operator, in the order that the modules finish.
    pub modules: Vec<Deviation>,
    /// The operators that add to the error, those that add most first.
    pub losses: Vec<Loss>,
}

pub(crate) fn diagnose(
    module: &Module,
    inputs: &Inputs,
    options: &Options,
    reduced: Option<DType>,
    pins: &[Pin],
) -> Result<Diagnosis> {
    let mut walked = walk(module, &mut inputs.clone(), options, Mode::Probing)?;
    let first = walked.network.outputs().len();
    let samples = inputs.samples();
    for (index, probe) in walked.probes.iter().enumerate() {
        walked
            .network
            .add_output(&format!("#{index}"), &probe.tensor)
            .map_err(|error| Error::at(&probe.origin, error))?;
    }
    let (exact, padding) = passes::prepare(module.host, &walked.network, options)?;
    let errors = |network: &Network| -> Result<Vec<f64>> {
        let values = run(module.host, network, &padding, &samples)?;
        values[first..]
            .iter()
            .zip(&walked.probes)
            .map(|(got, probe)| Ok(difference_as_a_whole(got, &probe.expected)?.overall))
            .collect()
    };

    let reduced_errors = |dtype| {
        let probes = Vec::from_iter(inputs.with_pixels()?);
        let (calibration, _) = Calibration::new(module.host, &exact, &samples, &probes)?;
        let is_pinned =
            |origin: &Origin| pins.iter().any(|pin| pin.reason == PinReason::Error && pin.origin == *origin);
        let origins = exact.nodes().iter().map(|node| node.origin.clone());
        let pinned: Vec<_> = origins.filter(|origin| is_pinned(origin)).collect();
        let reduced = Reduction::new(module.host, &exact, dtype, &calibration, options).apply(&pinned)?;
        errors(&passes::finish(module.host, reduced.network, &options.target.clone())?)
    };
    let reduced = reduced.map(reduced_errors).transpose()?;
    let exact = errors(&exact)?;

    let mut last = HashMap::new();
    for (index, path) in walked
        .probes
        .iter()
        .map(|probe| &probe.origin.module)
        .enumerate()
        .filter(|(_, path)| !path.is_empty())
    {
        last.extend(
            path.match_indices('.').map(|(end, _)| &path[..end]).chain([&**path]).map(|path| (path, index)),
        );
    }
    let mut last: Vec<_> = last.into_iter().collect();
    last.sort_by_key(|(path, index)| (*index, std::cmp::Reverse(path.len())));
    let deviation = |(path, index): (&str, usize)| Deviation {
        name: path.into(),
        error: exact[index],
        reduced_error: reduced.as_ref().map(|all| all[index]),
    };
    Ok(Diagnosis {
        modules: last.into_iter().map(deviation).collect(),
        losses: losses(&walked, reduced.as_ref().unwrap_or(&exact)),
    })
}

/// `errors` are those of the probes.
fn losses(walked: &Walked, errors: &[f64]) -> Vec<Loss> {
    let measured: HashMap<_, _> =
        walked.probes.iter().map(|probe| probe.tensor.id()).zip(errors.iter().copied()).collect();
    let mut carried = HashMap::new();
    let mut losses = Vec::new();
    for node in walked.network.nodes() {
        let inherited = node.inputs.iter().filter_map(|x| carried.get(&x.id()).copied()).fold(0.0, f64::max);
        for x in &node.outputs {
            let error = measured.get(&x.id()).copied().unwrap_or(inherited);
            losses.extend(
                (error > inherited)
                    .then(|| Loss { origin: Origin::clone(&node.origin), added_error: error - inherited }),
            );
            carried.insert(x.id(), error);
        }
    }
    losses.sort_by(|a, b| b.added_error.total_cmp(&a.added_error));
    losses
}

/// The first operator whose converter's result is not libtorch's on the samples, and how it differs.
pub(crate) fn first_difference(
    module: &Module,
    inputs: &Inputs,
    options: &Options,
    tolerance: f64,
) -> Option<(Origin, String)> {
    let walked = walk(module, &mut inputs.clone(), options, Mode::Probing).ok()?;
    let mut probes = HashMap::<_, Vec<_>>::new();
    for (order, probe) in walked.probes.iter().enumerate() {
        probes.entry(probe.tensor.id()).or_default().push((order, probe));
    }
    let mut wrong = Vec::new();
    // A later layer may well fail on a wrong value, and by then the culprit has been seen.
    let _ =
        evaluate_whole(module.host, &walked.network, &inputs.samples(), &|_| true, &mut |tensor, value| {
            for (order, probe) in probes.get(&tensor.id()).into_iter().flatten() {
                let Difference { overall, detail, .. } = difference_as_a_whole(value, &probe.expected)?;
                wrong.extend((overall > tolerance).then_some((*order, detail)));
            }
            Ok(())
        });
    wrong.into_iter().min().map(|(order, detail)| (Origin::clone(&walked.probes[order].origin), detail))
}
