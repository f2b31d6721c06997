//! Copying a network node by node, with changes.

use std::collections::HashMap;

use tch2trt_network::{DType, Layer, Network, Node, Origin, Port, Tensor, TensorId, TensorType, Weights};

use super::graph::{Graph, Readers, readers};
use crate::host::Host;
use crate::{Error, Obstacle, Report, Result, host};

/// The result of adding layers. Its error does not name the node yet.
pub(super) type Built<T> = tch2trt_network::Result<T>;

/// What a pass returns: a new network, or `None` if it found nothing to change and so built nothing.
pub(super) type Outcome = Result<Option<Network>>;

/// Replaces each node for which `find` returns something by what `replace` adds for that.
///
/// `find` sees the replacements before its node, so one match can build on another. What a replacement leaves
/// unused stays until the network is pruned.
pub(super) fn replace_matches<M>(
    old: &Network,
    find: impl Fn(Graph, &Node) -> Option<M>,
    mut replace: impl FnMut(&mut Network, M) -> Built<Vec<Tensor>>,
) -> Outcome {
    let old_readers = readers(old);
    if old.nodes().iter().all(|node| find(Graph::new(old, &old_readers), node).is_none()) {
        return Ok(None);
    }
    let mut uncounted = old_readers;
    let mut new_readers = Readers::new();
    let new = rewrite(old, |new, node, inputs| {
        // A tensor takes over the readers of each one that it stands for.
        for (old, x) in node.inputs.iter().zip(inputs) {
            *new_readers.entry(x.id()).or_default() += uncounted.remove(&old.id()).unwrap_or(0);
        }
        // The node is copied first, so that a pattern sees it in the same network as its inputs.
        let mut outputs = copy(new, node, inputs)?;
        if let Some(copied) = new.producer(&outputs[0])
            && let Some(found) = find(Graph::new(new, &new_readers), copied)
        {
            outputs = replace(new, found)?;
        }
        Ok(outputs)
    })?;
    Ok(Some(new))
}

/// Makes a network in which each node of `old` is replaced by what `replace` adds.
///
/// `replace` gets the old node and the new counterparts of its inputs, and returns the counterparts of its
/// outputs, or nothing to drop it. A counterpart may have another element type; outputs are cast back.
pub(super) fn rewrite(
    old: &Network,
    replace: impl FnMut(&mut Network, &Node, &[Tensor]) -> Built<Vec<Tensor>>,
) -> Result<Network> {
    let (mut new, outputs) = rewrite_nodes(old, replace)?;
    for (port, x) in old.outputs().iter().zip(outputs) {
        let x = cast(&mut new, &x, port.tensor.dtype()).map_err(model_error)?;
        new.add_output(&port.name, &x).map_err(model_error)?;
    }
    Ok(new)
}

/// As [`rewrite`], but the outputs' counterparts are left for the caller to add.
pub(super) fn rewrite_nodes(
    old: &Network,
    replace: impl FnMut(&mut Network, &Node, &[Tensor]) -> Built<Vec<Tensor>>,
) -> Result<(Network, Vec<Tensor>)> {
    rewrite_with_inputs(old, |port| port.tensor.dtype(), replace)
}

/// As [`rewrite_nodes`], where `input_type` gives each input's new element type.
pub(super) fn rewrite_with_inputs(
    old: &Network,
    input_type: impl Fn(&Port) -> DType,
    mut replace: impl FnMut(&mut Network, &Node, &[Tensor]) -> Built<Vec<Tensor>>,
) -> Result<(Network, Vec<Tensor>)> {
    let mut new = Network::default();
    let mut counterparts = HashMap::<TensorId, Tensor>::new();
    for port in old.inputs() {
        let ty = TensorType { dtype: input_type(port), shape: port.tensor.shape().to_vec() };
        let input = new.add_input(&port.name, ty).map_err(model_error)?;
        counterparts.insert(port.tensor.id(), input);
    }
    new.adopt_requirements(old);
    for node in old.nodes() {
        new.set_origin(node.origin.clone());
        let inputs: Vec<_> =
            node.inputs.iter().filter_map(|input| counterparts.get(&input.id()).cloned()).collect();
        let outputs = replace(&mut new, node, &inputs).map_err(|error| match error {
            tch2trt_network::Error::Unsupported(reason) => {
                let types = node.inputs.iter().map(|x| x.ty().to_string()).collect();
                Report::new([Obstacle::new(Origin::clone(&node.origin), Some(reason), types)]).into()
            }
            other => Error::at(&node.origin, other),
        })?;
        counterparts.extend(node.outputs.iter().map(Tensor::id).zip(outputs));
    }
    Ok((new, old.outputs().iter().map(|port| counterparts[&port.tensor.id()].clone()).collect()))
}

/// An error that belongs to no one node.
pub(super) fn model_error(error: tch2trt_network::Error) -> Error {
    Error::Model(error.to_string())
}

/// Adds the layer of `node`, on other inputs.
pub(super) fn copy(new: &mut Network, node: &Node, inputs: &[Tensor]) -> Built<Vec<Tensor>> {
    new.add(node.layer.clone(), &inputs.iter().collect::<Vec<_>>())
}

/// `x` as `dtype`. A constant is converted now, so that only the converted weights reach the engine.
pub(super) fn cast(new: &mut Network, x: &Tensor, dtype: DType) -> Built<Tensor> {
    match x.weights() {
        _ if x.dtype() == dtype => Ok(x.clone()),
        Some(weights) => {
            let converted = Weights::from_values(dtype, weights.shape(), weights.values())?;
            new.add_one(Layer::Constant(converted.named(weights.name())), &[])
        }
        None => new.add_one(Layer::Cast(dtype), &[x]),
    }
}

/// `weights` as a constant of `dtype`. The host converts a model's weights many times faster than [`cast`] would.
pub(super) fn converted(
    host: &dyn Host,
    new: &mut Network,
    weights: &Weights,
    dtype: DType,
) -> Built<Tensor> {
    let value = host.tensor(weights).and_then(|value| value.to_dtype(dtype));
    let value = value.map_err(|error| tch2trt_network::Error::Invalid(error.to_string()))?;
    new.add_one(Layer::Constant(value.to_weights()?.named(weights.name())), &[])
}

pub(super) fn constant(new: &mut Network, value: Result<host::Tensor, host::Error>) -> Built<Tensor> {
    let value = value.map_err(|error| tch2trt_network::Error::Invalid(error.to_string()))?;
    new.add_one(Layer::Constant(value.to_weights()?), &[])
}
