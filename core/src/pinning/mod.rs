//! The search for the fewest operators to keep in fp32, so that a reduced precision's error is within a limit.
//!
//! The operators are ranked by what their rounding costs the outputs. Bisection finds how many from the top are
//! enough, and then each that is not needed is dropped. The search compares with the fp32 network and never with
//! PyTorch, and counts runs and not seconds, so every command makes the same choice.

mod decisions;
mod sensitivity;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use tch2trt_network::{Network, Origin, Target};
use tch2trt_tensorrt::manifest::Padding;

use self::decisions::{Decisions, Flips};
use crate::error::Result;
use crate::host::Tensor;
use crate::passes::{self, Reduced, Reduction};
use crate::{eval, verify};

/// A search may compute this many bytes of activations, within the bounds of [`TRIALS`].
const WORK: usize = 4 << 30;
/// The fewest and the most runs that a search is allowed.
const TRIALS: [usize; 2] = [12, 96];
/// A backward pass holds all the activations and their gradients, so a run above this size goes without.
const MOST_BYTES_FOR_GRADIENTS: usize = 2 << 30;
/// Up to this many operators, a model is small enough to be kept in fp32 whole.
const SMALL_MODEL: usize = 32;

/// The error that is allowed.
#[derive(Clone, Copy)]
pub(crate) struct Limit {
    pub(crate) share: f64,
    /// Whether it must be met at any cost. Otherwise a changed decision may be left as it is.
    pub(crate) is_strict: bool,
}

/// A finished reduced network, and how it does on the samples.
pub(crate) struct Trial {
    pub(crate) reduced: Reduced,
    /// The operators that the search has pinned.
    pub(crate) chosen: Vec<Arc<Origin>>,
    /// Trimmed. `None` if the run failed.
    pub(crate) outputs: Option<Vec<Tensor>>,
    /// Against the fp32 network.
    pub(crate) error: f64,
    /// Why the error is left above the limit, if it is.
    pub(crate) miss: Option<Miss>,
}

/// Why a limit that is not strict is missed.
#[derive(Clone, Copy)]
pub(crate) enum Miss {
    /// Only near-ties are flipped.
    NearTies,
    /// Decisions change, and pinning half of the model is not enough.
    Diffuse,
}

/// How a network does with the fp32 network's decisions.
struct Imposed {
    outputs: Option<Vec<Tensor>>,
    flips: Flips,
    /// Whether nothing but near-ties is above the limit.
    suffices: bool,
}

pub(crate) struct Search<'a> {
    pub(crate) reduction: &'a Reduction<'a>,
    pub(crate) padding: &'a Padding,
    pub(crate) samples: &'a [Tensor],
    /// The fp32 network's outputs, trimmed.
    pub(crate) exact: &'a [Tensor],
    pub(crate) limit: Limit,
    pub(crate) target: &'a Target,
}

