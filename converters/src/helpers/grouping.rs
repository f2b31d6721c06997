//! Combining the elements that share a key. TensorRT's scatter cannot accumulate.

use tch2trt_network::converter::*;

use super::axes::{iota_along, shifted, take_along, with_size};
use super::provenance::{is_known, unexpanded};
use super::reduce::combiner_and_identity;
use super::scan::scan_offsets;
use super::search::binary_search;
use super::stable_sort::sorted;
use crate::formula::formula;

/// Up to this many pairs of a group and an element, comparing them all is cheaper than sorting.
const MAX_DENSE_PAIRS: i64 = 1 << 24;
/// The limit for keys that are known. The builder would store the result of each comparison in the plan, whereas
/// their sort is done once, during the conversion.
const MAX_STORED_PAIRS: i64 = 1 << 16;

/// Elements along `axis`, each of which belongs to the group that its key numbers, if there is one.
pub(crate) struct Groups<'a> {
    /// They have the rank of the elements, and broadcast to them.
    pub(crate) keys: &'a Tensor,
    pub(crate) axis: usize,
    pub(crate) count: Dim,
}

impl Groups<'_> {
    /// `op` over each group of `values`, and the groups' sizes. An empty group gives the identity of `op`.
    pub(crate) fn combine(&self, ctx: &mut Context, op: Reduce, values: &Tensor) -> Result<(Tensor, Tensor)> {
        let axis = self.axis;
        // Keys that are the same for all the features of an element are sorted once.
        let keys = unexpanded(ctx, self.keys)?;
        let keys = ctx.expand(&keys, &with_size(keys.shape(), axis, self.keys.size(axis)))?;
        let are_many = |elements: &Tensor, limit| (elements.count() * &self.count).bounds().1 > limit;
        if are_many(values, MAX_DENSE_PAIRS) || (are_many(&keys, MAX_STORED_PAIRS) && is_known(ctx, &keys)) {
            let (keys, order) = sorted(ctx, &keys, axis, false)?;
            let values = take_along(ctx, values, axis, &order)?;
            return Groups { keys: &keys, axis, count: self.count.clone() }.combine_sorted(ctx, op, &values);
        }
        let groups = iota_along(ctx, &self.count, axis, values.rank() + 1)?;
        let keys = ctx.unsqueeze(&keys, axis)?;
        let member = ctx.equal(keys, groups)?;
        let values = ctx.unsqueeze(values, axis)?;
        let members = or_identity(ctx, op, &member, &values)?;
        let totals = ctx.reduce(op, &members, &[axis + 1])?;
        let sizes = formula(ctx, [member], |[member]| member.count(&[axis + 1]))?;
        Ok((ctx.squeeze(&totals, &[axis + 1])?, ctx.squeeze(&sizes, &[axis + 1])?))
    }

    /// As [`Groups::combine`] for keys that ascend: a segmented scan, read at the end of each segment.
    pub(crate) fn combine_sorted(
        &self,
        ctx: &mut Context,
        op: Reduce,
        values: &Tensor,
    ) -> Result<(Tensor, Tensor)> {
        let axis = self.axis;
        let last = values.rank() - 1;
        let wide = ctx.cast(values, if values.dtype().is_float() { DType::F32 } else { values.dtype() })?;
        let (combine, identity) = combiner_and_identity(op, wide.dtype());
        let running = scan_offsets(&values.size(axis)).try_fold(wide, |running, by| {
            let earlier = [
                shifted(ctx, self.keys, axis, by, (-1).into())?,
                shifted(ctx, &running, axis, by, identity)?,
            ];
            formula(ctx, earlier, |[key, value]| {
                key.eq(self.keys).select(value.binary(combine, &running), &running)
            })
        })?;
        let keys = ctx.transpose(self.keys, axis, last)?;
        let groups = ctx.iota(&self.count)?;
        let groups = ctx.expand(&groups, &with_size(keys.shape(), last, &self.count))?;
        let mut edge = |right| {
            binary_search(ctx, &keys, &groups, right).and_then(|edge| ctx.transpose(&edge, axis, last))
        };
        let start = edge(false)?;
        let end = edge(true)?;
        let sizes = ctx.sub(&end, start)?;
        let ends = formula(ctx, [end], |[end]| (end - 1).max(0))?;
        let totals = take_along(ctx, &running, axis, &ends)?;
        let totals = or_identity(ctx, op, &sizes, &totals)?;
        Ok((ctx.cast(totals, values.dtype())?, sizes))
    }
}

/// `values` where `kept` is nonzero, and elsewhere the identity of `op`.
pub(crate) fn or_identity(ctx: &mut Context, op: Reduce, kept: &Tensor, values: &Tensor) -> Result<Tensor> {
    let identity = ctx.cast(combiner_and_identity(op, values.dtype()).1, values.dtype())?;
    ctx.select(kept, values, identity)
}
