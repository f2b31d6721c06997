//! What needs both the compiler and a back end: the options of a whole conversion, building, and running an engine on a
//! host's tensors. It is for those who write a host, and its API may change in any release.

// Nothing names this crate's items: linking it is what registers the plugins.
extern crate tch2trt_kernels as _;

mod account;
mod bench;
mod build;
mod files;
mod onnx;
mod options;
mod plugin_kernel;
mod runner;

pub use account::{Accounting, differences};
pub use bench::{Benchmark, Latency};
pub use build::{build, build_program};
pub use files::{check_destinations, check_output};
pub use onnx::{build_onnx, encoder_path, has_encoder, trtexec_command};
pub use options::{Files, Options, plugin_libraries};
pub use plugin_kernel::run_plugin;
pub use runner::{Runner, readable};
