//! Binary search, unrolled for the longest sequence that the ranges allow.

use tch2trt_network::converter::*;

use super::axes::take_along;
use super::scan::scan_offsets;
use crate::formula::formula;

/// Where each of `values` belongs along the last axis of `sequence`: after its equals if `right`.
pub(crate) fn binary_search(
    ctx: &mut Context,
    sequence: &Tensor,
    values: &Tensor,
    right: bool,
) -> Result<Tensor> {
    let axis = sequence.rank() - 1;
    let length = sequence.size(axis);
    ctx.require_at_least(&length, i64::from(length != 0))?;
    let mut low = ctx.full(values.shape(), 0, DType::I64)?;
    let mut high = ctx.cast(&length, DType::I64)?;
    for _ in scan_offsets(&(&length + 1)) {
        let middle = formula(ctx, [&low, &high], |[low, high]| (low + high).floor_div(2).min(&length - 1))?;
        let found = if axis == 0 {
            ctx.gather(sequence, 0, &middle)?
        } else {
            take_along(ctx, sequence, axis, &middle)?
        };
        let below =
            formula(ctx, [&found], |[found]| if right { found.gt(values) } else { found.ge(values) })?;
        low = formula(ctx, [&low, &middle, &below], |[low, middle, below]| {
            (below | low.eq(&high)).select(low, middle + 1)
        })?;
        high = ctx.select(&below, middle, high)?;
    }
    Ok(low)
}
