//! Room for the updates of a scatter, on a target with [`Fault::CrowdedScatter`].

use tch2trt_network::converter::Context;
use tch2trt_network::{Dim, Fault, Layer, Network, Node, Target};

use crate::error::Result;
use crate::passes::rewrite::{copy, rewrite};

/// Pads the data of each such scatter to the length of its updates, and cuts the result back.
pub(super) fn make_room(network: Network, target: &Target) -> Result<Network> {
    if !target.has_fault(Fault::CrowdedScatter) || network.nodes().iter().all(|node| shortage(node).is_none())
    {
        return Ok(network);
    }
    rewrite(&network, |new, node, inputs| {
        let (Some((axis, missing)), [data, indices, updates]) = (shortage(node), inputs) else {
            return copy(new, node, inputs);
        };
        let mut ctx = Context::new(new);
        let mut amounts = vec![(Dim::from(0), Dim::from(0)); data.rank() - axis];
        amounts[0].1 = missing;
        let roomy = ctx.pad(data, &amounts, 0)?;
        let scattered = ctx.layer(node.layer.clone(), &[&roomy, indices, updates])?;
        Ok(vec![ctx.narrow(&scattered, axis, 0, data.size(axis))?])
    })
}

/// A scatter's axis, and by how much its updates are longer than its data there, if they can be.
fn shortage(node: &Node) -> Option<(usize, Dim)> {
    let (Layer::ScatterElements { axis }, [data, _, updates]) = (&node.layer, &node.inputs[..]) else {
        return None;
    };
    let is_dynamic = [data, updates].iter().any(|x| Dim::constants(x.shape()).is_none());
    let missing = (updates.size(*axis) - data.size(*axis)).at_least(0);
    (is_dynamic && missing.bounds().1 > 0).then_some((*axis, missing))
}
