//! Working along one axis: its positions, and reading or moving its elements.

use tch2trt_network::converter::*;

/// The most elements that a formula may lay out by pairing every element with every other.
const MAX_PAIRS: i64 = 1 << 28;

/// Refuses an operator that needs more than [`MAX_PAIRS`] at the largest sizes.
pub(crate) fn limit_pairs(count: &Dim) -> Result<()> {
    match count.bounds().1 {
        ..=MAX_PAIRS => Ok(()),
        most => unsupported!(
            "TensorRT has no layer for it, and its formula would pair up {most} elements; the limit is {MAX_PAIRS}"
        ),
    }
}

/// `0, 1, ..., length - 1` along `axis` of a tensor of rank `rank`.
pub(crate) fn iota_along(
    ctx: &mut Context,
    length: impl Into<Dim>,
    axis: usize,
    rank: usize,
) -> Result<Tensor> {
    let positions = ctx.iota(length)?;
    ctx.along(&positions, axis, rank)
}

/// Each element's position along `axis`, in a shape that broadcasts to `x`.
pub(crate) fn positions_along(ctx: &mut Context, x: &Tensor, axis: usize) -> Result<Tensor> {
    iota_along(ctx, x.size(axis), axis, x.rank())
}

/// `start, start + step, ...`.
pub(crate) fn progression(
    ctx: &mut Context,
    start: &Dim,
    length: &Dim,
    step: impl Into<Dim>,
) -> Result<Tensor> {
    let positions = ctx.iota(length)?;
    let offsets = ctx.mul(positions, step.into())?;
    ctx.add(offsets, start)
}

/// `x` as a vector.
pub(crate) fn flat(ctx: &mut Context, x: &Tensor) -> Result<Tensor> {
    ctx.reshape(x, &[x.count()])
}

/// `x` with trailing axes of size 1 added, so that its first axis lines up with `axis` of `rank` axes.
pub(crate) fn align_to_axis(ctx: &mut Context, x: &Tensor, axis: usize, rank: usize) -> Result<Tensor> {
    ctx.reshape(x, &[x.shape(), &vec![1.into(); rank.saturating_sub(axis + x.rank())]].concat())
}

/// The order of `rank` axes that has `last` at its end.
pub(crate) fn order_with_last(last: &[usize], rank: usize) -> Vec<usize> {
    (0..rank).filter(|axis| !last.contains(axis)).chain(last.iter().copied()).collect()
}

/// Undoes a permutation by `order`.
pub(crate) fn unpermute(ctx: &mut Context, x: &Tensor, order: &[usize]) -> Result<Tensor> {
    let mut inverse: Vec<_> = (0..order.len()).collect();
    inverse.sort_by_key(|&position| order[position]);
    ctx.permute(x, &inverse)
}

/// `shape` with another size for `axis`.
pub(crate) fn with_size(shape: &[Dim], axis: usize, size: impl Into<Dim>) -> Vec<Dim> {
    let mut shape = shape.to_vec();
    shape[axis] = size.into();
    shape
}

/// `torch.take_along_dim`, for `indices` that are in range and have the rank of `x`.
pub(crate) fn take_along(ctx: &mut Context, x: &Tensor, axis: usize, indices: &Tensor) -> Result<Tensor> {
    ensure!(axis < x.rank() && x.rank() == indices.rank(), "{} cannot index {}", indices.ty(), x.ty());
    let wider = |other| if x.size(other) == 1 { indices.size(other) } else { x.size(other) };
    let shape: Vec<_> = (0..x.rank()).map(wider).collect();
    let data = ctx.expand(x, &with_size(&shape, axis, x.size(axis)))?;
    let indices = ctx.expand(indices, &with_size(&shape, axis, indices.size(axis)))?;
    ctx.layer(Layer::GatherElements { axis }, &[&data, &indices])
}

/// `x` moved `by` positions along `axis`, with `fill` in the places that it leaves.
pub(crate) fn shifted(ctx: &mut Context, x: &Tensor, axis: usize, by: i64, fill: Scalar) -> Result<Tensor> {
    ctx.pad_axis(x, axis, (by.into(), (-by).into()), fill)
}

/// `x` without its last element along `axis`, and without its first.
pub(crate) fn neighbours(ctx: &mut Context, x: &Tensor, axis: usize) -> Result<[Tensor; 2]> {
    let length = (x.size(axis) - 1).at_least(0);
    Ok([ctx.slice(x, axis, 0, &length, 1)?, ctx.slice(x, axis, 1, length, 1)?])
}

pub(crate) fn reversed(ctx: &mut Context, x: &Tensor, axis: usize) -> Result<Tensor> {
    ctx.slice(x, axis, x.size(axis) - 1, x.size(axis), -1)
}

/// A matrix of `column - row`.
pub(crate) fn diagonal_offsets(ctx: &mut Context, rows: &Dim, columns: &Dim) -> Result<Tensor> {
    let rows = ctx.iota(rows)?;
    let columns = ctx.iota(columns)?;
    let rows = ctx.along(&rows, 0, 2)?;
    ctx.sub(columns, rows)
}

/// Broadcasts along a new axis at `position`, and merges that into `axis`.
pub(crate) fn repeat_along(
    ctx: &mut Context,
    x: &Tensor,
    axis: usize,
    position: usize,
    count: &Dim,
) -> Result<Tensor> {
    if *count == 1 {
        return Ok(x.clone());
    }
    let widened = ctx.unsqueeze(x, position)?;
    let repeated = ctx.expand(&widened, &with_size(widened.shape(), position, count))?;
    ctx.flatten(&repeated, axis..axis + 2)
}

/// Each element of `x`, `count` times in a row along `axis`.
pub(crate) fn repeat_each(ctx: &mut Context, x: &Tensor, axis: usize, count: &Dim) -> Result<Tensor> {
    repeat_along(ctx, x, axis, axis + 1, count)
}

/// `x` with `axis` replaced by two: the windows along it, and the elements of each.
pub(crate) fn windows(
    ctx: &mut Context,
    x: &Tensor,
    axis: usize,
    size: &Dim,
    step: i64,
    dilation: i64,
) -> Result<Tensor> {
    let zero = Dim::from(0);
    let span = (size - 1) * dilation + 1;
    ctx.require_at_least(&x.size(axis), &span)?;
    let starts = progression(ctx, &zero, &((x.size(axis) - span).floor_div(step) + 1), step)?;
    let starts = ctx.along(&starts, 0, 2)?;
    let offsets = progression(ctx, &zero, size, dilation)?;
    let indices = ctx.add(starts, offsets)?;
    ctx.gather(x, axis, &indices)
}

/// `x` with `step - 1` zeros between neighbours along `axis`.
pub(crate) fn dilate(ctx: &mut Context, x: &Tensor, axis: usize, step: i64) -> Result<Tensor> {
    if step == 1 {
        return Ok(x.clone());
    }
    let zeros = ctx.full(x.shape(), 0, x.dtype())?;
    let parts: Vec<_> = (0..step).map(|index| if index == 0 { x } else { &zeros }).collect();
    let interleaved = ctx.stack(&parts, axis + 1)?;
    let merged = ctx.flatten(&interleaved, axis..axis + 2)?;
    ctx.slice(&merged, axis, 0, (x.size(axis) - 1) * step + 1, 1)
}
