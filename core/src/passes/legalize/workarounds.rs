//! Networks that a target's builder fails on, until a tensor that it would leave as a view is computed.

use std::collections::HashSet;

use tch2trt_network::converter::Context;
use tch2trt_network::layer::Binary;
use tch2trt_network::{DType, Dim, Fault, Layer, Network, Node, Target, Tensor, TensorId};

use crate::Result;
use crate::passes::graph::readers;
use crate::passes::rewrite::{Built, copy, rewrite};

pub(super) fn apply(network: Network, target: &Target) -> Result<Network> {
    let meeting = |fault, find: fn(&Network) -> Vec<&Node>| -> HashSet<TensorId> {
        let nodes = if target.has_fault(fault) { find(&network) } else { Vec::new() };
        nodes.iter().map(|node| node.outputs[0].id()).collect()
    };
    // A node is known by its first output. A computation goes either before it or after it.
    let before = &meeting(Fault::ReshapedLoopState, dynamic_while_loops)
        | &meeting(Fault::TransposedGather, transposed_gathers);
    let after = meeting(Fault::ConcatenatedOutput, concatenated_outputs);
    if before.is_empty() && after.is_empty() {
        return Ok(network);
    }
    rewrite(&network, |new, node, inputs| {
        let id = node.outputs[0].id();
        let inputs = if before.contains(&id) { all_computed(new, inputs)? } else { inputs.to_vec() };
        let outputs = copy(new, node, &inputs)?;
        if after.contains(&id) { all_computed(new, &outputs) } else { Ok(outputs) }
    })
}

fn dynamic_while_loops(network: &Network) -> Vec<&Node> {
    let is_dynamic = network.inputs().iter().any(|port| Dim::constants(port.tensor.shape()).is_none());
    network.nodes().iter().filter(|node| is_dynamic && matches!(node.layer, Layer::While)).collect()
}

/// The transposes of gathers that are then reshaped and read twice.
fn transposed_gathers(network: &Network) -> Vec<&Node> {
    let readers = readers(network);
    let producer = |node: &Node| network.producer(&node.inputs[0]);
    let is_gather = |node: &Node| matches!(node.layer, Layer::Gather { .. });
    network
        .nodes()
        .iter()
        .filter(|node| {
            matches!(node.layer, Layer::Reshape(_)) && readers.get(&node.outputs[0].id()) > Some(&1)
        })
        .filter_map(producer)
        .filter(|node| matches!(node.layer, Layer::Transpose(_)) && producer(node).is_some_and(is_gather))
        .collect()
}

/// Beside a conditional, the builder uses such an output's size before the step that computes it. It would build
/// once every conditional was a select, but then the engine would compute both branches.
fn concatenated_outputs(network: &Network) -> Vec<&Node> {
    if !network.nodes().iter().any(|node| matches!(node.layer, Layer::Conditional)) {
        return Vec::new();
    }
    let is_dynamic_concat = |node: &&Node| matches!(node.layer, Layer::Concat { axis } if node.outputs[0].size(axis).constant().is_none());
    network
        .outputs()
        .iter()
        .filter_map(|port| network.producer(&port.tensor))
        .filter(is_dynamic_concat)
        .collect()
}

fn all_computed(network: &mut Network, tensors: &[Tensor]) -> Built<Vec<Tensor>> {
    tensors.iter().map(|x| computed(&mut Context::new(network), x)).collect()
}

/// `x`, by a computation that changes no value and that TensorRT does not simplify away.
fn computed(ctx: &mut Context, x: &Tensor) -> Built<Tensor> {
    match x.dtype() {
        _ if x.weights().is_some() => Ok(x.clone()),
        DType::Bool => ctx.binary(Binary::Xor, x, false),
        float if float.is_float() => ctx.sub(x, 0),
        _ => ctx.sub(0, x).and_then(|negative| ctx.sub(0, negative)),
    }
}
