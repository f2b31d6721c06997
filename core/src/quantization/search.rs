//! Which layers keep the engine's precision, by what the rest cost on inputs that calibration did not use.

use tch2trt_network::{DType, Network};
use tch2trt_tensorrt::manifest::Quantization;

use super::calibration::Batch;
use super::scales::Choice;
use super::{Job, ranking};
use crate::error::{Error, Result};
use crate::host::{self, Tensor};
use crate::passes::quantize::{Quantizable, apply};
use crate::pinning::fewest;
use crate::verify::{self, Difference};
use crate::{eval, passes};

/// With no limit on the error, a layer is kept if it causes this share of the noise,
const COSTLY: f64 = 0.04;
/// and this many times its share of the weights,
const OUT_OF_PROPORTION: f64 = 2.0;
/// until those that are kept have this share of the weights.
const MOST_KEPT: f64 = 0.12;
/// The most networks that are tried to meet a limit.
const TRIALS: usize = 16;
const MOST_DECIBELS: f64 = 200.0;

pub(super) struct Search<'a> {
    job: &'a Job<'a>,
    layers: &'a [Quantizable<'a>],
    /// The layers are ranked on this batch of the calibration data, if there was any.
    calibrated: Option<Batch>,
    /// Each batch with the model's outputs in its own types.
    held_out: Vec<(Batch, Vec<Tensor>)>,
}

/// A finished network, and how it does.
pub(super) struct Trial {
    pub(super) network: Network,
    pub(super) choice: Choice,
    pub(super) report: Quantization,
    worst: Difference,
}

