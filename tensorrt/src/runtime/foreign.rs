//! Runs on the memory and the stream of another library, such as PyTorch.
#![allow(unsafe_code)]

use cudarc::driver::result;
use cudarc::driver::sys::{CUevent_wait_flags, CUstream, CUstreamCaptureStatus};
use tch2trt_network::program::{Error, Result};

use super::{Context, Description};

impl Context {
    /// As [`Context::enqueue`], in the order of a stream that another library owns: the run waits for the work
    /// that is on `stream` now, and later work on `stream` waits for the run.
    ///
    /// If `stream` is capturing a CUDA graph, the run becomes part of that graph. That needs an engine with no state, and an
    /// earlier run at the same shapes. The graph relies on this context, which from then on takes only those shapes.
    ///
    /// # Safety
    /// As for [`Context::enqueue`]. `stream` must be a live stream of the engine's CUDA context.
    pub unsafe fn enqueue_in_order(
        &mut self,
        stream: CUstream,
        inputs: &[u64],
        outputs: &[u64],
    ) -> Result<()> {
        let _visit = self.runtime.visit()?;
        // SAFETY: the event and both streams are alive, and of one context. The rest is the caller's promise.
        unsafe {
            if result::stream::is_capturing(stream)? != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE {
                return self.join_capture(stream, inputs, outputs);
            }
            let event = self.runtime.cuda().new_event(None)?;
            let order = |first, then| {
                result::event::record(event.cu_event(), first)?;
                result::stream::wait_event(then, event.cu_event(), CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT)
            };
            let own = self.stream.cu_stream();
            order(stream, own)?;
            let outcome = if self.runtime.0.options.cuda_graphs {
                self.enqueue_through_buffers(inputs, outputs)
            } else {
                self.enqueue(inputs, outputs)
            };
            outcome.and(order(own, stream).map_err(Error::from))
        }
    }

    /// A CUDA graph replays only while its addresses repeat, and the caller's seldom do.
    unsafe fn enqueue_through_buffers(&mut self, inputs: &[u64], outputs: &[u64]) -> Result<()> {
        let [input_shapes, output_shapes] = self.shapes_for(inputs, outputs)?.clone();
        let reserved = self.input_buffers.iter_mut().zip(&input_shapes);
        let sources = reserved.map(|(buffer, input)| buffer.reserve(&self.stream, input.bytes()));
        let sources = sources.collect::<Result<Vec<_>>>()?;
        let targets = self.reserve_outputs(&output_shapes)?;
        let stream = self.stream.cu_stream();
        let copy = |from: &[u64], to: &[u64], tensors: &[Description]| {
            for ((from, to), tensor) in
                from.iter().zip(to).zip(tensors).filter(|(_, tensor)| tensor.count() > 0)
            {
                // SAFETY: our buffers are large enough, and the caller promises that of its own.
                unsafe { result::memcpy_dtod_async(*to, *from, tensor.bytes(), stream)? };
            }
            Ok(())
        };
        copy(inputs, &sources, &input_shapes)?;
        // SAFETY: the buffers are large enough, and are only freed in the stream's order.
        unsafe { self.enqueue(&sources, &targets)? };
        copy(&targets, outputs, &output_shapes)
    }

    unsafe fn join_capture(&mut self, stream: CUstream, inputs: &[u64], outputs: &[u64]) -> Result<()> {
        let refuse =
            |reason| Err(Error::Runtime(format!("the run cannot join a CUDA graph, because {reason}")));
        let addresses = self.addresses(inputs, outputs)?;
        if !self.runtime.state().is_empty() {
            return refuse("the engine has a state, which a replay would not carry on; use `cuda_graphs`");
        } else if !self.has_run {
            return refuse(
                "TensorRT prepares new shapes in their first run; call the engine once before the capture",
            );
        }
        // SAFETY: the caller's promise.
        unsafe {
            if !self.execution.is_capturable(stream) {
                return refuse(
                    "TensorRT cannot capture this engine, as when a branch or a loop depends on the data",
                );
            }
            self.execution.enqueue(&self.names, &addresses, stream)?;
        }
        self.is_in_callers_graph = true;
        Ok(())
    }
}
