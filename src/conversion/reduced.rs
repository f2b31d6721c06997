//! The network in fp16 or bf16, and how far a network or an engine is from PyTorch.

use tch::Tensor;
use tch2trt_network::{DType, Network};
use tch2trt_tensorrt::manifest::Padding;

use super::{Conversion, mismatch};
use crate::inputs::Inputs;
use crate::verify::{self, Difference};
use crate::{
    Deviation, Diagnosis, Error, Options, Overflow, Precision, Result, Runner, Stage, Verification, passes,
};

/// Above this, the error of a reduced precision gets a warning.
const NOTABLE_ERROR: f64 = 0.01;

pub(super) struct Reduced {
    pub(super) network: Network,
    overflows: Vec<Overflow>,
}

impl Reduced {
    /// `None` unless the options ask for fp16 or bf16.
    pub(super) fn new(
        exact: &Network,
        _padding: &Padding,
        inputs: &Inputs,
        options: &Options,
    ) -> Result<Option<Self>> {
        let Some(dtype) = reduced_type(options.precision) else { return Ok(None) };
        let reduced = passes::reduce_precision(exact, dtype, &inputs.samples(), &options.pinned)?;
        Ok(Some(Self { network: reduced.network, overflows: reduced.overflows }))
    }
}

impl Conversion {
    /// The precision that was asked for.
    pub fn precision(&self) -> Precision {
        self.options.precision
    }

    /// The operators that an fp16 network keeps in fp32 because they would overflow.
    pub fn overflows(&self) -> &[Overflow] {
        self.reduced.as_ref().map_or(&[], |reduced| &reduced.overflows)
    }

    /// The error of each output on the samples. Unlike [`Conversion::verify`], this judges nothing.
    pub fn output_errors(&self) -> Result<Vec<Deviation>> {
        let samples = self.inputs.samples();
        let expected = self.reference(&samples)?;
        let errors = |network| verify::differences(network, &self.run(network, &samples)?, &expected);
        let reduced = self.reduced.as_ref().map(|reduced| errors(&reduced.network)).transpose()?;
        let deviation = |(index, Difference { output, error, .. }): (usize, _)| Deviation {
            name: output,
            error,
            reduced_error: reduced.as_ref().map(|all| all[index].error),
        };
        Ok(errors(&self.exact)?.into_iter().enumerate().map(deviation).collect())
    }

    /// Compares with PyTorch after every operator. This holds all of the model's activations at once.
    pub fn diagnose(&self) -> Result<Diagnosis> {
        self.options.begin(Stage::Verifying);
        verify::diagnose(&self.model.0, &self.inputs, &self.options, reduced_type(self.options.precision))
    }

    /// Runs an engine of this model on the GPU, and compares it with PyTorch on the samples.
    ///
    /// The default tolerance is that of [`Conversion::verify`]. For an engine in fp16 it is 0.02, and in bf16
    /// 0.1, or three times the error that its manifest records if that is more.
    pub fn verify_engine(&self, runner: &mut Runner) -> Result<Verification> {
        self.options.begin(Stage::Verifying);
        let tolerance = self.options.tolerance.unwrap_or_else(|| {
            let manifest = runner.runtime().manifest();
            let recorded = manifest.and_then(|manifest| manifest.verification?.reduced_error).unwrap_or(0.0);
            let precision = manifest.map_or(self.options.precision, |manifest| manifest.precision);
            verify::tolerance_of(reduced_type(precision).unwrap_or(DType::F32))
                .max(verify::default_tolerance(&self.exact))
                .max(3.0 * recorded)
        });
        let got = runner.eagerly(|runner| runner.run_named(self.samples_for(runner)))?;
        let got = runner.in_order_of(&self.result, got)?;
        let difference = verify::compare(&self.exact, &got, &self.reference(&self.inputs.samples())?)?;
        if difference.error > tolerance {
            return Err(mismatch(difference, tolerance, "", None));
        }
        Ok(Verification::new(difference.error, tolerance, None))
    }

    /// How the network in the model's own types differs from `expected` on the samples of `inputs`.
    pub(super) fn measure(
        &self,
        inputs: &Inputs,
        expected: &[Tensor],
        _tolerance: f64,
    ) -> Result<Difference> {
        verify::compare(&self.exact, &self.run(&self.exact, &inputs.samples())?, expected)
    }

    /// Rounding can move a score across a threshold, so a reduced precision is measured on the rows that both have.
    fn common_parts(&self, got: &[Tensor], expected: &[Tensor]) -> Result<[Vec<Tensor>; 2]> {
        let mut both = [got, expected].map(|all| all.iter().map(Tensor::shallow_clone).collect::<Vec<_>>());
        for count in &self.padding.counts {
            let Some(at) = self.exact.outputs().iter().position(|port| port.name == count.output) else {
                continue;
            };
            let [ours, theirs] = both.each_ref().map(|all| all[at].size()[count.axis]);
            if ours != theirs {
                log::warn!(
                    "in {}, `{}` is {ours}, and in PyTorch {theirs}",
                    self.options.precision,
                    count.count
                );
            }
            for all in &mut both {
                all[at] = all[at].f_narrow(count.axis as i64, 0, ours.min(theirs))?;
            }
        }
        Ok(both)
    }

    /// The error at the reduced precision, if there is one. `exact_error` is that in the model's own types.
    pub(super) fn judge_precision(&self, _exact_error: f64, expected: &[Tensor]) -> Result<Option<f64>> {
        let Some(Reduced { network, .. }) = &self.reduced else { return Ok(None) };
        let (got, precision) = (self.run(network, &self.inputs.samples())?, self.options.precision);
        let [got, expected] = self.common_parts(&got, expected)?;
        let Difference { output, error, detail } = verify::compare(network, &got, &expected)?;
        if error.is_infinite() {
            return Err(Error::NonFinite { output, precision });
        }
        if error > NOTABLE_ERROR {
            log::warn!("{precision} costs `{output}` more than 1%: {detail}");
        }
        Ok(Some(error))
    }
}

fn reduced_type(precision: Precision) -> Option<DType> {
    match precision {
        Precision::Fp16 => Some(DType::F16),
        Precision::Bf16 => Some(DType::BF16),
        _ => None,
    }
}