impl<'a> Search<'a> {
    pub(super) fn new(
        job: &'a Job<'a>,
        layers: &'a [Quantizable<'a>],
        calibrated: Option<Batch>,
        held_out: Vec<Batch>,
    ) -> Result<Self> {
        let with_outputs =
            |batch: Batch| Ok((batch.clone(), eval::run(job.host, job.network, job.padding, &batch)?));
        Ok(Self {
            job,
            layers,
            calibrated,
            held_out: held_out.into_iter().map(with_outputs).collect::<Result<_>>()?,
        })
    }

    /// The trial of scales that were saved, which are used as they are.
    pub(super) fn given(&self, choice: Choice) -> Result<Trial> {
        let kept: Vec<_> = (0..self.layers.len()).filter(|index| choice.layers[*index].is_none()).collect();
        self.within_limit(self.measured(choice, &kept)?)
    }

    /// `all` quantises every layer.
    pub(super) fn run(&self, all: &Choice) -> Result<Trial> {
        let Some(limit) = self.job.options.max_error else { return self.trial(all, &self.costly(all)) };
        let plain = self.trial(all, &[])?;
        if plain.report.error <= limit {
            return Ok(plain);
        }
        drop(plain);
        let ranked: Vec<_> = self.ranked(all).into_iter().map(|(layer, _)| layer).collect();
        let mut best = None;
        fewest(ranked.len(), TRIALS, |chosen| {
            let trial = self.trial(all, &chosen.iter().map(|at| ranked[*at]).collect::<Vec<_>>())?;
            let is_within = trial.report.error <= limit;
            if is_within {
                best = Some(trial);
            }
            Ok(is_within)
        })?;
        let best = self.within_limit(best.map_or_else(|| self.trial(all, &ranked), Ok)?)?;
        if best.report.share == 0.0 {
            log::warn!(
                "no layer can be {} within an error of {limit}, so none is quantised",
                self.job.scheme
            );
        }
        Ok(best)
    }

    fn within_limit(&self, trial: Trial) -> Result<Trial> {
        match self.job.options.max_error {
            Some(limit) if trial.worst.error > limit => {
                let Difference { output, error, detail, .. } = trial.worst;
                Err(Error::TooInexact { output, error, limit, detail })
            }
            _ => Ok(trial),
        }
    }

    /// The few layers whose noise is out of all proportion to their size.
    fn costly(&self, all: &Choice) -> Vec<usize> {
        let ranked = self.ranked(all);
        let total: f64 = ranked.iter().map(|(_, cost)| cost).sum();
        let mut kept = Vec::new();
        for (layer, cost) in ranked {
            let is_costly = cost / total >= COSTLY.max(OUT_OF_PROPORTION * self.share_of(&[layer]));
            if is_costly && self.share_of(&kept) + self.share_of(&[layer]) <= MOST_KEPT {
                kept.push(layer);
            }
        }
        kept
    }

    /// Each layer with its cost, the costliest first. Where no gradient tells, the later come first.
    fn ranked(&self, all: &Choice) -> Vec<(usize, f64)> {
        let batch = self.calibrated.as_ref().unwrap_or(&self.held_out[0].0);
        let started = std::time::Instant::now();
        let costs = ranking::costs(self.job.host, self.job.network, self.layers, all, batch).unwrap_or_else(
            |error| {
                log::debug!("the layers are not ranked: {error}");
                vec![0.0; self.layers.len()]
            },
        );
        log::debug!("ranking the layers took {:.1?}", started.elapsed());
        let mut ranked: Vec<_> = costs.into_iter().enumerate().rev().collect();
        ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
        ranked.iter().for_each(|(layer, cost)| log::debug!("{} costs {cost:.1e}", self.layers[*layer].name));
        ranked
    }

    fn trial(&self, all: &Choice, kept: &[usize]) -> Result<Trial> {
        let mut choice = all.clone();
        kept.iter().for_each(|layer| choice.layers[*layer] = None);
        self.measured(choice, kept)
    }

    fn measured(&self, choice: Choice, kept: &[usize]) -> Result<Trial> {
        let Job { host, network: exact, padding, .. } = *self.job;
        let network = (self.job.finish)(passes::pruned(apply(exact, &choice.plan(self.layers))?)?)?;
        let count = self.job.interface.result.leaves("").len();
        let mut differences = Vec::new();
        let mut energies = vec![[0.0; 2]; count];
        for (batch, expected) in &self.held_out {
            let got = eval::run_like(host, &network, padding, batch, exact)?;
            differences
                .extend(verify::differences_as_sets(exact, padding, &got, expected)?.into_iter().take(count));
            let aligned = verify::Aligned::new(exact, padding, &got, expected)?.got;
            for ((got, expected), [signal, noise]) in aligned.iter().zip(expected).zip(&mut energies) {
                if expected.is_floating_point() && got.size() == expected.size() {
                    *signal += energy(expected)?;
                    *noise += energy(&got.sub(expected)?)?;
                }
            }
        }
        let decibels = energies.iter().map(|[signal, noise]| 10.0 * (signal / noise).log10());
        let worst = verify::worst(differences);
        // JSON has no infinity.
        let error = worst.error.min(f32::MAX.into());
        let decibels = decibels.fold(MOST_DECIBELS, f64::min).max(-MOST_DECIBELS);
        let mut report = Quantization::new(self.job.scheme, error, decibels);
        report.share = if kept.len() == self.layers.len() { 0.0 } else { 1.0 - self.share_of(kept) };
        report.kept = kept.iter().map(|layer| self.layers[*layer].node.origin.to_string()).collect();
        log::debug!("with {} layers kept, the error is {error:.2e}, at {decibels:.1} dB", kept.len());
        Ok(Trial { network, choice, report, worst })
    }

    /// The share of all quantisable weights that these layers have.
    fn share_of(&self, layers: &[usize]) -> f64 {
        let all: usize = self.layers.iter().map(|layer| layer.weights.count()).sum();
        layers.iter().map(|layer| self.layers[*layer].weights.count()).sum::<usize>() as f64 / all as f64
    }
}

fn energy(x: &Tensor) -> host::Result<f64> {
    Ok(x.to_dtype(DType::F32)?.nan_to_num(0.0, 0.0, 0.0)?.norm()?.item()?.to_f64().powi(2))
}
