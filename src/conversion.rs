//! A model that has become a network, and what can be done with it.

use std::fmt;

use tch::Tensor;
use tch2trt_network::{DType, Layer, Network, Origin};
use tch2trt_tensorrt::manifest::{Padding, Structure, TensorSpec};

use crate::eval;
use crate::gpu::bench;
use crate::inputs::{self, Inputs};
use crate::passes::Reduced;
use crate::verify::{self, Difference};
use crate::walk::{Mode, walk};
use crate::{
    Benchmark, Engine, Error, Model, Options, Precision, Result, Runner, Samples, Stage, Verification, passes,
};
use crate::{Deviation, Diagnosis, Overflow};

/// Above this, the error of a reduced precision gets a warning.
const NOTABLE_ERROR: f64 = 0.01;

/// A converted model, ready to be verified, evaluated on the CPU, or built. [`Options::prepare`] makes one.
pub struct Conversion {
    model: Model,
    options: Options,
    inputs: Inputs,
    result: Structure,
    padding: Padding,
    /// In the model's own types.
    exact: Network,
    /// At the precision asked for, if that is fp16 or bf16.
    reduced: Option<Reduced>,
}

impl Conversion {
    pub(crate) fn new(model: Model, samples: Samples, mut options: Options) -> Result<Self> {
        let mut inputs = Inputs::resolve(&model.0, samples, &options)?;
        options.begin(Stage::Converting);
        let mut choices = if options.shapes.is_empty() && options.profiles.is_empty() {
            inputs.with_stored_ranges(&model.0)
        } else {
            Vec::new()
        };
        if choices.is_empty() {
            choices.push(inputs.clone());
        }
        let walked = loop {
            inputs = choices.remove(0);
            match walk(&model.0, &mut inputs, &options, Mode::Quick) {
                Err(error) if !choices.is_empty() => {
                    log::debug!("a size of 1 does not suit the program: {error}")
                }
                outcome => break outcome,
            }
        };
        let walked = walked.map_err(|error| match error {
            // If PyTorch objects to the samples as well, it is the better judge of why.
            Error::Operator { origin, message } => {
                let theirs = verify::run(&model.0, &inputs, &inputs.samples()).err();
                Error::at(&origin, theirs.map_or(message.clone(), |theirs| format!("{message}\n{theirs}")))
            }
            other => other,
        })?;
        let (exact, padding) = passes::prepare(&walked.network, &options.pinned)?;
        let is_idle = |pattern: &&String| {
            !walked.network.nodes().iter().any(|node| passes::is_pinned_by(pattern, &node.origin))
        };
        if let Some(pattern) = options.pinned.iter().find(is_idle) {
            return Err(Error::Inputs(format!(
                "`{pattern}` matches no module and no operator of the network, so it keeps nothing in fp32"
            )));
        }
        options.build.profiles = inputs.profiles()?;
        let reduce = |dtype| passes::reduce_precision(&exact, dtype, &inputs.samples(), &options.pinned);
        let reduced = reduced_type(options.precision).map(reduce).transpose()?;
        Ok(Self {
            model,
            options,
            inputs,
            result: walked.result,
            padding,
            exact: passes::finish(exact)?,
            reduced,
        })
    }

    /// The engine's input tensors.
    pub fn inputs(&self) -> Vec<TensorSpec> {
        self.network().inputs().iter().map(TensorSpec::from).collect()
    }

    /// The engine's output tensors, with any counts and status.
    pub fn outputs(&self) -> Vec<TensorSpec> {
        self.network().outputs().iter().map(TensorSpec::from).collect()
    }

