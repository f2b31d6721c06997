//! Builds TensorRT engines from a [`Network`](tch2trt_network::Network), and reads and writes their files.
//!
//! TensorRT is loaded on first use, and only if it is the version whose headers this crate was compiled
//! against. Its messages go to [`log`], under the target `tensorrt`. This crate never needs libtorch.

mod api;
mod build;
mod engine;
mod error;
pub mod files;
mod lower;
pub mod manifest;

pub use build::{BuildOptions, BuildStats, Gpu, build};
pub use engine::Engine;
pub use error::{Error, Result};
pub use manifest::Manifest;

/// Loads TensorRT, if it is not loaded yet, and says which one it is.
pub fn version() -> Result<manifest::TensorRt> {
    api::Library::get().map(|library| library.version())
}
