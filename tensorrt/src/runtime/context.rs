//! One stream's use of an engine.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::sync::Arc;

use cudarc::driver::sys::{
    CUevent_wait_flags, CUgraphInstantiate_flags as Flags, CUstream, CUstreamCaptureMode as Mode,
};
use cudarc::driver::{CudaGraph, CudaStream, CudaView, DevicePtr, result};
use tch2trt_network::program::{Error, Result};

use super::replay::{Action, Replay};
use super::state::DeviceState;
use super::{Description, Runtime, Weights, check_inputs, choose_profile, missing_noise};
use crate::api::Execution;
use crate::cuda::Buffer;
use crate::manifest::{Size, TensorSpec};
use crate::shim::c_string;

/// What TensorRT requires of every tensor's address.
pub const ALIGNMENT: u64 = 256;

/// Runs an engine on one stream, and keeps its buffers and its [state](crate::manifest::State) between runs. Each thread
/// needs its own.
#[derive(derive_more::Debug)]
#[debug("Context({runtime:?})")]
pub struct Context {
    // The fields are dropped in this order.
    replay: Replay<Graph>,
    execution: Execution,
    input_buffers: Vec<Buffer>,
    output_buffers: Vec<Buffer>,
    state: DeviceState,
    /// The inputs' names, then the outputs'.
    names: Vec<CString>,
    /// The inputs and the outputs, if TensorRT has accepted their shapes.
    shapes: Option<[Vec<Description>; 2]>,
    profile: usize,
    /// Whether a new shape may run on fallback kernels at first.
    may_fall_back: bool,
    stream: Arc<CudaStream>,
    runtime: Runtime,
}

struct Graph(CudaGraph);

// SAFETY: a graph may move between threads, so long as one uses it at a time.
unsafe impl Send for Graph {}

impl Context {
    pub(super) fn new(runtime: Runtime, stream: Arc<CudaStream>, eager: bool) -> Result<Self> {
        runtime.cuda().bind_to_thread()?;
        let is_rtx = runtime.0.engine.is_rtx();
        let (state, bindings) = DeviceState::new(runtime.state(), &stream)?;
        let mut execution = Execution::new(&runtime.0.engine, eager)?;
        execution.bind_always(bindings);
        Ok(Self {
            // TensorRT-RTX captures graphs itself, because it swaps kernels as it compiles better ones.
            replay: Replay::new(runtime.0.options.cuda_graphs && !is_rtx),
            execution,
            state,
            may_fall_back: is_rtx && !eager,
            input_buffers: Buffer::several(runtime.inputs().len()),
            output_buffers: Buffer::several(runtime.outputs().len()),
            names: runtime
                .inputs()
                .iter()
                .chain(runtime.outputs())
                .map(|tensor| c_string(&tensor.name))
                .collect(),
            shapes: None,
            profile: 0,
            stream,
            runtime,
        })
    }

    /// A context on the same stream that never runs fallback kernels, unless this one never does either.
    #[doc(hidden)]
    pub fn eager_stand_in(&self) -> Result<Option<Self>> {
        let is_dynamic =
            |input: &TensorSpec| input.shape.iter().any(|size| matches!(size, Size::Dynamic { .. }));
        if !self.may_fall_back || !self.runtime.inputs().iter().any(is_dynamic) {
            return Ok(None);
        }
        Self::new(self.runtime.clone(), self.stream.clone(), true).map(Some)
    }

    /// The engine that it runs.
    pub fn runtime(&self) -> &Runtime {
        &self.runtime
    }

    /// The stream that it works on.
    pub fn stream(&self) -> &Arc<CudaStream> {
        &self.stream
    }

    /// Gives the state its first value again.
    pub fn reset(&mut self) -> Result<()> {
        self.runtime.cuda().bind_to_thread()?;
        self.state.reset()
    }

    /// Waits for the last run, and copies the state that it left to the CPU.
    pub fn state(&mut self) -> Result<Vec<(String, Weights)>> {
        self.runtime.cuda().bind_to_thread()?;
        self.state.read()
    }

    /// Replaces the states that are named, and leaves the others.
    pub fn set_state(&mut self, values: &[(&str, Weights)]) -> Result<()> {
        self.runtime.cuda().bind_to_thread()?;
        self.state.write(values)
    }

    /// Drops the state that the last run gave, as [`Context::run`] does when a run's status is not 0. A cache that is
    /// updated in place keeps what was written to it.
    pub fn undo_run(&mut self) {
        self.state.keep_outputs(false);
    }

