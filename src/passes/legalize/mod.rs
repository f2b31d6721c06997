//! Legalisation: rewrites of what the target cannot build into what it can.

mod bytes;
mod compose;
mod joined_outputs;
mod workarounds;

pub(super) use bytes::widen as widen_bytes;
use tch2trt_network::{DType, Layer, Network, Node};
use tch2trt_tensorrt::{HAS_ATTENTION, HAS_CUMULATIVE_SUM};

use super::pass::run;
use super::simplify;
use crate::Result;

/// What the builder is given, once the types are settled.
pub(crate) fn finish(network: Network) -> Result<Network> {
    let network = joined_outputs::separate(workarounds::apply(network)?)?;
    if is_finished(&network) {
        return Ok(network);
    }
    let compose = |network: &Network| compose::compose(network, is_missing).map(Some);
    Ok(run(&network, &[compose, simplify::fold_constants])?.unwrap_or(network))
}

/// Whether [`finish`] would change no value that the network computes.
pub(crate) fn is_finished(network: &Network) -> bool {
    !network.nodes().iter().any(is_missing)
}

/// Whether TensorRT lacks the layer, so that it must be composed from others.
fn is_missing(node: &Node) -> bool {
    match node.layer {
        // There are fused kernels only for half precision. In fp32, TensorRT-RTX takes the layer apart, and
        // crashes if anything else reads the scaled query.
        Layer::Attention { .. } => !HAS_ATTENTION || node.outputs[0].dtype() == DType::F32,
        Layer::CumulativeSum { .. } => !HAS_CUMULATIVE_SUM,
        Layer::GridSample { .. } => node.inputs[0].rank() == 5 && !tch2trt_tensorrt::HAS_GRID_SAMPLE_3D,
        _ => false,
    }
}
