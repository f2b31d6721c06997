//! The integration tests, as one program so that they link once. All use the real libtorch and TensorRT.

mod command;
mod conformance;
mod control_flow;
mod converters;
mod counts;
mod engines;
mod gpu;
mod inputs;
mod mutation;
mod passes;
mod plugins;
mod precision;
mod refusals;
mod saved_models;
mod sizes;
mod support;
