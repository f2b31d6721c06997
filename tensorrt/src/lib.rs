//! The TensorRT side of tch2trt: builds engines from a [`Program`](tch2trt_network::program::Program), reads and
//! writes their files, and runs them. It never needs libtorch, so a server can depend on this crate alone.
//!
//! It has a shim for each set of headers that it is compiled against. A TensorRT is loaded on first use, and only if one of
//! them is of its major version. Its messages go to [`log`], under the target `tensorrt`.
//!
//! Imports run one way. From the bottom up, the modules are: the search for libraries, and the shims;
//! the logger, manifests and CUDA; the library and plugins; options; the safe API; lowering and engines; and the builder,
//! the runtime and Triton entries.

mod api;
mod build;
mod cuda;
mod engine;
mod library;
mod logger;
mod lower;
pub mod manifest;
mod options;
pub mod plugin;
pub mod runtime;
mod search;
mod shim;
mod stats;
pub mod triton;

pub use build::{build, check_can_build};
pub use cuda::{driver_version, gpu_count, gpu_names, has_nvrtc};
pub use engine::Engine;
pub use library::{compiled_versions, default_target, set_install_advice};
pub use manifest::{Flavor, Manifest};
pub use options::{BuildOptions, Gpu};
pub use search::{add_library_folder, find_plugin_library};
pub use stats::BuildStats;
pub use tch2trt_network::Target;
pub use tch2trt_network::program::{Error, Result};

/// The flavour of the default headers, those in `TENSORRT_INCLUDE_DIR`. [`compiled_versions`] has the others too.
pub const FLAVOR: Flavor = if shim::sys::T2T_IS_RTX { Flavor::Rtx } else { Flavor::Standard };

/// Loads the TensorRT of the [`default_target`], if it is not loaded yet, and says which one it is.
pub fn version() -> Result<manifest::TensorRt> {
    Ok(library::Library::for_target(&default_target())?.release().into())
}

/// What this crate's macros expand to, and what our own tests look through. Not part of the API.
#[doc(hidden)]
pub mod __private {
    pub use inventory::submit;

    pub use crate::api::registry::{Exports, set_logger_finder};
    pub use crate::build::{build_or_rewrite, build_parsed, with_definition};
    pub use crate::shim::sys;
}
