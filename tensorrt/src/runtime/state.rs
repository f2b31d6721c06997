//! A context's state, in the GPU's memory.

use std::sync::Arc;

use cudarc::driver::CudaStream;
use tch2trt_network::program::Result;

use super::{Description, Runtime, Weights};
use crate::cuda::{Buffer, Visit};
use crate::manifest::State;

/// One more state for a [`Context`](super::Context), such as the KV cache of another request. Sequences take turns in their
/// context, and so share its activation memory.
#[derive(derive_more::Debug)]
#[debug("Sequence({runtime:?})")]
pub struct Sequence {
    // The fields are dropped in this order.
    pub(super) state: DeviceState,
    pub(super) runtime: Runtime,
    pub(super) last_visit: Option<Visit>,
}

impl Drop for Sequence {
    fn drop(&mut self) {
        self.last_visit = self.runtime.visit().ok();
    }
}

/// No address ever changes, so that runs can be replayed as a CUDA graph. A state that is not updated in place is
/// copied from its output to its input, but only when that is next needed, which lets a failed run be undone.
pub(super) struct DeviceState {
    states: Vec<State>,
    memories: Vec<Memory>,
    /// Those of each state's input and output in turn.
    pub(super) addresses: Vec<u64>,
    /// Whether the outputs of the last run are still to be copied.
    is_pending: bool,
    pub(super) stream: Arc<CudaStream>,
}

#[derive(Default)]
struct Memory {
    input: Buffer,
    /// It stays empty for a state that is updated in place.
    output: Buffer,
}

impl DeviceState {
    pub(super) fn new(states: &[State], stream: &Arc<CudaStream>) -> Result<Self> {
        let mut memories = Vec::new();
        let mut addresses = Vec::new();
        for state in states {
            let bytes = description(state).bytes();
            let mut memory = Memory::default();
            let input = memory.input.reserve(stream, bytes)?;
            let output = if state.in_place { input } else { memory.output.reserve(stream, bytes)? };
            addresses.extend([input, output]);
            memories.push(memory);
        }
        let mut state =
            Self { states: states.to_vec(), memories, addresses, is_pending: false, stream: stream.clone() };
        state.reset()?;
        Ok(state)
    }

    pub(super) fn reset(&mut self) -> Result<()> {
        self.is_pending = false;
        for (state, memory) in self.states.iter().zip(&mut self.memories) {
            if state.starts_at_zero() {
                memory.input.clear(&self.stream, description(state).bytes())?;
            } else {
                memory.input.upload(&self.stream, &state.first_value()?)?;
            }
        }
        Ok(())
    }

    pub(super) fn read(&mut self) -> Result<Vec<(String, Weights)>> {
        self.advance()?;
        let read = |(state, memory): (&State, &Memory)| {
            Ok((state.name.clone(), memory.input.download(&self.stream, &description(state))?))
        };
        self.states.iter().zip(&self.memories).map(read).collect()
    }

    /// Nothing changes unless all of `values` fit.
    pub(super) fn write(&mut self, values: &[(&str, Weights)]) -> Result<()> {
        let positions = values.iter().map(|(name, value)| State::position_for(&self.states, name, value));
        let positions = positions.collect::<Result<Vec<_>>>()?;
        self.advance()?;
        for (position, (_, value)) in positions.into_iter().zip(values) {
            self.memories[position].input.upload(&self.stream, value)?;
        }
        Ok(())
    }

    /// Makes the outputs of the last run the inputs of the next.
    pub(super) fn advance(&mut self) -> Result<()> {
        if std::mem::take(&mut self.is_pending) {
            for Memory { input, output } in &mut self.memories {
                input.copy_from(&self.stream, output)?;
            }
        }
        Ok(())
    }

    /// Says whether the outputs of the last run are to be kept.
    pub(super) fn keep_outputs(&mut self, keeps: bool) {
        self.is_pending = keeps;
    }
}

fn description(state: &State) -> Description {
    Description::new(state.dtype, &state.shape)
}
