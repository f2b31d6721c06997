//! The walk: partial evaluation of a model, which leaves a network behind.
//!
//! Everything that is known in advance is computed now: control flow, containers, arithmetic on sizes,
//! and any operator whose inputs are constants. Each remaining operator goes to its converter, and each remaining
//! branch or loop becomes one of TensorRT's.
//!
//! A walk is first tried without running the model. It starts again, with libtorch computing every node on
//! the samples beside it, if it needs what only that can tell: the result of an unsupported operator, or
//! whether a tensor that is written to shares memory with another.
//!
//! `values` holds what the walk computes with, and `state` the owners of what it keeps track of. Neither knows of
//! [`Walk`]. Its methods are in `control`, for blocks, calls, branches and loops, in `operators`, for single
//! operators, and in `signature` and `guards`, for the two ends of `forward`.

mod control;
mod guards;
mod operators;
mod signature;
mod state;
mod stop;
mod values;

use std::collections::BTreeSet;

use tch2trt_network::Network;
use tch2trt_network::converter::Registry;
use tch2trt_tensorrt::manifest::Structure;

use self::state::budget::Budget;
use self::state::builder::Builder;
use self::state::call_stack::CallStack;
use self::state::findings::Findings;
use self::state::floats::{FloatBuilder, Floats};
use self::state::regions::Regions;
use self::state::sampler::Sampler;
pub(crate) use self::state::sampler::{Mode, Probe};
use self::stop::Stop;
use self::values::value::Value;
use crate::assumption::Assumption;
use crate::error::Result;
use crate::frontend::Module;
use crate::inputs::Inputs;
use crate::options::Options;

/// A model as a network.
pub(crate) struct Walked {
    pub(crate) network: Network,
    /// The model's result, with the names of the network's outputs as leaves.
    pub(crate) result: Structure,
    /// If asked for, each converter's results beside libtorch's.
    pub(crate) probes: Vec<Probe>,
    pub(crate) warnings: BTreeSet<String>,
    pub(crate) assumptions: Vec<Assumption>,
}

/// Walks `forward`. Sizes of `inputs` that turn out to have to be equal become one symbol.
pub(crate) fn walk(
    module: &Module,
    inputs: &mut Inputs,
    options: &Options,
    mut mode: Mode,
) -> Result<Walked> {
    let registry = Registry::global()?;
    loop {
        let mut walk = Walk::new(module, Builder::new(registry, options), mode);
        let outcome = walk.forward(inputs);
        if inputs.merge_equated_sizes(walk.builder.network().requirements()) {
            continue;
        }
        match outcome {
            Err(Stop::NeedsSamples) if mode == Mode::Quick => mode = Mode::Sampling,
            _ if walk.findings.has_obstacles() => return Err(walk.findings.into_report().into()),
            Err(stop) => return Err(stop.into_error(walk.builder.origin())),
            Ok(result) => return Ok(walk.finish(result)),
        }
    }
}

/// One pass over a model.
struct Walk<'a> {
    module: &'a Module,
    builder: Builder<'a>,
    floats: Floats,
    sampler: Sampler,
    calls: CallStack,
    regions: Regions,
    findings: Findings,
    budget: Budget,
}

impl<'a> Walk<'a> {
    fn new(module: &'a Module, builder: Builder<'a>, mode: Mode) -> Self {
        Self {
            module,
            builder,
            floats: Floats::default(),
            sampler: Sampler::new(mode),
            calls: CallStack::default(),
            regions: Regions::default(),
            findings: Findings::default(),
            budget: Budget::default(),
        }
    }

    fn finish(self, result: Structure) -> Walked {
        let assumptions = self.findings.assumptions(&self.builder);
        Walked {
            network: self.builder.into_network(),
            result,
            probes: self.sampler.into_probes(),
            warnings: self.findings.into_warnings(),
            assumptions,
        }
    }

    fn floats(&mut self) -> FloatBuilder<'_, 'a> {
        FloatBuilder::new(&mut self.floats, &mut self.builder)
    }

    /// Goes on past a node that stopped, if the walk can.
    fn survive(&mut self, stop: Stop, inputs: &[Value]) -> stop::Result<()> {
        if let Stop::Unsupported(_) = stop {
            // Only libtorch can tell what an unsupported operator returns.
            self.sampler.require()?;
        }
        self.findings.absorb(stop, self.builder.origin(), inputs)
    }
}
