//! The owners of what a walk keeps track of. Each has one job, and none knows of the walk.

pub(super) mod budget;
pub(super) mod builder;
pub(super) mod call_stack;
pub(super) mod draws;
pub(super) mod findings;
pub(super) mod floats;
pub(super) mod paths;
pub(super) mod regions;
pub(super) mod sampler;
pub(super) mod states;
mod traces;
pub(super) mod witnesses;
