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

/// The sizes that the inputs lead with. A server gives them all one value, so each stands for the first.
struct Batch<'a> {
    first: &'a Symbol,
    others: Vec<&'a Symbol>,
}

impl Network {
    /// The size that every input and output leads with, if no other axis uses it and its range starts at 1. The inputs may
    /// each have a symbol of their own for it, and then it is the first input's.
    pub fn batch(&self) -> Option<&Symbol> {
        let sizes = self.leading_sizes();
        let batch = self.with_others(sizes.first()?);
        let leads = |x: &Tensor| {
            let shape = batch.tied_all(x.shape());
            shape.first() == Some(&batch.size()) && !batch.is_in(&shape[1..])
        };
        let passed = self.inputs().iter().filter(|port| !self.is_swappable(port));
        let leads_every_port = passed.chain(self.outputs()).all(|port| leads(&port.tensor));
        let is_free =
            self.requirements().iter().all(|requirement| !batch.is_in(&[batch.tied(&requirement.holds())]));
        let starts_at_one = sizes.iter().all(|size| size.min <= 1);
        (leads_every_port && is_free && starts_at_one).then_some(batch.first)
    }

    /// The first node that may mix the rows of [`Network::batch`]. `None` proves that none does.
    pub fn first_to_mix(&self, batch: &Symbol) -> Option<&Node> {
        let batch = self.with_others(batch);
        let leading = Position { axis: 0, inner: 1.into() };
        let passed = self.inputs().iter().filter(|port| !self.is_swappable(port));
        let mut positions: HashMap<TensorId, _> =
            passed.map(|port| (port.tensor.id(), leading.clone())).collect();
        let is_output = |x: &Tensor| self.outputs().iter().any(|port| port.tensor == *x);
        self.nodes().iter().find(|node| {
            let inputs: Vec<_> = node.inputs.iter().map(|x| positions.get(&x.id())).collect();
            let Some(position) = batch.follow(node, &inputs) else { return true };
            let misplaced = position.as_ref().is_some_and(|position| *position != leading)
                && node.outputs.iter().any(is_output);
            positions.extend(node.outputs.iter().filter_map(|x| Some((x.id(), position.clone()?))));
            misplaced
        })
    }

    /// The dynamic sizes that the inputs lead with.
    pub(crate) fn leading_sizes(&self) -> Vec<&Symbol> {
        self.inputs().iter().filter_map(|port| port.tensor.shape().first()?.symbol()).collect()
    }

    fn with_others<'a>(&'a self, first: &'a Symbol) -> Batch<'a> {
        Batch { first, others: self.leading_sizes().into_iter().filter(|size| *size != first).collect() }
    }
}

