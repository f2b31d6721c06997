//! Layers that mix neighbours along a padded axis, as speech synthesis does along its predicted frames.

use tch2trt_network::converter::Context;
use tch2trt_network::formula::formula;
use tch2trt_network::layer::{Pooling, Window};
use tch2trt_network::{DType, Dim, Layer, Node, Tensor};

use super::capacity::{capacities, fit, refuse, with_size};
use super::counts::Counts;
use crate::passes::rewrite::Built;

/// `x` as a window must find it: with `outside` in its padding, and no shorter than the window.
pub(super) fn for_window(
    counts: &mut Counts,
    ctx: &mut Context,
    x: &Tensor,
    shape: &[Dim],
    taps: &[Dim],
    window: &Window,
    outside: f64,
) -> Built<Tensor> {
    let mut x = x.clone();
    for (index, axis) in (2..x.rank()).enumerate().filter(|(_, axis)| shape[*axis].depends_on_data()) {
        let span = (&taps[index] - 1) * window.dilation[index] + 1;
        x = with_size(ctx, &x, axis, x.size(axis).at_least(span))?;
    }
    counts.masked(ctx, &x, shape, 2..x.rank(), outside)
}

pub(super) fn pool(counts: &mut Counts, ctx: &mut Context, node: &Node, x: &Tensor) -> Built<Tensor> {
    let Layer::Pooling { op, size, window } = &node.layer else { return refuse() };
    let shape = node.inputs[0].shape();
    let taps: Vec<_> = size.iter().copied().map(Dim::from).collect();
    let mut pooled = |ctx: &mut Context, x: &Tensor, outside| {
        let x = for_window(counts, ctx, x, shape, &taps, window, outside)?;
        ctx.layer(node.layer.clone(), &[&x])
    };
    match op {
        Pooling::Max => pooled(ctx, x, f64::NEG_INFINITY),
        Pooling::Average { count_padding: false } if window.after.iter().any(|after| *after > 0) => {
            // The layer counts the padding as elements, so its mean is divided by the share that is real.
            let ones = ctx.full(&[&[1.into(), 1.into()], &x.shape()[2..]].concat(), 1, x.dtype())?;
            let real_share = pooled(ctx, &ones, 0.0)?;
            pooled(ctx, x, 0.0).and_then(|means| ctx.div(means, real_share))
        }
        _ => pooled(ctx, x, 0.0),
    }
}

/// A normalisation written out, with sums that leave out the padding.
pub(super) fn normalize(
    counts: &mut Counts,
    ctx: &mut Context,
    node: &Node,
    inputs: &[Tensor],
) -> Built<Tensor> {
    let (Layer::Normalization { first_axis, epsilon }, [x, scale, bias]) = (&node.layer, inputs) else {
        return refuse();
    };
    let shape = node.inputs[0].shape();
    let axes: Vec<_> = (*first_axis..x.rank()).collect();
    let count = counts.size(ctx, &shape[*first_axis..].iter().product::<Dim>().at_least(1))?;
    let wide = ctx.cast(x, DType::F32)?;
    let values = counts.masked(ctx, &wide, shape, axes.clone(), 0)?;
    let deviations = formula(ctx, [&values], |[x]| x - x.sum(&axes) / &count)?;
    let deviations = counts.masked(ctx, &deviations, shape, axes.clone(), 0)?;
    formula(ctx, [&deviations, scale, bias], |[deviation, scale, bias]| {
        let variance = deviation.square().sum(&axes) / &count;
        (deviation / (variance + *epsilon).sqrt()).cast(x.dtype()) * scale + bias
    })
}

/// Attention in which no real query attends to a key in the padding.
pub(super) fn attend(
    counts: &mut Counts,
    ctx: &mut Context,
    node: &Node,
    inputs: &[Tensor],
) -> Built<Tensor> {
    let Layer::Attention { causal } = node.layer else { return refuse() };
    let key_shape = node.inputs[1].shape();
    let query = fit(ctx, &inputs[0], &capacities(node.outputs[0].shape()))?;
    let mut held = capacities(key_shape);
    held[0] = query.size(0);
    let mut operands = vec![query.clone()];
    for x in &inputs[1..3] {
        let x = fit(ctx, x, &held)?;
        operands.push(counts.masked(ctx, &x, key_shape, [2], 0)?);
    }
    let scores = [query.size(0), query.size(1), query.size(2), held[2].clone()];
    let mask = match inputs.get(3) {
        Some(mask) => {
            let size =
                |axis: usize| if axis < 2 && mask.size(axis) == 1 { 1.into() } else { scores[axis].clone() };
            fit(ctx, mask, &(0..4).map(size).collect::<Vec<_>>())?
        }
        None => {
            let queries = ctx.iota(&scores[2]).and_then(|queries| ctx.along(&queries, 2, 4))?;
            let keys = ctx.iota(&scores[3])?;
            let reach = if causal { 0 } else { scores[3].bounds().1 };
            formula(ctx, [queries, keys], |[query, key]| key.le(query + reach))?
        }
    };
    let hidden = if mask.dtype() == DType::Bool { 0.0 } else { f64::NEG_INFINITY };
    let real = [&mask.shape()[..3], &key_shape[2..3]].concat();
    operands.push(counts.masked(ctx, &mask, &real, [3], hidden)?);
    ctx.layer(Layer::Attention { causal: false }, &operands.iter().collect::<Vec<_>>())
}
