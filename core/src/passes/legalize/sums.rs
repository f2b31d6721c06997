//! Cuts in chains of sums, such as Sinkhorn's iteration, on a target with [`Fault::AlternatingSums`].

use std::collections::{HashMap, HashSet};

use tch2trt_network::converter::Context;
use tch2trt_network::layer::Reduce;
use tch2trt_network::{Dim, Fault, Layer, Network, Target, TensorId};

use crate::Result;
use crate::passes::rewrite::{copy, rewrite};

/// With this many changes of axis in one kernel, the builder still takes well under a second.
const LONGEST_CHAIN: usize = 3;

/// Writes a few of a chain's sums as products with ones, which the builder does not fuse.
pub(super) fn cut_chains(network: Network, target: &Target) -> Result<Network> {
    let cuts = if target.has_fault(Fault::AlternatingSums) { cuts(&network) } else { HashSet::new() };
    if cuts.is_empty() {
        return Ok(network);
    }
    rewrite(&network, |new, node, inputs| match (&node.layer, inputs) {
        (Layer::Reduce { axes, .. }, [x]) if cuts.contains(&node.outputs[0].id()) => {
            let mut ctx = Context::new(new);
            let last = x.rank() - 1;
            let rows = ctx.transpose(x, axes[0], last)?;
            let ones = ctx.full(&[rows.size(last), Dim::from(1)], 1, x.dtype())?;
            let sums = ctx.matmul(&rows, &ones)?;
            Ok(vec![ctx.transpose(&sums, axes[0], last)?])
        }
        _ => copy(new, node, inputs),
    })
}

/// The results of the sums that would make a chain too long.
fn cuts(network: &Network) -> HashSet<TensorId> {
    // For each tensor, the length of the longest chain that leads to it, and the axes of that chain's last sum.
    let mut chains: HashMap<TensorId, (usize, &[usize])> = HashMap::new();
    let mut cuts = HashSet::new();
    for node in network.nodes() {
        let longest = node.inputs.iter().filter_map(|x| chains.get(&x.id())).max().copied();
        let chain = match (&node.layer, longest) {
            (Layer::Reduce { op: Reduce::Sum, axes }, _) if node.inputs[0].dtype().is_float() => {
                let (length, before) = longest.unwrap_or_default();
                let length = length + usize::from(before != &axes[..]);
                if length > LONGEST_CHAIN && axes.len() == 1 {
                    cuts.insert(node.outputs[0].id());
                    chains.remove(&node.inputs[0].id());
                    continue;
                }
                (length, &axes[..])
            }
            (layer, Some(chain)) if layer.is_pointwise() => chain,
            _ => continue,
        };
        chains.insert(node.outputs[0].id(), chain);
    }
    cuts
}
