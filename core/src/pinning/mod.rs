//! The search for the fewest operators to keep in fp32, so that a reduced precision's error is within a limit.
//!
//! The operators are ranked by what their rounding costs the outputs. Bisection finds how many from the top are
//! enough, and then each that is not needed is dropped. The search compares with the fp32 network and never with
//! PyTorch, and counts runs and not seconds, so every command makes the same choice.

mod sensitivity;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use tch2trt_network::Origin;
use tch2trt_network::program::Padding;

use crate::host::Tensor;
use crate::options::Options;
use crate::passes::{Reduced, Reduction};
use crate::trials::Batch;
use crate::verify::{self, Difference};
use crate::{Result, eval};

/// A search may compute this many bytes of activations, within the bounds of [`TRIALS`].
const WORK: usize = 4 << 30;
/// The fewest and the most runs that a search is allowed.
const TRIALS: [usize; 2] = [12, 96];
/// A backward pass holds all the activations and their gradients, so a run above this size goes without.
const MOST_BYTES_FOR_GRADIENTS: usize = 2 << 30;

/// A finished reduced network, and how it does.
pub(crate) struct Trial {
    pub(crate) reduced: Reduced,
    /// The operators that the search has pinned.
    pub(crate) chosen: Vec<Arc<Origin>>,
    /// Its trimmed outputs in each case, or `None` where the run failed.
    pub(crate) outputs: Vec<Option<Vec<Tensor>>>,
    /// Against the fp32 network, in the case where it does worst.
    pub(crate) worst: Difference,
    worst_case: usize,
}

/// Inputs, and the fp32 network's trimmed outputs for them.
pub(crate) struct Case {
    pub(crate) inputs: Batch,
    pub(crate) exact: Vec<Tensor>,
}

pub(crate) struct Search<'a> {
    pub(crate) reduction: &'a Reduction<'a>,
    pub(crate) padding: &'a Padding,
    pub(crate) cases: &'a [Case],
    /// The error that is allowed.
    pub(crate) limit: f64,
    pub(crate) options: &'a Options,
}

impl Search<'_> {
    /// A network that is within the limit with nothing pinned costs one run of each case. If none is within it, the
    /// result has everything pinned.
    pub(crate) fn run(&self) -> Result<Trial> {
        let plain = self.trial(&[])?;
        if plain.worst.error <= self.limit {
            return Ok(plain);
        }
        let got = plain.outputs[plain.worst_case].as_deref().unwrap_or_default();
        let ranked = self.ranked(&plain.reduced.rounding, &self.cases[plain.worst_case].inputs, got);
        drop(plain);

        let mut best = None;
        let trials = (WORK / self.reduction.calibration.bytes.max(1)).clamp(TRIALS[0], TRIALS[1]);
        let mut done = 0;
        fewest(ranked.len(), trials, |chosen| {
            self.options.count(done, Some(trials));
            done += 1;
            let trial = self.trial(&chosen.iter().map(|at| ranked[*at].clone()).collect::<Vec<_>>())?;
            let is_within = trial.worst.error <= self.limit;
            if is_within {
                best = Some(trial);
            }
            Ok(is_within)
        })?;
        best.map_or_else(|| self.trial(&ranked), Ok)
    }

    fn trial(&self, pins: &[Arc<Origin>]) -> Result<Trial> {
        let Reduction { host, network: exact, .. } = *self.reduction;
        let reduced = self.reduction.finished(pins, &self.options.target)?;
        let run =
            |case: &Case| eval::run_like(host, &reduced.network, self.padding, &case.inputs, exact).ok();
        let outputs: Vec<_> = self.cases.iter().map(run).collect();
        let mut worst = Difference::default();
        let mut worst_case = 0;
        for (at, (case, got)) in self.cases.iter().zip(&outputs).enumerate() {
            let difference = match got {
                Some(got) => {
                    verify::worst(verify::differences_as_sets(exact, self.padding, got, &case.exact)?)
                }
                None => Difference::of_failed_run(exact),
            };
            if at == 0 || difference.error > worst.error {
                worst = difference;
                worst_case = at;
            }
        }
        log::debug!("with {} operators pinned, the error is {:.2e}", pins.len(), worst.error);
        Ok(Trial { reduced, chosen: pins.to_vec(), outputs, worst, worst_case })
    }

    /// `operators`, with those whose rounding costs most first. Where no gradient tells, the later come first.
    fn ranked(&self, operators: &[Arc<Origin>], inputs: &[Tensor], got: &[Tensor]) -> Vec<Arc<Origin>> {
        let Reduction { network, dtype, calibration, .. } = self.reduction;
        let mut effects = HashMap::new();
        if calibration.bytes > MOST_BYTES_FOR_GRADIENTS {
            log::debug!("the search goes without gradients, as a run makes {} bytes", calibration.bytes);
        } else if !got.is_empty() {
            match sensitivity::sensitivities(self.reduction.host, network, self.padding, inputs, *dtype, got)
            {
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
