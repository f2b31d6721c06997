//! Shortening chains of reshapes and transposes.

use std::sync::Arc;

use tch2trt_network::converter::Context;
use tch2trt_network::{Dim, Layer, Network, Node, Origin, Tensor};

use super::linear::Linear;
use super::view::{Run, View};
use crate::host::Host;
use crate::passes::graph::Graph;
use crate::passes::rewrite::{Built, Outcome, replace_matches};

/// A reshape or a transpose.
enum Shuffle {
    Reshape(Vec<Dim>),
    Transpose(Vec<usize>),
}

impl Shuffle {
    fn apply(&self, new: &mut Network, x: &Tensor) -> Built<Tensor> {
        match self {
            Self::Reshape(shape) => Context::new(new).reshape(x, shape),
            Self::Transpose(order) => Context::new(new).permute(x, order),
        }
    }
}

/// A chain that leaves the elements in order becomes one reshape or nothing, and two transposes become one.
pub(in crate::passes) fn cancel(_: &dyn Host, network: &Network) -> Outcome {
    replace_matches(network, find_shortcut, |new, (source, shuffle)| Ok(vec![shuffle.apply(new, &source)?]))
}

/// An earlier tensor, and the one shuffle that gives the result of `node` from it.
fn find_shortcut(graph: Graph, node: &Node) -> Option<(Tensor, Shuffle)> {
    if !matches!(node.layer, Layer::Reshape(_) | Layer::Transpose(_)) {
        return None;
    }
    let result = &node.outputs[0];
    let view = View::of(graph, result);
    let in_order = [Run { size: view.source.count(), stride: Dim::from(1) }];
    if view.length > 1 && view.runs() == in_order {
        return Some((view.source, Shuffle::Reshape(result.shape().to_vec())));
    }
    let producer = graph.producer(&node.inputs[0])?;
    let (Layer::Transpose(first), Layer::Transpose(second)) = (&producer.layer, &node.layer) else {
        return None;
    };
    Some((producer.inputs[0].clone(), Shuffle::Transpose(second.iter().map(|&axis| first[axis]).collect())))
}

/// Moves a shuffle of a linear layer's rows to before the layer, if another is there for it to join. The layer's
/// result is then in place for what follows to be fused into it.
pub(in crate::passes) fn hoist(_: &dyn Host, network: &Network) -> Outcome {
    replace_matches(network, find_hoist, |new, Hoist { shuffle, linear, origin }| {
        let rows = shuffle.apply(new, &linear.x)?;
        new.set_origin(origin);
        Ok(vec![linear.apply(&mut Context::new(new), &rows)?])
    })
}

struct Hoist {
    /// The shuffle, as it applies to the linear layer's input.
    shuffle: Shuffle,
    linear: Linear,
    /// Where the linear layer came from.
    origin: Arc<Origin>,
}

fn find_hoist(graph: Graph, node: &Node) -> Option<Hoist> {
    let [input] = &node.inputs[..] else { return None };
    if !graph.is_single_use(input) {
        return None;
    }
    let linear = Linear::of(graph, input)?;
    let shuffle = match &node.layer {
        Layer::Transpose(order) if order.last() == Some(&(input.rank() - 1)) => {
            Shuffle::Transpose(order.clone())
        }
        Layer::Reshape(_)
            if let Some((width, rows)) = node.outputs[0].shape().split_last()
                && !rows.is_empty()
                && input.shape().last() == Some(width) =>
        {
            Shuffle::Reshape([rows, &linear.x.shape()[linear.x.rank() - 1..]].concat())
        }
        _ => return None,
    };
    if View::of(graph, &linear.x).runs().len() <= 1 {
        return None;
    }
    Some(Hoist { shuffle, linear, origin: graph.producer(input)?.origin.clone() })
}
