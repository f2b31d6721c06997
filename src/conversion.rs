//! A model that has become a network, and what can be done with it.

use std::path::Path;

use tch::Tensor;
use tch2trt_core::{Assumption, Deviation, Diagnosis, Overflow, Pin, TriedSizes};
use tch2trt_driver::{Accounting, Benchmark};
use tch2trt_network::Network;
use tch2trt_network::files::is_onnx_name;
use tch2trt_tensorrt::manifest::{Precision, Quantization, TensorSpec, Verification};
use tch2trt_tensorrt::{BuildOptions, Engine};

use crate::error::Result;
use crate::host::{LIBTORCH, named_from_tch, named_to_tch};
use crate::runner::Runner;
use crate::samples::Samples;

/// A converted model, ready to be verified, evaluated on the CPU, or built.
/// [`Options::prepare`](crate::Options::prepare) makes one.
#[derive(derive_more::Debug)]
#[debug("{_0:?}")]
pub struct Conversion(pub(crate) tch2trt_core::Conversion, pub(crate) BuildOptions);

impl Conversion {
    /// What the conversion took for granted or chose by itself, such as a size that it froze.
    pub fn assumptions(&self) -> &[Assumption] {
        self.0.assumptions()
    }

    /// The dynamic sizes that [`Conversion::verify`] has compared at, if there are any and it has run.
    pub fn tried_sizes(&self) -> Option<TriedSizes> {
        self.0.tried_sizes()
    }

    /// The engine's input tensors.
    pub fn inputs(&self) -> Vec<TensorSpec> {
        self.0.inputs()
    }

    /// The engine's output tensors, with any counts and status.
    pub fn outputs(&self) -> Vec<TensorSpec> {
        self.0.outputs()
    }

    /// The network that [`Conversion::build`] builds.
    pub fn network(&self) -> &Network {
        self.0.network()
    }

    /// Computes the engine's outputs on the CPU, by name and trimmed. The model itself takes no part.
    /// Any state is carried from call to call, and what the model writes to an argument is written to `feed`.
    pub fn evaluate(&self, feed: impl Into<Samples>) -> Result<Vec<(String, Tensor)>> {
        Ok(named_to_tch(self.0.evaluate(feed.into().0)?))
    }

    /// Gives the state that [`Conversion::evaluate`] carries its first value again.
    pub fn reset(&self) {
        self.0.carried().reset();
    }

    /// A copy of that state, by the names of the model's attributes. It is empty if the model has none.
    pub fn state(&self) -> Result<Vec<(String, Tensor)>> {
        Ok(named_to_tch(self.0.carried().get(LIBTORCH)?))
    }

    /// Replaces the parts of that state which are named, and leaves the others.
    pub fn set_state(&self, values: &[(String, Tensor)]) -> Result<()> {
        Ok(self.0.carried().set(&named_from_tch(values))?)
    }

    /// Replaces the [swappable](crate::Options::swappable) weights that are named, for [`Conversion::evaluate`] and in what is
    /// built or saved from now on. Verification goes on using the model's own.
    pub fn set_weights(&self, values: &[(String, Tensor)]) -> Result<()> {
        Ok(self.0.carried().set_weights(&named_from_tch(values))?)
    }

    /// Compares the network with PyTorch on the samples, and with ranges also at the smallest shapes, at odd and even
    /// ones, and at more where that is quick, such as the largest. With state, it also compares several calls in a row.
    ///
    /// It fails if they disagree in the model's own types, or if the reduced precision makes a value
    /// non-finite. An error above [`Options::max_error`](crate::Options::max_error) or its default fails too.
    pub fn verify(&self) -> Result<Verification> {
        Ok(self.0.verify()?)
    }

    /// Times an engine of this model on the samples, and then libtorch on the same GPU if it can use one.
    pub fn bench(&self, runner: &mut Runner, runs: usize) -> Result<Benchmark> {
        Ok(runner.0.bench(&self.0, runs)?)
    }

    /// Builds the engine, after [`Conversion::verify`] unless the options say otherwise.
    pub fn build(&self) -> Result<Engine> {
        Ok(tch2trt_driver::build(&self.0, &self.1)?)
    }

    /// Writes the model to `path`, after [`Conversion::verify`] unless the options say otherwise.
    ///
    /// A name that ends in `.onnx` gets an ONNX file for [`Options::target`](crate::Options::target), which needs no TensorRT, and
    /// the result is the `trtexec` command that builds it. Any other gets the plan and the manifest of [`Conversion::build`].
    pub fn save(&self, path: impl AsRef<Path>) -> Result<Option<String>> {
        let path = path.as_ref();
        tch2trt_driver::check_output(path)?;
        if !is_onnx_name(path) {
            self.build()?.save(path)?;
            return Ok(None);
        }
        let saved = tch2trt_onnx::save(&self.0.compile()?, path)?;
        Ok(tch2trt_driver::trtexec_command(path, &saved.manifest, &self.1))
    }

    /// Verifies the network, and writes one HTML page that shows what the conversion did, module by module. If verification
    /// fails, the page is still written, and the failure is the result.
    pub fn save_report(&self, path: impl AsRef<Path>) -> Result<()> {
        tch2trt_report::check_destination(path.as_ref())?;
        let options = tch2trt_driver::Options {
            compiler: self.0.options().clone(),
            builder: self.1.clone(),
            ..Default::default()
        };
        let mut account = options.account();
        let verdict = self.0.verify().inspect_err(|error| account.add_failure(error));
        account.add_conversion(&self.0, verdict.as_ref().ok().copied());
        account.add_module_errors(&self.0)?;
        account.save(path.as_ref())?;
        Ok(verdict.map(drop)?)
    }

    /// The precision that was asked for.
    pub fn precision(&self) -> Precision {
        self.0.precision()
    }

    /// The quantization that was asked for, and what it cost.
    pub fn quantization(&self) -> Option<&Quantization> {
        self.0.quantization()
    }

    /// Writes the scales of that quantization, for [`Options::scales`](crate::Options::scales).
    pub fn save_scales(&self, path: impl AsRef<Path>) -> Result<()> {
        Ok(self.0.save_scales(path.as_ref())?)
    }

    /// The operators that an fp16 network keeps in fp32 because they would overflow on the samples.
    pub fn overflows(&self) -> &[Overflow] {
        self.0.overflows()
    }

    /// The operators that an fp16 or bf16 network keeps in fp32 to meet [`Options::max_error`](crate::Options::max_error), or for the sake of
    /// inputs unlike the samples. The pointwise work that follows one of them stays in fp32 with it.
    pub fn pins(&self) -> &[Pin] {
        self.0.pins()
    }

    /// The error of each output on the samples. Unlike [`Conversion::verify`], this judges nothing.
    pub fn output_errors(&self) -> Result<Vec<Deviation>> {
        Ok(self.0.output_errors()?)
    }

    /// Compares with PyTorch after every operator. This holds all of the model's activations at once.
    pub fn diagnose(&self) -> Result<Diagnosis> {
        Ok(self.0.diagnose()?)
    }

    /// Runs an engine of this model on the GPU, and compares it with PyTorch on the samples. Rows that depend on the
    /// data, such as detections, are matched as sets.
    ///
    /// The default tolerance is [`Options::max_error`](crate::Options::max_error) if that is set, and otherwise that of [`Conversion::verify`].
    /// For an engine in fp16 it is then 0.02, and in bf16 0.1, or three times the error that its manifest records if
    /// that is more.
    pub fn verify_engine(&self, runner: &mut Runner) -> Result<Verification> {
        Ok(runner.0.verify(&self.0)?)
    }
}
