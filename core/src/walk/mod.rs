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
//! operators, and in `signature`, `guards`, `arguments` and `changes`, for the two ends of `forward`.

mod arguments;
mod changes;
mod control;
mod guards;
mod operators;
mod signature;
mod state;
mod stop;
mod values;

use std::collections::{BTreeMap, BTreeSet};

use tch2trt_network::Network;
use tch2trt_network::converter::Registry;
use tch2trt_network::program::{CallRules, ModelType, Structure};

use self::signature::NamedResult;
use self::state::budget::Budget;
use self::state::builder::Builder;
use self::state::call_stack::CallStack;
use self::state::draws::Draws;
use self::state::findings::Findings;
use self::state::floats::{FloatBuilder, Floats};
use self::state::paths::Paths;
pub use self::state::paths::Unproved;
use self::state::regions::Regions;
use self::state::sampler::Sampler;
pub(crate) use self::state::sampler::{Mode, Probe};
use self::state::states::States;
use self::stop::Stop;
use self::values::value::Value;
use crate::assumption::Assumption;
use crate::frontend::Module;
use crate::inputs::{Inputs, swappable};
use crate::options::Options;
use crate::{Error, Result};

/// A model as a network.
pub(crate) struct Walked {
    pub(crate) network: Network,
    /// The model's result, with the names of the network's outputs as leaves.
    pub(crate) result: Structure,
    /// The outputs that have another type in the model.
    pub(crate) model_types: BTreeMap<String, ModelType>,
    /// If asked for, each converter's results beside libtorch's.
    pub(crate) probes: Vec<Probe>,
    pub(crate) warnings: BTreeSet<String>,
    pub(crate) assumptions: Vec<Assumption>,
    /// Whether PyTorch's next call may read something that the network does not carry.
    pub(crate) may_keep_more: bool,
    pub(crate) rules: CallRules,
    /// Whether the model asks if two tensors are the same object.
    pub(crate) compares_tensors: bool,
}

/// Walks `forward`. Sizes of `inputs` that turn out to have to be equal become one symbol, and `inputs`
/// gains one for each part of the state, for each swappable weight and for each draw of random numbers.
pub(crate) fn walk(module: &Module, inputs: &mut Inputs, options: &Options, mode: Mode) -> Result<Walked> {
    match walk_recorded(module, inputs, options, mode)? {
        Ending::Complete(walked) => Ok(*walked),
        Ending::Incomplete(unproved) => {
            Err(Error::Model(format!("the model was not recorded for all values of {}", unproved[0].subject)))
        }
    }
}

pub(crate) enum Ending {
    Complete(Box<Walked>),
    /// A recorded program lacks some paths. The walk may also have failed for want of them.
    Incomplete(Vec<Unproved>),
}

/// As [`walk`], for a program that may need more runs of its model.
pub(crate) fn walk_recorded(
    module: &Module,
    inputs: &mut Inputs,
    options: &Options,
    mut mode: Mode,
) -> Result<Ending> {
    let registry = Registry::global()?;
    let mut draws = Draws::default();
    let mut states = States::default();
    let mut paths = Paths::default();
    let swappable = swappable::choose(module, &options.swappable)?;
    inputs.keep_only_arguments();
    loop {
        let builder = Builder::new(registry, options);
        let mut walk = Walk::new(module, builder, mode, std::mem::take(&mut draws), states);
        walk.paths = paths;
        let outcome = walk.forward(inputs, &swappable);
        paths = walk.paths.for_next_walk();
        states = walk.states.for_next_walk();
        let network = walk.builder.network();
        if walk.paths.has_discovered()
            || inputs.merge_equated_sizes(walk.paths.certain_requirements(network))
            || walk.states.has_discovered()
        {
            continue;
        }
        let shapes: Vec<_> = inputs.tensors.iter().map(|input| &input.ty.shape[..]).collect();
        let unproved = walk.paths.unproved(network, &shapes);
        match outcome {
            Err(Stop::NeedsSamples) if mode == Mode::Quick => mode = Mode::Sampling,
            _ if !unproved.is_empty() => return Ok(Ending::Incomplete(unproved)),
            _ if walk.findings.has_obstacles() => return Err(walk.findings.into_report().into()),
            Err(stop) => return Err(stop.into_error(walk.builder.origin())),
            Ok(_) if let Some(fewer) = walk.draws.without_unread(walk.builder.network()) => draws = fewer,
            Ok(result) => {
                inputs.note_writes(&walk.rules);
                inputs.add_state(module, walk.builder.network().states())?;
                inputs.add_swappable(&swappable);
                for (noise, input) in walk.draws.inputs() {
                    inputs.add_noise(module.host, noise, input.ty())?;
                }
                return Ok(Ending::Complete(walk.finish(&result).into()));
            }
        }
    }
}

/// One pass over a model.
struct Walk<'a> {
    module: &'a Module,
    builder: Builder<'a>,
    floats: Floats,
    draws: Draws,
    states: States,
    may_keep_more: bool,
    rules: CallRules,
    compares_tensors: bool,
    sampler: Sampler,
    calls: CallStack,
    regions: Regions,
    paths: Paths,
    findings: Findings,
    budget: Budget,
}

impl<'a> Walk<'a> {
    fn new(module: &'a Module, builder: Builder<'a>, mode: Mode, draws: Draws, states: States) -> Self {
        Self {
            module,
            builder,
            floats: Floats::default(),
            draws,
            states,
            may_keep_more: false,
            rules: module.rules.clone().unwrap_or_default(),
            compares_tensors: false,
            sampler: Sampler::new(mode),
            calls: CallStack::default(),
            regions: Regions::default(),
            paths: Paths::default(),
            findings: Findings::default(),
            budget: Budget::default(),
        }
    }

    fn finish(self, result: &NamedResult) -> Walked {
        let leaves = result.leaves("").into_iter();
        let assumptions = self.findings.assumptions(&self.builder);
        Walked {
            network: self.builder.into_network(),
            result: result.map(|(name, _)| name.clone()),
            model_types: leaves.filter_map(|(_, (name, ty))| Some((name.clone(), (*ty)?))).collect(),
            probes: self.sampler.into_probes(),
            warnings: self.findings.into_warnings(),
            assumptions,
            may_keep_more: self.may_keep_more,
            rules: self.rules,
            compares_tensors: self.compares_tensors,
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