    /// The network that [`Conversion::build`] builds.
    pub fn network(&self) -> &Network {
        self.reduced.as_ref().map_or(&self.exact, |reduced| &reduced.network)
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

    /// Computes the engine's outputs on the CPU, by name and trimmed. The model itself takes no part.
    pub fn evaluate(&self, feed: impl Into<Samples>) -> Result<Vec<(String, Tensor)>> {
        let feed = inputs::order(&self.inputs.manifest_arguments(), feed.into())?;
        let outputs =
            self.run(self.network(), &feed.into_iter().map(|(_, tensor)| tensor).collect::<Vec<_>>())?;
        // Copied, because an output can share memory with the weights or the feed.
        Ok(self
            .network()
            .outputs()
            .iter()
            .map(|port| port.name.clone())
            .zip(outputs.iter().map(Tensor::copy))
            .collect())
    }

    /// Compares the network with PyTorch on the samples, and with ranges also at the smallest shapes and one other.
    ///
    /// It fails if they disagree in the model's own types, or if the reduced precision makes a value
    /// non-finite. It warns if that precision's error is above 1%.
    pub fn verify(&self) -> Result<Verification> {
        self.options.begin(Stage::Verifying);
        let tolerance = self.options.tolerance.unwrap_or_else(|| verify::default_tolerance(&self.exact));
        let samples = self.inputs.samples();
        let expected = self.reference(&samples)?;
        let mut error = self.judge(&self.inputs, &expected, tolerance, "")?;
        // A size that a converter took for a constant shows only at another shape.
        for resized in self.inputs.at_other_shapes(self.exact.requirements())? {
            let shapes: Vec<_> = resized.tensors.iter().map(|input| input.sample.size()).collect();
            match self.reference(&resized.samples()) {
                Ok(expected) => {
                    error = error.max(self.judge(
                        &resized,
                        &expected,
                        tolerance,
                        &format!(" at the shapes {shapes:?}"),
                    )?)
                }
                // Cropping can make values meaningless, such as indices into what was cut off.
                Err(why) => log::warn!("the shapes {shapes:?} are not verified: {why}"),
            }
        }
        for (port, value) in self.exact.outputs().iter().zip(&expected) {
            if value.numel() > 0 && value.f_isnan()?.f_all()?.f_int64_value(&[])? != 0 {
                log::warn!(
                    "PyTorch gives only NaN for `{}`, so these samples prove little about it",
                    port.name
                );
            }
        }
        let reduced =
            self.reduced.as_ref().map(|reduced| self.reduced_error(&reduced.network, &samples, &expected));
        Ok(Verification::new(error, tolerance, reduced.transpose()?))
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
        let got = runner.run_named(self.samples_for(runner))?;
        let got = runner.in_order_of(&self.result, got)?;
        let difference = verify::compare(&self.exact, &got, &self.reference(&self.inputs.samples())?)?;
        if difference.error > tolerance {
            return Err(mismatch(difference, tolerance, "", None));
        }
        Ok(Verification::new(difference.error, tolerance, None))
    }

    /// Times an engine of this model on the samples, and then libtorch on the same GPU if it can use one.
    pub fn bench(&self, runner: &mut Runner, runs: usize) -> Result<Benchmark> {
        bench::compare(&self.model.0, &self.inputs, self.samples_for(runner), runner, runs)
    }

    /// A manifest knows the inputs by their paths, whatever they were named.
    fn samples_for(&self, runner: &Runner) -> Samples {
        let by_path = runner.runtime().manifest().is_some();
        let named = self
            .inputs
            .tensors
            .iter()
            .map(|x| (if by_path { &x.path } else { &x.name }, x.sample.shallow_clone()));
        Samples::named(named)
    }

    /// Builds the engine, after [`Conversion::verify`] unless the options say otherwise.
    pub fn build(&self) -> Result<Engine> {
        let has_plugins = self.exact.nodes().iter().any(|node| matches!(node.layer, Layer::Plugin(_)));
        tch2trt_tensorrt::check_can_build(&self.options.build, has_plugins)?;
        let verification = (!self.options.skip_verification).then(|| self.verify()).transpose()?;
        self.options.begin(Stage::Building);
        let mut engine = tch2trt_tensorrt::build(self.network(), &self.options.build)?;
        let manifest = engine.manifest_mut();
        manifest.precision = self.options.precision;
        manifest.arguments = self.inputs.manifest_arguments();
        manifest.result = self.result.clone();
        manifest.padding = self.padding.clone();
        manifest.verification = verification;
        Ok(engine)
    }

    /// The error in the model's own types, unless it is too large.
    fn judge(&self, inputs: &Inputs, expected: &[Tensor], tolerance: f64, place: &str) -> Result<f64> {
        let difference = self.measure(&self.exact, &inputs.samples(), expected)?;
        if difference.error <= tolerance {
            return Ok(difference.error);
        }
        Err(mismatch(
            difference,
            tolerance,
            place,
            verify::first_difference(&self.model.0, inputs, &self.options, tolerance),
        ))
    }

    fn run(&self, network: &Network, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        eval::run(network, &self.padding, inputs)
    }

    fn measure(&self, network: &Network, inputs: &[Tensor], expected: &[Tensor]) -> Result<Difference> {
        verify::compare(network, &self.run(network, inputs)?, expected)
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

    fn reference(&self, values: &[Tensor]) -> Result<Vec<Tensor>> {
        verify::reference(&self.model.0, &self.inputs, values, &self.result)
    }

    fn reduced_error(&self, network: &Network, samples: &[Tensor], expected: &[Tensor]) -> Result<f64> {
        let (got, precision) = (self.run(network, samples)?, self.options.precision);
        let [got, expected] = self.common_parts(&got, expected)?;
        let Difference { output, error, detail } = verify::compare(network, &got, &expected)?;
        if error.is_infinite() {
            return Err(Error::NonFinite { output, precision });
        }
        if error > NOTABLE_ERROR {
            log::warn!("{precision} costs `{output}` more than 1%: {detail}");
        }
        Ok(error)
    }
}

impl fmt::Debug for Conversion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Conversion")
            .field("inputs", &self.inputs())
            .field("outputs", &self.outputs())
            .finish_non_exhaustive()
    }
}

fn reduced_type(precision: Precision) -> Option<DType> {
    match precision {
        Precision::Fp16 => Some(DType::F16),
        Precision::Bf16 => Some(DType::BF16),
        _ => None,
    }
}

fn mismatch(difference: Difference, tolerance: f64, place: &str, first: Option<(Origin, String)>) -> Error {
    let mut detail = format!("{} (with a tolerance of {tolerance:.1e}{place})", difference.detail);
    if let Some((origin, how)) = &first {
        detail += &format!("\nthe first difference is at {origin}: {how}");
    }
    Error::Mismatch { output: difference.output, detail, origin: first.map(|(origin, _)| origin.into()) }
}