impl Search<'_> {
    /// A network that is within the limit with nothing pinned costs one run.
    pub(crate) fn run(&self) -> Result<Trial> {
        let plain = self.trial(&[])?;
        if plain.error <= self.limit.share {
            return Ok(plain);
        }
        let decisions = if self.limit.is_strict {
            None
        } else {
            Decisions::record(self.reduction.host, self.reduction.network, self.samples)?
        };
        let imposed = decisions.as_ref().map(|decisions| self.with_decisions(decisions, &[])).transpose()?;
        if imposed.as_ref().is_some_and(|imposed| imposed.suffices) {
            return Ok(Trial { miss: Some(Miss::NearTies), ..plain });
        }
        let got = imposed.as_ref().map_or(&plain.outputs, |imposed| &imposed.outputs);
        let mut ranked = self.ranked(&plain.reduced.rounding, got.as_deref().unwrap_or_default());
        if let (Some(decisions), Some(imposed)) = (&decisions, imposed)
            && imposed.flips != Flips::None
            && plain.error.is_finite()
            && ranked.len() > SMALL_MODEL
        {
            // Such a model would decide otherwise again on the next input, so fp32 buys little for its price.
            ranked.truncate(ranked.len() / 2);
            if !self.with_decisions(decisions, &ranked)?.suffices {
                return Ok(Trial { miss: Some(Miss::Diffuse), ..plain });
            }
        }
        drop(plain);

        let mut best = None;
        let trials = (WORK / self.reduction.calibration.bytes.max(1)).clamp(TRIALS[0], TRIALS[1]);
        let chosen = fewest(ranked.len(), trials, |chosen| {
            let pins: Vec<_> = chosen.iter().map(|at| ranked[*at].clone()).collect();
            if let Some(decisions) = &decisions {
                return Ok(self.with_decisions(decisions, &pins)?.suffices);
            }
            let trial = self.trial(&pins)?;
            let is_within = trial.error <= self.limit.share;
            if is_within {
                best = Some(trial);
            }
            Ok(is_within)
        })?;
        let best = match best {
            Some(best) => best,
            None => self.trial(&chosen.iter().map(|at| ranked[*at].clone()).collect::<Vec<_>>())?,
        };
        let is_missed = decisions.is_some() && best.error > self.limit.share;
        Ok(Trial { miss: is_missed.then_some(Miss::NearTies), ..best })
    }

    /// The same trial with half-precision inputs and outputs. No pin can spare their rounding, so no search sees it.
    pub(crate) fn with_half_ports(&self, mut trial: Trial) -> Result<Trial> {
        let network = self.reduction.with_half_ports(&trial.reduced.network)?;
        trial.outputs = self.outputs_of(&network);
        trial.reduced.network = network;
        trial.error = self.error(trial.outputs.as_deref())?;
        Ok(trial)
    }

    fn outputs_of(&self, network: &Network) -> Option<Vec<Tensor>> {
        eval::run_like(self.reduction.host, network, self.padding, self.samples, self.reduction.network).ok()
    }

    fn reduce(&self, pins: &[Arc<Origin>]) -> Result<Reduced> {
        self.reduction.apply(pins)
    }

    fn trial(&self, pins: &[Arc<Origin>]) -> Result<Trial> {
        let mut reduced = self.reduce(pins)?;
        let network = self.reduction.with_half_caches(reduced.network)?;
        reduced.network = passes::finish(self.reduction.host, network, self.target)?;
        let outputs = self.outputs_of(&reduced.network);
        let error = self.error(outputs.as_deref())?;
        log::debug!("with {} operators pinned, the error is {error:.2e}", pins.len());
        Ok(Trial { reduced, chosen: pins.to_vec(), outputs, error, miss: None })
    }

    fn with_decisions(&self, decisions: &Decisions, pins: &[Arc<Origin>]) -> Result<Imposed> {
        let network = self.reduce(pins)?.network;
        let Ok((outputs, flips)) =
            decisions.impose(self.reduction.host, &network, self.samples, self.limit.share)
        else {
            return Ok(Imposed { outputs: None, flips: Flips::None, suffices: false });
        };
        let outputs = eval::trimmed(&network, self.padding, outputs).ok();
        let error = self.error(outputs.as_deref())?;
        log::debug!(
            "with {} operators pinned and the decisions of fp32, the error is {error:.2e} (flips: {flips:?})",
            pins.len()
        );
        Ok(Imposed { outputs, flips, suffices: flips != Flips::More && error <= self.limit.share })
    }

    fn error(&self, outputs: Option<&[Tensor]>) -> Result<f64> {
        let Some(outputs) = outputs else { return Ok(f64::INFINITY) };
        Ok(verify::worst(verify::differences_as_sets(
            self.reduction.network,
            self.padding,
            outputs,
            self.exact,
        )?)
        .error)
    }

    /// `operators`, with those whose rounding costs most first. Where no gradient tells, the later come first.
    fn ranked(&self, operators: &[Arc<Origin>], got: &[Tensor]) -> Vec<Arc<Origin>> {
        let Reduction { network, dtype, calibration, .. } = self.reduction;
        let mut effects = HashMap::new();
        if calibration.bytes > MOST_BYTES_FOR_GRADIENTS {
            log::debug!("the search goes without gradients, as a run makes {} bytes", calibration.bytes);
        } else if !got.is_empty() {
            match sensitivity::sensitivities(
                self.reduction.host,
                network,
                self.padding,
                self.samples,
                *dtype,
                got,
            ) {
                Ok(found) => effects = found,
                Err(error) => log::debug!("the search goes without gradients: {error}"),
            }
        }
        let mut costs = HashMap::<_, f64>::new();
        for node in network.nodes() {
            let tensors = node.inputs.iter().chain(&node.outputs);
            *costs.entry(Arc::as_ptr(&node.origin)).or_default() +=
                tensors.filter_map(|x| effects.get(&x.id())).sum::<f64>();
        }
        let mut ranked: Vec<_> = operators.iter().rev().cloned().collect();
        ranked.sort_by(|a, b| costs[&Arc::as_ptr(b)].total_cmp(&costs[&Arc::as_ptr(a)]));
        ranked
    }
}

/// A small subset of `0..count` that `suffices`, found in at most `trials` calls of it. The whole set is known to
/// suffice, and the empty one not to. The last subset that `suffices` accepted is the result.
pub(crate) fn fewest(
    count: usize,
    mut trials: usize,
    mut suffices: impl FnMut(&[usize]) -> Result<bool>,
) -> Result<Vec<usize>> {
    let first = |count: usize| (0..count).collect::<Vec<_>>();
    let mut rejected = HashSet::from([Vec::new()]);
    let mut too_few = 0;
    let mut enough = count;
    while enough - too_few > 1 && trials > 0 {
        // A few are usually enough, so the guesses start small.
        let guess = too_few.midpoint(enough).min(4 * too_few).max(1);
        trials -= 1;
        if suffices(&first(guess))? {
            enough = guess;
        } else {
            too_few = guess;
            rejected.insert(first(guess));
        }
    }
    let mut chosen = first(enough);
    let mut run = chosen.len();
    while run > 1 {
        run = run.div_ceil(2);
        let mut end = chosen.len();
        while end > 0 && trials > 0 {
            let start = end.saturating_sub(run);
            let rest = [&chosen[..start], &chosen[end..]].concat();
            end = start;
            if rejected.contains(&rest) {
                continue;
            }
            trials -= 1;
            if suffices(&rest)? {
                chosen = rest;
            } else {
                rejected.insert(rest);
            }
        }
    }
    Ok(chosen)
}

#[cfg(test)]
mod tests {
    use super::fewest;

    fn search(count: usize, needed: &[usize], trials: usize) -> (Vec<usize>, usize) {
        let mut calls = 0;
        let suffices = |chosen: &[usize]| {
            calls += 1;
            Ok(needed.iter().all(|at| chosen.contains(at)))
        };
        (fewest(count, trials, suffices).unwrap(), calls)
    }

    #[test]
    fn a_good_ranking_costs_few_trials() {
        assert_eq!(search(1000, &[0], 96), (vec![0], 1));
        assert!(search(1000, &[0, 1, 2], 96).1 <= 8);
    }

    #[test]
    fn a_bad_ranking_still_ends_with_only_what_is_needed() {
        assert_eq!(search(1000, &[3, 500, 998], 96).0, [3, 500, 998]);
    }

    #[test]
    fn a_search_that_runs_out_of_trials_keeps_enough() {
        let (chosen, calls) = search(1000, &[3, 500], 5);
        assert!(calls == 5 && chosen.contains(&3) && chosen.contains(&500));
    }
}
