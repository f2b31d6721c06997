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

// Nothing names these crates' items: linking them is what registers them.
extern crate tch2trt_converters as _;
extern crate tch2trt_kernels as _;
extern crate torch_sys as _;

mod assumption;
mod conversion;
mod error;
mod eval;
mod frontend;
mod gpu;
mod inputs;
mod limits;
mod model;
mod options;
mod passes;
mod pinning;
mod report;
pub mod tensor_files;
mod tensors;
mod verify;
mod walk;
mod zip_file;

pub use assumption::{Assumption, Suspect};
pub use conversion::{Conversion, TriedSizes};
pub use error::{Error, Result};
pub use frontend::extensions::{declare_operator, load_operator_library};
pub use gpu::{Benchmark, Latency, Runner, enable_cuda};
pub use inputs::{Axis, Sample, Samples, Shape};
pub use model::{Model, ToModel};
pub use options::{Options, Stage};
pub use passes::{Overflow, Pin, PinReason};
pub use report::{Obstacle, Report};
pub use tch2trt_network as network;
pub use tch2trt_network::{DType, Target, converter};
pub use tch2trt_tensorrt as tensorrt;
pub use tch2trt_tensorrt::manifest::{HardwareCompatibility, Precision, Verification};
pub use tch2trt_tensorrt::runtime::LoadOptions;
pub use tch2trt_tensorrt::{Engine, Gpu, plugin, register_plugin};
pub use verify::{Deviation, Diagnosis, Loss};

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
    pub use tch2trt_network::__private::*;

    use crate::network::Network;
    use crate::{Model, Options, Result, Samples};

    pub fn walk(model: &Model, samples: Samples, options: &Options) -> Result<Network> {
        let mut inputs = crate::inputs::Inputs::resolve(&model.0, samples, options)?;
        Ok(crate::walk::walk(&model.0, &mut inputs, options, crate::walk::Mode::Quick)?.network)
    }

    pub fn passes(network: &Network) -> Result<Network> {
        crate::passes::finish(crate::passes::prepare(network, &[])?.0, &tch2trt_tensorrt::default_target())
    }

    pub fn evaluate(network: &Network, inputs: &[tch::Tensor]) -> Result<Vec<tch::Tensor>> {
        crate::eval::evaluate(network, inputs, &mut |_, _| Ok(()))
    }
}
