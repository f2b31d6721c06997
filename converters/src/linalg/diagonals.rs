//! Reading and writing the diagonals of matrices.

use tch2trt_network::converter::*;

use crate::helpers::arguments::{axis_among, name_among, tensor_among};
use crate::helpers::axes::{diagonal_offsets, flat, order_with_last, progression, unpermute};
use crate::helpers::reduce::accumulator_input;

#[tensorrt_converter("aten::diagonal", "aten::diagonal_copy", "aten::linalg_diagonal")]
fn diagonal(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = tensor_among(args, &["self", "A"])?;
    let matrices = ctx.permute(x, &matrices_last(args, x.rank())?)?;
    read_diagonal(ctx, &matrices, &args.dim("offset")?)
}

#[tensorrt_converter("aten::diagonal_scatter")]
fn diagonal_scatter(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let order = matrices_last(args, x.rank())?;
    let matrices = ctx.permute(x, &order)?;
    let values = ctx.cast(args.tensor("src")?, x.dtype())?;
    let written = write_diagonal(ctx, &matrices, &args.dim("offset")?, &values)?;
    unpermute(ctx, &written, &order)
}

#[tensorrt_converter("aten::diag_embed")]
fn diag_embed(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let matrices = embedded(ctx, x, &args.dim("offset")?)?;
    unpermute(ctx, &matrices, &matrices_last(args, x.rank() + 1)?)
}

#[tensorrt_converter("aten::diag", "aten::diagflat")]
fn diag(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let offset = args.dim(name_among(args, &["diagonal", "offset"]))?;
    if args.op() == "aten::diag" && x.rank() == 2 {
        return read_diagonal(ctx, x, &offset);
    }
    let values = flat(ctx, x)?;
    embedded(ctx, &values, &offset)
}

#[tensorrt_converter("aten::trace")]
fn trace(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = accumulator_input(ctx, args)?;
    ensure!(x.rank() == 2, "{} is no matrix", x.ty());
    let diagonal = read_diagonal(ctx, &x, &0.into())?;
    let sum = ctx.reduce(Reduce::Sum, &diagonal, &[0])?;
    ctx.reshape(&sum, &[])
}

#[tensorrt_converter("aten::block_diag")]
fn block_diag(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let blocks =
        args.tensors("tensors")?.into_iter().map(|x| ctx.with_rank(x, 2)).collect::<Result<Vec<_>>>()?;
    let width: Dim = blocks.iter().map(|block| block.size(1)).sum();
    let mut left: Dim = 0.into();
    let band = |block: &Tensor| {
        left = &left + block.size(1);
        ctx.pad(block, &[(&left - block.size(1), &width - &left)], 0)
    };
    let bands = blocks.iter().map(band).collect::<Result<Vec<_>>>()?;
    ctx.concat(&bands, 0)
}

/// The order of axes that ends in `dim1` and `dim2`.
fn matrices_last(args: &Args, rank: usize) -> Result<Vec<usize>> {
    Ok(order_with_last(&[axis_among(args, "dim1", rank)?, axis_among(args, "dim2", rank)?], rank))
}

pub(super) fn read_diagonal(ctx: &mut Context, matrices: &Tensor, offset: &Dim) -> Result<Tensor> {
    let first = matrices.axis(-2)?;
    let rows = matrices.size(first);
    let columns = matrices.size(first + 1);
    let row = (-offset).at_least(0);
    let column = offset.at_least(0);
    let length = (rows - &row).at_most(&columns - &column).at_least(0);
    let positions = progression(ctx, &(row * &columns + column), &length, columns + 1)?;
    let elements = ctx.flatten(matrices, first..first + 2)?;
    ctx.gather(&elements, first, &positions)
}

fn write_diagonal(ctx: &mut Context, matrices: &Tensor, offset: &Dim, values: &Tensor) -> Result<Tensor> {
    let first = matrices.axis(-2)?;
    let columns = matrices.size(first + 1);
    let length = values.size(first);
    let before = offset.at_least(0);
    if length == 0 {
        return Ok(matrices.clone());
    }
    let by_column = ctx.pad(values, &[(before.clone(), &columns - length - before)], 0)?;
    let row = ctx.unsqueeze(&by_column, first)?;
    let offsets = diagonal_offsets(ctx, &matrices.size(first), &columns)?;
    let on_diagonal = ctx.equal(offsets, offset)?;
    ctx.select(&on_diagonal, row, matrices)
}

/// Square matrices of zeros with the last axis of `values` on one diagonal.
fn embedded(ctx: &mut Context, values: &Tensor, offset: &Dim) -> Result<Tensor> {
    let values = ctx.with_rank(values, 1)?;
    let last = values.rank() - 1;
    let size = values.size(last) + offset.abs();
    let zeros = ctx.full(&[&values.shape()[..last], &[size.clone(), size]].concat(), 0, values.dtype())?;
    write_diagonal(ctx, &zeros, offset, &values)
}
