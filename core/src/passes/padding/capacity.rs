//! The capacity of a padded axis, and fitting a tensor to one.

use tch2trt_network::converter::{Context, Operand};
use tch2trt_network::{Dim, Tensor, unsupported};

use crate::passes::rewrite::Built;

pub(super) fn is_padded(shape: &[Dim]) -> bool {
    shape.iter().any(Dim::depends_on_data)
}

/// The most that `dim` can be, if it depends on the data, and otherwise `dim` itself.
pub(super) fn capacity(dim: &Dim) -> Dim {
    if dim.depends_on_data() { dim.bounds().1.max(1).into() } else { dim.clone() }
}

pub(super) fn capacities(shape: &[Dim]) -> Vec<Dim> {
    shape.iter().map(capacity).collect()
}

/// `x` with less or more padding. Sizes that are equal when the engine runs can have different capacities.
pub(super) fn fit(ctx: &mut Context, x: &Tensor, shape: &[Dim]) -> Built<Tensor> {
    if x.shape().iter().zip(shape).all(|(from, to)| from.less_than(to) == 0) {
        return (0..x.rank()).try_fold(x.clone(), |x, axis| ctx.slice(&x, axis, 0, &shape[axis], 1));
    }
    if x.count() == 0 {
        return ctx.full(shape, 0, x.dtype());
    }
    let amounts: Vec<_> = x.shape().iter().zip(shape).map(|(from, to)| (0.into(), to - from)).collect();
    ctx.pad(x, &amounts, 0)
}

/// `x` within `0..=most`.
pub(super) fn clamp(ctx: &mut Context, x: &Tensor, most: impl Into<Operand>) -> Built<Tensor> {
    ctx.min(x, most).and_then(|x| ctx.max(x, 0))
}

/// As [`fit`], along one axis.
pub(super) fn with_size(ctx: &mut Context, x: &Tensor, axis: usize, size: Dim) -> Built<Tensor> {
    let mut shape = x.shape().to_vec();
    shape[axis] = size;
    fit(ctx, x, &shape)
}

/// The refusal of a layer that cannot be kept from reading the padding.
pub(super) fn refuse<T>() -> Built<T> {
    unsupported!(
        "it works along an axis whose size depends on the data; the engine pads that axis, and TensorRT's layer \
         would read the padding as data"
    )
}
