//! A network that needs its model no longer.

use std::sync::atomic::AtomicBool;

use tch2trt_network::{Dim, Network, Weights};
use tch2trt_tensorrt::__private::build_or_rewrite;
use tch2trt_tensorrt::manifest::{
    Argument, CallRules, Noise, Padding, Precision, Profile, Quantization, Structure, Verification,
};
use tch2trt_tensorrt::{BuildOptions, Engine, Gathering};

use super::mismatch;
use crate::error::Result;
use crate::host::{Host, Tensor};
use crate::interface::{Interface, write_back};
use crate::samples::Samples;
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
    pub(super) quantization: Option<Quantization>,
    /// The network that a quantised one is to move fewer bytes than, if the builder can tell.
    pub(super) unquantized: Option<Network>,
    pub(super) verification: Option<Verification>,
    pub(super) samples: Vec<Weights>,
    pub(super) options: BuildOptions,
}

impl Compiled {
    /// The model's arguments, with the names of input tensors as leaves.
    pub fn arguments(&self) -> &[Argument] {
        &self.interface.arguments
    }

    /// What a call must meet beyond the inputs' types and shapes.
    pub fn rules(&self) -> &CallRules {
        &self.interface.rules
    }

    /// The inputs that stand for random numbers.
    pub fn noise(&self) -> &[Noise] {
        &self.interface.noise
    }

    /// How the network compared with PyTorch, unless that was skipped.
    pub fn verification(&self) -> Option<Verification> {
        self.verification
    }

    /// The quantisation that was asked for, and what it cost.
    pub fn quantization(&self) -> Option<&Quantization> {
        self.quantization.as_ref()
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
        self.compare_traffic(cancelled);
        let manifest = engine.manifest_mut();
        manifest.quantization.clone_from(&self.quantization);
        manifest.precision = self.precision;
        self.interface.write_to(manifest);
        manifest.padding = self.padding.clone();
        manifest.verification = self.verification;
        Ok(engine)
    }

    /// Warns if quantisation makes the engine move more bytes, at the sizes that its last profile is tuned for.
    fn compare_traffic(&self, cancelled: Option<&AtomicBool>) {
        let (Some(unquantized), Some(quantization)) = (&self.unquantized, &self.quantization) else { return };
        let mut tuned = Profile::default();
        for symbol in
            self.network.inputs().iter().flat_map(|port| port.tensor.shape()).filter_map(Dim::symbol)
        {
            let range = self.options.profiles.last().and_then(|profile| profile.get(&symbol.name));
            tuned.limit(&symbol.name, [range.map_or(symbol.opt, |[_, opt, _]| opt); 3]);
        }
        let mut options = self.options.clone();
        options.profiles = vec![tuned];
        options.stats = Gathering::WhileBuilding;
        let traffic = |network| build_or_rewrite(network, &options, cancelled).ok()?.0.stats()?.traffic_bytes;
        let Some((quantized, plain)) = traffic(&self.network).zip(traffic(unquantized)) else { return };
        log::debug!("the engine moves {quantized} bytes in a run, and would move {plain} unquantised");
        if quantized > plain {
            log::warn!(
                "in {} the engine moves {:.2} times the bytes that it would in {}, so it is smaller but may be slower; \
                 TensorRT-RTX leaves some quantisation unfused, so time both on a GPU",
                quantization.scheme,
                quantized as f64 / plain as f64,
                self.precision
            );
        }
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
    let written = interface.written_in(host, &feed)?;
    let feed = interface.network_inputs(host, feed, state)?;
    let outputs = network.outputs().iter().zip(eval::run(host, network, padding, &feed)?);
    // They are copied, because an output can share memory with the weights or the feed.
    let copies = outputs.map(|(port, value)| Ok((port.name.clone(), value.copy()?)));
    let outputs = state.take_from(copies.collect::<Result<_>>()?)?;
    interface.in_model_types(write_back(&written, outputs)?)
}
