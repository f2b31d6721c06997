//! The constants of a network that share their memory with the model's parameters and buffers.

use std::collections::HashMap;
use std::ops::Range;

use tch2trt_network::{Layer, Network, Weights, spool};

use super::rewrite::{Built, copy, rewrite};
use crate::Result;
use crate::host::Tensor;

/// `network`, in which each constant that is the whole of one of `parameters` has its name. Of tied ones, the first counts.
pub(crate) fn with_parameter_names(network: &Network, parameters: &[(String, &Tensor)]) -> Result<Network> {
    let names: HashMap<_, _> = parameters.iter().rev().map(|(name, x)| (x.addresses(), &**name)).collect();
    map_constants(network, |weights| {
        let start = weights.bytes().as_ptr().addr();
        let name = names.get(&(start..start + weights.bytes().len())).filter(|_| weights.count() > 0);
        Ok(weights.clone().named(name.copied()))
    })
}

/// `network` with a copy of each constant that lies within one of `borrowed`, which the model may still change.
pub fn with_own_weights(network: &Network, borrowed: &[Range<usize>]) -> Result<Network> {
    let is_borrowed =
        |weights: &&Weights| borrowed.iter().any(|range| range.contains(&weights.bytes().as_ptr().addr()));
    let constants = network.nodes().iter().filter_map(|node| node.outputs[0].weights());
    let identity = |weights: &Weights| (weights.bytes().as_ptr_range(), weights.dtype());
    let distinct: HashMap<_, _> =
        constants.filter(is_borrowed).map(|weights| (identity(weights), weights)).collect();
    if distinct.is_empty() {
        return Ok(network.clone());
    }
    let bytes = distinct.values().map(|weights| weights.bytes().len()).sum();
    let copies = spool::copies(bytes, distinct.values().map(|&weights| Ok(weights.clone())))?;
    let copies: HashMap<_, _> = distinct.keys().zip(copies).collect();
    map_constants(network, |weights| match copies.get(&identity(weights)) {
        Some(own) => Ok(own.reshaped(weights.shape())?.named(weights.name())),
        None => Ok(weights.clone()),
    })
}

fn map_constants(network: &Network, change: impl Fn(&Weights) -> Built<Weights>) -> Result<Network> {
    rewrite(network, |new, node, inputs| match &node.layer {
        Layer::Constant(weights) => new.add(Layer::Constant(change(weights)?), &[]),
        _ => copy(new, node, inputs),
    })
}
