//! A scatter that can also reduce the updates to one element.

use tch2trt_network::converter::*;

use super::arguments::flag;
use super::axes::with_size;
use super::grouping::Groups;
use super::indices::wrap_negative;
use super::reduce::combiner_and_identity;
use crate::formula::formula;

/// How a scatter combines an element with its updates.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Update {
    Replace,
    Combine { op: Reduce, include_self: bool },
}

impl Update {
    pub(crate) const ADD: Self = Self::Combine { op: Reduce::Sum, include_self: true };

    pub(crate) fn of(args: &Args) -> Result<Self> {
        let op = match args.optional("reduce", Args::str)? {
            None if args.op().ends_with("_add") || flag(args, "accumulate")? => Reduce::Sum,
            None => return Ok(Self::Replace),
            Some("sum" | "add") => Reduce::Sum,
            Some("prod" | "multiply") => Reduce::Prod,
            Some("mean") => Reduce::Mean,
            Some("amax" | "max") => Reduce::Max,
            Some("amin" | "min") => Reduce::Min,
            Some(other) => unsupported!("`reduce` = {other:?} is not handled"),
        };
        Ok(Self::Combine { op, include_self: args.optional("include_self", Args::bool)?.unwrap_or(true) })
    }

    /// `x` with `updates` applied along `axis`. `index` has their rank, and broadcasts to them.
    pub(crate) fn apply(
        self,
        ctx: &mut Context,
        x: &Tensor,
        axis: usize,
        index: &Tensor,
        updates: &Tensor,
    ) -> Result<Tensor> {
        if updates.count() == 0 {
            return Ok(x.clone());
        }
        let Self::Combine { op, include_self } = self else {
            let index = ctx.expand(index, updates.shape())?;
            return ctx.scatter(x, axis, &index, updates);
        };
        let dtype = x.dtype();
        let fold = if op == Reduce::Mean { Reduce::Sum } else { op };
        let (totals, hits) = Groups { keys: index, axis, count: x.size(axis) }.combine(ctx, fold, updates)?;
        formula(ctx, [x, &totals, &hits], |[old, totals, hits]| {
            let mut new =
                if include_self { old.binary(combiner_and_identity(fold, dtype).0, totals) } else { totals };
            if op == Reduce::Mean {
                let count = (hits + i64::from(include_self)).max(1);
                new = if dtype.is_float() { new / count } else { new.floor_div(count) };
            }
            hits.gt(0).select(new, old).cast(dtype)
        })
    }

    /// As [`Update::apply`], where `index` lists whole slices of `x`, in any shape.
    pub(crate) fn apply_to_slices(
        self,
        ctx: &mut Context,
        x: &Tensor,
        axis: usize,
        index: &Tensor,
        updates: &Tensor,
    ) -> Result<Tensor> {
        let data = ctx.with_rank(x, 1)?;
        let updates = ctx.reshape(updates, &with_size(data.shape(), axis, index.count()))?;
        let index = ctx.along(index, axis, data.rank())?;
        let result = self.apply(ctx, &data, axis, &index, &updates)?;
        ctx.reshape(&result, x.shape())
    }
}

/// For each of `size` positions, whether `index` contains it.
pub(crate) fn index_mask(ctx: &mut Context, index: &Tensor, size: &Dim) -> Result<Tensor> {
    let index = wrap_negative(ctx, index, size)?;
    let none = ctx.full(std::slice::from_ref(size), false, DType::Bool)?;
    let marks = ctx.full(index.shape(), true, DType::Bool)?;
    Update::Replace.apply_to_slices(ctx, &none, 0, &index, &marks)
}
