//! With dynamic shapes, TensorRT-RTX fails to build a `while` loop whose state starts as a mere reshape.

use tch2trt_network::converter::Context;
use tch2trt_network::layer::Binary;
use tch2trt_network::{DType, Dim, Layer, Network, Tensor};
use tch2trt_tensorrt::{FLAVOR, Flavor};

use super::rewrite::{Built, copy, rewrite};
use crate::Result;

/// Gives each such loop's states a computation to come from, which changes no value and which TensorRT keeps.
pub(super) fn materialise(network: Network) -> Result<Network> {
    let is_dynamic = network.inputs().iter().any(|port| Dim::constants(port.tensor.shape()).is_none());
    if FLAVOR != Flavor::Rtx
        || !is_dynamic
        || !network.nodes().iter().any(|node| matches!(node.layer, Layer::While))
    {
        return Ok(network);
    }
    rewrite(&network, |new, node, inputs| {
        let computed = |x: &Tensor| match x.dtype() {
            _ if !matches!(node.layer, Layer::While) || x.weights().is_some() => Ok(x.clone()),
            DType::Bool => Context::new(new).binary(Binary::Xor, x, false),
            float if float.is_float() => Context::new(new).sub(x, 0),
_ => Context::new(new).sub(0, x).and_then(|negative| Context::new(new).sub(0, negative)),
        };
        let inputs = inputs.iter().map(computed).collect::<Built<Vec<_>>>()?;
        copy(new, node, &inputs)
    })
}
