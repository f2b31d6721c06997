//! Reading and replacing regular parts of a tensor.

use tch2trt_network::converter::*;

use super::copying::broadcast_like;
use crate::helpers::axes::{flat, progression, reversed};
use crate::helpers::indices::wrap_negative;

#[tensorrt_converter("aten::slice", "aten::slice_copy")]
fn slice(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let (axis, start, length, step) = range(args, x)?;
    ctx.slice(x, axis, start, length, step)
}

#[tensorrt_converter("aten::slice_scatter")]
fn slice_scatter(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let (axis, start, length, step) = range(args, x)?;
    let old = ctx.slice(x, axis, &start, &length, step)?;
    let new = broadcast_like(ctx, args.operand("src")?, &old)?;
    if step == 1 {
        return spliced(ctx, x, axis, &start, &new);
    }
    let positions = progression(ctx, &start, &length, step)?;
    let positions = ctx.along(&positions, axis, x.rank())?;
    let positions = ctx.expand(&positions, new.shape())?;
    ctx.scatter(x, axis, &positions, &new)
}

#[tensorrt_converter("aten::select", "aten::select_copy")]
fn select(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let axis = args.axis("dim", x)?;
    match args.operand("index")? {
        Operand::Number(index) if index.scalar().is_none() => {
            let index = wrap_negative(ctx, &index, &x.size(axis))?;
            ctx.gather(x, axis, &index)
        }
        _ => ctx.pick(x, axis, from_either_end(&args.dim("index")?, &x.size(axis))),
    }
}

#[tensorrt_converter("aten::select_scatter")]
fn select_scatter(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let axis = args.axis("dim", x)?;
    let index = from_either_end(&args.dim("index")?, &x.size(axis));
    let old = ctx.pick(x, axis, &index)?;
    let new = broadcast_like(ctx, args.operand("src")?, &old)?;
    let new = ctx.unsqueeze(&new, axis)?;
    spliced(ctx, x, axis, &index, &new)
}

#[tensorrt_converter("aten::narrow", "aten::narrow_copy")]
fn narrow(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let axis = args.axis("dim", x)?;
    let length = args.dim("length")?;
    if let Ok(start) = args.dim("start") {
        return ctx.narrow(x, axis, from_either_end(&start, &x.size(axis)), length);
    }
    let start = wrap_negative(ctx, args.tensor("start")?, &x.size(axis))?;
    let steps = ctx.iota(length)?;
    let positions = ctx.add(steps, start)?;
    ctx.gather(x, axis, &positions)
}

#[tensorrt_converter("aten::flip", "aten::flipud", "aten::fliplr")]
fn flip(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let dims = args.optional("dims", Args::ints)?.unwrap_or(vec![i64::from(args.op() == "aten::fliplr")]);
    dims.into_iter().filter(|_| x.rank() > 0).try_fold(x.clone(), |x, dim| reversed(ctx, &x, x.axis(dim)?))
}

#[tensorrt_converter("aten::rot90")]
fn rot90(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let [from, to] = args.axes("dims", x)?[..] else { unsupported!("`dims` must name two axes") };
    (0..args.int("k")?.rem_euclid(4)).try_fold(x.clone(), |x, _| {
        let mirrored = reversed(ctx, &x, to)?;
        ctx.transpose(&mirrored, from, to)
    })
}

#[tensorrt_converter("aten::roll")]
fn roll(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let dims = args.ints("dims")?;
    let mut rolled = if dims.is_empty() || x.rank() == 0 { flat(ctx, x)? } else { x.clone() };
    for (index, shift) in args.dims("shifts")?.iter().enumerate() {
        let axis = rolled.axis(dims.get(index).copied().unwrap_or(0))?;
        let size = rolled.size(axis);
        let cut = (-shift).modulo(size.at_least(1));
        let parts = [ctx.slice(&rolled, axis, &cut, size - &cut, 1)?, ctx.slice(&rolled, axis, 0, cut, 1)?];
        rolled = ctx.concat(&parts, axis)?;
    }
    ctx.reshape(&rolled, x.shape())
}

/// The axis, first element, length and step of a Python slice.
fn range(args: &Args, x: &Tensor) -> Result<(usize, Dim, Dim, i64)> {
    let axis = args.axis("dim", x)?;
    let step = args.int("step")?;
    ensure!(step > 0, "a slice's step must be positive");
    let size = x.size(axis);
    let bound = |name| {
        let given = args.optional(name, Args::dim)?;
        Ok(given.map(|at| clamped(&at, &size)))
    };
    let start: Dim = bound("start")?.unwrap_or_default();
    let end: Dim = bound("end")?.unwrap_or(size.clone());
    let length = (end - &start).at_least(0).ceil_div(step);
    Ok((axis, start, length, step))
}

/// A bound of a Python slice, as a position from 0 to `size`.
pub(super) fn clamped(at: &Dim, size: &Dim) -> Dim {
    from_either_end(&at.at_most(size), size).at_least(0)
}

/// A position in which a negative value counts from the end.
fn from_either_end(at: &Dim, size: &Dim) -> Dim {
    at + at.less_than(0) * size
}

/// `x` with `part` in place of what it has from `start` on.
fn spliced(ctx: &mut Context, x: &Tensor, axis: usize, start: &Dim, part: &Tensor) -> Result<Tensor> {
    let end = start + part.size(axis);
    let before = ctx.slice(x, axis, 0, start, 1)?;
    let after = ctx.slice(x, axis, &end, x.size(axis) - &end, 1)?;
    let joined = ctx.concat(&[&before, part, &after], axis)?;
    ctx.reshape(&joined, x.shape())
}
