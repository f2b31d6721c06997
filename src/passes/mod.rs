//! Passes: each reads a network and writes a new one with the same inputs and outputs.

mod bytes;
mod precision;
mod rewrite;
mod running_sums;
mod simplify;

pub(crate) use precision::reduce_precision;
use tch2trt_network::Network;

use crate::Result;

/// Turns what the converters made into what TensorRT is given, in the model's own types.
pub(crate) fn prepare(network: &Network) -> Result<Network> {
    let mut network = bytes::widen(&simplify::prune(network)?)?;
    if !tch2trt_tensorrt::HAS_CUMULATIVE_SUM {
        network = running_sums::compose(&network)?;
    }
    let network = simplify::prune(&simplify::fold_constants(&network)?)?;
    simplify::prune(&simplify::fold_into_convolutions(&network)?)
}
