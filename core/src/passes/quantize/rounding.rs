//! A model that came quantized, without the rounding of its activations.

use std::sync::LazyLock;

use tch2trt_network::{Layer, Network, Node};

use crate::passes::graph::Graph;
use crate::passes::pattern::{Pattern, layer};
use crate::passes::rewrite::{Outcome, cast, replace_matches};
use crate::passes::simplify::pruned;

static ROUNDED: LazyLock<Pattern> =
    LazyLock::new(|| layer!(Layer::Dequantize { .. }, layer!(Layer::Quantize { .. }, "x", "scale"), "scale"));

/// Any small change to an activation can move it to the next level. The network that this gives has no such steps, so
/// it shows what other rounding costs, and how large those steps are at the outputs.
pub(crate) fn without_rounding(network: &Network) -> Outcome {
    let find = |graph: Graph, node: &Node| {
        Some((ROUNDED.find(graph, &node.outputs[0])?["x"].clone(), node.outputs[0].dtype()))
    };
    replace_matches(network, find, |new, (x, dtype)| Ok(vec![cast(new, &x, dtype)?]))?.map(pruned).transpose()
}
