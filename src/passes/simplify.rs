//! Dropping dead layers, computing constant ones, and folding batch norms into convolutions.

use std::collections::{HashMap, HashSet};

use tch::{Kind, TchError};
use tch2trt_network::layer::Binary;
use tch2trt_network::{DType, Dim, Error, Layer, Network, Node, Tensor, TensorId};

use super::rewrite::{Built, constant, copy, rewrite};
use crate::eval::{Sizes, evaluate_node};
use crate::{Result, tensors};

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

/// Folds a scale or a shift per channel into the convolution before it.
///
/// TensorRT could, but only after the precision pass has rounded each of the parts.
pub(super) fn fold_into_convolutions(network: &Network) -> Result<Network> {
    let mut readers = HashMap::<TensorId, usize>::new();
    for tensor in network
        .nodes()
        .iter()
        .flat_map(|node| &node.inputs)
        .chain(network.outputs().iter().map(|port| &port.tensor))
    {
        *readers.entry(tensor.id()).or_default() += 1;
    }
    // The new convolutions with constant weights, by their outputs.
    let mut convolutions = HashMap::<TensorId, Node>::new();
    rewrite(network, |new, node, inputs| {
        let outputs = match (&node.layer, inputs) {
            (Layer::Binary(op @ (Binary::Mul | Binary::Add)), [x, factor])
                if readers[&node.inputs[0].id()] == 1
                    && convolutions.contains_key(&x.id())
                    && is_per_channel(factor, x) =>
            {
                fold_into(new, &convolutions[&x.id()], *op, factor)?
            }
            _ => copy(new, node, inputs)?,
        };
        if let Some(last) = new.nodes().last()
            && matches!(last.layer, Layer::Convolution { .. })
            && last.inputs[1..].iter().all(|input| input.weights().is_some())
        {
            convolutions.insert(last.outputs[0].id(), last.clone());
        }
        Ok(outputs)
    })
}

fn is_per_channel(factor: &Tensor, x: &Tensor) -> bool {
    let finite =
        factor.weights().is_some_and(|weights| weights.values().all(|value| value.to_f64().is_finite()));
    finite && factor.count() == x.size(1) && factor.size(1) == x.size(1)
}

fn fold_into(new: &mut Network, convolution: &Node, op: Binary, factor: &Tensor) -> Built<Vec<Tensor>> {
    let dtype: DType = factor.dtype();
    let combined = |weights: Option<&Tensor>, rank: usize| -> Result<_, TchError> {
        let value = |x: &Tensor| {
            x.weights().map_or(Ok(tch::Tensor::new()), tensors::from_weights)?.f_to_kind(Kind::Float)
        };
        let per_row: Vec<_> = (0..rank).map(|axis| if axis == 0 { -1 } else { 1 }).collect();
        let factor = value(factor)?.f_reshape(per_row)?;
        let result = match (weights, op) {
            (None, _) => factor,
            (Some(weights), Binary::Mul) => value(weights)?.f_mul(&factor)?,
            (Some(weights), _) => value(weights)?.f_add(&factor)?,
        };
        result.f_to_kind(tensors::kind(dtype))
    };
    let (mut inputs, bias) = (convolution.inputs[..2].to_vec(), convolution.inputs.get(2));
    new.set_origin(convolution.origin.clone());
    if op == Binary::Mul {
        inputs[1] = constant(new, combined(Some(&inputs[1]), inputs[1].rank()))?;
    }
    if op == Binary::Add || bias.is_some() {
        inputs.push(constant(new, combined(bias, 1))?);
    }
    copy(new, convolution, &inputs)
}