    /// Runs on tensors in the CPU's memory, and waits. The results are in the order of [`Runtime::outputs`].
    /// Padded ones are trimmed, and their counts and the status, which come last, are left off. Any
    /// [noise](crate::manifest::Noise) that is not among `inputs` is drawn afresh.
    pub fn run(&mut self, inputs: &[(&str, Weights)]) -> Result<Vec<Weights>> {
        let runtime = self.runtime.clone();
        let noise = runtime.manifest().map_or(&[][..], |manifest| &manifest.noise);
        let described: Vec<_> = inputs.iter().map(|(name, tensor)| (*name, tensor.into())).collect();
        let mut inputs = inputs.to_vec();
        for (noise, Description { dtype, shape }) in missing_noise(noise, runtime.inputs(), &described) {
            let values = noise.distribution.sample(dtype, &shape, fastrand::u64(..));
            inputs.push((&noise.input, values.map_err(|error| Error::Runtime(error.to_string()))?));
        }
        let outputs = self.run_padded(&inputs)?;
        let Some(manifest) = runtime.manifest() else { return Ok(outputs) };
        let named = self.runtime.outputs().iter().map(|spec| spec.name.clone()).zip(outputs).collect();
        let read = |x: &Weights| Ok(x.values().next().map_or(-1, |value| value.to_i64()));
        let crop = |x: &Weights, axis, length| {
            x.cropped(axis, length).map_err(|error| Error::Runtime(error.to_string()))
        };
        let trimmed = manifest.padding.trim(named, read, crop).inspect_err(|_| self.undo_run())?;
        Ok(trimmed.into_iter().map(|(_, x)| x).collect())
    }

    fn run_padded(&mut self, inputs: &[(&str, Weights)]) -> Result<Vec<Weights>> {
        let described: Vec<_> = inputs.iter().map(|(name, tensor)| (*name, tensor.into())).collect();
        let order = check_inputs(self.runtime.inputs(), &described)?;
        let outputs = self.set_shapes(&described)?;
        let uploads = self
            .input_buffers
            .iter_mut()
            .zip(order)
            .map(|(buffer, at)| buffer.upload(&self.stream, &inputs[at].1));
        let sources = uploads.collect::<Result<Vec<_>>>()?;
        let targets = self.reserve(&outputs)?;
        // SAFETY: the buffers are large enough, and are only freed in the stream's order.
        unsafe { self.enqueue(&sources, &targets)? };
        self.output_buffers
            .iter()
            .zip(&outputs)
            .map(|(buffer, output)| buffer.download(&self.stream, output))
            .collect()
    }

