//! Attention's masks: each computed at its smallest, and none where the causal flag says the same.
//!
//! A model builds a mask of `[batch, 1, queries, keys]` even if it only hides padding. A fused kernel then reads all of
//! that in every layer, where one row of keys would do.

mod bounds;
mod filled;
mod positions;

use std::collections::HashSet;

use tch2trt_network::converter::Context;
use tch2trt_network::layer::{Binary, Reduce};
use tch2trt_network::{DType, Dim, Layer, Network, Node, Tensor, TensorId};

use self::bounds::largest_magnitude;
pub(super) use self::filled::split_filled;
use self::positions::Positions;
use super::broadcast::{is_broadcast, is_unit_reshape, narrowest, unbroadcast, uniform_value};
use super::graph::Graph;
use super::rewrite::{Built, Outcome, copy, rewrite};
use super::simplify::{fold, is_foldable, passed_through};
use crate::host::Host;

/// Added to this in fp32, a score is rounded away, so PyTorch gives every key of such a row the same weight.
pub(super) const ABSORBING: f64 = -3e7;

/// Rewrites each mask as a broadcast of the smallest tensor that holds it.
pub(super) fn simplify(host: &dyn Host, network: &Network) -> Outcome {
    let in_masks = computing_masks(network);
    if in_masks.is_empty() {
        return Ok(None);
    }
    let mut masks = Masks { host, positions: Positions::new(host, network) };
    let simplified = rewrite(network, |new, node, inputs| match (&node.layer, inputs) {
        (Layer::Attention { .. }, [operands @ .., mask]) if operands.len() == 3 => {
            masks.attention(new, operands, mask).map(|result| vec![result])
        }
        _ if in_masks.contains(&node.outputs[0].id()) && is_narrowable(node) => {
            let narrow = masks.narrow_result(new, node, inputs)?;
            Ok(vec![Context::new(new).expand(&narrow, node.outputs[0].shape())?])
        }
        _ => copy(new, node, inputs),
    })?;
    Ok(Some(simplified))
}

/// The masks, and what they are computed from element by element.
fn computing_masks(network: &Network) -> HashSet<TensorId> {
    let mut tensors = HashSet::new();
    for node in network.nodes().iter().rev() {
        if let Layer::Attention { .. } = node.layer {
            tensors.extend(node.inputs.get(3).map(Tensor::id));
        } else if tensors.contains(&node.outputs[0].id()) && (is_narrowable(node) || is_broadcast(node)) {
            tensors.extend(node.inputs.iter().map(Tensor::id));
        }
    }
    tensors
}

/// Whether broadcasting an input of `node` only broadcasts its result.
fn is_narrowable(node: &Node) -> bool {
    match node.layer {
        Layer::Binary(_) | Layer::Unary(_) | Layer::Select | Layer::Cast(_) => true,
        Layer::Reduce { op: Reduce::Max, ref axes } => {
            axes.iter().all(|axis| node.inputs[0].size(*axis).bounds().0 > 0)
        }
        _ => is_unit_reshape(node),
    }
}

struct Masks<'a> {
    host: &'a dyn Host,
    positions: Positions<'a>,
}

impl Masks<'_> {
    /// A tensor that broadcasts to the result of `node`.
    fn narrow_result(&mut self, new: &mut Network, node: &Node, inputs: &[Tensor]) -> Built<Tensor> {
        let operands = inputs.iter().map(|x| self.narrow_operand(new, x)).collect::<Built<Vec<_>>>()?;
        let result = &node.outputs[0];
        match (&node.layer, &operands[..]) {
            (Layer::Reshape(shape), [x]) => {
                let long_axes = (0..x.rank()).filter(|axis| inputs[0].size(*axis) != 1);
                let mut sizes = long_axes.map(|axis| x.size(axis));
                let narrow = |size: &Dim| if *size == 1 { None } else { sizes.next() };
                let shape: Vec<_> = shape.iter().map(narrow).map(|size| size.unwrap_or(1.into())).collect();
                return Context::new(new).reshape(x, &shape);
            }
            // These two find the rows in which everything is hidden, and some masks are known to have none.
            (Layer::Reduce { axes, .. }, [x])
                if *axes == [x.rank() - 1]
                    && let Some(largest) = self.positions.largest_of_every_row(new, x) =>
            {
                return Context::new(new).cast(largest, result.dtype());
            }
            (Layer::Binary(Binary::Equal), [x, other])
                if uniform_value(&*new, other) == Some(f64::NEG_INFINITY)
                    && largest_magnitude(Graph::from(&*new), x).is_some() =>
            {
                return Context::new(new).cast(false, DType::Bool);
            }
            _ => {}
        }
        let outputs = copy(new, node, &operands)?;
        let mut narrowed = node.clone();
        narrowed.inputs = operands;
        narrowed.outputs = outputs;
        if is_foldable(&narrowed) {
            return Ok(fold(self.host, new, &narrowed)?.swap_remove(0));
        }
        Ok(passed_through(Graph::from(&*new), &narrowed).unwrap_or_else(|| narrowed.outputs[0].clone()))
    }

    fn narrow_operand(&mut self, new: &mut Network, x: &Tensor) -> Built<Tensor> {
        let source = unbroadcast(&*new, x);
        if source.dtype() == DType::Bool
            && source.weights().is_none()
            && let Some(always) = self.positions.uniform_truth(new, &source)
        {
            return Context::new(new).constant(DType::Bool, &vec![1; x.rank()], [always]);
        }
        narrowest(new, &source)
    }

    fn attention(&mut self, new: &mut Network, operands: &[Tensor], mask: &Tensor) -> Built<Tensor> {
        let mut inputs: Vec<_> = operands.iter().collect();
        let narrow = self.narrow_operand(new, mask)?;
        let visible = if mask.dtype() == DType::Bool { 1.0 } else { 0.0 };
        if uniform_value(&*new, &narrow) == Some(visible) {
            return new.add_one(Layer::Attention { causal: false }, &inputs);
        }
        let matrix = &mask.shape()[2..];
        if narrow.shape()[2..] == *matrix && self.positions.is_causal(new, &narrow) {
            return new.add_one(Layer::Attention { causal: true }, &inputs);
        }
        let mask = Context::new(new).expand(&narrow, &[&narrow.shape()[..2], matrix].concat())?;
        inputs.push(&mask);
        new.add_one(Layer::Attention { causal: false }, &inputs)
    }
}
