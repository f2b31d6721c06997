//! Losses that compare elements or embeddings.

use std::f64::consts::TAU;

use tch2trt_network::converter::*;

use crate::formula::{Term, float_formula, formula};
use crate::helpers::formulas::{log1p, norm_of, softplus, x_log_y};

/// Applies `reduction` to the losses of the single elements.
pub(super) fn apply_reduction(ctx: &mut Context, args: &Args, losses: &Tensor) -> Result<Tensor> {
    let op = match args.int("reduction")? {
        0 => return Ok(losses.clone()),
        1 => Reduce::Mean,
        2 => Reduce::Sum,
        other => unsupported!("`reduction` = {other} is not handled"),
    };
    let total = ctx.reduce(op, losses, &(0..losses.rank()).collect::<Vec<_>>())?;
    ctx.reshape(&total, &[])
}

/// The loss that is `each` of the named tensors' elements, times `weight` if there is one.
fn loss<const N: usize>(
    ctx: &mut Context,
    args: &Args,
    names: [&str; N],
    each: impl FnOnce([Term; N]) -> Term,
) -> Result<Tensor> {
    let tensors = names.iter().map(|name| args.tensor(name)).collect::<Result<Vec<_>>>()?;
    let weight = args.optional("weight", Args::tensor)?;
    let losses = float_formula(ctx, std::array::from_fn(|index| tensors[index]), |terms| {
        let loss = each(terms);
        weight.map_or(loss, |weight| loss * weight)
    })?;
    apply_reduction(ctx, args, &losses)
}

#[tensorrt_converter("aten::mse_loss")]
fn mse(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    loss(ctx, args, ["self", "target"], |[x, y]| (x - y).square())
}

#[tensorrt_converter("aten::l1_loss")]
fn l1(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    loss(ctx, args, ["self", "target"], |[x, y]| (x - y).abs())
}

#[tensorrt_converter("aten::smooth_l1_loss")]
fn smooth_l1(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let beta = args.float("beta")?;
    loss(ctx, args, ["self", "target"], |[x, y]| smooth_l1_of((x - y).abs(), beta))
}

#[tensorrt_converter("aten::huber_loss")]
fn huber(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let delta = args.float("delta")?;
    loss(ctx, args, ["self", "target"], |[x, y]| smooth_l1_of((x - y).abs(), delta) * delta)
}

/// The loss is quadratic below `beta`, and has slope 1 above it.
fn smooth_l1_of(error: Term, beta: f64) -> Term {
    error.lt(beta).select(error.square() / (2.0 * beta), error - beta / 2.0)
}

#[tensorrt_converter("aten::binary_cross_entropy")]
fn binary_cross_entropy(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    loss(ctx, args, ["self", "target"], |[p, y]| (y - 1) * log1p(-p).max(-100) - y * p.log().max(-100))
}

#[tensorrt_converter("aten::binary_cross_entropy_with_logits")]
fn binary_cross_entropy_with_logits(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let positive = args.optional("pos_weight", Args::tensor)?;
    loss(ctx, args, ["self", "target"], |[x, y]| {
        let negative_log_p = softplus(-x);
        (1.0 - y) * x
            + positive.map_or(negative_log_p, |weight| negative_log_p * ((x.term(weight) - 1) * y + 1))
    })
}

#[tensorrt_converter("aten::kl_div")]
fn kl_div(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let logarithmic = args.bool("log_target")?;
    loss(
        ctx,
        args,
        ["self", "target"],
        |[x, y]| if logarithmic { y.exp() * (y - x) } else { x_log_y(y, y) - y * x },
    )
}

#[tensorrt_converter("aten::poisson_nll_loss")]
fn poisson(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let logarithmic = args.bool("log_input")?;
    let full = args.bool("full")?;
    let eps = args.float("eps")?;
    loss(ctx, args, ["input", "target"], |[x, y]| {
        let loss = if logarithmic { x.exp() - y * x } else { x - y * (x + eps).log() };
        if full { loss + y.le(1).select(0, y * y.log() - y + (y * TAU).log() / 2) } else { loss }
    })
}

#[tensorrt_converter("aten::soft_margin_loss")]
fn soft_margin(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    loss(ctx, args, ["self", "target"], |[x, y]| log1p((-x * y).exp()))
}

#[tensorrt_converter("aten::hinge_embedding_loss")]
fn hinge_embedding(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let margin = args.float("margin")?;
    loss(ctx, args, ["self", "target"], |[x, y]| {
        y.eq(1).select(0, (margin - x).max(0)) + y.eq(-1).select(0, x)
    })
}

#[tensorrt_converter("aten::margin_ranking_loss")]
fn margin_ranking(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let margin = args.float("margin")?;
    loss(ctx, args, ["input1", "input2", "target"], |[a, b, y]| (margin - y * (a - b)).max(0))
}

#[tensorrt_converter("aten::cosine_embedding_loss")]
fn cosine_embedding(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let target = args.tensor("target")?;
    let margin = args.float("margin")?;
    let features = [target.rank()];
    let cosine = float_formula(ctx, [args.tensor("input1")?, args.tensor("input2")?], |[a, b]| {
        let [a_size, b_size] = [a, b].map(|x| x.square().sum(&features) + 1e-12);
        (a * b).sum(&features) / (a_size * b_size).sqrt()
    })?;
    let cosine = ctx.squeeze(&cosine, &features)?;
    let losses = formula(ctx, [&cosine, target], |[cosine, y]| {
        y.eq(1).select(1.0 - cosine, y.eq(-1).select((cosine - margin).max(0), 0))
    })?;
    apply_reduction(ctx, args, &losses)
}

#[tensorrt_converter("aten::triplet_margin_loss")]
fn triplet_margin(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let points = [args.tensor("anchor")?, args.tensor("positive")?, args.tensor("negative")?];
    let margin = args.float("margin")?;
    let p = args.float("p")?;
    let eps = args.float("eps")?;
    let swap = args.bool("swap")?;
    let features = [points[0].axis(-1)?];
    let losses = float_formula(ctx, points, |[anchor, positive, negative]| {
        let [near, far, across] = [(anchor, positive), (anchor, negative), (positive, negative)]
            .map(|(a, b)| norm_of(a - b + eps, p, &features));
        (margin + near - if swap { far.min(across) } else { far }).max(0)
    })?;
    let losses = ctx.squeeze(&losses, &features)?;
    apply_reduction(ctx, args, &losses)
}
