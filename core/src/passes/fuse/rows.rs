//! Linear layers in the form whose bias and activation TensorRT fuses into the product.
//!
//! It does so up to rank 3, and only if no reshape lies between them.

use std::sync::Arc;

use tch2trt_network::converter::Context;
use tch2trt_network::{Layer, Network, Node, Origin, Tensor};

use super::linear::Linear;
use crate::host::Host;
use crate::passes::graph::Graph;
use crate::passes::rewrite::{Outcome, replace_matches};

/// A linear layer, and the activation that follows it.
struct Epilogue {
    linear: Linear,
    /// Where the product came from.
    origin: Arc<Origin>,
    /// The node that applies the activation.
    activation: Node,
}

/// Computes each linear layer that has an activation on a matrix of rows, if TensorRT would not fuse it as it is.
pub(in crate::passes) fn flatten(_: &dyn Host, network: &Network) -> Outcome {
    replace_matches(network, find, |new, Epilogue { linear, origin, activation }| {
        new.set_origin(origin);
        let ctx = &mut Context::new(new);
        let rows = ctx.flatten(&linear.x, 0..linear.x.rank() - 1)?;
        let product = linear.apply(ctx, &rows)?;
        new.set_origin(activation.origin.clone());
        let activated = new.add_one(activation.layer, &[&product])?;
        Ok(vec![Context::new(new).reshape(&activated, activation.outputs[0].shape())?])
    })
}

fn find(graph: Graph, node: &Node) -> Option<Epilogue> {
    let (Layer::Activation(_), [input]) = (&node.layer, &node.inputs[..]) else { return None };
    let mut result: &Tensor = input;
    while let Some(Node { layer: Layer::Reshape(_), inputs, .. }) = graph.producer(result)
        && graph.is_single_use(result)
    {
        result = &inputs[0];
    }
    if !graph.is_single_use(result) || (result == input && result.rank() <= 3) {
        return None;
    }
    let linear = Linear::of(graph, result)?;
    Some(Epilogue { linear, origin: graph.producer(result)?.origin.clone(), activation: node.clone() })
}
