//! Reading and replacing regular parts of a tensor.

use tch2trt_network::converter::*;

use crate::copying::assigned;

#[tensorrt_converter("aten::slice")]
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
    let new = assigned(ctx, args.operand("src")?, &old)?;
    if step == 1 {
        return spliced(ctx, x, axis, &start, &new);
    }
    let positions = positions(ctx, &start, &length, step)?;
    let positions = ctx.along(&positions, axis, x.rank())?;
    let positions = ctx.expand(&positions, new.shape())?;
    ctx.scatter(x, axis, &positions, &new)
}

#[tensorrt_converter("aten::select")]
fn select(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let axis = args.axis("dim", x)?;
    match args.operand("index")? {
        Operand::Number(index) if index.scalar().is_none() => {
            let index = crate::indexing::wrapped(ctx, &index, &x.size(axis))?;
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
    let new = assigned(ctx, args.operand("src")?, &old)?;
    let new = ctx.unsqueeze(&new, axis)?;
    spliced(ctx, x, axis, &index, &new)
}

#[tensorrt_converter("aten::narrow")]
fn narrow(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let axis = args.axis("dim", x)?;
    ctx.narrow(x, axis, from_either_end(&args.dim("start")?, &x.size(axis)), args.dim("length")?)
}

#[tensorrt_converter("aten::flip")]
fn flip(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    args.ints("dims")?.into_iter().filter(|_| x.rank() > 0).try_fold(x.clone(), |x, dim| {
        let axis = x.axis(dim)?;
        ctx.slice(&x, axis, x.size(axis) - 1, x.size(axis), -1)
    })
}

#[tensorrt_converter("aten::roll")]
fn roll(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let (x, dims) = (args.tensor("self")?, args.ints("dims")?);
    let mut rolled = if dims.is_empty() || x.rank() == 0 { ctx.reshape(x, &[x.count()])? } else { x.clone() };
    for (index, shift) in args.dims("shifts")?.iter().enumerate() {
        let axis = rolled.axis(dims.get(index).copied().unwrap_or(0))?;
        let size = rolled.size(axis);
        let cut = (-shift).modulo(size.at_least(1));
        let parts = [ctx.slice(&rolled, axis, &cut, size - &cut, 1)?, ctx.slice(&rolled, axis, 0, cut, 1)?];
        rolled = ctx.concat(&parts, axis)?;
    }
    ctx.reshape(&rolled, x.shape())
}

#[tensorrt_converter("aten::diagonal")]
fn diagonal(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let (x, offset) = (args.tensor("self")?, args.dim("offset")?);
    let (rows, columns) = (args.axis("dim1", x)?, args.axis("dim2", x)?);
    let order: Vec<_> =
        (0..x.rank()).filter(|axis| ![rows, columns].contains(axis)).chain([rows, columns]).collect();
    let matrices = ctx.permute(x, &order)?;
    let flat = ctx.flatten(&matrices, x.rank() - 2..x.rank())?;
    let (row, column) = ((-&offset).at_least(0), offset.at_least(0));
    let length = (x.size(rows) - &row).at_most(x.size(columns) - &column).at_least(0);
    let positions = positions(ctx, &(row * x.size(columns) + column), &length, x.size(columns) + 1)?;
    ctx.gather(&flat, x.rank() - 2, &positions)
}

#[tensorrt_converter("aten::unfold")]
fn unfold(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let (axis, flat) = (args.axis("dimension", x)?, ctx.with_rank(x, 1)?);
    let windows = windows(ctx, &flat, axis, &args.dim("size")?, args.int("step")?, 1)?;
    let order: Vec<_> = (0..windows.rank()).filter(|&other| other != axis + 1).chain([axis + 1]).collect();
    let windows = ctx.permute(&windows, &order)?;
    ctx.reshape(&windows, &windows.shape()[flat.rank() - x.rank()..])
}

#[tensorrt_converter("aten::im2col")]
fn im2col(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let [size, stride, dilation, padding] =
        ["kernel_size", "stride", "dilation", "padding"].map(|name| args.ints_per_axis(name, 2));
    let (size, stride, dilation, c) = (size?, stride?, dilation?, x.axis(-3)?);
    let amounts: Vec<_> = padding?.into_iter().map(|amount| (amount.into(), amount.into())).collect();
    let mut patches = ctx.pad(x, &amounts, 0)?;
    for index in [1, 0] {
        patches = windows(ctx, &patches, c + 1 + index, &size[index].into(), stride[index], dilation[index])?;
    }
    let patches = ctx.permute(&patches, &(0..=c).chain([c + 2, c + 4, c + 1, c + 3]).collect::<Vec<_>>())?;
    let patches = ctx.flatten(&patches, c + 3..c + 5)?;
    ctx.flatten(&patches, c..c + 3)
}

/// `x` with `axis` replaced by two: the windows along it, and the elements of each.
fn windows(
    ctx: &mut Context,
    x: &Tensor,
    axis: usize,
    size: &Dim,
    step: i64,
    dilation: i64,
) -> Result<Tensor> {
    let (zero, span) = (Dim::from(0), (size - 1) * dilation + 1);
    ctx.require_at_least(&x.size(axis), &span)?;
    let starts = positions(ctx, &zero, &((x.size(axis) - span).floor_div(step) + 1), step)?;
    let (starts, offsets) = (ctx.along(&starts, 0, 2)?, positions(ctx, &zero, size, dilation)?);
    let indices = ctx.add(starts, offsets)?;
    ctx.gather(x, axis, &indices)
}

/// The axis, first element, length and step of a Python slice.
fn range(args: &Args, x: &Tensor) -> Result<(usize, Dim, Dim, i64)> {
    let (axis, step) = (args.axis("dim", x)?, args.int("step")?);
    ensure!(step > 0, "a slice's step must be positive");
    let size = x.size(axis);
    let bound = |name| {
        let given = args.optional(name, Args::dim)?;
        Ok(given.map(|at| from_either_end(&at.at_most(&size), &size).at_least(0)))
    };
    let (start, end): (Dim, Dim) =
        (bound("start")?.unwrap_or_default(), bound("end")?.unwrap_or(size.clone()));
    let length = (end - &start).at_least(0).ceil_div(step);
    Ok((axis, start, length, step))
}

/// A position in which a negative value counts from the end.
fn from_either_end(at: &Dim, size: &Dim) -> Dim {
    at + at.less_than(0) * size
}

fn positions(ctx: &mut Context, start: &Dim, length: &Dim, step: impl Into<Dim>) -> Result<Tensor> {
    let counting = ctx.iota(length)?;
    let offsets = ctx.mul(counting, step.into())?;
    ctx.add(offsets, start)
}

/// `x` with `part` in place of what it has from `start` on.
fn spliced(ctx: &mut Context, x: &Tensor, axis: usize, start: &Dim, part: &Tensor) -> Result<Tensor> {
    let end = start + part.size(axis);
    let (before, after) =
        (ctx.slice(x, axis, 0, start, 1)?, ctx.slice(x, axis, &end, x.size(axis) - &end, 1)?);
    let joined = ctx.concat(&[&before, part, &after], axis)?;
    ctx.reshape(&joined, x.shape())
}
