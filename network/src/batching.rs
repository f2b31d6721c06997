//! Whether the rows of a batch can come from different requests.
//!
//! That needs more than matching shapes: no layer may let one row influence another, or depend on how
//! many there are. The analysis follows the batch through the network, and gives up where it cannot.

use std::collections::HashMap;

use crate::{Dim, Layer, Network, Node, Symbol, Tensor, TensorId};

/// Where the batch is in a tensor: along `axis`, row `b` has the indices `(_ * batch + b) * inner + _`.
#[derive(Clone, PartialEq)]
struct Position {
    axis: usize,
    inner: Dim,
}

impl Network {
    /// The size that every input and output leads with, if no other axis uses it and its range starts at 1.
    pub fn batch(&self) -> Option<&Symbol> {
        let leading = self.inputs().first()?.tensor.shape().first()?;
        let batch = leading.symbol().filter(|symbol| symbol.min <= 1)?;
        let leads = |x: &Tensor| x.shape().first() == Some(leading) && !mentions(&x.shape()[1..], batch);
        let unconstrained =
            self.requirements().iter().all(|requirement| !requirement.holds().symbols().contains(batch));
        let leads_every_port = self.inputs().iter().chain(self.outputs()).all(|port| leads(&port.tensor));
        if unconstrained && leads_every_port { Some(batch) } else { None }
    }

    /// The first node that may mix the rows of [`Network::batch`]. `None` proves that none does.
    pub fn first_to_mix(&self, batch: &Symbol) -> Option<&Node> {
        let leading = Position { axis: 0, inner: 1.into() };
        let mut positions: HashMap<TensorId, _> =
            self.inputs().iter().map(|port| (port.tensor.id(), leading.clone())).collect();
        let is_output = |x: &Tensor| self.outputs().iter().any(|port| port.tensor == *x);
        self.nodes().iter().find(|node| {
            let inputs: Vec<_> = node.inputs.iter().map(|x| positions.get(&x.id())).collect();
            let Some(position) = follow(node, &inputs, batch) else { return true };
            let misplaced = position.as_ref().is_some_and(|position| *position != leading)
                && node.outputs.iter().any(is_output);
            positions.extend(node.outputs.iter().filter_map(|x| Some((x.id(), position.clone()?))));
            misplaced
        })
    }
}

/// Where the batch is in the node's outputs, or `Some(None)` if they are the same for every row.
fn follow(node: &Node, inputs: &[Option<&Position>], batch: &Symbol) -> Option<Option<Position>> {
    let output = &node.outputs[0];
    let mut batched = inputs.iter().enumerate().filter_map(|(index, p)| Some((index, (*p)?)));
    let Some((index, position)) = batched.next() else {
        // Only a broadcast may bring the batch size into something that does not come from the inputs.
        let sized = |x: &Tensor| mentions(x.shape(), batch);
        let is_independent = match &node.layer {
            Layer::Size(dim) | Layer::Iota { length: dim } => !dim.symbols().contains(batch),
            Layer::Slice { start, size, stride, outside } => {
                let varies = |axis: usize| {
                    stride[axis] != 0 && mentions(&[size[axis].clone(), start[axis].clone()], batch)
                };
                (0..size.len()).all(|axis| {
                    !varies(axis) || (outside.is_none() && size[axis] == node.inputs[0].size(axis))
                })
            }
            Layer::Cast(_) | Layer::Activation(_) | Layer::Unary(_) | Layer::Binary(_) | Layer::Select => {
                true
            }
            Layer::Transpose(_) => true,
            Layer::Reshape(shape) => {
                !sized(output) || (node.inputs[0].size(0) == shape[0] && !mentions(&shape[1..], batch))
            }
            _ => !sized(output) && !node.inputs.iter().any(sized),
        };
        return if is_independent { Some(None) } else { None };
    };
    let x = &node.inputs[index];
    let axis = position.axis;
    let alone = batched.clone().next().is_none();
    let moved = |axis| Position { axis, ..position.clone() };
    let kept = |safe: bool| safe.then(|| position.clone());
    if batched.any(|(_, other)| other != position) {
        return None;
    }
    let result = match &node.layer {
        Layer::Cast(_)
        | Layer::Activation(_)
        | Layer::Unary(_)
        | Layer::Binary(_)
        | Layer::Select
        | Layer::Quantize { axis: None, .. }
        | Layer::Dequantize { axis: None }
        | Layer::ParametricRelu => kept(true),
        Layer::Reduce { axes, .. } => kept(!axes.contains(&axis)),
        Layer::CumulativeSum { axis: along }
        | Layer::Softmax { axis: along }
        | Layer::Concat { axis: along }
        | Layer::TopK { axis: along, .. }
        | Layer::GatherElements { axis: along }
        | Layer::ScatterElements { axis: along } => kept(axis != *along),
        Layer::Normalization { first_axis, .. } => kept(axis < *first_axis),
        Layer::MatMul { .. } => kept(axis + 2 < x.rank() || (alone && index == 0 && axis + 2 == x.rank())),
        Layer::Convolution { .. } | Layer::Deconvolution { .. } => kept(alone && index == 0 && axis == 0),
        Layer::Pooling { .. } | Layer::GridSample { .. } | Layer::Attention { .. } => kept(axis == 0),
        Layer::Resize { shape, .. } => kept(shape[axis] == x.size(axis)),
        Layer::Slice { start, size, stride, .. } => kept(
            index == 0
                && start[axis] == 0
                && stride[axis] == 1
                && size[axis] == x.size(axis)
                && !mentions(start, batch),
        ),
        Layer::Transpose(order) => order.iter().position(|&from| from == axis).map(moved),
        Layer::Gather { axis: along } if alone && index == 1 => Some(moved(along + axis)),
        Layer::Gather { axis: along } if alone && axis != *along => {
            Some(moved(if axis < *along { axis } else { axis + node.inputs[1].rank() - 1 }))
        }
        Layer::Reshape(shape) => {
            reshaped(&(x.shape()[axis + 1..].iter().product::<Dim>() * &position.inner), shape, batch)
        }
        _ => None,
    }?;
    let elsewhere =
        (0..output.rank()).any(|axis| axis != result.axis && output.size(axis).symbols().contains(batch));
    if elsewhere {
        return None;
    }
    Some(Some(result))
}

/// The position in `shape` of a batch whose rows are `stride` elements apart.
fn reshaped(stride: &Dim, shape: &[Dim], batch: &Symbol) -> Option<Position> {
    let axis = shape.iter().position(|size| size.symbols().contains(batch))?;
    let inner = stride.exact_div(shape[axis + 1..].iter().product::<Dim>())?;
    shape[axis].exact_div(&inner * Dim::from(batch.clone())).map(|_| Position { axis, inner })
}

fn mentions(dims: &[Dim], symbol: &Symbol) -> bool {
    dims.iter().any(|dim| dim.symbols().contains(symbol))
}
