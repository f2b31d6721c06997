//! An engine that is called as the model was.

use std::sync::Arc;

use tch2trt_core::calls::{self, Callee, Caller, Named, describe};
use tch2trt_core::host::{Host, Tensor};
use tch2trt_core::{Conversion, EngineUnderTest, Error, Result, Samples};
use tch2trt_network::program::{Interface, Precision, Structure, Verification};
use tch2trt_tensorrt::Engine;
use tch2trt_tensorrt::runtime::{ALIGNMENT, Context, Description, Runtime, Sequence, check_inputs};

/// Runs an engine on the GPU, with the model's own arguments and result. Each thread needs its own.
///
/// If any input is on the GPU, the outputs are too: dense inputs there are not copied, and the run takes its
/// place in PyTorch's current stream without waiting. Otherwise the run waits, and the outputs are on the CPU.
#[derive(derive_more::Debug)]
#[debug("Runner({context:?})")]
pub struct Runner {
    host: &'static dyn Host,
    context: Context,
    interface: Arc<Interface>,
}

impl Runner {
    /// Without a manifest, the engine's tensors are its arguments, and a tuple its result.
    pub fn new(host: &'static dyn Host, context: Context) -> Self {
        let runtime = context.runtime();
        let bare = || Interface::flat(runtime.inputs().to_vec(), runtime.outputs().to_vec(), Vec::new());
        let interface = runtime.manifest().map_or_else(bare, |manifest| manifest.interface.clone()).into();
        Self { host, context, interface }
    }

    /// Checks `inputs` against an engine's manifest as [`Runner::run`] would, with no GPU.
    pub fn check(host: &dyn Host, engine: &Engine, inputs: Samples) -> Result<()> {
        let manifest = engine.manifest();
        let inputs = Caller::new(host, manifest).inputs_for(inputs)?;
        manifest.profile_for(&describe(&inputs)?).map(drop)
    }

    /// The loaded engine. Its [`Runtime::context`] makes a runner for another thread.
    pub fn runtime(&self) -> &Runtime {
        self.context.runtime()
    }

    /// Does `work` on the context while the host's other threads go on. TensorRT may wait for threads that log.
    pub fn with_context<T: Send>(
        &mut self,
        work: impl FnOnce(&mut Context) -> Result<T> + Send,
    ) -> Result<T> {
        let mut outcome = Err(Error::Host("the host skipped its work".into()));
        self.host.unlocked(Box::new(|| outcome = work(&mut self.context)));
        outcome
    }

    /// As [`Context::set_weights`].
    pub fn set_weights(&mut self, values: &[(String, Tensor)]) -> Result<()> {
        let values = calls::as_weights(&[], values)?;
        self.with_context(|context| context.set_weights(&values))
    }

    /// As [`Context::swap`].
    pub fn swap(&mut self, sequence: &mut Sequence) -> Result<()> {
        self.context.swap(sequence)
    }

    /// What the model's `forward` would return.
    pub fn run(&mut self, inputs: Samples) -> Result<Structure<Tensor>> {
        let outputs = self.run_named(inputs)?;
        self.caller().nest(&outputs)
    }

    /// Compares the engine with PyTorch on the samples of its model's conversion.
    pub fn verify(&mut self, conversion: &Conversion) -> Result<Verification> {
        let manifest = self.runtime().manifest();
        let recorded = manifest.and_then(|manifest| manifest.verification?.reduced_error).unwrap_or(0.0);
        let precision = match manifest {
            // TF32 has the digits of fp16.
            Some(manifest) if manifest.tf32 && manifest.precision == Precision::Fp32 => Precision::Fp16,
            Some(manifest) => manifest.precision,
            None => conversion.precision(),
        };
        self.eagerly(|runner| conversion.verify_engine(runner, precision, recorded))
    }

