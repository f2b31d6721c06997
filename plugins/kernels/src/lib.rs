//! tch2trt's own TensorRT plugins. Linking this crate registers them.
//!
//! Each has one CUDA source in `cuda/`. NVRTC compiles it for the GPU, and the C++ compiler for the host.

mod host;
mod interpolate;
mod leaky_relu;

pub use interpolate::Interpolate;
pub use leaky_relu::LeakyRelu;
use tch2trt_tensorrt::plugin::{DType, Result, unsupported};

tch2trt_tensorrt::register_plugin!(LeakyRelu);
tch2trt_tensorrt::register_plugin!(Interpolate);

fn same_float(inputs: &[DType]) -> Result<Vec<DType>> {
    match inputs {
        [DType::F32 | DType::F16] => Ok(inputs.to_vec()),
        _ => unsupported!("the plugin takes f32 or f16, and not {inputs:?}"),
    }
}
