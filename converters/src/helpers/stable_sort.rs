//! A stable sort of any length, out of TensorRT's top-k, which is neither stable nor unlimited.

use tch2trt_network::converter::*;
use tch2trt_network::layer::MAX_TOP_K;

use super::axes::{order_with_last, positions_along, take_along, unpermute};
use super::reduce::combiner_and_identity;
use super::scan::inclusive_scan;
use super::search::binary_search;
use crate::formula::formula;

/// The sorted values and their indices. NaN is the largest.
pub(crate) fn sorted(
    ctx: &mut Context,
    x: &Tensor,
    axis: usize,
    descending: bool,
) -> Result<(Tensor, Tensor)> {
    if x.size(axis) == 1 || x.count() == 0 {
        return Ok((x.clone(), ctx.full(x.shape(), 0, DType::I64)?));
    }
    let order = order_with_last(&[axis], x.rank());
    let floating = x.dtype().is_float();
    // The keys are made before they become rows: TensorRT-RTX fails on a gather that is transposed, reshaped and
    // then read twice by one formula.
    let keys = formula(ctx, [x], |[key]| {
        let key = if floating {
            key.nan().select(f64::INFINITY, key)
        } else {
            key.cast(x.dtype().promote(DType::I32))
        };
        match (descending, floating) {
            (false, _) => key,
            (true, true) => -key,
            // The lowest integer has no negative.
            (true, false) => key.term(-1) - key,
        }
    })?;
    let moved = ctx.permute(&keys, &order)?;
    let keys = ctx.flatten(&moved, 0..x.rank() - 1)?;
    let mut indices = ascending(ctx, &keys)?;
    if floating {
        let rows = ctx.permute(x, &order).and_then(|x| ctx.reshape(&x, keys.shape()))?;
        let values = take_along(ctx, &rows, 1, &indices)?;
        let late = formula(ctx, [values], |[value]| if descending { !value.nan() } else { value.nan() })?;
        indices = partitioned(ctx, &indices, &late)?;
    }
    let indices = ctx.reshape(&indices, moved.shape())?;
    let indices = unpermute(ctx, &indices, &order)?;
    Ok((take_along(ctx, x, axis, &indices)?, indices))
}

/// The indices that sort each row of a matrix. Rows that are too long for a top-k are sorted in halves.
fn ascending(ctx: &mut Context, keys: &Tensor) -> Result<Tensor> {
    let rows = keys.size(0);
    let length = keys.size(1);
    if length.bounds().1 <= MAX_TOP_K {
        return by_top_k(ctx, keys);
    }
    let half = length.ceil_div(2);
    let (_, highest) = combiner_and_identity(Reduce::Min, keys.dtype());
    let padded = ctx.pad(keys, &[(0.into(), &half * 2 - &length)], highest)?;
    let halves = ctx.reshape(&padded, &[&rows * 2, half.clone()])?;
    let within = ascending(ctx, &halves)?;
    let values = take_along(ctx, &halves, 1, &within)?;
    let values = ctx.reshape(&values, padded.shape())?;
    let within = ctx.reshape(&within, padded.shape())?;
    let steps = positions_along(ctx, &halves, 1)?;
    let left = ctx.narrow(&values, 1, 0, &half)?;
    let right = ctx.narrow(&values, 1, &half, &half)?;
    // An element's place is its own rank plus its rank in the other half. Ties go to the left half.
    let left_ranks = binary_search(ctx, &right, &left, false)?;
    let right_ranks = binary_search(ctx, &left, &right, true)?;
    let places = [ctx.add(left_ranks, &steps)?, ctx.add(right_ranks, &steps)?];
    let places = ctx.concat(&places, 1)?;
    let columns = positions_along(ctx, &padded, 1)?;
    let indices =
        formula(ctx, [within, columns], |[within, column]| column.lt(&half).select(within, within + &half))?;
    let merged = ctx.scatter(&indices, 1, &places, &indices)?;
    ctx.narrow(&merged, 1, 0, length)
}

/// TopK orders equal keys arbitrarily. So a first one only finds the runs of equal keys, and a second orders
/// by run and then by index, among which there are no ties.
fn by_top_k(ctx: &mut Context, keys: &Tensor) -> Result<Tensor> {
    let length = keys.size(1);
    let (keys, unstable_order) = ctx.top_k(keys, &length, 1, false)?;
    let starts = run_starts(ctx, &keys)?;
    let runs =
        ctx.cast(starts, DType::I32).and_then(|starts| inclusive_scan(ctx, Reduce::Sum, &starts, 1))?;
    let unique =
        formula(ctx, [&runs, &unstable_order], |[run, index]| run * &length + index.cast(DType::I32))?;
    let (_, order) = ctx.top_k(&unique, length, 1, false)?;
    take_along(ctx, &unstable_order, 1, &order)
}

/// Each row of `x` with the elements that are `late` moved to its end, in their order.
fn partitioned(ctx: &mut Context, x: &Tensor, late: &Tensor) -> Result<Tensor> {
    let marks = ctx.cast(late, DType::I64)?;
    let inputs = [inclusive_scan(ctx, Reduce::Sum, &marks, 1)?, positions_along(ctx, x, 1)?, late.clone()];
    let places = formula(ctx, inputs, |[seen, at, late]| {
        late.select(seen - late.count(&[1]) + (x.size(1) - 1), at - seen)
    })?;
    ctx.scatter(x, 1, &places, x)
}

/// Where an element differs from the one before it in its row. The first is compared with itself.
pub(crate) fn run_starts(ctx: &mut Context, rows: &Tensor) -> Result<Tensor> {
    let positions = ctx.iota(rows.size(1))?;
    let before = formula(ctx, [positions], |[at]| (at - 1).max(0))?;
    let previous = ctx.gather(rows, 1, &before)?;
    formula(ctx, [rows, &previous], |[x, previous]| !x.eq(previous))
}
