//! Running and timing engines on a host's tensors.

pub(crate) mod bench;
pub(crate) mod plugin_kernel;
mod runner;

pub use bench::{Benchmark, Latency};
pub use runner::Runner;
pub(crate) use runner::readable;
