//! The compiler of tch2trt: front ends, the walk, passes, the evaluator and verification. It makes a
//! [`Program`](tch2trt_network::program::Program) of a model, and knows no back end.
//!
//! It links no PyTorch, and computes through a [`host::Host`]. This crate is for those who write a host, and its API
//! may change in any release. A program that converts models uses the `tch2trt` crate or the Python package.

// Nothing names this crate's items: linking it is what registers them.
extern crate tch2trt_converters as _;

mod assumption;
pub mod calls;
mod conversion;
mod eval;
mod frontend;
pub mod host;
mod inputs;
mod limits;
mod model;
mod options;
mod passes;
mod pinning;
mod quantization;
mod samples;
mod shape;
#[doc(hidden)]
pub mod stages;
mod state;
pub mod tensor_files;
mod trials;
mod verify;
mod walk;
mod zip_file;

pub use assumption::{Assumption, Suspect};
pub use conversion::{Conversion, EngineUnderTest, Parts, Rounding, TriedSizes, unproved};
pub use frontend::extensions::{declare_operator, load_operator_library, retract_declarations};
pub use frontend::{Doubt, Exported, Original};
pub use limits::check_memory_for_build;
pub use model::Model;
pub use options::{CalibrationData, Options, Stage};
pub use passes::{Overflow, Pin, PinReason, with_own_weights};
pub use samples::Samples;
pub use shape::{Axis, Shape};
pub use state::CarriedState;
pub use tch2trt_network::program::{Error, Obstacle, Report, Result};
pub use verify::{Deviation, Diagnosis, Loss, compare};
pub use walk::Unproved;
