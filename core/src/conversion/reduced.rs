//! The network in fp16 or bf16, and how far a network or an engine is from PyTorch.

use std::sync::Arc;

use tch2trt_network::{DType, Network, Origin};
use tch2trt_tensorrt::manifest::{Padding, Precision, State, Verification};

use super::steps::Call;
use super::{Conversion, mismatch};
use crate::error::{Error, Result};
use crate::gpu::Runner;
use crate::host::{Host, Tensor};
use crate::inputs::Inputs;
use crate::options::{Options, Stage};
use crate::passes::{self, Calibration, Overflow, Pin, PinReason, Reduction};
use crate::pinning::{Limit, Miss, Search, Trial};
use crate::verify::{self, Deviation, Diagnosis, Difference};
use crate::{eval, interface};

/// The limit on a reduced precision's error when the options set none.
const DEFAULT_MAX_ERROR: f64 = 0.02;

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
    miss: Option<Miss>,
}

impl Reduced {
    /// `None` unless the options ask for fp16 or bf16. `exact` is not finished yet.
    pub(super) fn new(
        host: &'static dyn Host,
        exact: &Network,
        padding: &Padding,
        inputs: &Inputs,
        options: &Options,
    ) -> Result<Option<Self>> {
        let Some(dtype) = reduced_type(options.precision) else { return Ok(None) };
        // No pin can stop an activation that the model quantises from moving to the next level.
        if let Some(unrounded) = passes::quantize::without_rounding(exact)? {
            let chosen = Self::new(host, &unrounded, padding, inputs, options)?.unwrap_or_default().chosen;
            return Self::with_pins(host, exact.clone(), &chosen, inputs, options).map(Some);
        }
        let target = options.build.effective_target();
        let samples = inputs.samples();
        // bf16 has the range of fp32, so it can do without the samples unless there is a limit to meet.
        let (calibration, exact_outputs) = match Calibration::new(host, exact, &samples) {
            Ok((calibration, outputs)) => (calibration, eval::trimmed(exact, padding, outputs)),
            Err(error) if dtype == DType::BF16 => (Calibration::default(), Err(error)),
            Err(error) => return Err(error),
        };
        let reduction = Reduction::new(host, exact, dtype, &calibration, options);
        let exact_outputs = match exact_outputs {
            Ok(outputs) => outputs,
            Err(error) if options.max_error.is_some() => return Err(error),
            Err(error) => {
                log::warn!("the error of {} is not limited, as the samples fail: {error}", options.precision);
                return Self::applying(&reduction, &[], options).map(Some);
            }
        };
        let limit = Limit {
            share: options.max_error.unwrap_or(DEFAULT_MAX_ERROR),
            is_strict: options.max_error.is_some(),
        };
        let search = Search {
            target: &target,
            reduction: &reduction,
            padding,
            samples: &samples,
            exact: &exact_outputs,
            limit,
        };
        let mut trial = search.run()?;
        if options.half_io {
            trial = search.with_half_ports(trial)?;
        }
        if let Some(limit) = options.max_error {
            // With everything pinned the network equals the fp32 one here, but no GPU would round as this CPU does.
            let is_rounded = trial.reduced.pins.iter().any(|pin| pin.reason == PinReason::Error);
            let error = trial.error.max(if is_rounded { f32::EPSILON.into() } else { 0.0 });
            if error > limit {
                let got = trial.outputs.as_ref().unwrap_or(&exact_outputs);
                let worst = verify::worst(verify::differences_as_sets(exact, padding, got, &exact_outputs)?);
                let detail = format!("even with operators kept in fp32, rounding may cost {error:.1e}");
                return Err(too_inexact(Difference { error, detail, ..worst }, limit));
            }
        }
        let passes::Reduced { network, overflows, pins, .. } = trial.reduced;
        let exact_outputs = if passes::is_finished(exact, &target) { Some(exact_outputs) } else { None };
        let Trial { chosen, outputs, miss, .. } = trial;
        Ok(Some(Self { network, chosen, overflows, pins, outputs, exact_outputs, miss }))
    }

    /// `network` at the precision of `options`, and finished, with `chosen` pinned and with no search.
    pub(super) fn with_pins(
        host: &'static dyn Host,
        network: Network,
        chosen: &[Arc<Origin>],
        inputs: &Inputs,
        options: &Options,
    ) -> Result<Self> {
        let Some(dtype) = reduced_type(options.precision) else {
            return Ok(Self::default().with_network(passes::finish(
                host,
                network,
                &options.build.effective_target(),
            )?));
        };
        let (calibration, _) = Calibration::new(host, &network, &inputs.samples())?;
        Self::applying(&Reduction::new(host, &network, dtype, &calibration, options), chosen, options)
    }

    fn applying(reduction: &Reduction, chosen: &[Arc<Origin>], options: &Options) -> Result<Self> {
        let passes::Reduced { network, overflows, pins, .. } = reduction.apply(chosen)?;
        let network = reduction.with_half_caches(network)?;
        let mut network = passes::finish(reduction.host, network, &options.build.effective_target())?;
        if options.half_io {
            network = reduction.with_half_ports(&network)?;
        }
        Ok(Self { network, chosen: chosen.to_vec(), overflows, pins, ..Self::default() })
    }

    /// Takes a network that only moves values differently. Verification runs it anew.
    pub(super) fn rearrange(&mut self, network: Network) {
        self.network = network;
        self.outputs = None;
    }

    /// The same reasons, for another network.
    pub(super) fn with_network(self, network: Network) -> Self {
        Self { network, outputs: None, miss: None, ..self }
    }
}

