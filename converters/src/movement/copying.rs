//! Operators that keep a tensor's values: copies, casts, and what does nothing outside training.

use tch2trt_network::converter::*;

use crate::helpers::arguments::refuse_training;

#[tensorrt_converter(
    "aten::clone",
    "aten::contiguous",
    "aten::detach",
    "aten::alias",
    "aten::cpu",
    "aten::lift_fresh",
    "aten::positive",
    "aten::alias_copy",
    "aten::detach_copy",
    "aten::lift_fresh_copy",
    "aten::real",
    "aten::conj",
    "aten::conj_physical",
    "aten::resolve_conj",
    "aten::resolve_neg"
)]
fn identity(_: &mut Context, args: &Args) -> Result<Tensor> {
    args.tensor("self").cloned()
}

#[tensorrt_converter(
    "aten::dropout",
    "aten::feature_dropout",
    "aten::alpha_dropout",
    "aten::feature_alpha_dropout"
)]
fn dropout(_: &mut Context, args: &Args) -> Result<Tensor> {
    let p = args.float("p")?;
    let train = args.optional("train", Args::bool)?.unwrap_or(true);
    if train && p > 0.0 {
        return refuse_training("train");
    }
    args.tensor(if args.has("input") { "input" } else { "self" }).cloned()
}

#[tensorrt_converter("aten::native_dropout")]
fn native_dropout(ctx: &mut Context, args: &Args) -> Result<(Tensor, Tensor)> {
    let x = dropout(ctx, args)?;
    Ok((x.clone(), ctx.full(x.shape(), true, DType::Bool)?))
}

#[tensorrt_converter("aten::to", "aten::_to_copy", "aten::type_as")]
fn to(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    args.ignore(&["copy"]);
    let x = args.tensor("self")?;
    let like = args.optional("other", Args::tensor)?;
    ctx.cast(x, args.optional("dtype", Args::dtype)?.or(like.map(Tensor::dtype)).unwrap_or(x.dtype()))
}

#[tensorrt_converter("aten::copy")]
fn copy(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    broadcast_like(ctx, args.operand(if args.has("src") { "src" } else { "other" })?, args.tensor("self")?)
}

#[tensorrt_converter("aten::fill")]
fn fill(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    broadcast_like(ctx, args.operand("value")?, args.tensor("self")?)
}

#[tensorrt_converter("aten::zero")]
fn zero(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    broadcast_like(ctx, 0.into(), args.tensor("self")?)
}

/// What `target` holds after `target[...] = value`.
pub(super) fn broadcast_like(ctx: &mut Context, value: Operand, target: &Tensor) -> Result<Tensor> {
    match value {
        Operand::Tensor(value) if value.rank() > target.rank() => {
            let surplus: Vec<_> = (0..value.rank() - target.rank()).collect();
            let value = ctx.squeeze(&value, &surplus)?;
            ctx.full(target.shape(), value, target.dtype())
        }
        value => ctx.full(target.shape(), value, target.dtype()),
    }
}
