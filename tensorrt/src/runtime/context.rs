//! One stream's use of an engine.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::sync::Arc;

use cudarc::driver::sys::{CUgraphInstantiate_flags as Flags, CUstreamCaptureMode as Mode};
use cudarc::driver::{CudaGraph, CudaStream, CudaView, DevicePtr};
use tch2trt_network::program::{Error, Result, Swappable};

use super::replay::{Action, Replay};
use super::state::{DeviceState, Sequence};
use super::{Description, Runtime, Weights, check_inputs};
use crate::api::Execution;
use crate::cuda::{Buffer, Visit};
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
    pub(super) execution: Execution,
    pub(super) input_buffers: Vec<Buffer>,
    pub(super) output_buffers: Vec<Buffer>,
    state: DeviceState,
    /// The memory of each swappable weight, and its address.
    weights: Vec<(Buffer, u64)>,
    /// The inputs' names, then the outputs', then those of each state's input and output, and then the swappable weights'.
    pub(super) names: Vec<CString>,
    /// The inputs and the outputs, if TensorRT has accepted their shapes.
    shapes: Option<[Vec<Description>; 2]>,
    /// Whether there has been a run at those shapes.
    pub(super) has_run: bool,
    /// Whether a CUDA graph of the caller's holds a run, and so relies on those shapes.
    pub(super) is_in_callers_graph: bool,
    profile: usize,
    /// Whether a new shape may run on fallback kernels at first.
    may_fall_back: bool,
    pub(super) stream: Arc<CudaStream>,
    pub(super) runtime: Runtime,
    last_visit: Option<Visit>,
}

struct Graph(CudaGraph);

// SAFETY: a graph may move between threads, so long as one uses it at a time.
unsafe impl Send for Graph {}

