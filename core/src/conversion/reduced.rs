//! The network in fp16 or bf16, and how far a network or an engine is from PyTorch.

use std::sync::Arc;

use tch2trt_network::program::{Padding, Precision};
use tch2trt_network::{DType, Network, Origin};

use super::steps::Call;
use super::{Conversion, Rounding};
use crate::host::{Host, Tensor};
use crate::inputs::Inputs;
use crate::options::{Options, Stage};
use crate::passes::{self, Calibration, Overflow, Pin, PinReason, Reduction};
use crate::pinning::{Case, Search, Trial};
use crate::trials::Trials;
use crate::verify::{self, Deviation, Diagnosis, Difference};
use crate::{Error, Result, eval};

#[derive(Default)]
pub(super) struct Reduced {
    pub(super) network: Network,
    /// The operators that the search has pinned.
    pub(super) chosen: Vec<Arc<Origin>>,
    overflows: Vec<Overflow>,
    pins: Vec<Pin>,
    /// Its outputs on the samples, if the search got them.
    outputs: Option<Vec<Tensor>>,
    /// Those of the network in the model's own types, if the search ran that very network.
    exact_outputs: Option<Vec<Tensor>>,
}

impl Reduced {
    /// `None` unless the options ask for fp16 or bf16. `exact` is not finished yet.
    pub(super) fn new(
        host: &'static dyn Host,
        exact: &Network,
        padding: &Padding,
        trials: &Trials,
        options: &Options,
    ) -> Result<Option<Self>> {
        let Some(dtype) = reduced_type(options.precision) else { return Ok(None) };
        // No pin can stop an activation that the model quantizes from moving to the next level.
        if let Some(unrounded) = passes::quantize::without_rounding(exact)? {
            let chosen = Self::new(host, &unrounded, padding, trials, options)?.unwrap_or_default().chosen;
            return Self::with_pins(host, exact.clone(), &chosen, trials, options).map(Some);
        }
        let target = options.target.clone();
        let (calibration, outputs) = Calibration::new(host, exact, &trials.samples, &trials.probes())?;
        let mut cases =
            vec![Case { inputs: trials.samples.clone(), exact: eval::trimmed(exact, padding, outputs)? }];
        for inputs in trials.others() {
            if let Ok(outputs) = eval::run(host, exact, padding, inputs) {
                cases.push(Case { inputs: inputs.clone(), exact: outputs });
            }
        }
        let reduction = Reduction::new(host, exact, dtype, &calibration, options);
        let limit = options.error_limit();
        let search = Search { reduction: &reduction, padding, cases: &cases, limit, options };
        let Trial { reduced, chosen, mut outputs, mut worst, .. } = search.run()?;
        // With everything pinned the network equals the fp32 one here, but no GPU would round as this CPU does.
        let is_rounded = reduced.pins.iter().any(|pin| pin.reason == PinReason::Error);
        if is_rounded && worst.error < f32::EPSILON.into() {
            worst.error = f32::EPSILON.into();
            worst.detail = format!("the rounding of fp32 alone may cost {:.1e}", worst.error);
        }
        if worst.error > limit {
            let ports = if options.half_io { " and half-precision inputs and outputs" } else { "" };
            return Err(worst
                .prefixed(&format!("even with operators kept in fp32{ports}"))
                .too_inexact(limit));
        }
        let passes::Reduced { network, overflows, pins, .. } = reduced;
        let exact_outputs = passes::is_finished(exact, &target).then(|| cases.swap_remove(0).exact);
        Ok(Some(Self { network, chosen, overflows, pins, outputs: outputs.swap_remove(0), exact_outputs }))
    }

    /// `network` at the precision of `options`, and finished, with `chosen` pinned and with no search.
    pub(super) fn with_pins(
        host: &'static dyn Host,
        network: Network,
        chosen: &[Arc<Origin>],
        trials: &Trials,
        options: &Options,
    ) -> Result<Self> {
        let target = options.target.clone();
        let Some(dtype) = reduced_type(options.precision) else {
            return Ok(Self { network: passes::finish(host, network, &target)?, ..Self::default() });
        };
        let (calibration, _) = Calibration::new(host, &network, &trials.samples, &trials.probes())?;
        let reduction = Reduction::new(host, &network, dtype, &calibration, options);
        let passes::Reduced { network, overflows, pins, .. } = reduction.finished(chosen, &target)?;
        Ok(Self { network, chosen: chosen.to_vec(), overflows, pins, ..Self::default() })
    }

