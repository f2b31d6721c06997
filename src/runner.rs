//! An engine that is called as the model was.

use std::path::Path;

use tch::{IValue, Tensor};
use tch2trt_core::EngineUnderTest;
use tch2trt_core::calls::Callee;
use tch2trt_tensorrt::Engine;
use tch2trt_tensorrt::runtime::{Context, LoadOptions, Runtime};

use crate::error::Result;
use crate::host::{LIBTORCH, named_from_tch, named_to_tch};
use crate::ivalue;
use crate::samples::Samples;

/// Runs an engine on the GPU, with the model's own arguments and result. Each thread needs its own, and each
/// carries its own state from run to run.
///
/// If any input is on the GPU, the outputs are too: dense inputs there are not copied, and the run takes its
/// place in PyTorch's current stream without waiting. Otherwise the run waits, and the outputs are on the CPU.
///
/// ```no_run
/// # let image = tch::Tensor::new();
/// let mut runner = tch2trt::Runner::load("model.engine", &Default::default())?;
/// let result: tch::IValue = runner.run(&[image])?;
/// # Ok::<_, tch2trt::Error>(())
/// ```
#[derive(Debug)]
pub struct Runner(pub(crate) tch2trt_driver::Runner);

impl Runner {
    /// Loads the plan at `path`. Without a manifest, its tensors are its arguments, and a tuple its result.
    pub fn load(path: impl AsRef<Path>, options: &LoadOptions) -> Result<Self> {
        Ok(Runtime::load(path, options)?.context()?.into())
    }

    /// Loads an engine that has been built or read.
    pub fn new(engine: &Engine, options: &LoadOptions) -> Result<Self> {
        Ok(Runtime::new(engine, options)?.context()?.into())
    }

    /// Checks `inputs` against an engine's manifest as [`Runner::run`] would, with no GPU.
    pub fn check(engine: &Engine, inputs: impl Into<Samples>) -> Result<()> {
        Ok(tch2trt_driver::Runner::check(LIBTORCH, engine, inputs.into().0)?)
    }

    /// The loaded engine. Its [`Runtime::context`] makes a runner for another thread.
    pub fn runtime(&self) -> &Runtime {
        self.0.runtime()
    }

    /// What the model's `forward` would return.
    pub fn run(&mut self, inputs: impl Into<Samples>) -> Result<IValue> {
        Ok(ivalue::from_structure(&self.0.run(inputs.into().0)?))
    }

    /// Gives the state its first value again.
    pub fn reset(&mut self) -> Result<()> {
        Ok(self.0.reset()?)
    }

    /// A copy of the state on the CPU, by the names of the model's attributes. It is empty if the model has none.
    pub fn state(&mut self) -> Result<Vec<(String, Tensor)>> {
        Ok(named_to_tch(self.0.state()?))
    }

    /// Replaces the parts of the state that are named, and leaves the others.
    pub fn set_state(&mut self, values: &[(String, Tensor)]) -> Result<()> {
        Ok(self.0.set_state(&named_from_tch(values))?)
    }

    /// Replaces the [swappable](crate::Options::swappable) weights that are named, with no build. A wrong name, type or shape is
    /// an error that changes nothing.
    pub fn set_weights(&mut self, values: &[(String, Tensor)]) -> Result<()> {
        Ok(self.0.set_weights(&named_from_tch(values))?)
    }

    /// The model's outputs, by name. Trimming padded ones waits for the run.
    pub fn run_named(&mut self, inputs: impl Into<Samples>) -> Result<Vec<(String, Tensor)>> {
        Ok(named_to_tch(self.0.run_named(inputs.into().0)?))
    }
}

impl From<Context> for Runner {
    fn from(context: Context) -> Self {
        Self(tch2trt_driver::Runner::new(LIBTORCH, context))
    }
}

/// Loads libtorch's CUDA half, which linkers drop because nothing names its symbols, and says whether `tch` can
/// then use a GPU. Call it before making CUDA tensors. A [`Runner`] on CPU tensors does not need it.
pub fn enable_cuda() -> bool {
    LIBTORCH.enable_cuda()
}
