//! Verifying several calls in a row, in which PyTorch and the network each carry their own state.

use std::ops::Range;

use tch2trt_network::{DType, Network, Symbol};

use super::{Conversion, mismatch};
use crate::host::Tensor;
use crate::inputs::Input;
use crate::verify::{self, Difference};
use crate::{Error, Result, eval};

/// The call at which one of Python's floats that counts is compared again.
const LATE_CALL: u32 = 4096;

/// One call, with the inputs that PyTorch took and the outputs that it gave.
pub(super) struct Call {
    pub(super) inputs: Vec<Tensor>,
    pub(super) expected: Vec<Tensor>,
}

impl Conversion {
    /// PyTorch's calls, from the first, which gave `expected`. The second has the smallest sizes, as when a decoder
    /// takes one token after its prompt. A model with no state has only the first.
    pub(super) fn calls_in_a_row(&self, expected: Vec<Tensor>) -> Result<Vec<Call>> {
        let mut calls = vec![Call { inputs: self.inputs.samples(), expected }];
        if self.exact.states().is_empty() && !self.may_keep_more {
            return Ok(calls);
        }
        let smallest = |symbol: &Symbol| symbol.min.max(1).min(symbol.sample);
        let usual = self.telling_inputs();
        let small = usual.resized(&self.model.0, &smallest)?;
        for (sizes, reversed) in [(&small, false), (usual, true), (&small, true)] {
            let inputs =
                sizes.samples_after(&calls[calls.len() - 1].expected[self.state_outputs()], reversed)?;
            match self.reference(&inputs) {
                Ok(expected) => calls.push(Call { inputs, expected }),
                // A cache may be full, or the model may not take these sizes.
                Err(Error::Model(why)) => log::debug!("a further call is not verified: {why}"),
                Err(other) => return Err(other),
            }
        }
        if calls.len() == 1 {
            log::warn!(
                "only the first call is verified, because PyTorch fails on a second with the same samples"
            );
        }
        Ok(calls)
    }

    /// The worst error of the calls after the first in the model's own types, unless it is too large.
    pub(super) fn judge_later_calls(&self, calls: &[Call], tolerance: f64) -> Result<f64> {
        let mut worst = 0_f64;
        for (number, (inputs, mut differences)) in (2..).zip(self.later_differences(&self.exact, calls)?) {
            self.discount_cancellation(&mut differences, &inputs, tolerance)?;
            let difference = verify::worst(differences);
            if difference.error > tolerance {
                return Err(mismatch(
                    difference,
                    tolerance,
                    &format!(", in call {number} of several in a row"),
                    None,
                ));
            }
            worst = worst.max(difference.error);
        }
        Ok(worst)
    }

    /// Fails if the state has one of Python's floats that each call adds the same step to, and f32 cannot follow it.
    pub(super) fn judge_drift(&self, calls: &[Call]) -> Result<()> {
        let states = || self.inputs.tensors.iter().filter(|input| input.is_state());
        if !states().any(Input::is_python_float) {
            return Ok(());
        }
        let first = &calls[0].expected[self.state_outputs()];
        let Ok(second) = self.reference(&self.inputs.samples_after(first, false)?) else { return Ok(()) };
        let mut exact = first.to_vec();
        let mut drifted = first.to_vec();
        let mut names = Vec::new();
        for (at, input) in states().enumerate().filter(|(_, input)| input.is_python_float()) {
            let start = input.sample.item()?.to_f64();
            let step = first[at].item()?.to_f64() - start;
            let next_step = second[self.state_outputs()][at].item()?.to_f64() - start - step;
            if step != 0.0 && (next_step / step - 1.0).abs() < 1e-3 {
                let summed = (0..LATE_CALL).fold(start as f32, |sum, _| sum + step as f32);
                exact[at] =
                    Tensor::from_values(self.host(), DType::F64, &[], [start + step * f64::from(LATE_CALL)])?;
                drifted[at] = Tensor::from_values(self.host(), DType::F32, &[], [f64::from(summed)])?;
                names.push(format!("`{}`", input.path));
            }
        }
        if names.is_empty() {
            return Ok(());
        }
        let expected = verify::reference(
            &self.model.0,
            &self.inputs,
            &self.inputs.samples_after(&exact, false)?,
            &self.result,
        );
        let got = self.run_exact(&self.inputs.samples_after(&drifted, false)?);
        let (Ok(expected), Ok(got)) = (expected, got) else { return Ok(()) };
        let difference =
            verify::worst(verify::differences_as_sets(&self.exact, &self.padding, &got, &expected)?);
        let limit = self.tolerance()?.max(self.options.error_limit());
        if difference.overall <= limit {
            return Ok(());
        }
        let place = format!(
            ", in call {LATE_CALL}, because Python sums {} in float64 and an engine in float32; count in an integer, or \
             keep the sum small",
            names.join(" and ")
        );
        Err(mismatch(difference, limit, &place, None))
    }

    /// For each call after the first, what `network` takes and how its outputs differ from PyTorch's.
    pub(super) fn later_differences(
        &self,
        network: &Network,
        calls: &[Call],
    ) -> Result<Vec<(Vec<Tensor>, Vec<Difference>)>> {
        let mut all = Vec::new();
        let mut state = Vec::new();
        for (index, call) in calls.iter().enumerate().filter(|_| calls.len() > 1) {
            let mut inputs = call.inputs.clone();
            let own = self.inputs.tensors.iter().zip(&mut inputs).filter(|(input, _)| input.is_state());
            own.zip(state).for_each(|((_, theirs), ours)| *theirs = ours);
            let got = match eval::run_like(self.host(), network, &self.padding, &inputs, &self.exact) {
                // Other values can take a count past its capacity, which gives no wrong result.
                Err(Error::Check(why)) if index > 0 => {
                    log::warn!("only {index} calls in a row are verified: {why}");
                    break;
                }
                other => other?,
            };
            state = got[self.state_outputs()].to_vec();
            if index > 0 {
                all.push((
                    inputs,
                    verify::differences_as_sets(&self.exact, &self.padding, &got, &call.expected)?,
                ));
            }
        }
        Ok(all)
    }

    /// Where the state is among the trimmed outputs.
    pub(super) fn state_outputs(&self) -> Range<usize> {
        let first = self.result.leaves("").len();
        first..first + self.exact.states().len()
    }
}
