//! Copying a network node by node, with changes.

use std::collections::HashMap;

use tch2trt_network::{Layer, Network, Node, Origin, Tensor, TensorId};

use crate::{Error, Obstacle, Report, Result, tensors};

pub(super) type Built<T> = tch2trt_network::Result<T>;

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
        let x = cast(&mut new, &x, port.tensor.dtype()).map_err(whole)?;
        new.add_output(&port.name, &x).map_err(whole)?;
    }
    Ok(new)
}

/// As [`rewrite`], but the outputs' counterparts are left for the caller to add.
pub(super) fn rewrite_nodes(
    old: &Network,
    mut replace: impl FnMut(&mut Network, &Node, &[Tensor]) -> Built<Vec<Tensor>>,
) -> Result<(Network, Vec<Tensor>)> {
    let (mut new, mut counterparts) = (Network::default(), HashMap::<TensorId, Tensor>::new());
    for port in old.inputs() {
        counterparts
            .insert(port.tensor.id(), new.add_input(&port.name, port.tensor.ty().clone()).map_err(whole)?);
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

pub(super) fn whole(error: tch2trt_network::Error) -> Error {
    Error::Model(error.to_string())
}

pub(super) fn copy(new: &mut Network, node: &Node, inputs: &[Tensor]) -> Built<Vec<Tensor>> {
    new.add(node.layer.clone(), &inputs.iter().collect::<Vec<_>>())
}

/// A constant is converted now, so that only the converted weights reach the engine.
pub(super) fn cast(new: &mut Network, x: &Tensor, dtype: tch2trt_network::DType) -> Built<Tensor> {
    match x.weights() {
        _ if x.dtype() == dtype => Ok(x.clone()),
        Some(weights) => {
            constant(new, tensors::from_weights(weights).and_then(|x| x.f_to_kind(tensors::kind(dtype))))
        }
        None => new.add_one(Layer::Cast(dtype), &[x]),
    }
}

pub(super) fn constant(new: &mut Network, value: Result<tch::Tensor, tch::TchError>) -> Built<Tensor> {
    let value = value.map_err(|error| tch2trt_network::Error::Invalid(tensors::message(&error)))?;
    new.add_one(Layer::Constant(tensors::to_weights(&value)?), &[])
}

/// How many nodes and outputs read each tensor that any reads.
pub(super) fn readers(network: &Network) -> HashMap<TensorId, usize> {
    let (mut readers, outputs) = (HashMap::new(), network.outputs().iter().map(|port| &port.tensor));
    for tensor in network.nodes().iter().flat_map(|node| &node.inputs).chain(outputs) {
        *readers.entry(tensor.id()).or_default() += 1;
    }
    readers
}

/// The layer that makes `x`, and its inputs.
pub(super) fn made_by(network: &Network, x: &Tensor) -> Option<(Layer, Vec<Tensor>)> {
    network.maker(x).map(|node| (node.layer.clone(), node.inputs.clone()))
}
