//! Passes: each reads a network and writes a new one with the same inputs and outputs.

mod bytes;
mod compose;
mod padding;
mod precision;
mod rewrite;
mod simplify;

pub use precision::Overflow;
pub(crate) use precision::{Reduced, is_pinned_by, reduce_precision};
use tch2trt_network::{DType, Layer, Network, Node};
use tch2trt_tensorrt::manifest::Padding;
use tch2trt_tensorrt::{HAS_ATTENTION, HAS_CUMULATIVE_SUM};

use crate::Result;

/// Turns what the converters made into what TensorRT is given, in the model's own types.
pub(crate) fn prepare(network: &Network) -> Result<(Network, Padding)> {
    let (network, padding) = padding::pad(network)?;
    let mut network = bytes::widen(&simplify::prune(&network)?)?;
    if !(HAS_ATTENTION && HAS_CUMULATIVE_SUM) {
        network = compose::compose(&network, |node| match node.layer {
            Layer::Attention { .. } => !HAS_ATTENTION,
            _ => !HAS_CUMULATIVE_SUM,
        })?;
    }
    let network = simplify::prune(&simplify::fold_constants(&network)?)?;
    Ok((simplify::prune(&simplify::fold_into_convolutions(&network)?)?, padding))
}

/// What the builder is given, once the types are settled. TensorRT's attention layer has kernels of its own only
/// for half precision. In fp32, TensorRT-RTX takes it apart, and crashes if anything else reads the scaled query.
pub(crate) fn finish(network: Network) -> Result<Network> {
    let is_wide =
        |node: &Node| matches!(node.layer, Layer::Attention { .. }) && node.outputs[0].dtype() == DType::F32;
    if network.nodes().iter().any(is_wide) { compose::compose(&network, is_wide) } else { Ok(network) }
}
