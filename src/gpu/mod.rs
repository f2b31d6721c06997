//! Running and timing engines on `tch` tensors.

pub(crate) mod bench;
mod runner;

pub use bench::{Benchmark, Latency};
pub use runner::Runner;

/// Loads libtorch's CUDA half, which linkers drop because nothing names its symbols, and says whether `tch` can
/// then use a GPU. Call it before making CUDA tensors. A [`Runner`] on CPU tensors does not need it.
pub fn enable_cuda() -> bool {
    crate::frontend::bridge::load_library("libtorch_cuda.so".as_ref()).is_ok() && tch::Cuda::is_available()
}
