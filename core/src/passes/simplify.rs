//! Cleaning a network: dead code, constant folding and common subexpressions.

use std::collections::{HashMap, HashSet};

use tch2trt_network::converter::Context;
use tch2trt_network::layer::Binary;
use tch2trt_network::{DType, Dim, Error, Layer, Network, Node, Tensor, TensorId, Weights};

use super::broadcast::uniform_value;
use super::graph::Graph;
use super::pattern::{self, layer};
use super::rewrite::{Built, Outcome, copy, replace_matches, rewrite};
use crate::eval::{Sizes, evaluate_node};
use crate::host::Host;

/// Up to this many bytes, equal constants are found by their content. Larger ones are not worth reading,
/// unless they are positions, which each operator along an axis makes anew.
const COMPARED_BYTES: usize = 256;
/// A folded constant may be this large even if what it is made from is smaller.
const SMALL_CONSTANT: i64 = 1 << 16;

/// Drops the nodes that no output depends on.
pub(super) fn prune(_: &dyn Host, network: &Network) -> Outcome {
    without_dead_nodes(network)
}

fn without_dead_nodes(network: &Network) -> Outcome {
    let mut live: HashSet<_> = network.outputs().iter().map(|port| port.tensor.id()).collect();
    let is_live = |live: &HashSet<_>, node: &Node| node.outputs.iter().any(|x| live.contains(&x.id()));
    for node in network.nodes().iter().rev() {
        if is_live(&live, node) {
            live.extend(node.inputs.iter().map(Tensor::id));
        }
    }
    if network.nodes().iter().all(|node| is_live(&live, node)) {
        return Ok(None);
    }
    let keep_live = |new: &mut Network, node: &Node, inputs: &[Tensor]| {
        if is_live(&live, node) { copy(new, node, inputs) } else { Ok(Vec::new()) }
    };
    rewrite(network, keep_live).map(Some)
}

/// `network` without the nodes that no output depends on.
pub(crate) fn pruned(network: Network) -> crate::Result<Network> {
    Ok(without_dead_nodes(&network)?.unwrap_or(network))
}

/// Computes the nodes whose inputs are all constants, unless that would store a broadcast.
pub(super) fn fold_constants(host: &dyn Host, network: &Network) -> Outcome {
    replace_matches(
        network,
        |_, node| is_foldable(node).then(|| node.clone()),
        |new, node| fold(host, new, &node),
    )
}

pub(super) fn is_foldable(node: &Node) -> bool {
    let depends_only_on_inputs = match &node.layer {
        Layer::Slice { start, .. } => start.iter().all(|dim| dim.constant().is_some()),
        Layer::Plugin(_) | Layer::Loop { .. } | Layer::While | Layer::Conditional => false,
        // Quantized weights must reach the builder as they are.
        Layer::Dequantize { .. } => false,
        _ => !node.inputs.is_empty(),
    };
    if !depends_only_on_inputs || node.inputs.iter().any(|input| input.weights().is_none()) {
        return false;
    }
    let stored: i64 = node.inputs.iter().filter_map(|input| input.count().constant()).sum();
    Dim::constants(node.outputs[0].shape())
        .is_some_and(|sizes| sizes.iter().product::<i64>() <= stored.max(SMALL_CONSTANT))
}

pub(super) fn fold(host: &dyn Host, new: &mut Network, node: &Node) -> Built<Vec<Tensor>> {
    let weights = node.inputs.iter().filter_map(Tensor::weights);
    let values = weights.map(|weights| host.tensor(weights)).collect::<Result<Vec<_>, _>>();
    let results =
        values.map_err(Into::into).and_then(|values| evaluate_node(host, node, &values, &Sizes::default()));
    let results = results.map_err(|error| match error {
        crate::Error::Operator { message, .. } => Error::Invalid(message),
        other => Error::Invalid(other.to_string()),
    })?;
    let is_same = |x: &Tensor| x.dtype().is_float() && node.outputs[0].dtype().is_float();
    let name = match (&node.layer, &node.inputs[..]) {
        (Layer::Reshape(_) | Layer::Cast(_), [x]) if is_same(x) => x.weights().and_then(Weights::name),
        _ => None,
    };
    let folded = |(output, value): (&Tensor, crate::host::Tensor)| {
        new.add_one(Layer::Constant(value.to_weights()?.retyped(output.dtype())?.named(name)), &[])
    };
    node.outputs.iter().zip(results).map(folded).collect()
}

