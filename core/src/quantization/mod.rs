//! Quantizing a network on the CPU: calibrating, choosing scales, measuring the loss, and sparing the layers that
//! cause most of it.

mod activations;
mod calibration;
mod correction;
mod data;
mod ranking;
mod scales;
mod search;
mod statistics;
mod weights;

use std::time::Instant;

use tch2trt_network::program::{Interface, Padding, Quantization, Scheme};
use tch2trt_network::{DType, Network};

use self::calibration::Calibration;
use self::data::Batches;
use self::scales::Choice;
use self::search::Search;
use self::weights::Scales;
use crate::assumption::Assumption;
use crate::calls::Named;
use crate::host::Host;
use crate::inputs::Inputs;
use crate::options::{Options, Stage};
use crate::passes::quantize::{Quantizable, quantizable};
use crate::passes::recurrent;
use crate::trials::{Batch, Trials};
use crate::{Error, Result};

/// What is to be quantized.
pub(crate) struct Job<'a> {
    pub(crate) host: &'static dyn Host,
    /// In the model's own types, and not finished.
    pub(crate) network: &'a Network,
    pub(crate) padding: &'a Padding,
    pub(crate) interface: &'a Interface,
    pub(crate) inputs: &'a Inputs,
    pub(crate) trials: &'a Trials,
    pub(crate) options: &'a Options,
    pub(crate) scheme: Scheme,
    /// The type that the engine computes in.
    pub(crate) dtype: DType,
    /// Gives a quantized network the engine's precision, and finishes it.
    pub(crate) finish: &'a dyn Fn(Network) -> Result<Network>,
}

pub(crate) struct Quantized {
    /// It is finished.
    pub(crate) network: Network,
    pub(crate) report: Quantization,
    /// The content of a file of scales.
    pub(crate) scales: Named,
}

pub(crate) fn quantize(job: &Job) -> Result<Quantized> {
    let Job { host, network, options, scheme, .. } = *job;
    let started = Instant::now();
    let target = options.target.clone();
    let mut layers = quantizable(network, scheme, &target, &options.keep_fp32);
    let recurrent = recurrent(network);
    layers.retain(|layer| !recurrent.contains(&layer.output().id()));
    if layers.is_empty() {
        let kinds = match scheme {
            Scheme::Int4Weights => "matmul with constant weights whose input size is a multiple of a block",
            Scheme::Fp8 if !target.has_fp8_convolution() => {
                "product with constant weights, and the target has no fp8 convolution"
            }
            _ => "convolution or product with constant weights",
        };
        let apart = if recurrent.is_empty() {
            ""
        } else {
            ", apart from any whose rounding would add up in its state"
        };
        return Err(Error::Inputs(format!(
            "{scheme} finds nothing to quantize: the model has no {kinds}{apart}"
        )));
    }
    let scales = Scales::new(scheme, job.dtype);
    let mut calibration = calibrate(job, &layers)?;
    let is_held_out =
        !calibration.held_out.is_empty() || !options.calibration.is_empty() || calibration.first.is_none();
    let mut held_out: Vec<Batch> = std::mem::take(&mut calibration.held_out);
    // Made-up samples may be nothing like the inputs that calibration saw.
    let counts_samples = !held_out.is_empty() && job.inputs.are_real()?;
    if held_out.is_empty() {
        held_out.push(job.trials.samples.clone());
    }
    let mut sets = vec![held_out];
    sets.extend(counts_samples.then(|| vec![job.trials.samples.clone()]));
    sets.extend(later_calls(job, &sets[0][0]).map(|batch| vec![batch]));
    let search = Search::new(job, &layers, calibration.first.take(), sets)?;
    let trial = match &options.scales {
        Some(path) => search.given(Choice::read(host, path, &layers, scheme, scales.levels)?)?,
        None => {
            let mut choice = Choice::new(host, &layers, &calibration.statistics, scheme, scales)?;
            if options.calibration.is_empty() && !scheme.has_activations() {
                // The samples' means may be unlike those of real inputs.
                choice.layers.iter_mut().flatten().for_each(|layer| layer.correction = None);
            }
            log::debug!("calibrating took {:.2} s", started.elapsed().as_secs_f64());
            options.begin(Stage::Quantizing);
            search.run(&choice)?
        }
    };
    let scales = trial.choice.to_tensors(host, &layers, scheme)?;
    let mut report = trial.report;
    report.is_held_out = is_held_out;
    Ok(Quantized { network: trial.network, report, scales })
}

/// `batch` from each of the later states that the trials have.
fn later_calls<'a>(job: &'a Job, batch: &Batch) -> impl Iterator<Item = Batch> + use<'a> {
    let batch = batch.clone();
    job.trials.later().map(move |later| with_state_of(job, batch.clone(), later))
}

fn with_state_of(job: &Job, mut batch: Batch, other: &Batch) -> Batch {
    for ((value, theirs), input) in batch.iter_mut().zip(other).zip(&job.inputs.tensors) {
        if input.is_state() {
            *value = theirs.clone();
        }
    }
    batch
}

/// Without calibration data, activations are calibrated on the samples, unless those were generated.
fn calibrate<'a>(job: &Job<'a>, layers: &[Quantizable]) -> Result<Calibration<'a>> {
    let Job { host, network, options, scheme, .. } = *job;
    options.begin(Stage::Calibrating);
    // With saved scales, the data serves only to measure the error.
    let mut calibration =
        Calibration::new(host, network, if options.scales.is_some() { &[] } else { layers });
    if !options.calibration.is_empty() {
        let progress = |done, total| options.count(done, total);
        let batches = Batches::new(host, network, job.interface);
        // Every other batch starts from a state that has settled, unless that is a cache, which may be too full for it.
        let settled = job.trials.settled.as_ref().filter(|_| job.padding.status.is_none());
        let mut states = [None, settled].into_iter().cycle();
        batches.for_each(&options.calibration, &progress, |batch| match states.next().flatten() {
            Some(settled) => calibration.add(with_state_of(job, batch, settled)),
            None => calibration.add(batch),
        })?;
    } else if scheme.has_activations() && options.scales.is_none() {
        if job
            .inputs
            .assumptions
            .iter()
            .any(|assumption| matches!(assumption, Assumption::GeneratedSamples { .. }))
        {
            return Err(Error::Inputs(format!(
                "{scheme} needs real inputs to calibrate on, and the samples are generated; give --calibration"
            )));
        }
        log::warn!(
            "{scheme} is calibrated on the samples alone; pass --calibration to use more data, and to measure the \
             loss on inputs that calibration did not see"
        );
        calibration.add(job.trials.samples.clone())?;
    } else if options.scales.is_none() {
        // Even generated samples show which channels are large, and so which weights must not be clipped.
        calibration.add(job.trials.samples.clone())?;
    }
    calibration.finish()?;
    Ok(calibration)
}
