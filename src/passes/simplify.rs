//! Dropping dead layers and repeated ones, and computing constant ones.

use std::collections::{HashMap, HashSet};

use tch2trt_network::converter::Context;
use tch2trt_network::{Dim, Error, Layer, Network, Node, Tensor};

use super::rewrite::{constant, copy, rewrite};
use crate::eval::{Sizes, evaluate_node};
use crate::{Result, tensors};

/// Up to this many bytes, equal constants are found by their content. Larger ones are not worth reading.
const COMPARED_BYTES: usize = 256;
/// A folded constant may be this large even if what it is made from is smaller.
const SMALL_CONSTANT: i64 = 1 << 16;

/// Drops the nodes that no output depends on.
pub(super) fn prune(network: &Network) -> Result<Network> {
    let mut needed: HashSet<_> = network.outputs().iter().map(|port| port.tensor.id()).collect();
    let is_needed =
        |needed: &HashSet<_>, node: &Node| node.outputs.iter().any(|tensor| needed.contains(&tensor.id()));
    for node in network.nodes().iter().rev() {
        if is_needed(&needed, node) {
            needed.extend(node.inputs.iter().map(Tensor::id));
        }
    }
    rewrite(
        network,
        |new, node, inputs| if is_needed(&needed, node) { copy(new, node, inputs) } else { Ok(Vec::new()) },
    )
}

/// Computes the nodes whose inputs are all constants, unless that would store a broadcast.
pub(super) fn fold_constants(network: &Network) -> Result<Network> {
    rewrite(network, |new, node, inputs| {
        let stored: i64 = inputs.iter().filter_map(|input| input.count().constant()).sum();
        let small = Dim::constants(node.outputs[0].shape())
            .is_some_and(|sizes| sizes.iter().product::<i64>() <= stored.max(SMALL_CONSTANT));
        let fixed = match &node.layer {
            Layer::Slice { start, .. } => start.iter().all(|dim| dim.constant().is_some()),
            Layer::Plugin(_) | Layer::Loop { .. } | Layer::While | Layer::Conditional => false,
            _ => !inputs.is_empty(),
        };
        let Some(weights) =
            inputs.iter().map(Tensor::weights).collect::<Option<Vec<_>>>().filter(|_| small && fixed)
        else {
            return copy(new, node, inputs);
        };
        let values = weights.into_iter().map(tensors::from_weights).collect::<Result<Vec<_>, _>>();
        let results =
            values.map_err(Into::into).and_then(|values| evaluate_node(node, &values, &Sizes::default()));
        let results = results.map_err(|error| match error {
            crate::Error::Operator { message, .. } => Error::Invalid(message),
            other => Error::Invalid(other.to_string()),
        })?;
        results.into_iter().map(|value| constant(new, Ok(value))).collect()
    })
}

/// Computes only once what several nodes compute from the same inputs.
pub(super) fn merge_repeats(network: &Network) -> Result<Network> {
    let mut made = HashMap::new();
    rewrite(network, |new, node, inputs| {
        let content = match &node.layer {
            Layer::Constant(weights) if weights.bytes().len() <= COMPARED_BYTES => weights.bytes(),
            // Two loops are not the same for starting alike.
            Layer::Constant(_) | Layer::Loop { .. } | Layer::While | Layer::Plugin(_) => {
                return copy(new, node, inputs);
            }
            _ => &[],
        };
        let key = (
            format!("{:?}", node.layer),
            content.to_vec(),
            inputs.iter().map(Tensor::id).collect::<Vec<_>>(),
        );
        if !made.contains_key(&key) {
            made.insert(key.clone(), copy(new, node, inputs)?);
        }
        Ok(made[&key].clone())
    })
}

/// Drops each choice between a constant and itself, which TensorRT-RTX fails to build for integers.
pub(super) fn drop_idle_selects(network: &Network) -> Result<Network> {
    rewrite(network, |new, node, inputs| match (&node.layer, inputs) {
        (Layer::Select, [_, then, otherwise]) if then == otherwise && then.weights().is_some() => {
            Ok(vec![Context::new(new).expand(then, node.outputs[0].shape())?])
        }
        _ => copy(new, node, inputs),
    })
}
