//! Joining tensors.

use tch2trt_network::converter::*;

use super::reshaping::at_least;
use crate::helpers::arguments::axis_among;

#[tensorrt_converter("aten::cat", "aten::concat", "aten::concatenate")]
fn cat(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    joined(ctx, args.tensors("tensors")?, args.int("dim")?)
}

#[tensorrt_converter("aten::hstack", "aten::vstack", "aten::row_stack", "aten::dstack", "aten::column_stack")]
fn stack_by_name(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let tensors = args.tensors("tensors")?;
    let (rank, dim) = match args.op() {
        "aten::hstack" => (1, i64::from(tensors.first().is_some_and(|first| first.rank() > 1))),
        "aten::column_stack" => (2, 1),
        "aten::dstack" => (3, 2),
        _ => (2, 0),
    };
    let widened = |x: &Tensor| match args.op() {
        "aten::column_stack" if x.rank() < 2 => ctx.along(x, 0, 2),
        _ => at_least(ctx, x, rank),
    };
    let parts = tensors.into_iter().map(widened).collect::<Result<Vec<_>>>()?;
    joined(ctx, parts.iter().collect(), dim)
}

fn joined(ctx: &mut Context, all: Vec<&Tensor>, dim: i64) -> Result<Tensor> {
    let dtype = all.iter().map(|x| x.dtype()).fold(DType::Bool, DType::promote);
    // PyTorch lets a tensor of shape [0] stand among tensors of any rank.
    let Some(&widest) = all.iter().max_by_key(|x| x.rank()) else { unsupported!("`tensors` is empty") };
    let parts: Vec<_> = all.into_iter().filter(|x| widest.rank() == 1 || *x.shape() != [0]).collect();
    let joined = ctx.concat(&parts, widest.axis(dim)?)?;
    ctx.cast(joined, dtype)
}

#[tensorrt_converter("aten::stack")]
fn stack(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let tensors = args.tensors("tensors")?;
    ensure!(!tensors.is_empty(), "there is nothing to stack");
    ctx.stack(&tensors, axis_among(args, "dim", tensors[0].rank() + 1)?)
}
