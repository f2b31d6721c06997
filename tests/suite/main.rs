//! The integration tests, as one program so that they link once. All use the real libtorch and TensorRT.

mod command;
mod conformance;
mod control_flow;
mod converters;
mod engines;
mod exported;
mod gpu;
mod inputs;
mod mutation;
mod plugins;
mod precision;
mod profiles;
mod refusals;
mod saved_models;
mod sizes;
mod support;
