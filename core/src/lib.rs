//! The compiler of tch2trt: front ends, the walk, passes, the evaluator and verification.
//!
//! It links no PyTorch, and computes through a [`host::Host`]. This crate is for those who write a host, and its API
//! may change in any release. A program that converts models uses the `tch2trt` crate or the Python package.

// Nothing names these crates' items: linking them is what registers them.
extern crate tch2trt_converters as _;
extern crate tch2trt_kernels as _;

mod assumption;
mod conversion;
mod error;
mod eval;
mod frontend;
mod gpu;
pub mod host;
mod inputs;
mod interface;
mod limits;
mod model;
mod options;
mod passes;
mod pinning;
mod quantization;
mod report;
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
pub use conversion::{Compiled, Conversion, TriedSizes, compare};
pub use error::{Error, Result};
pub use frontend::extensions::{declare_operator, load_operator_library, retract_declarations};
pub use frontend::{Doubt, Original, Program};
pub use gpu::{Benchmark, Latency, Runner};
pub use model::Model;
pub use options::{CalibrationData, Options, Stage};
pub use passes::{Overflow, Pin, PinReason};
pub use report::{Obstacle, Report};
pub use samples::Samples;
pub use shape::{Axis, Shape};
pub use state::CarriedState;
pub use verify::{Deviation, Diagnosis, Loss};