    /// Takes another network for the same reasons. Verification runs it anew.
    pub(super) fn replace_network(&mut self, network: Network) {
        self.network = network;
        self.outputs = None;
    }
}

impl Conversion {
    /// Makes the network that is built, if the options ask for a reduced precision or a quantization. `exact` is not
    /// finished.
    pub(super) fn reduce(&mut self, exact: &Network) -> Result<()> {
        let host = self.host();
        let dtype = reduced_type(self.options.precision);
        let Options { quantize, half_io, max_error, .. } = self.options;
        // A checkpoint that is in this type already computes in fp32 only where its author chose to.
        let is_reduced = |dtype| !half_io && max_error.is_none() && passes::has_weights_in(exact, dtype);
        if dtype.is_none_or(is_reduced) && quantize.is_none() {
            return Ok(());
        }
        self.options.begin(Stage::Reducing);
        let wide = dtype
            .map(|dtype| passes::widened(host, exact, dtype, self.options.half_io))
            .transpose()?
            .flatten();
        let network = wide.as_ref().unwrap_or(exact);
        let trials = Trials::new(host, network, &self.padding, &self.inputs.typed_for(network)?)?;
        self.reduced = Reduced::new(host, network, &self.padding, &trials, &self.options)?;
        if let Some(reduced) = self.reduced.as_mut().filter(|_| wide.is_some()) {
            reduced.outputs = None;
            reduced.exact_outputs = None;
        }
        self.options.quantize.map_or(Ok(()), |scheme| self.quantize(network, &trials, scheme))
    }

    /// The precision that was asked for.
    pub fn precision(&self) -> Precision {
        self.options.precision
    }

    /// The operators that an fp16 network keeps in fp32 because they would overflow.
    pub fn overflows(&self) -> &[Overflow] {
        self.reduced.as_ref().map_or(&[], |reduced| &reduced.overflows)
    }

    /// The operators that an fp16 or bf16 network keeps in fp32 to meet [`Options::max_error`], or for the sake of
    /// inputs unlike the samples. The pointwise work that follows one of them stays in fp32 with it.
    pub fn pins(&self) -> &[Pin] {
        self.reduced.as_ref().map_or(&[], |reduced| &reduced.pins)
    }

    /// The error of each output on the samples. Unlike [`Conversion::verify`], this judges nothing.
    pub fn output_errors(&self) -> Result<Vec<Deviation>> {
        let expected = self.reference(&self.inputs.samples())?;
        let tolerance = self.tolerance()?;
        let reduced = self.reduced_differences(&expected)?;
        let deviation = |(index, Difference { output, error, .. }): (usize, _)| Deviation {
            name: output,
            error,
            reduced_error: reduced.as_ref().map(|all| all[index].error),
        };
        let exact = self.exact_differences(&self.inputs, &expected, tolerance)?;
        Ok(exact.into_iter().enumerate().map(deviation).collect())
    }

    /// Compares with PyTorch after every operator. This holds all of the model's activations at once.
    pub fn diagnose(&self) -> Result<Diagnosis> {
        self.options.begin(Stage::Verifying);
        let dtype = reduced_type(self.options.precision);
        verify::diagnose(&self.model.0, &self.inputs, &self.options, dtype, self.pins())
    }

    /// How the network in the model's own types differs from `expected` on the samples of `inputs`.
    pub(super) fn measure(&self, inputs: &Inputs, expected: &[Tensor], tolerance: f64) -> Result<Difference> {
        let differences = self.exact_differences(inputs, expected, tolerance)?;
        if std::ptr::eq(inputs, &self.inputs) {
            let deviation = |own: &Difference| Deviation {
                name: own.output.clone(),
                error: own.error,
                reduced_error: None,
            };
            self.errors.replace(differences.iter().map(deviation).collect());
        }
        let difference = verify::worst(differences);
        match self.options.max_error {
            Some(limit) if limit < difference.error && difference.error <= tolerance => {
                Err(difference.prefixed("even in the model's own types").too_inexact(limit))
            }
            _ => Ok(difference),
        }
    }

