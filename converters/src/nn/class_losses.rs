//! Losses over a score for each class.

use tch2trt_network::converter::*;

use super::losses::apply_reduction;
use crate::formula::{float_formula, formula};
use crate::helpers::axes::{limit_pairs, positions_along, take_along, with_size};
use crate::helpers::formulas::log_softmax;
use crate::helpers::scan::inclusive_scan;

/// The value of `reduction` that asks for a mean.
const MEAN: i64 = 1;

#[tensorrt_converter("aten::nll_loss", "aten::nll_loss2d", "aten::nll_loss_nd")]
fn nll(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    ctx.in_f32(args.tensor("self")?, |ctx, log_p| nll_of_labels(ctx, args, log_p, 0.0))
}

#[tensorrt_converter("aten::cross_entropy_loss")]
fn cross_entropy(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let target = args.tensor("target")?;
    let smoothing = args.float("label_smoothing")?;
    ctx.in_f32(args.tensor("self")?, |ctx, x| {
        let axis = class_axis(x);
        let log_p = formula(ctx, [x], |[x]| log_softmax(x, axis))?;
        if !target.dtype().is_float() {
            return nll_of_labels(ctx, args, &log_p, smoothing);
        }
        args.ignore(&["ignore_index"]);
        let weights = class_weights(ctx, args, x)?;
        let losses = float_formula(ctx, [&log_p, target], |[log_p, probabilities]| {
            let probabilities =
                probabilities * (1.0 - smoothing) + probabilities.term(smoothing) / x.size(axis);
            -(log_p * probabilities * weights).sum(&[axis])
        })?;
        let losses = ctx.squeeze(&losses, &[axis])?;
        apply_reduction(ctx, args, &losses)
    })
}

/// The loss for a `target` of class numbers. Its mean is over the weights of those that are not ignored.
fn nll_of_labels(ctx: &mut Context, args: &Args, log_p: &Tensor, smoothing: f64) -> Result<Tensor> {
    let axis = class_axis(log_p);
    let weights = class_weights(ctx, args, log_p)?;
    let target = labels(ctx, args, log_p)?;
    let ignored = ctx.equal(&target, args.dim("ignore_index")?)?;
    let target = ctx.select(&ignored, 0, target)?;
    let own = take_along(ctx, log_p, axis, &target)?;
    let weight = take_along(ctx, &weights, axis, &target)?;
    let mean = args.int("reduction")? == MEAN;
    let all = (0..log_p.rank()).collect::<Vec<_>>();
    let losses = formula(ctx, [log_p, &own, &weight, &ignored], |[all_classes, own, weight, ignored]| {
        let mut loss = -own * weight;
        if smoothing > 0.0 {
            loss =
                loss * (1.0 - smoothing) - (all_classes * &weights).reduce(Reduce::Mean, &[axis]) * smoothing;
        }
        let loss = ignored.select(0, loss);
        if mean { loss.sum(&all) / ignored.select(0, weight).sum(&all) } else { loss }
    })?;
    let losses = ctx.squeeze(&losses, &[axis])?;
    apply_reduction(ctx, args, &losses)
}

#[tensorrt_converter("aten::multi_margin_loss")]
fn multi_margin(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = ctx.with_rank(args.tensor("self")?, 2)?;
    let squared = args.float("p")? == 2.0;
    let margin = args.float("margin")?;
    let target = labels(ctx, args, &x)?;
    let weights = class_weights(ctx, args, &x)?;
    let own = take_along(ctx, &x, 1, &target)?;
    let weight = take_along(ctx, &weights, 1, &target)?;
    let classes = positions_along(ctx, &x, 1)?;
    let losses = float_formula(ctx, [x, own], |[x, own]| {
        let excess = margin - own + x;
        let excess = (excess.gt(0) & !x.term(classes).eq(target)).select(excess, 0);
        if squared { excess.square() } else { excess }.reduce(Reduce::Mean, &[1]) * weight
    })?;
    let losses = ctx.reshape(&losses, args.tensor("target")?.shape())?;
    apply_reduction(ctx, args, &losses)
}

/// Each row of `target` lists a sample's classes, up to its first negative number.
#[tensorrt_converter("aten::multilabel_margin_loss")]
fn multilabel_margin(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let given = args.tensor("self")?;
    let x = ctx.with_rank(given, 2)?;
    let target = ctx.with_rank(args.tensor("target")?, 2)?;
    limit_pairs(&(x.count() * x.size(1)))?;
    let least = inclusive_scan(ctx, Reduce::Min, &target, 1)?;
    let index = ctx.max(&target, 0)?;
    let own = take_along(ctx, &x, 1, &index)?;
    let own = ctx.unsqueeze(&own, 2)?;
    let least = ctx.unsqueeze(&least, 2)?;
    let index = ctx.unsqueeze(&index, 2)?;
    let scores = ctx.unsqueeze(&x, 1)?;
    let classes = ctx.iota(x.size(1))?;
    let losses = float_formula(ctx, [scores, own], |[scores, own]| {
        let listed = own.term(least).gt(-1);
        let excess = 1.0 - own + scores;
        let is_label = (listed & own.term(index).eq(classes)).reduce(Reduce::Max, &[1]);
        (listed & !is_label & excess.gt(0)).select(excess, 0).sum(&[1, 2]) / x.size(1)
    })?;
    let losses = ctx.reshape(&losses, &given.shape()[..given.rank().saturating_sub(1)])?;
    apply_reduction(ctx, args, &losses)
}

fn class_axis(scores: &Tensor) -> usize {
    usize::from(scores.rank() > 1)
}

/// `target` with the shape of `scores`, but for size 1 along the classes.
fn labels(ctx: &mut Context, args: &Args, scores: &Tensor) -> Result<Tensor> {
    let target = ctx.cast(args.tensor("target")?, DType::I64)?;
    ensure!(scores.rank() > 0, "there is no axis of classes");
    ctx.reshape(&target, &with_size(scores.shape(), class_axis(scores), 1))
}

/// `weight`, or ones, along the classes of `scores`.
fn class_weights(ctx: &mut Context, args: &Args, scores: &Tensor) -> Result<Tensor> {
    let axis = class_axis(scores);
    let given = args.optional("weight", Args::operand)?;
    let weights = ctx.full(&[scores.size(axis)], given.unwrap_or(1.into()), DType::F32)?;
    ctx.along(&weights, axis, scores.rank())
}