impl Context {
    pub(super) fn new(runtime: &Runtime, stream: &Arc<CudaStream>, eager: bool) -> Result<Self> {
        let _visit = runtime.visit()?;
        let is_rtx = runtime.0.engine.is_rtx();
        let passed = runtime.inputs().iter().chain(runtime.outputs()).map(|tensor| &tensor.name);
        let carried = runtime.state().iter().flat_map(|state| [&state.input, &state.output]);
        let swappable = runtime.weights().iter().map(|weight| &weight.input);
        let mut weights = Vec::new();
        for weight in runtime.weights() {
            let mut buffer = Buffer::default();
            let address = buffer.upload(stream, &weight.value()?)?;
            weights.push((buffer, address));
        }
        Ok(Self {
            // TensorRT-RTX captures graphs itself, because it swaps kernels as it compiles better ones.
            replay: Replay::new(runtime.0.options.cuda_graphs && !is_rtx),
            execution: Execution::new(&runtime.0.engine, eager)?,
            input_buffers: Buffer::several(runtime.inputs().len()),
            output_buffers: Buffer::several(runtime.outputs().len()),
            state: DeviceState::new(runtime.state(), stream)?,
            weights,
            names: passed.chain(carried).chain(swappable).map(|name| c_string(name)).collect(),
            shapes: None,
            has_run: false,
            is_in_callers_graph: false,
            profile: 0,
            may_fall_back: is_rtx && !eager,
            stream: stream.clone(),
            runtime: runtime.clone(),
            last_visit: None,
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
        let _visit = self.runtime.visit()?;
        let mut eager = Self::new(&self.runtime, &self.stream, true)?;
        for ((theirs, _), (own, _)) in eager.weights.iter_mut().zip(&self.weights) {
            theirs.copy_from(&self.stream, own)?;
        }
        Ok(Some(eager))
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
        let _visit = self.runtime.visit()?;
        self.state.reset()
    }

    /// Waits for the last run, and copies the state that it left to the CPU.
    pub fn state(&mut self) -> Result<Vec<(String, Weights)>> {
        let _visit = self.runtime.visit()?;
        self.state.read()
    }

    /// Replaces the states that are named, and leaves the others.
    pub fn set_state(&mut self, values: &[(&str, Weights)]) -> Result<()> {
        let _visit = self.runtime.visit()?;
        self.state.write(values)
    }

    /// Drops the state that the last run gave, as [`Context::run`] does when a run's status is not 0. A cache that is
    /// updated in place keeps what was written to it.
    pub fn undo_run(&mut self) {
        self.state.keep_outputs(false);
    }

    /// Replaces the swappable weights that are named, for this context and all its sequences. It waits for the earlier runs.
    /// Nothing changes unless all of them fit.
    pub fn set_weights(&mut self, values: &[(&str, Weights)]) -> Result<()> {
        let _visit = self.runtime.visit()?;
        for (position, (_, value)) in
            Swappable::positions(self.runtime.weights(), values)?.into_iter().zip(values)
        {
            self.weights[position].0.upload(&self.stream, value)?;
        }
        // A graph of the caller's may replay on another stream.
        Ok(self.stream.synchronize()?)
    }

    /// Another state for this context, at its first value.
    pub fn sequence(&self) -> Result<Sequence> {
        let _visit = self.runtime.visit()?;
        let state = DeviceState::new(self.runtime.state(), &self.stream)?;
        Ok(Sequence { state, runtime: self.runtime.clone(), last_visit: None })
    }

    /// Exchanges this context's state with that of one of its sequences. Nothing is copied.
    pub fn swap(&mut self, sequence: &mut Sequence) -> Result<()> {
        if !Arc::ptr_eq(&self.runtime.0, &sequence.runtime.0) || self.stream != sequence.state.stream {
            return Err(Error::Inputs("the sequence belongs to another context".into()));
        }
        std::mem::swap(&mut self.state, &mut sequence.state);
        Ok(())
    }

    /// Enqueues a run on tensors in the GPU's memory, and returns without waiting or copying.
    ///
    /// The results are in the order of [`Runtime::outputs`], and in this context's own buffers. Use them on
    /// [`Context::stream`], or after synchronizing with it. Nothing is trimmed: see [`Padding`](crate::manifest::Padding).
    pub fn run_on_device(
        &mut self,
        inputs: &[(&str, Description, CudaView<'_, u8>)],
    ) -> Result<Vec<(Description, CudaView<'_, u8>)>> {
        let _visit = self.runtime.visit()?;
        let described: Vec<_> = inputs.iter().map(|(name, tensor, _)| (*name, tensor.clone())).collect();
        let order = check_inputs(self.runtime.inputs(), &described)?;
        let outputs = self.set_shapes(&described)?;
        if let Some((name, ..)) = inputs.iter().find(|(_, tensor, memory)| memory.len() < tensor.bytes()) {
            return Err(Error::Inputs(format!("the memory of `{name}` is smaller than its shape needs")));
        }
        let stream = self.stream.clone();
        let (sources, _in_use): (Vec<_>, Vec<_>) =
            order.iter().map(|&at| inputs[at].2.device_ptr(&stream)).unzip();
        let targets = self.reserve_outputs(&outputs)?;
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
        let order = check_inputs(self.runtime.inputs(), inputs)?;
        let ordered: Vec<_> = order.into_iter().map(|at| inputs[at].1.clone()).collect();
        if let Some([_, outputs]) = self.shapes.as_ref().filter(|[current, _]| *current == ordered) {
            return Ok(outputs.clone());
        } else if self.is_in_callers_graph {
            return Err(Error::Inputs(
                "a CUDA graph has captured this engine at other shapes, and a change would spoil that graph; \
                 use a copy of the engine, or another context, for each set of shapes"
                    .into(),
            ));
        }
        let profile = self.runtime.manifest().map_or(Ok(0), |manifest| manifest.profile_for(inputs))?;
        let _visit = self.runtime.visit()?;
        self.shapes = None;
        self.has_run = false;
        self.replay.forget();
        if profile != self.profile {
            self.stream.synchronize()?;
            // SAFETY: the stream is alive, and has finished every run.
            unsafe { self.execution.set_profile(profile, self.stream.cu_stream())? };
            self.profile = profile;
        }
        let outputs = self.infer(&ordered)?;
        self.shapes = Some([ordered, outputs.clone()]);
        Ok(outputs)
    }

    fn infer(&mut self, inputs: &[Description]) -> Result<Vec<Description>> {
        // A bare plan or an older manifest leaves it to TensorRT to find that sizes do not fit.
        let unfit = |error: Error| Error::Inputs(error.to_string());
        let is_ours = self.runtime.manifest().is_some();
        for (name, input) in self.names.iter().zip(inputs) {
            // Our plans have `[1]` for rank 0.
            let shape: &[i64] = if is_ours && input.shape.is_empty() { &[1] } else { &input.shape };
            self.execution.set_shape(name, shape).map_err(unfit)?;
        }
        let describe =
            |(name, output): (&CString, &TensorSpec)| match self.execution.shape(name).map_err(unfit)? {
                _ if output.shape.is_empty() => Ok(Description::new(output.dtype, &[])),
                shape if shape.iter().all(|&size| size >= 0) => Ok(Description::new(output.dtype, &shape)),
                _ => Err(Error::Runtime(format!(
                    "the size of `{}` depends on the data, which tch2trt cannot run",
                    output.name
                ))),
            };
        self.names[inputs.len()..].iter().zip(self.runtime.outputs()).map(describe).collect()
    }

    /// Enqueues a run on the caller's memory, at the shapes last set, and returns without waiting.
    /// The addresses are in the order of [`Runtime::inputs`] and [`Runtime::outputs`].
    ///
    /// # Safety
    /// Each address must be that of memory on the engine's GPU which is large enough for its tensor, and which
    /// stays valid, with no other use of the outputs, until the stream has finished the run.
    pub unsafe fn enqueue(&mut self, inputs: &[u64], outputs: &[u64]) -> Result<()> {
        let _visit = self.runtime.visit()?;
        let addresses = self.addresses(inputs, outputs)?;
        self.state.advance()?;
        let stream = self.stream.cu_stream();
        // SAFETY: the caller's promise, and the state's memory is this context's own.
        let mut enqueue = || unsafe { self.execution.enqueue(&self.names, &addresses, stream) };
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
        self.has_run = outcome.is_ok();
        self.state.keep_outputs(outcome.is_ok());
        outcome.inspect_err(|_| self.replay.forget())
    }

    /// The shapes last set, if there is an address for each.
    pub(super) fn shapes_for(&self, inputs: &[u64], outputs: &[u64]) -> Result<&[Vec<Description>; 2]> {
        let fitting =
            self.shapes.as_ref().filter(|[from, to]| from.len() == inputs.len() && to.len() == outputs.len());
        fitting.ok_or_else(|| {
            Error::Inputs("a run needs its shapes set, and one address for each tensor".into())
        })
    }

    /// An address for each of the names. TensorRT refuses null even for an empty tensor, so that gets one of ours.
    pub(super) fn addresses(&mut self, inputs: &[u64], outputs: &[u64]) -> Result<Vec<u64>> {
        let tensors = self.shapes_for(inputs, outputs)?.concat();
        let mut addresses = [inputs, outputs, &self.state.addresses].concat();
        addresses.extend(self.weights.iter().map(|(_, address)| address));
        let spares = self.input_buffers.iter_mut().chain(&mut self.output_buffers);
        for (at, (tensor, spare)) in tensors.iter().zip(spares).enumerate() {
            if tensor.count() == 0 {
                addresses[at] = spare.reserve(&self.stream, 0)?;
            } else if addresses[at] == 0 || !addresses[at].is_multiple_of(ALIGNMENT) {
                return Err(Error::Inputs(format!(
                    "the address of {:?} is null, or not a multiple of {ALIGNMENT}",
                    self.names[at]
                )));
            }
        }
        Ok(addresses)
    }

    pub(super) fn reserve_outputs(&mut self, outputs: &[Description]) -> Result<Vec<u64>> {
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
        self.last_visit = self.runtime.visit().ok();
        // TensorRT's context must outlive its work.
        let _ = self.stream.synchronize();
    }
}