    /// Does `work` on the kernels that the engine settles on, and not on those that TensorRT-RTX starts with.
    pub(crate) fn eagerly<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        match self.with_context(|context| context.eager_stand_in())? {
            Some(context) => work(&mut Self::new(self.host, context)),
            None => work(self),
        }
    }

    /// Drops the state that the last run gave, so that the same run can be repeated.
    pub(crate) fn undo_run(&mut self) {
        self.context.undo_run();
    }

    pub(crate) fn caller(&self) -> Caller<'_> {
        Caller::new(self.host, &self.interface)
    }

    fn on_cpu(&mut self, inputs: &[(String, Tensor)]) -> Result<Vec<Tensor>> {
        let mut bytes = Vec::new();
        for (name, x) in inputs {
            bytes.push((
                &**name,
                x.to_weights().map_err(|error| Error::Inputs(format!("`{name}`: {error}")))?,
            ));
        }
        let outputs = self.with_context(|context| context.run(&bytes))?;
        outputs.iter().map(|y| Ok(self.host.tensor(y)?.copy()?)).collect()
    }

    #[allow(unsafe_code)]
    fn on_gpu(&mut self, inputs: &[(String, Tensor)]) -> Result<Vec<Tensor>> {
        let index = self.runtime().cuda().ordinal();
        let device = format!("cuda:{index}");
        let described = describe(inputs)?;
        let order = check_inputs(self.runtime().inputs(), &described)?;
        let sources =
            order.into_iter().map(|at| readable(&inputs[at].1, &device)).collect::<Result<Vec<_>>>()?;
        let shapes = self.with_context(|context| context.set_shapes(&described))?;
        let empty = |y: &Description| Tensor::empty(self.host, &y.shape, y.dtype, &device);
        let targets = shapes.iter().map(empty).collect::<Result<Vec<_>, _>>()?;
        let stream = self.host.current_stream(index)?;
        let [from, to] =
            [&sources, &targets].map(|all| all.iter().map(|x| x.layout().address as u64).collect::<Vec<_>>());
        // SAFETY: all are dense tensors of these shapes on the engine's GPU. PyTorch reuses memory that it has
        // freed only in the order of its stream, which waits for the run.
        self.with_context(|context| unsafe { context.enqueue_in_order(stream as _, &from, &to) })?;
        Ok(targets)
    }
}

impl EngineUnderTest for Runner {
    fn interface(&self) -> (&Interface, bool) {
        (&self.interface, self.runtime().manifest().is_some())
    }

    fn reset(&mut self) -> Result<()> {
        self.with_context(Context::reset)
    }
}

impl Callee for Runner {
    fn run_named(&mut self, inputs: Samples) -> Result<Named> {
        let interface = self.interface.clone();
        Caller::new(self.host, &interface).call(inputs, |inputs| {
            let is_on_gpu = inputs.iter().any(|(_, x)| x.layout().gpu.is_some());
            let values = if is_on_gpu { self.on_gpu(&inputs)? } else { self.on_cpu(&inputs)? };
            let outputs = self.runtime().outputs().iter().map(|spec| spec.name.clone()).zip(values).collect();
            if is_on_gpu {
                calls::trim(&interface.padding, outputs).inspect_err(|_| self.undo_run())
            } else {
                Ok(outputs)
            }
        })
    }

    fn state(&mut self) -> Result<Named> {
        let values = self.with_context(Context::state)?;
        let copy = |(name, value)| Ok((name, self.host.tensor(&value)?.copy()?));
        values.into_iter().map(copy).collect()
    }

    fn set_state(&mut self, values: &[(String, Tensor)]) -> Result<()> {
        let values = calls::as_weights(self.runtime().state(), values)?;
        self.with_context(|context| context.set_state(&values))
    }
}

/// `x` itself if TensorRT can read it where it is, and otherwise a copy.
pub fn readable(x: &Tensor, device: &str) -> Result<Tensor> {
    let x = x.detach()?.to_device(device)?.resolve_neg()?.contiguous()?;
    if (x.layout().address as u64).is_multiple_of(ALIGNMENT) {
        return Ok(x);
    }
    Ok(x.copy()?)
}
