//! The constants of a network that share their memory with the model's parameters and buffers.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;

use tch2trt_network::spool::{Bytes, Spool};
use tch2trt_network::{Layer, Network, Weights};

use super::rewrite::{Built, copy, rewrite};
use crate::Result;
use crate::host::Tensor;

/// PyTorch aligns its own tensors so.
const ALIGNMENT: usize = 64;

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
    let mut spool = Spool::default();
    let mut offsets = HashMap::new();
    let mut end = 0;
    for bytes in network.nodes().iter().filter_map(|node| node.outputs[0].weights()).map(Weights::bytes) {
        let is_borrowed = borrowed.iter().any(|range| range.contains(&bytes.as_ptr().addr()));
        if is_borrowed && let Entry::Vacant(free) = offsets.entry(bytes.as_ptr_range()) {
            free.insert(end);
            let padded = bytes.len().next_multiple_of(ALIGNMENT);
            spool.write(bytes)?;
            spool.write(&[0; ALIGNMENT][..padded - bytes.len()])?;
            end += padded;
        }
    }
    let copies = spool.finish()?;
    map_constants(network, |weights| {
        let Some(&start) = offsets.get(&weights.bytes().as_ptr_range()) else { return Ok(weights.clone()) };
        let own = Part(copies.clone(), start..start + weights.bytes().len());
        Ok(Weights::new(weights.dtype(), weights.shape(), own)?.named(weights.name()))
    })
}

struct Part(Bytes, Range<usize>);

impl AsRef<[u8]> for Part {
    fn as_ref(&self) -> &[u8] {
        &self.0[self.1.clone()]
    }
}

fn map_constants(network: &Network, change: impl Fn(&Weights) -> Built<Weights>) -> Result<Network> {
    rewrite(network, |new, node, inputs| match &node.layer {
        Layer::Constant(weights) => new.add(Layer::Constant(change(weights)?), &[]),
        _ => copy(new, node, inputs),
    })
}
