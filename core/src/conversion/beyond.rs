//! Verifying on other inputs than the samples, where there is reason to doubt that those show all that the model does.

use super::{Conversion, mismatch};
use crate::frontend::Doubt;
use crate::host::Tensor;
use crate::inputs::Inputs;
use crate::{Error, Result, verify};

impl Conversion {
    /// The inputs whose values show most: the samples, or random ones in place of all zeros or the like.
    pub(super) fn telling_inputs(&self) -> &Inputs {
        let is_taken = |varied: &Inputs| varied.run(&self.model.0, &varied.samples()).is_ok();
        let varied = self.varied.get_or_init(|| self.inputs.varied().ok()?.filter(is_taken));
        varied.as_ref().unwrap_or(&self.inputs)
    }

    /// The worst error on the samples as they were given, on random values in place of degenerate ones, and wherever
    /// export may have missed something. It fails if that is too large.
    pub(super) fn judge_beyond_samples(&self, tolerance: f64) -> Result<f64> {
        let mut worst = self.judge_as_given(tolerance)?;
        let telling = self.telling_inputs();
        if !std::ptr::eq(telling, &self.inputs) {
            worst = worst.max(self.judge_if_taken(telling, tolerance, ", on random values")?);
        }
        for (inputs, Doubt { shapes, reason, .. }) in self.doubted_inputs() {
            let place = format!(", at the shapes {shapes:?}, where the model {reason}");
            worst = worst.max(self.judge_if_taken(&inputs, tolerance, &place)?);
        }
        Ok(worst)
    }

    /// The inputs of each doubt about the export that the engine takes.
    fn doubted_inputs(&self) -> impl Iterator<Item = (Inputs, &Doubt)> {
        let doubts = self.model.0.original.iter().flat_map(|original| &original.doubts);
        doubts.filter_map(|doubt| Some((self.telling_inputs().for_doubt(&self.model.0, doubt).ok()?, doubt)))
    }

    /// Whether the model gives another result when one tensor is passed for several inputs. If the samples are like
    /// that, it is refused, since the network is of separate tensors.
    pub(super) fn tells_tensors_apart(&self) -> Result<bool> {
        let groups = self.inputs.interchangeable();
        if groups.is_empty() || !self.rules.writes.is_empty() {
            return Ok(false);
        }
        let module = &self.model.0;
        let inputs = self.telling_inputs();
        let mut values = inputs.samples().iter().map(Tensor::copy).collect::<Result<Vec<_>, _>>()?;
        for group in groups {
            group.iter().for_each(|position| values[*position] = values[group[0]].clone());
        }
        let Ok(apart) = verify::reference(module, inputs, &values, &self.result) else { return Ok(false) };
        let Ok((result, left)) = inputs.run_in_place(module, &values, Vec::new()) else { return Ok(false) };
        let differs = match verify::outputs_of(module.host, &self.result, &result) {
            Ok(outputs) => {
                let differences = self.differences(&[outputs, left].concat(), &apart)?;
                differences.iter().any(|each| each.overall > verify::default_tolerance(&self.exact))
            }
            Err(_) => true,
        };
        if differs && self.has_repeats {
            let reason = "one tensor is passed twice, and the model computes something else for that than for two \
                          equal ones; wrap it in a module that takes the tensor once";
            return Err(Error::refusal("the model's arguments", reason));
        }
        Ok(differs)
    }

    /// PyTorch gets the samples in f64 or with their strides, and the network gets what an engine would.
    fn judge_as_given(&self, tolerance: f64) -> Result<f64> {
        let Some(given) = self.inputs.samples_as_given() else { return Ok(0.0) };
        let expected = match verify::reference(&self.model.0, &self.inputs, &given, &self.result) {
            // NumPy makes f64 unasked, and a model in f32 takes none.
            Err(Error::Model(_)) => return Ok(0.0),
            other => other?,
        };
        let difference = self.measure(&self.inputs, &expected, tolerance)?;
        if difference.error <= tolerance || self.warning_of_ties.is_completed() {
            return Ok(difference.error.min(tolerance));
        }
        let place = "; it agrees once the samples are contiguous and in float32, which is all that an engine can take";
        Err(mismatch(difference, tolerance, place, None))
    }

    /// As [`Conversion::judge`], unless PyTorch or the engine fails on these inputs, which gives no wrong result.
    fn judge_if_taken(&self, inputs: &Inputs, tolerance: f64, place: &str) -> Result<f64> {
        let expected = self.reference(&inputs.samples());
        match expected.and_then(|expected| self.judge(inputs, &expected, tolerance, place)) {
            Err(why @ (Error::Model(_) | Error::Inputs(_) | Error::Limit(_) | Error::Check(_))) => {
                log::debug!("nothing is compared{place}: {why}");
                Ok(0.0)
            }
            other => other,
        }
    }
}
