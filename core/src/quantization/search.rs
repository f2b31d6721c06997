//! Which layers keep the engine's precision, by what the rest cost on inputs that calibration did not use.

use tch2trt_network::program::Quantization;
use tch2trt_network::{DType, Network};

use super::scales::Choice;
use super::{Job, ranking};
use crate::host::{self, Tensor};
use crate::passes::quantize::{Quantizable, apply};
use crate::pinning::{Case, fewest};
use crate::trials::Batch;
use crate::verify::{self, Difference};
use crate::{Error, Result, eval, passes};

/// With no limit on the error, each output must have this ratio of signal to noise,
const LEAST_DECIBELS: f64 = 12.0;
/// with this share of the weights quantized.
const LEAST_SHARE: f64 = 0.25;
/// A layer is then also kept if it causes this share of the noise,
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
    /// The limit holds on each of these sets by itself. The first is the held-out data, which the report is of.
    sets: Vec<Vec<Case>>,
}

/// A finished network, and how it does.
pub(super) struct Trial {
    pub(super) network: Network,
    pub(super) choice: Choice,
    pub(super) report: Quantization,
    /// On each set.
    losses: Vec<Loss>,
}

/// What quantizing costs on some inputs.
struct Loss {
    worst: Difference,
    /// The ratio of signal to noise in the output where that is lowest, and that output's position.
    decibels: (f64, usize),
}

