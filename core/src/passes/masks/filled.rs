//! Masks of the form `where(visible, bias, finfo.min)`, as a bias and a select.
//!
//! As one tensor, such a mask has the batch of the one and the heads of the other, and is made anew in each run.

use std::sync::LazyLock;

use tch2trt_network::converter::Context;
use tch2trt_network::{Dim, Layer, Network, Node, Tensor};

use super::bounds::largest_magnitude;
use crate::host::Host;
use crate::passes::broadcast::{unbroadcast, uniform_value};
use crate::passes::graph::Graph;
use crate::passes::legalize::fusable_attention;
use crate::passes::pattern::{Pattern, layer};
use crate::passes::rewrite::{Outcome, replace_matches};

/// Any score that is added to a fill below this is rounded away, so the fill may as well replace it.
const LARGEST_FILL: f64 = -1e30;
/// A bias up to this is no mask itself, and fits half precision.
const LARGEST_BIAS: f64 = 1e3;

static FILLED: LazyLock<Pattern> = LazyLock::new(|| layer!(Layer::Select, "condition", "then", "otherwise"));

struct Filled {
    attention: Node,
    /// The inputs of the select.
    choice: [Tensor; 3],
    /// Which of them is the bias.
    bias_at: usize,
}

/// Writes attention with such a mask as products, because the attention layer takes only one mask.
pub(in crate::passes) fn split_filled(_: &dyn Host, network: &Network) -> Outcome {
    replace_matches(network, find, |new, Filled { attention, mut choice, bias_at }| {
        let [query, key, value] = [0, 1, 2].map(|at| &attention.inputs[at]);
        let has_bias = uniform_value(&*new, &choice[bias_at]) != Some(0.0);
        let attended = fusable_attention(&mut Context::new(new), query, key, value, |ctx, scores| {
            choice[bias_at] = if has_bias { ctx.add(scores, &choice[bias_at])? } else { scores };
            ctx.layer(Layer::Select, &choice.each_ref())
        })?;
        Ok(vec![attended])
    })
}

fn find(graph: Graph, node: &Node) -> Option<Filled> {
    let (Layer::Attention { .. }, [_, _, _, mask]) = (&node.layer, &node.inputs[..]) else { return None };
    let found = FILLED.find(graph, &unbroadcast(graph, mask))?;
    let choice = ["condition", "then", "otherwise"].map(|name| found[name].clone());
    let is_fill = |x| uniform_value(graph, x).is_some_and(|fill| fill.is_finite() && fill < LARGEST_FILL);
    // TensorRT-RTX's builder can crash where a select follows a mask that is computed from dynamic sizes. It does
    // not fuse a lookup into the attention kernel, which then reads the bias from memory as it does a static one.
    let is_bias = |x: &Tensor| {
        (Dim::constants(x.shape()).is_some() || is_looked_up(graph, x))
            && largest_magnitude(graph, x).is_some_and(|most| most <= LARGEST_BIAS)
    };
    let bias_at = [1, 2].into_iter().find(|at| is_fill(&choice[3 - at]) && is_bias(&choice[*at]))?;
    Some(Filled { attention: node.clone(), choice, bias_at })
}

/// Whether `x` comes from a table of weights, as a bias for relative positions does.
fn is_looked_up(graph: Graph, x: &Tensor) -> bool {
    graph.producer(x).is_some_and(|node| match (&node.layer, &node.inputs[..]) {
        (Layer::Gather { .. }, [table, _]) => table.weights().is_some(),
        (Layer::Reshape(_) | Layer::Transpose(_) | Layer::Cast(_), [source]) => is_looked_up(graph, source),
        _ => false,
    })
}
