//! A network that needs its model no longer.

use std::sync::atomic::AtomicBool;

use tch2trt_network::{Network, Weights};
use tch2trt_tensorrt::__private::build_or_rewrite;
use tch2trt_tensorrt::manifest::{Argument, Noise, Padding, Precision, Structure, Verification};
use tch2trt_tensorrt::{BuildOptions, Engine};

use super::mismatch;
use crate::error::Result;
use crate::host::{Host, Tensor};
use crate::inputs::Samples;
use crate::interface::Interface;
use crate::state::CarriedState;
use crate::{eval, gpu, verify};

/// What a [`Conversion`](super::Conversion) has made. It can be shared between threads.
#[derive(Clone)]
pub struct Compiled {
    pub(super) host: &'static dyn Host,
    pub(super) network: Network,
    pub(super) padding: Padding,
    pub(super) interface: Interface,
    pub(super) precision: Precision,
    pub(super) verification: Option<Verification>,
    pub(super) samples: Vec<Weights>,
    pub(super) options: BuildOptions,
}

impl Compiled {
    /// The model's arguments, with the names of input tensors as leaves.
    pub fn arguments(&self) -> &[Argument] {
        &self.interface.arguments
    }

    /// The inputs that stand for random numbers.
    pub fn noise(&self) -> &[Noise] {
        &self.interface.noise
    }

    /// How the network compared with PyTorch, unless that was skipped.
    pub fn verification(&self) -> Option<Verification> {
        self.verification
    }

    /// The state before the first call.
    pub fn first_state(&self) -> CarriedState {
        CarriedState::new(&self.interface.state)
    }

    /// Computes on the CPU what the engine would return, and advances `state`.
    pub fn evaluate(&self, feed: Samples, state: &mut CarriedState) -> Result<Structure<Tensor>> {
        let outputs = evaluate(self.host, &self.network, &self.padding, &self.interface, feed, state)?;
        self.interface.nest(&outputs)
    }

    /// Runs the kernel of the network's first plugin on `x`: on the GPU, or else as it is compiled for the host.
    /// This needs no TensorRT.
    pub fn run_plugin(&self, x: &Tensor, on_gpu: bool) -> Result<Tensor> {
        gpu::plugin_kernel::run(self.host, &self.network, x, on_gpu)
    }

    /// Builds the engine. Another thread may set `cancelled` to end that early, with an error.
    pub fn build(&self, cancelled: Option<&AtomicBool>) -> Result<Engine> {
        let (mut engine, rewritten) = build_or_rewrite(&self.network, &self.options, cancelled)?;
        if let Some((rewritten, verification)) = rewritten.zip(self.verification) {
            self.judge_rewrite(&rewritten, verification.tolerance)?;
        }
        let manifest = engine.manifest_mut();
        manifest.precision = self.precision;
        self.interface.write_to(manifest);
        manifest.padding = self.padding.clone();
        manifest.verification = self.verification;
        Ok(engine)
    }

    /// Holds a network that the builder took in place of the verified one to that one's outputs.
    fn judge_rewrite(&self, rewritten: &Network, tolerance: f64) -> Result<()> {
        let samples =
            self.samples.iter().map(|sample| self.host.tensor(sample)).collect::<Result<Vec<_>, _>>()?;
        let expected = eval::run(self.host, &self.network, &self.padding, &samples)?;
        let got = eval::run(self.host, rewritten, &self.padding, &samples)?;
        let difference = verify::worst(verify::differences(rewritten, &got, &expected)?);
        if difference.error <= tolerance {
            return Ok(());
        }
        Err(mismatch(difference, tolerance, ", once both branches are computed", None))
    }
}

/// The model's outputs by name, and trimmed. The state advances unless the call fails.
pub(super) fn evaluate(
    host: &dyn Host,
    network: &Network,
    padding: &Padding,
    interface: &Interface,
    feed: Samples,
    state: &mut CarriedState,
) -> Result<Vec<(String, Tensor)>> {
    let mut feed = interface.inputs_for(host, feed)?;
    let before_noise = feed.len() - interface.noise.len();
    feed.splice(before_noise..before_noise, state.inputs(host)?);
    let feed: Vec<_> = feed.into_iter().map(|(_, tensor)| tensor).collect();
    let outputs = network.outputs().iter().zip(eval::run(host, network, padding, &feed)?);
    // They are copied, because an output can share memory with the weights or the feed.
    let copies = outputs.map(|(port, value)| Ok((port.name.clone(), value.copy()?)));
    interface.in_model_types(state.take_from(copies.collect::<Result<_>>()?)?)
}
