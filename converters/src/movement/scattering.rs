//! Writing and accumulating at positions that tensors give.
//!
//! If several plain writes go to one element, any may win, as in PyTorch. Accumulation counts them all.

use tch2trt_network::converter::*;

use super::copying::broadcast_like;
use super::indexing::{Selection, cropped, is_mask};
use crate::formula::formula;
use crate::helpers::arguments::name_among;
use crate::helpers::arithmetic::scaled;
use crate::helpers::axes::{align_to_axis, flat};
use crate::helpers::indices::wrap_negative;
use crate::helpers::scan::inclusive_scan;
use crate::helpers::scatter::{Update, index_mask};

#[tensorrt_converter("aten::scatter", "aten::scatter_add", "aten::scatter_reduce")]
fn scatter(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let update = Update::of(args)?;
    let data = ctx.with_rank(x, 1)?;
    let mut index = ctx.with_rank(args.tensor("index")?, 1)?;
    let axis = args.axis("dim", x)?;
    let source = args.operand(name_among(args, &["src", "value"]))?;
    if index.count() == 0 {
        return Ok(x.clone());
    }
    let mut updates = match source {
        Operand::Tensor(source) if source.rank() > 0 => cropped(ctx, &source, &index, None)?,
        value => ctx.full(index.shape(), value, x.dtype())?,
    };
    if update != Update::Replace {
        // `index` may cover only a corner of `x`. An update with index -1 is dropped.
        let missing = |other| if other == axis { 0.into() } else { data.size(other) - index.size(other) };
        let amounts: Vec<_> = (0..data.rank()).map(|other| (0.into(), missing(other))).collect();
        index = ctx.pad(&index, &amounts, -1)?;
        updates = ctx.pad(&updates, &amounts, 0)?;
    }
    let result = update.apply(ctx, &data, axis, &index, &updates)?;
    ctx.reshape(&result, x.shape())
}

#[tensorrt_converter("aten::index_add", "aten::index_copy", "aten::index_reduce")]
fn index_update(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let alpha = args.optional("alpha", Args::operand)?;
    let source = scaled(ctx, args.tensor("source")?, alpha.unwrap_or(1.into()))?;
    Update::of(args)?.apply_to_slices(ctx, x, args.axis("dim", x)?, args.tensor("index")?, &source)
}

#[tensorrt_converter("aten::index_fill")]
fn index_fill(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let axis = args.axis("dim", x)?;
    let named = index_mask(ctx, args.tensor("index")?, &x.size(axis))?;
    let value = args.operand("value")?;
    let named = align_to_axis(ctx, &named, axis, x.rank())?;
    let value = ctx.cast(value, x.dtype())?;
    let result = ctx.select(&named, value, x)?;
    ctx.reshape(&result, x.shape())
}

#[tensorrt_converter("aten::put")]
fn put(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let data = flat(ctx, x)?;
    let index = wrap_negative(ctx, args.tensor("index")?, &x.count())?;
    let result = Update::of(args)?.apply_to_slices(ctx, &data, 0, &index, args.tensor("source")?)?;
    ctx.reshape(&result, x.shape())
}

#[tensorrt_converter("aten::index_put", "aten::_unsafe_index_put")]
fn index_put(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let indices = args.optional_tensors("indices")?;
    let values = args.tensor("values")?;
    let update = Update::of(args)?;
    let mut given = indices.iter().enumerate().filter_map(|(axis, index)| Some((axis, (*index)?)));
    // One value under one mask needs no list of positions, whose length would depend on the data.
    if let (Some((axis, mask)), None) = (given.next(), given.next())
        && is_mask(mask)
        && values.count() == 1
    {
        let inputs = [align_to_axis(ctx, mask, axis, x.rank())?, ctx.reshape(values, &[])?];
        return formula(ctx, inputs, |[mask, value]| {
            let value = value.cast(x.dtype());
            mask.select(if update == Update::Replace { value } else { value + x }, x)
        });
    }
    let selection = Selection::new(ctx, x, &indices)?;
    let old = selection.read(ctx)?;
    let updates = broadcast_like(ctx, values.into(), &old)?;
    let merged =
        update.apply_to_slices(ctx, &selection.merged, selection.axis, &selection.index, &updates)?;
    selection.restored(ctx, &merged)
}

#[tensorrt_converter("aten::masked_scatter")]
fn masked_scatter(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let mask = args.tensor("mask")?;
    let source = args.tensor("source")?;
    let shape = ctx.broadcast_shape(&[x, mask])?;
    let marks = ctx.full(&shape, mask, DType::I64)?;
    let marks = flat(ctx, &marks)?;
    let source = flat(ctx, source)?;
    let spare = ctx.full(&[1.into()], 0, x.dtype())?;
    // The spare element is what the positions before the first mark read, even if `source` is empty.
    let seen = inclusive_scan(ctx, Reduce::Sum, &marks, 0)?;
    let padded = ctx.concat(&[&spare, &source], 0)?;
    let index = ctx.min(seen, source.count())?;
    let values = ctx.gather(&padded, 0, &index)?;
    let values = ctx.reshape(&values, &shape)?;
    ctx.select(mask, values, x)
}