impl<'a> Search<'a> {
    pub(super) fn new(
        job: &'a Job<'a>,
        layers: &'a [Quantizable<'a>],
        calibrated: Option<Batch>,
        sets: Vec<Vec<Batch>>,
    ) -> Result<Self> {
        let case = |inputs: Batch| {
            Ok(Case { exact: eval::run(job.host, job.network, job.padding, &inputs)?, inputs })
        };
        let mut sets =
            sets.into_iter().map(|batches| batches.into_iter().map(case).collect::<Result<Vec<_>>>());
        let held_out = sets.next().transpose()?;
        // A later call may not fit what is left of a cache.
        Ok(Self { job, layers, calibrated, sets: held_out.into_iter().chain(sets.flatten()).collect() })
    }

    /// The trial of scales that were saved, which are used as they are.
    pub(super) fn given(&self, choice: Choice) -> Result<Trial> {
        let kept: Vec<_> = (0..self.layers.len()).filter(|index| choice.layers[*index].is_none()).collect();
        self.within_limit(self.measured(choice, &kept)?, "with these scales")
    }

    /// `all` quantizes every layer.
    pub(super) fn run(&self, all: &Choice) -> Result<Trial> {
        let max_error = self.job.options.max_error;
        let usual = if max_error.is_some() { Vec::new() } else { self.costly(all) };
        let plain = self.trial(all, &usual)?;
        let Some(missed) = self.first_missed(&plain) else { return Ok(plain) };
        let everything = self.within_limit(plain, "with most layers quantized").err();

        let batch = if missed == 0 { self.typical() } else { &self.sets[missed][0].inputs };
        let ranked: Vec<_> = self.ranked(all, batch).into_iter().map(|(layer, _)| layer).collect();
        let mut best = None;
        fewest(ranked.len(), TRIALS, |chosen| {
            let trial = self.trial(all, &chosen.iter().map(|at| ranked[*at]).collect::<Vec<_>>())?;
            let is_within = self.first_missed(&trial).is_none();
            if is_within {
                best = Some(trial);
            }
            Ok(is_within)
        })?;
        let best = best.map_or_else(|| self.trial(all, &ranked), Ok)?;
        let share = best.report.share;
        match (max_error, everything) {
            (None, Some(Error::TooInexact { output, error, limit, detail })) if share < LEAST_SHARE => {
                let detail = format!(
                    "{detail}, and only {:.0}% of the weights can be {} within that limit; use more bits or more typical \
                     calibration data, or accept more loss with --max-error",
                    share * 100.0,
                    self.job.scheme
                );
                return Err(Error::TooInexact { output, error, limit, detail });
            }
            (Some(limit), _) if share == 0.0 => {
                log::warn!(
                    "no layer can be {} within an error of {limit}, so none is quantized",
                    self.job.scheme
                );
            }
            _ => {}
        }
        self.within_limit(best, "even with layers left unquantized")
    }

    /// The first set on which `trial` misses the limit.
    fn first_missed(&self, trial: &Trial) -> Option<usize> {
        trial.losses.iter().position(|loss| match self.job.options.max_error {
            Some(limit) => loss.worst.error > limit,
            None => loss.decibels.0 < LEAST_DECIBELS,
        })
    }

    fn within_limit(&self, mut trial: Trial, context: &str) -> Result<Trial> {
        let Some(missed) = self.first_missed(&trial) else { return Ok(trial) };
        let Loss { worst, decibels: (decibels, output) } = trial.losses.swap_remove(missed);
        if let Some(limit) = self.job.options.max_error {
            return Err(worst.prefixed(context).too_inexact(limit));
        }
        let amplitude = |decibels: f64| 10_f64.powf(-decibels / 20.0);
        Err(Error::TooInexact {
            output: self.job.network.outputs()[output].name.clone(),
            error: amplitude(decibels),
            limit: amplitude(LEAST_DECIBELS),
            detail: format!(
                "{context} its signal-to-noise ratio is {decibels:.1} dB, where {LEAST_DECIBELS} dB are needed"
            ),
        })
    }

    fn typical(&self) -> &Batch {
        self.calibrated.as_ref().unwrap_or(&self.sets[0][0].inputs)
    }

    /// The few layers whose noise is out of all proportion to their size.
    fn costly(&self, all: &Choice) -> Vec<usize> {
        let ranked = self.ranked(all, self.typical());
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
    fn ranked(&self, all: &Choice, batch: &Batch) -> Vec<(usize, f64)> {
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
        let network =
            (self.job.finish)(passes::pruned(apply(self.job.network, &choice.plan(self.layers))?)?)?;
        let losses = self.sets.iter().map(|cases| self.loss(&network, cases)).collect::<Result<Vec<_>>>()?;
        // JSON has no infinity.
        let error = losses[0].worst.error.min(f32::MAX.into());
        let decibels = losses[0].decibels.0;
        let mut report = Quantization::new(self.job.scheme, error, decibels);
        report.share = if kept.len() == self.layers.len() { 0.0 } else { 1.0 - self.share_of(kept) };
        report.kept = kept.iter().map(|layer| self.layers[*layer].node.origin.to_string()).collect();
        log::debug!("with {} layers kept, the error is {error:.2e}, at {decibels:.1} dB", kept.len());
        Ok(Trial { network, choice, report, losses })
    }

    fn loss(&self, network: &Network, cases: &[Case]) -> Result<Loss> {
        let Job { host, network: exact, padding, .. } = *self.job;
        let count = self.job.interface.result.leaves("").len();
        let mut all = Vec::new();
        let mut energies = vec![[0.0; 2]; count];
        for Case { inputs, exact: expected } in cases {
            let got = eval::run_like(host, network, padding, inputs, exact)?;
            let differences = verify::differences_as_sets(exact, padding, &got, expected)?;
            let aligned = verify::Aligned::new(exact, padding, &got, expected)?.got;
            for (at, [signal, noise]) in energies.iter_mut().enumerate() {
                let error = differences[at].error;
                if expected[at].is_floating_point() && error.is_finite() {
                    *signal += energy(&expected[at])?;
                    *noise += energy(&aligned[at].sub(&expected[at])?)?;
                } else {
                    // The share of integers that differ stands for the amplitude of their noise.
                    *signal += 1.0;
                    *noise += error * error;
                }
            }
            all.extend(differences.into_iter().take(count));
        }
        let ratio = |[signal, noise]: &[f64; 2]| if *noise == 0.0 { f64::INFINITY } else { signal / noise };
        let decibels =
            energies.iter().map(|both| (10.0 * ratio(both).log10()).clamp(-MOST_DECIBELS, MOST_DECIBELS));
        let lowest = decibels.zip(0..).min_by(|a, b| a.0.total_cmp(&b.0));
        Ok(Loss { worst: verify::worst(all), decibels: lowest.unwrap_or((MOST_DECIBELS, 0)) })
    }

    /// The share of all quantizable weights that these layers have.
    fn share_of(&self, layers: &[usize]) -> f64 {
        let all: usize = self.layers.iter().map(|layer| layer.weights.count()).sum();
        layers.iter().map(|layer| self.layers[*layer].weights.count()).sum::<usize>() as f64 / all as f64
    }
}

fn energy(x: &Tensor) -> host::Result<f64> {
    Ok(x.to_dtype(DType::F32)?.nan_to_num(0.0, 0.0, 0.0)?.norm()?.item()?.to_f64().powi(2))
}
