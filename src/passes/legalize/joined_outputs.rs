//! Outputs that are concatenations along a dynamic axis, which TensorRT-RTX cannot build beside a conditional.
//!
//! Its compiler fails a check of its own: the output's size is used before the step that computes it.

use std::collections::HashSet;

use tch2trt_network::converter::Context;
use tch2trt_network::{Layer, Network, Node};
use tch2trt_tensorrt::{FLAVOR, Flavor};

use super::workarounds::computed;
use crate::Result;
use crate::passes::rewrite::{copy, rewrite};

/// Puts a computation between each such concatenation and its output.
pub(super) fn separate(network: Network) -> Result<Network> {
    if FLAVOR != Flavor::Rtx || !network.nodes().iter().any(|node| matches!(node.layer, Layer::Conditional)) {
        return Ok(network);
    }
    let outputs: HashSet<_> = network.outputs().iter().map(|port| port.tensor.id()).collect();
    let is_joined_output = |node: &Node| match node.layer {
        Layer::Concat { axis } => {
            outputs.contains(&node.outputs[0].id()) && node.outputs[0].size(axis).constant().is_none()
        }
        _ => false,
    };
    rewrite(&network, |new, node, inputs| {
        let results = copy(new, node, inputs)?;
        if is_joined_output(node) {
            Ok(vec![computed(&mut Context::new(new), &results[0])?])
        } else {
            Ok(results)
        }
    })
}