/// Computes only once what several nodes compute from the same inputs.
pub(super) fn eliminate_common_subexpressions(_: &dyn Host, network: &Network) -> Outcome {
    let originals = originals(network);
    if originals.is_empty() {
        return Ok(None);
    }
    // A constant that also stands for an equal one from elsewhere is no longer just one parameter.
    let names: HashMap<_, _> = network
        .nodes()
        .iter()
        .filter_map(|node| Some((node.outputs[0].id(), node.outputs[0].weights()?.name())))
        .collect();
    let shared: HashSet<_> = originals
        .iter()
        .filter(|(x, first)| names.get(x) != names.get(first))
        .map(|(_, first)| *first)
        .collect();
    // The counterparts of each copied node's outputs, by its first output.
    let mut copied = HashMap::<TensorId, Vec<Tensor>>::new();
    let new = rewrite(network, |new, node, inputs| {
        let id = node.outputs[0].id();
        if let Some(original) = originals.get(&id) {
            return Ok(copied[original].clone());
        }
        let outputs = match &node.layer {
            Layer::Constant(weights) if shared.contains(&id) => {
                new.add(Layer::Constant(weights.clone().named(None)), &[])?
            }
            _ => copy(new, node, inputs)?,
        };
        copied.insert(id, outputs.clone());
        Ok(outputs)
    })?;
    Ok(Some(new))
}

/// For each tensor that repeats an earlier one, the earliest.
fn originals(network: &Network) -> HashMap<TensorId, TensorId> {
    let mut originals = HashMap::new();
    let mut first_nodes = HashMap::new();
    for node in network.nodes() {
        let content = match &node.layer {
            Layer::Constant(weights) if weights.bytes().len() <= COMPARED_BYTES => weights.bytes(),
            Layer::Constant(weights) if weights.dtype() == DType::I64 => weights.bytes(),
            // Two loops are not the same for starting alike.
            Layer::Constant(_) | Layer::Loop { .. } | Layer::While | Layer::Plugin(_) => continue,
            _ => &[],
        };
        let inputs: Vec<_> =
            node.inputs.iter().map(|x| originals.get(&x.id()).copied().unwrap_or(x.id())).collect();
        let first: &Node = first_nodes.entry((format!("{:?}", node.layer), content, inputs)).or_insert(node);
        if first.outputs != node.outputs {
            originals.extend(node.outputs.iter().zip(&first.outputs).map(|(x, first)| (x.id(), first.id())));
        }
    }
    originals
}

/// Drops each choice between a constant and itself, which TensorRT-RTX fails to build for integers.
pub(super) fn drop_redundant_selects(_: &dyn Host, network: &Network) -> Outcome {
    let redundant = layer!(Layer::Select, "condition", pattern::constant("value"), "value").named("result");
    let find = |graph: Graph, node: &Node| redundant.find(graph, &node.outputs[0]);
    replace_matches(network, find, |new, found| {
        Ok(vec![Context::new(new).expand(&found["value"], found["result"].shape())?])
    })
}

/// Drops each multiplication by one, each `& true`, and the like.
pub(super) fn drop_identities(_: &dyn Host, network: &Network) -> Outcome {
    let find = |graph: Graph, node: &Node| {
        let result = &node.outputs[0];
        passed_through(graph, node).filter(|operand| operand.shape() == result.shape())
    };
    replace_matches(network, find, |_, operand| Ok(vec![operand]))
}

/// The operand that `node` gives unchanged, apart from broadcasting it.
pub(super) fn passed_through(graph: Graph, node: &Node) -> Option<Tensor> {
    let is = |x: &Tensor, value: f64| uniform_value(graph, x) == Some(value);
    let operand = match (&node.layer, &node.inputs[..]) {
        (Layer::Binary(Binary::Mul | Binary::Div | Binary::And), [x, one]) if is(one, 1.0) => x,
        (Layer::Binary(Binary::Mul | Binary::And), [one, x]) if is(one, 1.0) => x,
        (Layer::Binary(Binary::Or), [x, never]) if is(never, 0.0) => x,
        (Layer::Binary(Binary::Or), [never, x]) if is(never, 0.0) => x,
        (Layer::Select, [condition, then, _]) if is(condition, 1.0) => then,
        (Layer::Select, [condition, _, otherwise]) if is(condition, 0.0) => otherwise,
        (Layer::Conditional, [_, then, otherwise]) if then == otherwise => then,
        _ => return None,
    };
    Some(operand.clone())
}
