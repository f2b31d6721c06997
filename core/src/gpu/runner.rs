//! An engine that is called as the model was.

use std::fmt;

use tch2trt_tensorrt::Engine;
use tch2trt_tensorrt::manifest::Structure;
use tch2trt_tensorrt::runtime::{ALIGNMENT, Context, Description, Runtime, check_inputs, choose_profile};

use crate::error::{Error, Result};
use crate::host::{Host, Tensor};
use crate::interface::{Interface, describe, output, write_back};
use crate::samples::Samples;
use crate::{eval, state};

/// Runs an engine on the GPU, with the model's own arguments and result. Each thread needs its own.
///
/// If any input is on the GPU, the outputs are too: dense inputs there are not copied, and the run takes its
/// place in PyTorch's current stream without waiting. Otherwise the run waits, and the outputs are on the CPU.
pub struct Runner {
    host: &'static dyn Host,
    context: Context,
    interface: Interface,
}

impl Runner {
    /// Without a manifest, the engine's tensors are its arguments, and a tuple its result.
    pub fn new(host: &'static dyn Host, context: Context) -> Self {
        let runtime = context.runtime();
        let bare = || Interface::flat(runtime.inputs(), runtime.outputs());
        let interface = runtime.manifest().map_or_else(bare, Interface::from);
        Self { host, context, interface }
    }

    /// Checks `inputs` against an engine's manifest as [`Runner::run`] would, with no GPU.
    pub fn check(host: &dyn Host, engine: &Engine, inputs: Samples) -> Result<()> {
        let inputs = Interface::from(engine.manifest()).inputs_for(host, inputs)?;
        let manifest = engine.manifest();
        Ok(choose_profile(&manifest.profiles, &manifest.call_inputs(), &describe(&inputs)?).map(drop)?)
    }

    /// Gives the state its first value again.
    pub fn reset(&mut self) -> Result<()> {
        Ok(self.context.reset()?)
    }

    /// A copy of the state on the CPU, by name.
    pub fn state(&mut self) -> Result<Vec<(String, Tensor)>> {
        let copy = |(name, value)| Ok((name, self.host.tensor(&value)?.copy()?));
        self.context.state()?.into_iter().map(copy).collect()
    }

    /// Replaces the states that are named, and leaves the others.
    pub fn set_state(&mut self, values: &[(String, Tensor)]) -> Result<()> {
        let values = state::as_weights(self.runtime().state(), values)?;
        Ok(self.context.set_state(&values)?)
    }

    /// The loaded engine. Its [`Runtime::context`] makes a runner for another thread.
    pub fn runtime(&self) -> &Runtime {
        self.context.runtime()
    }

    /// What the model's `forward` would return.
    pub fn run(&mut self, inputs: Samples) -> Result<Structure<Tensor>> {
        let outputs = self.run_named(inputs)?;
        self.interface.nest(&outputs)
    }

    /// The model's outputs, by name. Trimming padded ones waits for the run.
    pub fn run_named(&mut self, inputs: Samples) -> Result<Vec<(String, Tensor)>> {
        let written = self.interface.written_in(self.host, &inputs)?;
        let inputs = self.interface.inputs_for(self.host, inputs)?;
        let is_on_gpu = inputs.iter().any(|(_, x)| x.layout().gpu.is_some());
        let values = if is_on_gpu { self.on_gpu(&inputs)? } else { self.on_cpu(&inputs)? };
        let outputs = self.runtime().outputs().iter().map(|spec| spec.name.clone()).zip(values).collect();
        let outputs = match self.runtime().clone().manifest() {
            Some(manifest) if is_on_gpu => {
                eval::trim(&manifest.padding, outputs).inspect_err(|_| self.context.undo_run())?
            }
            _ => outputs,
        };
        self.interface.in_model_types(write_back(&written, outputs)?)
    }

    /// Does `work` on the kernels that the engine settles on, and not on those that TensorRT-RTX starts with.
    pub(crate) fn eagerly<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        match self.context.eager_stand_in()? {
            Some(context) => work(&mut Self::new(self.host, context)),
            None => work(self),
        }
    }

    /// Drops the state that the last run gave, so that the same run can be repeated.
    pub(super) fn undo_run(&mut self) {
        self.context.undo_run();
    }

    pub(super) fn interface(&self) -> &Interface {
        &self.interface
    }

    /// `outputs` as the leaves of a conversion's `result`: by position if the manifest gives the same structure,
    /// and otherwise by name.
    pub(crate) fn in_order_of(
        &self,
        result: &Structure,
        outputs: Vec<(String, Tensor)>,
    ) -> Result<Vec<Tensor>> {
        let mut names = Vec::new();
        if self.runtime().manifest().is_none()
            || result.zip(&self.interface.result, &mut |_, own| names.push(own)).is_none()
        {
            names = result.leaves("").into_iter().map(|(_, name)| name).collect();
        }
        names.into_iter().map(|name| Ok(output(&outputs, name)?.as_network_holds()?)).collect()
    }

    fn on_cpu(&mut self, inputs: &[(String, Tensor)]) -> Result<Vec<Tensor>> {
        let mut bytes = Vec::new();
        for (name, x) in inputs {
            bytes.push((
                &**name,
                x.to_weights().map_err(|error| Error::Inputs(format!("`{name}`: {error}")))?,
            ));
        }
        self.context.run(&bytes)?.iter().map(|y| Ok(self.host.tensor(y)?.copy()?)).collect()
    }

    #[allow(unsafe_code)]
    fn on_gpu(&mut self, inputs: &[(String, Tensor)]) -> Result<Vec<Tensor>> {
        let index = self.runtime().cuda().ordinal();
        let device = format!("cuda:{index}");
        let described = describe(inputs)?;
        let order = check_inputs(self.runtime().inputs(), &described)?;
        let sources =
            order.into_iter().map(|at| readable(&inputs[at].1, &device)).collect::<Result<Vec<_>>>()?;
        let empty = |y: &Description| Tensor::empty(self.host, &y.shape, y.dtype, &device);
        let targets =
            self.context.set_shapes(&described)?.iter().map(empty).collect::<Result<Vec<_>, _>>()?;
        let stream = self.host.current_stream(index)?;
        let addresses = |all: &[Tensor]| all.iter().map(|x| x.layout().address as u64).collect::<Vec<_>>();
        // SAFETY: all are dense tensors of these shapes on the engine's GPU. PyTorch reuses memory that it has
        // freed only in the order of its stream, which waits for the run.
        unsafe { self.context.enqueue_in_order(stream as _, &addresses(&sources), &addresses(&targets))? };
        Ok(targets)
    }
}

impl fmt::Debug for Runner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runner").field("context", &self.context).finish_non_exhaustive()
    }
}

/// `x` itself if TensorRT can read it where it is, and otherwise a copy.
pub(crate) fn readable(x: &Tensor, device: &str) -> Result<Tensor> {
    let x = x.detach()?.to_device(device)?.resolve_neg()?.contiguous()?;
    if (x.layout().address as u64).is_multiple_of(ALIGNMENT) {
        return Ok(x);
    }
    Ok(x.copy()?)
}
