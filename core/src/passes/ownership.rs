//! Cutting a network loose from weights that their model may still change.

use std::ops::Range;

use tch2trt_network::{Layer, Network, Weights};

use super::rewrite::{copy, rewrite};
use crate::Result;

/// `network` with a copy of each constant that lies in one of `borrowed`, which are ranges of addresses.
pub(crate) fn with_own_weights(network: &Network, borrowed: &[Range<usize>]) -> Result<Network> {
    rewrite(network, |new, node, inputs| match &node.layer {
        Layer::Constant(weights)
            if borrowed.iter().any(|range| range.contains(&weights.bytes().as_ptr().addr())) =>
        {
            let own = Weights::new(weights.dtype(), weights.shape(), weights.bytes().to_vec())?;
            new.add(Layer::Constant(own), &[])
        }
        _ => copy(new, node, inputs),
    })
}
