//! Passes: each reads a network and writes a new one that computes the same.

mod attention;
mod bytes;
mod compose;
mod convolutions;
mod joined_outputs;
mod linear;
mod padding;
mod perturb;
mod precision;
mod products;
mod projections;
mod rewrite;
mod shuffles;
mod simplify;
mod view;
mod workarounds;

use std::collections::HashSet;

pub(crate) use perturb::perturb;
pub use precision::{Overflow, Pin, PinReason};
pub(crate) use precision::{Reduced, Reduction, Survey, is_pinned_by};
use tch2trt_network::{DType, Layer, Network, Node};
use tch2trt_tensorrt::manifest::Padding;
use tch2trt_tensorrt::{HAS_ATTENTION, HAS_CUMULATIVE_SUM};

use crate::Result;

/// Turns what the converters made into a lean network of fixed capacities, in the model's own types. `pinned` are
/// the patterns for what must stay in fp32.
pub(crate) fn prepare(network: &Network, pinned: &[String]) -> Result<(Network, Padding)> {
    let (mut network, padding) = padding::pad(network)?;
    for pass in [
        simplify::prune,
        bytes::widen,
        simplify::fold_constants,
        simplify::merge_repeats,
        simplify::drop_idle_selects,
        simplify::prune,
    ] {
        network = pass(&network)?;
    }
    let pins = |network: &Network| -> HashSet<String> {
        let origins = network
            .nodes()
            .iter()
            .filter(|node| {
                !matches!(node.layer, Layer::Constant(_) | Layer::Reshape(_) | Layer::Transpose(_))
            })
            .map(|node| &node.origin);
        origins
            .filter(|origin| pinned.iter().any(|pattern| is_pinned_by(pattern, origin)))
            .map(ToString::to_string)
            .collect()
    };
    for fuse in [
        convolutions::fold_into_convolutions,
        attention::recognise,
        projections::merge,
        shuffles::hoist,
        shuffles::cancel,
    ] {
        // An operator that is fused into another can no longer be pinned.
        let fused = simplify::prune(&fuse(&network)?)?;
        if pins(&fused) == pins(&network) {
            network = fused;
        }
    }
    Ok((network, padding))
}

/// What the builder is given, once the types are settled.
pub(crate) fn finish(network: Network) -> Result<Network> {
    let network = joined_outputs::separate(workarounds::apply(network)?)?;
    if is_finished(&network) {
        return Ok(network);
    }
    simplify::prune(&simplify::fold_constants(&compose::compose(&network, is_missing)?)?)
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