impl Batch<'_> {
    fn size(&self) -> Dim {
        self.first.clone().into()
    }

    /// `dim` with the first size in place of each of the others.
    fn tied(&self, dim: &Dim) -> Dim {
        self.others.iter().fold(dim.clone(), |dim, &other| dim.replacing(&other.clone().into(), &self.size()))
    }

    fn tied_all(&self, dims: &[Dim]) -> Vec<Dim> {
        dims.iter().map(|dim| self.tied(dim)).collect()
    }

    fn is_in(&self, dims: &[Dim]) -> bool {
        dims.iter().any(|dim| self.tied(dim).symbols().contains(self.first))
    }

    fn are_equal(&self, a: &Dim, b: &Dim) -> bool {
        self.tied(a) == self.tied(b)
    }

    /// Where the batch is in the node's outputs, or `Some(None)` if they are the same for every row.
    fn follow(&self, node: &Node, inputs: &[Option<&Position>]) -> Option<Option<Position>> {
        let mut batched =
            inputs.iter().enumerate().filter_map(|(index, position)| Some((index, (*position)?)));
        let result = match batched.next() {
            Some((index, position)) => {
                let alone = batched.clone().next().is_none();
                if batched.any(|(_, other)| other != position) {
                    return None;
                }
                self.moved_by(node, index, position, alone)?
            }
            None => match self.broadcast_by(node) {
                Some(position) => position,
                None => return self.is_independent(node).then_some(None),
            },
        };
        let shape = node.outputs[0].shape();
        let elsewhere = self.is_in(&shape[..result.axis]) || self.is_in(&shape[result.axis + 1..]);
        if elsewhere { None } else { Some(Some(result)) }
    }

    /// A node that repeats one value for every row makes a batch of equal rows.
    fn broadcast_by(&self, node: &Node) -> Option<Position> {
        let Layer::Slice { start, size, stride, outside: None } = &node.layer else { return None };
        let axis =
            (0..size.len()).find(|&axis| stride[axis] == 0 && self.tied(&size[axis]) == self.size())?;
        let is_alone = !self.is_in(start) && !self.is_in(&size[..axis]) && !self.is_in(&size[axis + 1..]);
        (is_alone && !self.is_in(node.inputs[0].shape())).then(|| Position { axis, inner: 1.into() })
    }

    /// Only a broadcast may bring the batch size into something that does not come from the inputs.
    fn is_independent(&self, node: &Node) -> bool {
        let is_sized = |x: &Tensor| self.is_in(x.shape());
        match &node.layer {
            Layer::Size(dim) | Layer::Iota { length: dim } => !self.is_in(std::slice::from_ref(dim)),
            Layer::Slice { start, size, stride, outside } => (0..size.len()).all(|axis| {
                let varies = stride[axis] != 0 && self.is_in(&[size[axis].clone(), start[axis].clone()]);
                !varies || (outside.is_none() && self.are_equal(&size[axis], &node.inputs[0].size(axis)))
            }),
            layer if layer.is_pointwise() => true,
            Layer::Transpose(_) => true,
            Layer::Reshape(shape) => {
                !is_sized(&node.outputs[0])
                    || (self.are_equal(&node.inputs[0].size(0), &shape[0]) && !self.is_in(&shape[1..]))
            }
            _ => !is_sized(&node.outputs[0]) && !node.inputs.iter().any(is_sized),
        }
    }

    /// Where the batch goes from `position` in the input `index`. It is `alone` if no other input has it.
    fn moved_by(&self, node: &Node, index: usize, position: &Position, alone: bool) -> Option<Position> {
        let x = &node.inputs[index];
        let axis = position.axis;
        let moved = |axis| Position { axis, ..position.clone() };
        let kept = |safe: bool| safe.then(|| position.clone());
        match &node.layer {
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
            Layer::MatMul { .. } => {
                kept(axis + 2 < x.rank() || (alone && index == 0 && axis + 2 == x.rank()))
            }
            Layer::Convolution { .. } | Layer::Deconvolution { .. } => kept(alone && index == 0 && axis == 0),
            Layer::Pooling { .. } | Layer::GridSample { .. } | Layer::Attention { .. } => kept(axis == 0),
            Layer::Resize { shape, .. } => kept(self.are_equal(&shape[axis], &x.size(axis))),
            Layer::Slice { start, size, stride, .. } => kept(
                index == 0
                    && start[axis] == 0
                    && stride[axis] == 1
                    && self.are_equal(&size[axis], &x.size(axis))
                    && !self.is_in(start),
            ),
            Layer::Transpose(order) => order.iter().position(|&from| from == axis).map(moved),
            Layer::Gather { axis: along } if alone && index == 1 => Some(moved(along + axis)),
            Layer::Gather { axis: along } if alone && axis != *along => {
                Some(moved(if axis < *along { axis } else { axis + node.inputs[1].rank() - 1 }))
            }
            Layer::Reshape(shape) => {
                let stride = x.shape()[axis + 1..].iter().product::<Dim>() * &position.inner;
                self.reshaped(&stride, &self.tied_all(shape))
            }
            _ => None,
        }
    }

    /// The position in `shape` of a batch whose rows are `stride` elements apart.
    fn reshaped(&self, stride: &Dim, shape: &[Dim]) -> Option<Position> {
        let axis = shape.iter().position(|size| size.symbols().contains(self.first))?;
        let inner = stride.exact_div(shape[axis + 1..].iter().product::<Dim>())?;
        shape[axis].exact_div(&inner * self.size()).map(|_| Position { axis, inner })
    }
}
