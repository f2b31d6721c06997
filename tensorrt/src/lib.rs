//! The TensorRT side of tch2trt: builds engines from a [`Network`](tch2trt_network::Network), reads and
//! writes their files, and runs them. It never needs libtorch, so a server can depend on this crate alone.
//!
//! The headers that it is compiled against choose the flavour and the version. TensorRT is loaded on first
//! use, and only if it matches them. Its messages go to [`log`], under the target `tensorrt`.

mod api;
mod build;
mod engine;
mod error;
#[doc(hidden)]
pub mod files;
mod lower;
pub mod manifest;
mod options;
pub mod plugin;
pub mod runtime;
pub mod triton;

pub use build::{BuildStats, build, check_can_build};
pub use engine::Engine;
pub use error::{Error, Result};
pub use manifest::{Flavor, Manifest};
pub use options::{BuildOptions, Gpu};
pub use tch2trt_network::Target;

/// The TensorRT that this crate was compiled for.
pub const FLAVOR: Flavor = if api::sys::T2T_IS_RTX { Flavor::Rtx } else { Flavor::Standard };

/// The TensorRT that builds unless [`BuildOptions::target`] names another.
pub fn default_target() -> Target {
    let version = api::sys::T2T_VERSION as u32;
    Target::of_release(FLAVOR, version / 10_000, version / 100 % 100)
}

/// Loads TensorRT, if it is not loaded yet, and says which one it is.
pub fn version() -> Result<manifest::TensorRt> {
    api::Library::get().map(|library| library.version())
}

/// The number of GPUs, or why there is none.
pub fn gpu_count() -> Result<usize> {
    api::cuda::gpu_count()
}

/// The name of each GPU, or why there is none.
pub fn gpu_names() -> Result<Vec<String>> {
    api::cuda::gpu_names()
}

/// The major and the minor version of the newest CUDA that NVIDIA's driver supports, if there is a driver.
pub fn driver_version() -> Option<(u32, u32)> {
    api::cuda::driver_version()
}

/// What this crate's macros expand to, and what our own tests look through. Not part of the API.
#[doc(hidden)]
pub mod __private {
    pub use inventory::submit;

    pub use crate::api::registry::{Exports, set_logger_finder};
    pub use crate::build::{build_or_rewrite, with_definition};
}
