//! The integration tests, as one program so that they link once. All use the real libtorch and TensorRT.

mod command;
mod conformance;
mod control_flow;
mod converters;
mod counts;
mod diagnosis;
mod engines;
mod exported;
mod gpu;
mod host_evaluation;
mod inputs;
mod limits;
mod mistakes;
mod mutation;
mod passes;
mod plugins;
mod precision;
mod profiles;
mod properties;
mod refusals;
mod round_trip;
mod saved_models;
mod sizes;
mod spellings;
mod strictness;
mod support;