    /// Enqueues a run on tensors in the GPU's memory, and returns without waiting or copying.
    ///
    /// The results are in the order of [`Runtime::outputs`], and in this context's own buffers. Use them on
    /// [`Context::stream`], or after synchronizing with it. Nothing is trimmed: see [`Padding`](crate::manifest::Padding).
    pub fn run_on_device(
        &mut self,
        inputs: &[(&str, Description, CudaView<'_, u8>)],
    ) -> Result<Vec<(Description, CudaView<'_, u8>)>> {
        let described: Vec<_> = inputs.iter().map(|(name, tensor, _)| (*name, tensor.clone())).collect();
        let order = check_inputs(self.runtime.inputs(), &described)?;
        let outputs = self.set_shapes(&described)?;
        if let Some((name, ..)) = inputs.iter().find(|(_, tensor, memory)| memory.len() < tensor.bytes()) {
            return Err(Error::Inputs(format!("the memory of `{name}` is smaller than its shape needs")));
        }
        let stream = self.stream.clone();
        let (sources, _in_use): (Vec<_>, Vec<_>) =
            order.iter().map(|&at| inputs[at].2.device_ptr(&stream)).unzip();
        let targets = self.reserve(&outputs)?;
        // SAFETY: all are large enough. cudarc frees an input only after the work that `_in_use` records.
        unsafe { self.enqueue(&sources, &targets)? };
        self.output_buffers
            .iter()
            .zip(outputs)
            .map(|(buffer, output)| buffer.view(&output).map(|view| (output, view)))
            .collect()
    }

    /// Sets the inputs' shapes for [`Context::enqueue`], and returns what the outputs will then be.
    pub fn set_shapes(&mut self, inputs: &[(&str, Description)]) -> Result<Vec<Description>> {
        let profiles = self.runtime.manifest().map_or(&[][..], |manifest| &manifest.profiles);
        let profile = choose_profile(profiles, self.runtime.inputs(), inputs)?;
        let inputs: Vec<_> =
            check_inputs(self.runtime.inputs(), inputs)?.into_iter().map(|at| inputs[at].1.clone()).collect();
        self.runtime.cuda().bind_to_thread()?;
        if let Some([_, outputs]) = self.shapes.as_ref().filter(|[current, _]| *current == inputs) {
            return Ok(outputs.clone());
        }
        self.shapes = None;
        self.replay.forget();
        if profile != self.profile {
            self.execution.set_profile(profile, &self.stream)?;
            self.profile = profile;
        }
        for (name, input) in self.names.iter().zip(&inputs) {
            // A plan with a manifest is ours, and has `[1]` for rank 0.
            let lifted = input.shape.is_empty() && self.runtime.manifest().is_some();
            self.execution.set_shape(name, if lifted { &[1] } else { &input.shape })?;
        }
        let describe = |(name, output): (&CString, &TensorSpec)| match self.execution.shape(name)? {
            _ if output.shape.is_empty() => Ok(Description::new(output.dtype, &[])),
            shape if shape.iter().all(|&size| size >= 0) => Ok(Description::new(output.dtype, &shape)),
            _ => Err(Error::Runtime(format!(
                "the size of `{}` depends on the data, which tch2trt cannot run",
                output.name
            ))),
        };
        let outputs = self.names[inputs.len()..]
            .iter()
            .zip(self.runtime.outputs())
            .map(describe)
            .collect::<Result<Vec<_>>>()?;
        self.shapes = Some([inputs, outputs.clone()]);
        Ok(outputs)
    }

    /// Enqueues a run on the caller's memory, at the shapes last set, and returns without waiting.
    /// The addresses are in the order of [`Runtime::inputs`] and [`Runtime::outputs`].
    ///
    /// # Safety
    /// Each address must be that of memory on the engine's GPU which is large enough for its tensor, and which
    /// stays valid, with no other use of the outputs, until the stream has finished the run.
    pub unsafe fn enqueue(&mut self, inputs: &[u64], outputs: &[u64]) -> Result<()> {
        let Some(shapes) =
            self.shapes.clone().filter(|[from, to]| (from.len(), to.len()) == (inputs.len(), outputs.len()))
        else {
            return Err(Error::Inputs("a run needs its shapes set, and one address for each tensor".into()));
        };
        self.runtime.cuda().bind_to_thread()?;
        let mut addresses = [inputs, outputs].concat();
        let spares = self.input_buffers.iter_mut().chain(&mut self.output_buffers);
        for (((address, tensor), spare), name) in
            addresses.iter_mut().zip(shapes.concat()).zip(spares).zip(&self.names)
        {
            if tensor.count() == 0 {
                *address = spare.reserve(&self.stream, 0)?;
            } else if *address == 0 || !address.is_multiple_of(ALIGNMENT) {
                return Err(Error::Inputs(format!(
                    "the address of {name:?} is null, or not a multiple of {ALIGNMENT}"
                )));
            }
        }
        self.state.advance()?;
        // SAFETY: the caller's promise, and the state's memory is this context's own.
        let mut enqueue = || unsafe { self.execution.enqueue(&self.names, &addresses, &self.stream) };
        let outcome = match self.replay.next(&addresses) {
            Action::Enqueue => enqueue(),
            Action::Replay(graph) => graph.0.launch().map_err(Error::from),
            Action::Capture => {
                let graph = capture(&self.stream, &mut enqueue);
                let graph = graph
                    .inspect_err(|error| log::warn!("running without CUDA graphs: {error}"))
                    .ok()
                    .flatten();
                let outcome = graph.as_ref().map_or_else(enqueue, |graph| Ok(graph.launch()?));
                self.replay.captured(graph.map(Graph));
                outcome
            }
        };
        self.state.keep_outputs(outcome.is_ok());
        outcome.inspect_err(|_| self.replay.forget())
    }

    /// As [`Context::enqueue`], in the order of a stream that another library owns: the run waits for the work
    /// that is on `stream` now, and later work on `stream` waits for the run.
    ///
    /// # Safety
    /// As for [`Context::enqueue`]. `stream` must be a live stream of the engine's CUDA context.
    pub unsafe fn enqueue_in_order(
        &mut self,
        stream: CUstream,
        inputs: &[u64],
        outputs: &[u64],
    ) -> Result<()> {
        let event = self.runtime.cuda().new_event(None)?;
        let own = self.stream.cu_stream();
        // SAFETY: the event and both streams are alive, and of one context. The rest is the caller's promise.
        unsafe {
            let order = |first, then| {
                result::event::record(event.cu_event(), first)?;
                result::stream::wait_event(then, event.cu_event(), CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT)
            };
            order(stream, own)?;
            let outcome = self.enqueue(inputs, outputs);
            outcome.and(order(own, stream).map_err(Error::from))
        }
    }

    fn reserve(&mut self, outputs: &[Description]) -> Result<Vec<u64>> {
        self.output_buffers
            .iter_mut()
            .zip(outputs)
            .map(|(buffer, output)| buffer.reserve(&self.stream, output.bytes()))
            .collect()
    }
}

/// Records what `enqueue` would do, without doing it. The capture is ended even if that fails.
fn capture(stream: &Arc<CudaStream>, enqueue: &mut impl FnMut() -> Result<()>) -> Result<Option<CudaGraph>> {
    stream.begin_capture(Mode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
    let recorded = enqueue();
    let graph = stream.end_capture(Flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH);
    recorded.and(Ok(graph?))
}

impl Drop for Context {
    fn drop(&mut self) {
        // TensorRT's context must outlive its work. This also makes the CUDA context current.
        let _ = self.stream.synchronize();
    }
}