    /// The error at the reduced precision, if there is one. `tolerance` is that of the model's own types.
    pub(super) fn judge_precision(&self, calls: &[Call], tolerance: f64) -> Result<Option<f64>> {
        let Some(first) = self.reduced_differences(&calls[0].expected)? else { return Ok(None) };
        // The search holds the default against the fp32 network, which is itself within the tolerance of PyTorch.
        let limit = self.options.error_limit();
        let allowed = self.options.max_error.unwrap_or(limit + tolerance);
        let mut differences = Vec::new();
        let later = self.later_differences(self.network(), calls)?;
        for (inputs, mut own) in [(calls[0].inputs.clone(), first)].into_iter().chain(later) {
            if self.quantized.is_none() {
                self.discount_cancellation(&mut own, &inputs, allowed)?;
            }
            differences.extend(own);
        }
        for (deviation, first) in self.errors.borrow_mut().iter_mut().zip(&differences) {
            deviation.reduced_error = Some(first.error);
        }
        let difference = verify::worst(differences);
        if difference.error.is_infinite() {
            return Err(Error::NonFinite { output: difference.output, precision: self.options.precision });
        }
        // Quantization has a limit of its own, which its search has met.
        if self.quantized.is_none() && difference.error > allowed {
            return Err(difference.too_inexact(limit));
        }
        Ok(Some(difference.error))
    }

    fn exact_differences(
        &self,
        inputs: &Inputs,
        expected: &[Tensor],
        tolerance: f64,
    ) -> Result<Vec<Difference>> {
        let samples = inputs.samples();
        let known = self.reduced.as_ref().and_then(|reduced| reduced.exact_outputs.as_ref());
        let mut differences = match known {
            Some(got) if std::ptr::eq(inputs, &self.inputs) && self.parts.is_none() => {
                self.differences(got, expected)?
            }
            _ => self.differences(&self.run_exact(&samples)?, expected)?,
        };
        self.discount_cancellation(&mut differences, &samples, tolerance)?;
        Ok(differences)
    }

    pub(super) fn discount_cancellation(
        &self,
        differences: &mut [Difference],
        samples: &[Tensor],
        tolerance: f64,
    ) -> Result<()> {
        let tolerance = self.options.max_error.map_or(tolerance, |limit| limit.min(tolerance));
        if let Some(parts) = &self.parts {
            return verify::discount_noise(differences, tolerance, |seed| {
                let moved =
                    self.run_parts(parts, Rounding::Perturbed, &verify::in_last_digits(samples, seed)?);
                moved.ok().map(|moved| self.differences(&moved, &self.run_exact(samples)?)).transpose()
            });
        }
        verify::discount_cancellation(
            self.host(),
            differences,
            &self.exact,
            &self.padding,
            samples,
            tolerance,
        )
    }

    fn reduced_differences(&self, expected: &[Tensor]) -> Result<Option<Vec<Difference>>> {
        if let Some(parts) = &self.parts {
            let run = || {
                self.differences(&self.run_parts(parts, Rounding::Reduced, &self.inputs.samples())?, expected)
            };
            return parts.is_reduced.then(run).transpose();
        }
        let Some(Reduced { network, outputs, .. }) = &self.reduced else { return Ok(None) };
        let compare = |got: &[Tensor]| verify::differences_as_sets(&self.exact, &self.padding, got, expected);
        match outputs {
            Some(got) => compare(got).map(Some),
            None => {
                let samples = self.inputs.samples();
                compare(&eval::run_like(self.host(), network, &self.padding, &samples, &self.exact)?)
                    .map(Some)
            }
        }
    }
}

pub(super) fn reduced_type(precision: Precision) -> Option<DType> {
    match precision {
        Precision::Fp16 => Some(DType::F16),
        Precision::Bf16 => Some(DType::BF16),
        _ => None,
    }
}
