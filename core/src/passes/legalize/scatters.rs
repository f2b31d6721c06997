//! Room for the updates of a scatter. TensorRT takes no more of them along its axis than its data has elements.

use tch2trt_network::converter::Context;
use tch2trt_network::{Dim, Layer, Network, Node};

use crate::Result;
use crate::passes::graph::Graph;
use crate::passes::rewrite::replace_matches;
use crate::passes::simplify::pruned;

/// Pads the data of each such scatter to the length of its updates, and cuts the result back.
pub(super) fn make_room(network: Network) -> Result<Network> {
    let find = |_: Graph, node: &Node| Some((shortage(node)?, node.inputs.clone()));
    let padded = replace_matches(&network, find, |new, ((axis, missing), inputs)| {
        let mut ctx = Context::new(new);
        let roomy = ctx.pad_axis(&inputs[0], axis, (0.into(), missing), 0)?;
        let scattered = ctx.layer(Layer::ScatterElements { axis }, &[&roomy, &inputs[1], &inputs[2]])?;
        Ok(vec![ctx.narrow(&scattered, axis, 0, inputs[0].size(axis))?])
    })?;
    padded.map_or(Ok(network), pruned)
}

/// A scatter's axis, and by how much its updates are longer than its data there, if they can be.
fn shortage(node: &Node) -> Option<(usize, Dim)> {
    let (Layer::ScatterElements { axis }, [data, _, updates]) = (&node.layer, &node.inputs[..]) else {
        return None;
    };
    let missing = (updates.size(*axis) - data.size(*axis)).at_least(0);
    (missing.bounds().1 > 0).then_some((*axis, missing))
}
