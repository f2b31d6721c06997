//! Passes: each reads a network and writes a new one with the same inputs and outputs.

mod bytes;
mod older_versions;
mod precision;
mod rewrite;
mod simplify;

pub use precision::Overflow;
pub(crate) use precision::{Reduced, is_pinned_by, reduce_precision};
use tch2trt_network::{Layer, Network};
use tch2trt_tensorrt::{HAS_ATTENTION, HAS_CUMULATIVE_SUM};

use crate::Result;

/// Turns what the converters made into what TensorRT is given, in the model's own types.
pub(crate) fn prepare(network: &Network) -> Result<Network> {
    let mut network = bytes::widen(&simplify::prune(network)?)?;
    if !(HAS_ATTENTION && HAS_CUMULATIVE_SUM) {
        network = older_versions::compose(&network, |layer| match layer {
            Layer::Attention { .. } => !HAS_ATTENTION,
            _ => !HAS_CUMULATIVE_SUM,
        })?;
    }
    let network = simplify::prune(&simplify::fold_constants(&network)?)?;
    simplify::prune(&simplify::fold_into_convolutions(&network)?)
}
