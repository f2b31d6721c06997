//! What the tests share. Each test file is a program of its own, with its own registry.

use tch::kind::FLOAT_CPU;
use tch::nn::VarStore;
use tch::{Device, Tensor};
use tch2trt::{Engine, Model};

/// Traces `function` on a random matrix, and converts it.
pub fn convert(function: fn(&Tensor) -> Tensor) -> tch2trt::Result<Engine> {
    let samples = [Tensor::randn([3, 4], FLOAT_CPU)];
    tch2trt::convert(
        Model::trace(&VarStore::new(Device::Cpu), &samples, |x| vec![function(&x[0])])?,
        &samples,
    )
}
