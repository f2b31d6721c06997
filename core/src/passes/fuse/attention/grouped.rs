//! Grouped-query attention whose keys and values the model repeats for each head.

use std::sync::LazyLock;

use tch2trt_network::converter::Context;
use tch2trt_network::{Layer, Network, Node, Tensor};

use crate::host::Host;
use crate::passes::broadcast::is_broadcast;
use crate::passes::graph::Graph;
use crate::passes::pattern::{Pattern, layer};
use crate::passes::rewrite::{Outcome, copy, replace_matches};

/// `heads[:, :, None].expand(...).flatten(1, 2)`.
static REPEATED: LazyLock<Pattern> =
    LazyLock::new(|| layer!(Layer::Reshape(_), layer!(Layer::Slice { .. }, "heads").named("expanded")));

/// Gives each attention layer its keys and values as they were before they were repeated.
pub(in crate::passes) fn drop_repeated_heads(_: &dyn Host, network: &Network) -> Outcome {
    replace_matches(network, find, |new, (attention, shared)| {
        let mut inputs = attention.inputs.clone();
        for (input, heads) in inputs[1..].iter_mut().zip(shared) {
            *input = Context::new(new).squeeze(&heads, &[2])?;
        }
        copy(new, &attention, &inputs)
    })
}

fn find(graph: Graph, node: &Node) -> Option<(Node, [Tensor; 2])> {
    let (Layer::Attention { .. }, [_, key, value, ..]) = (&node.layer, &node.inputs[..]) else { return None };
    let key = before_repetition(graph, key)?;
    let value = before_repetition(graph, value)?;
    if key.shape() == value.shape() { Some((node.clone(), [key, value])) } else { None }
}

/// The `[batch, heads, 1, length, features]` tensor whose heads `x` repeats in runs.
fn before_repetition(graph: Graph, x: &Tensor) -> Option<Tensor> {
    let found = REPEATED.find(graph, x)?;
    let heads = &found["heads"];
    let expanded = &found["expanded"];
    let count = heads.size(1).constant()?;
    let shape = |repeats| [x.size(0), count.into(), repeats, x.size(2), x.size(3)];
    let is_repeated = heads.shape() == shape(1.into()) && expanded.shape() == shape(expanded.size(2));
    if is_repeated && is_broadcast(graph.producer(expanded)?) { Some(heads.clone()) } else { None }
}