impl Conversion {
    /// The precision that was asked for.
    pub fn precision(&self) -> Precision {
        self.options.precision
    }

    /// The operators that an fp16 network keeps in fp32 because they would overflow on the samples.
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

    /// Runs an engine of this model on the GPU, and compares it with PyTorch on the samples. Rows that depend on the
    /// data, such as detections, are matched as sets.
    pub fn verify_engine(&self, runner: &mut Runner) -> Result<Verification> {
        self.options.begin(Stage::Verifying);
        let usual = self.tolerance()?;
        let tolerance = self.options.tolerance.or(self.options.max_error).unwrap_or_else(|| {
            let manifest = runner.runtime().manifest();
            let recorded = manifest.and_then(|manifest| manifest.verification?.reduced_error).unwrap_or(0.0);
            let precision = manifest.map_or(self.options.precision, |manifest| manifest.precision);
            // TF32 has the digits of fp16.
            let unreduced =
                if manifest.is_some_and(|manifest| manifest.tf32) { DType::F16 } else { DType::F32 };
            verify::tolerance_of(reduced_type(precision).unwrap_or(unreduced)).max(usual).max(3.0 * recorded)
        });
        let calls = self.calls_in_a_row(self.reference(&self.inputs.samples())?)?;
        let differences = runner.eagerly(|runner| {
            runner.reset()?;
            let each = calls.iter().map(|call| self.engine_differences(runner, call, tolerance));
            let differences = each.collect::<Result<Vec<_>>>();
            runner.reset().and(differences)
        })?;
        let difference = verify::worst(differences.concat());
        let error = difference.error;
        match self.options.max_error {
            Some(limit) if error > limit => Err(too_inexact(difference, limit)),
            _ if error > tolerance => Err(mismatch(difference, tolerance, "", None)),
            _ => Ok(Verification::new(error, tolerance, None)),
        }
    }

    /// How an engine's outputs and its next state differ from PyTorch's in one call.
    fn engine_differences(
        &self,
        runner: &mut Runner,
        call: &Call,
        tolerance: f64,
    ) -> Result<Vec<Difference>> {
        let named = runner.run_named(self.feed_for(runner, &call.inputs)?)?;
        let mut got = runner.in_order_of(&self.result, named)?;
        let state = runner.state()?;
        for State { name, .. } in &self.state {
            got.push(interface::output(&state, name)?);
        }
        let got = eval::across_ports(&got, self.exact.outputs())?;
        let aligned = verify::Aligned::new(&self.exact, &self.padding, &got, &call.expected)?;
        let mut differences = verify::differences(&self.exact, &aligned.got, &call.expected)?;
        self.discount_cancellation(&mut differences, &call.inputs, tolerance)?;
        aligned.count_unmatched(&mut differences);
        Ok(differences)
    }

    /// How the network in the model's own types differs from `expected` on the samples of `inputs`.
    pub(super) fn measure(&self, inputs: &Inputs, expected: &[Tensor], tolerance: f64) -> Result<Difference> {
        let difference = verify::worst(self.exact_differences(inputs, expected, tolerance)?);
        match self.options.max_error {
            Some(limit) if limit < difference.error && difference.error <= tolerance => {
                let detail = format!("even in the model's own types, {}", difference.detail);
                Err(too_inexact(Difference { detail, ..difference }, limit))
            }
            _ => Ok(difference),
        }
    }

    /// The error at the reduced precision, if there is one.
    pub(super) fn judge_precision(&self, calls: &[Call]) -> Result<Option<f64>> {
        let Some(mut differences) = self.reduced_differences(&calls[0].expected)? else { return Ok(None) };
        differences
            .extend(self.later_differences(self.network(), calls)?.into_iter().flat_map(|(_, later)| later));
        let difference = verify::worst(differences);
        let precision = self.options.precision;
        let error = difference.error;
        match self.options.max_error {
            _ if error.is_infinite() => {
                return Err(Error::NonFinite { output: difference.output, precision });
            }
            // Quantisation has been held to the limit on other inputs than the samples, which may be generated.
            _ if self.quantized.is_some() => {}
            Some(limit) if error > limit => return Err(too_inexact(difference, limit)),
            None if error > DEFAULT_MAX_ERROR => {
                let cause = match self.reduced.as_ref().and_then(|reduced| reduced.miss) {
                    Some(Miss::NearTies) => {
                        "\nrounding only flips near-ties in an argmax, a top-k or a threshold; \
                         --max-error keeps enough in fp32 to stop that on the samples"
                    }
                    Some(Miss::Diffuse) => {
                        "\nrounding changes what the model selects, and half of it in fp32 is not enough; \
                         --max-error keeps as much in fp32 as it takes"
                    }
                    None => "",
                };
                log::warn!(
                    "{precision} costs `{}` more than {}%: {}{cause}",
                    difference.output,
                    DEFAULT_MAX_ERROR * 100.0,
                    difference.detail
                );
            }
            _ => {}
        }
        Ok(Some(error))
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
            Some(got) if std::ptr::eq(inputs, &self.inputs) => {
                verify::differences(&self.exact, got, expected)?
            }
            _ => verify::differences(&self.exact, &self.run(&self.exact, &samples)?, expected)?,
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

fn too_inexact(difference: Difference, limit: f64) -> Error {
    let Difference { output, error, detail, .. } = difference;
    Error::TooInexact { output, error, limit, detail }
}

pub(super) fn reduced_type(precision: Precision) -> Option<DType> {
    match precision {
        Precision::Fp16 => Some(DType::F16),
        Precision::Bf16 => Some(DType::BF16),
        _ => None,
    }
}
