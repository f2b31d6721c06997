//! Turns a PyTorch model into a TensorRT engine. The engine matches PyTorch, or you are told exactly which
//! operator in which module is in the way, and you need no GPU to find out.
//!
//! ```no_run
//! use tch::{CModule, Device, Kind, Tensor};
//!
//! let model = CModule::load("model.pt")?;
//! let sample = Tensor::randn([1, 3, 224, 224], (Kind::Float, Device::Cpu));
//! let engine = tch2trt::convert(&model, &[sample])?;
//! engine.save("model.engine")?;
//! # Ok::<_, tch2trt::Error>(())
//! ```
//!
//! [`Options`] sets the precision, ranges of shapes and the rest. [`converter`] adds operators.
//!
//! What these pages hide is there for tch2trt's own crates, and may change in any release.
//!
//! A program must be able to find libtorch when it starts. Put this in its `build.rs`:
//!
//! ```no_run
//! println!("cargo::rustc-link-arg=-Wl,-rpath,{}", std::env::var("DEP_TCH2TRT_RPATH").unwrap());
//! ```

// Nothing names this crate's items, but it links libtorch.
extern crate torch_sys as _;

mod conversion;
mod error;
mod host;
mod ivalue;
mod model;
mod operators;
mod options;
mod runner;
mod samples;
pub mod tensor_files;

pub use conversion::Conversion;
pub use error::{Error, Result};
pub use model::{Model, ToModel};
pub use operators::{declare_operator, load_operator_library};
pub use options::Options;
pub use runner::{Runner, enable_cuda};
pub use samples::{Sample, Samples};
pub use tch2trt_core::{
    Assumption, Axis, Deviation, Diagnosis, Loss, Obstacle, Overflow, Pin, PinReason, Report, Shape, Stage,
    Suspect, TriedSizes,
};
pub use tch2trt_driver::{Benchmark, Latency};
pub use tch2trt_network as network;
pub use tch2trt_network::{DType, Target, converter};
pub use tch2trt_tensorrt as tensorrt;
pub use tch2trt_tensorrt::manifest::{HardwareCompatibility, Precision, Quantization, Scheme, Verification};
pub use tch2trt_tensorrt::runtime::LoadOptions;
pub use tch2trt_tensorrt::{Engine, Gpu, plugin, register_plugin};

/// Converts a model with the default [`Options`], checks it against PyTorch on `samples`, and builds it.
///
/// `model` is a [`tch::CModule`], a path or a [`Model`]. `samples` are the arguments of its `forward`:
/// tensors, or [`tch::IValue`]s for lists, tuples, dicts and `None`. Arguments with defaults may be left off.
pub fn convert(model: impl ToModel, samples: impl Into<Samples>) -> Result<Engine> {
    Options::new().convert(model, samples)
}

/// What `#[tensorrt_converter]` expands to, and what our own tests look through. Not part of the API.
#[doc(hidden)]
pub mod __private {
    use tch2trt_core::stages;
    pub use tch2trt_network::__private::*;

    pub use crate::host::{LIBTORCH, from_tch, to_tch};
    use crate::network::Network;
    use crate::{Model, Options, Result, Samples};

    pub fn walk(model: &Model, samples: Samples, options: &Options) -> Result<Network> {
        Ok(stages::walk(&model.0, samples.0, &options.0.compiler)?)
    }

    pub fn passes(network: &Network) -> Result<Network> {
        Ok(stages::passes(LIBTORCH, network)?)
    }

    pub fn evaluate(network: &Network, inputs: &[tch::Tensor]) -> Result<Vec<tch::Tensor>> {
        let inputs: Vec<_> = inputs.iter().map(|x| from_tch(x.shallow_clone())).collect();
        Ok(stages::evaluate(LIBTORCH, network, &inputs)?.iter().map(to_tch).collect())
    }
}
