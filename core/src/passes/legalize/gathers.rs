//! Cuts in chains of gathers, such as pointer jumping, on a target with [`Fault::ChainedGathers`].

use std::collections::{HashMap, HashSet};

use tch2trt_network::converter::Context;
use tch2trt_network::{Fault, Layer, Network, Node, Target, Tensor, TensorId};

use crate::Result;
use crate::passes::rewrite::{Built, copy, rewrite};

/// With this many gathers in a row a kernel stays under a megabyte, even with reductions between them.
const LONGEST_CHAIN: usize = 3;

/// Has a few of a chain's tensors written to memory, so that the next gather reads them there.
pub(super) fn cut_chains(network: Network, target: &Target) -> Result<Network> {
    let cuts = if target.has_fault(Fault::ChainedGathers) { cuts(&network) } else { HashSet::new() };
    if cuts.is_empty() {
        return Ok(network);
    }
    rewrite(&network, |new, node, inputs| {
        let outputs = copy(new, node, inputs)?;
        if cuts.contains(&node.outputs[0].id()) { Ok(vec![stored(new, &outputs[0])?]) } else { Ok(outputs) }
    })
}

/// `x`, after a scatter of each element to its own place. The builder fuses nothing across that.
fn stored(new: &mut Network, x: &Tensor) -> Built<Tensor> {
    let mut ctx = Context::new(new);
    let places = ctx.iota(x.size(0))?;
    let places = ctx.along(&places, 0, x.rank())?;
    let places = ctx.expand(&places, x.shape())?;
    ctx.scatter(x, 0, &places, x)
}

/// The tensors that a gather reads at the end of too long a chain.
fn cuts(network: &Network) -> HashSet<TensorId> {
    let is_gather = |node: &Node| matches!(node.layer, Layer::Gather { .. } | Layer::GatherElements { .. });
    let gathers = network.nodes().iter().filter(|node| is_gather(node));
    let gathered: HashSet<_> = gathers.map(|node| node.inputs[0].id()).collect();
    // For each tensor, the most gathers that lead to it, each from the result of the one before.
    let mut lengths = HashMap::<TensorId, usize>::new();
    let mut cuts = HashSet::new();
    for node in network.nodes().iter().filter(|node| is_gather(node) || is_fused(&node.layer)) {
        let length_of = |x: &Tensor| lengths.get(&x.id()).copied().unwrap_or(0);
        let own = length_of(&node.inputs[0]) + usize::from(is_gather(node));
        let length = node.inputs.iter().map(length_of).fold(own, usize::max);
        let result = node.outputs[0].id();
        if length >= LONGEST_CHAIN && gathered.contains(&result) {
            cuts.insert(result);
        } else {
            lengths.insert(result, length);
        }
    }
    cuts
}

/// Whether the builder may compute the layer within a gather's kernel.
fn is_fused(layer: &Layer) -> bool {
    layer.is_pointwise()
        || matches!(
            layer,
            Layer::Reshape(_)
                | Layer::Transpose(_)
                | Layer::Slice { .. }
                | Layer::Concat { .. }
                | Layer::Reduce { .. }
        )
}
