//! Folding batch norms and other scales into convolutions.

use std::collections::HashMap;

use tch::{Kind, TchError};
use tch2trt_network::layer::Binary;
use tch2trt_network::{DType, Layer, Network, Node, Tensor, TensorId};

use super::rewrite::{Built, constant, copy, readers, rewrite};
use crate::{Result, tensors};

/// Folds a scale or a shift per channel into the convolution before it.
///
/// TensorRT could, but only after the precision pass has rounded each of the parts.
pub(super) fn fold_into_convolutions(network: &Network) -> Result<Network> {
    let readers = readers(network);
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
