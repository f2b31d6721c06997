//! The constants of a network that share their memory with the model's parameters and buffers.

use std::collections::HashMap;

use tch2trt_network::{Layer, Network, Weights};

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

/// `network` with a copy of each constant that lies within one of `parameters`, which the model may still change.
pub(crate) fn with_own_weights(network: &Network, parameters: &[(String, &Tensor)]) -> Result<Network> {
    let borrowed: Vec<_> = parameters.iter().map(|(_, x)| x.addresses()).collect();
    map_constants(network, |weights| {
        if !borrowed.iter().any(|range| range.contains(&weights.bytes().as_ptr().addr())) {
            return Ok(weights.clone());
        }
        Ok(Weights::new(weights.dtype(), weights.shape(), weights.bytes().to_vec())?.named(weights.name()))
    })
}

fn map_constants(network: &Network, change: impl Fn(&Weights) -> Built<Weights>) -> Result<Network> {
    rewrite(network, |new, node, inputs| match &node.layer {
        Layer::Constant(weights) => new.add(Layer::Constant(change(weights)?), &[]),
        _ => copy(new, node, inputs),
    })
}
