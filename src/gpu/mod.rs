//! Running and timing engines on `tch` tensors.

pub(crate) mod bench;
mod runner;

pub use bench::{Benchmark, Latency};
pub use runner::Runner;
