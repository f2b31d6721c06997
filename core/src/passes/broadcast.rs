//! Seeing through broadcasts, and through constants that only repeat themselves.

use tch2trt_network::{Dim, Layer, Network, Node, Tensor, Weights};

use super::graph::Graph;
use super::rewrite::Built;

/// Whether `node` does nothing but stretch axes of size 1.
pub(super) fn is_broadcast(node: &Node) -> bool {
    let Layer::Slice { start, size, stride, outside: None } = &node.layer else { return false };
    let source = &node.inputs[0];
    (0..source.rank()).all(|axis| {
        let is_kept = stride[axis] == 1 && size[axis] == source.size(axis);
        let is_stretched = stride[axis] == 0 && source.size(axis) == 1;
        start[axis] == 0 && (is_kept || is_stretched)
    })
}

/// Whether `node` does nothing but add and remove axes of size 1.
pub(super) fn is_unit_reshape(node: &Node) -> bool {
    let long_axes = |x: &Tensor| x.shape().iter().filter(|size| **size != 1).cloned().collect::<Vec<Dim>>();
    matches!(node.layer, Layer::Reshape(_)) && long_axes(&node.inputs[0]) == long_axes(&node.outputs[0])
}

/// What `x` is a broadcast of, or else `x`.
pub(super) fn unbroadcast<'a>(graph: impl Into<Graph<'a>>, x: &Tensor) -> Tensor {
    let graph = graph.into();
    let mut x = x;
    while let Some(node) = graph.producer(x).filter(|node| is_broadcast(node)) {
        x = &node.inputs[0];
    }
    x.clone()
}

/// The smallest tensor of the same rank that is known to broadcast to `x`.
pub(super) fn narrowest(new: &mut Network, x: &Tensor) -> Built<Tensor> {
    let x = unbroadcast(&*new, x);
    let Some(mut weights) = x.weights().filter(|weights| weights.count() > 1).cloned() else { return Ok(x) };
    for axis in 0..x.rank() {
        if weights.shape()[axis] > 1 && repeats_along(&weights, axis) {
            weights = weights.cropped(axis, 1)?;
        }
    }
    if x.count() == weights.count() as i64 { Ok(x) } else { new.add_one(Layer::Constant(weights), &[]) }
}

fn repeats_along(weights: &Weights, axis: usize) -> bool {
    let slice = weights.shape()[axis + 1..].iter().product::<i64>() as usize * weights.dtype().size();
    let mut blocks = weights.bytes().chunks_exact(slice * weights.shape()[axis] as usize);
    blocks.all(|block| block[slice..] == block[..block.len() - slice])
}

/// The value of every element of `x`, if it is a constant of one value or a broadcast of one.
pub(super) fn uniform_value<'a>(graph: impl Into<Graph<'a>>, x: &Tensor) -> Option<f64> {
    let graph = graph.into();
    let only_moves = |node: &&Node| is_broadcast(node) || matches!(node.layer, Layer::Reshape(_));
    let mut source = x;
    while let Some(node) = graph.producer(source).filter(only_moves) {
        source = &node.inputs[0];
    }
    let mut values = source.weights()?.values().map(|value| value.to_f64());
    let first = values.next()?;
    if values.all(|value| value == first) { Some(first) } else { None }
}
