//! Keeping padding out of each layer's real results.

use tch2trt_network::converter::Context;
use tch2trt_network::layer::{Binary, Reduce};
use tch2trt_network::{DType, Dim, Layer, Network, Node, Scalar, Tensor};

use super::capacity::{capacities, capacity, fit, is_padded, refuse, with_size};
use super::counts::Counts;
use super::movement::{concat, reshape, slice};
use super::sequences;
use crate::passes::rewrite::{Built, copy};

/// The node's outputs, with any amount of padding.
pub(super) fn pad(
    counts: &mut Counts,
    new: &mut Network,
    node: &Node,
    inputs: &[Tensor],
) -> Built<Vec<Tensor>> {
    // The first input of a loop's end comes from its start, whose last outputs are the states.
    let states = inputs.first().and_then(|first| new.producer(first)).map(|start| start.outputs.clone());
    let ctx = &mut Context::new(new);
    let real = |index: usize| node.inputs[index].shape();
    let result = node.outputs[0].shape();
    let only_batch =
        node.inputs.iter().chain(&node.outputs).all(|x| !is_padded(x.shape().get(1..).unwrap_or_default()));
    let inputs = match (&node.layer, inputs) {
        (Layer::Iota { length }, _) => return Ok(vec![ctx.iota(capacity(length))?]),
        (Layer::Reshape(shape), [x]) => return Ok(vec![reshape(counts, ctx, x, real(0), shape)?]),
        (Layer::Slice { .. }, _) => return Ok(vec![slice(counts, ctx, node, inputs)?]),
        (Layer::Concat { axis }, _) => return Ok(vec![concat(counts, ctx, node, inputs, *axis)?]),
        (Layer::ScatterElements { axis }, _) => return Ok(vec![scatter(counts, ctx, node, inputs, *axis)?]),
        (Layer::TopK { largest, k, axis }, [x]) => {
            return top_k(counts, ctx, x, real(0), *largest, k, *axis);
        }
        (Layer::Reduce { op, axes }, [x]) => return Ok(vec![reduce(counts, ctx, x, real(0), *op, axes)?]),
        (Layer::Resize { shape, mode, coordinates }, [x]) if only_batch && shape[0] == real(0)[0] => {
            return new.add(
                Layer::Resize { shape: capacities(shape), mode: *mode, coordinates: *coordinates },
                &[x],
            );
        }
        (Layer::Cast(_) | Layer::Activation(_) | Layer::Unary(_) | Layer::Transpose(_) | Layer::While, _) => {
            inputs.to_vec()
        }
        (Layer::Loop { trips, scans }, _)
            if !trips.depends_on_data()
                && scans.iter().enumerate().all(|(at, along)| !real(at)[along.axis].depends_on_data()) =>
        {
            inputs.to_vec()
        }
        (Layer::Binary(Binary::Div | Binary::FloorDiv), [a, b]) if !a.dtype().is_float() => {
            let mut both = aligned(ctx, node, inputs, 0..a.rank())?;
            both[1] = counts.masked(ctx, &both[1], real(1), 0..b.rank(), 1)?;
            both
        }
        (Layer::Binary(_) | Layer::Select | Layer::ParametricRelu, _) => {
            aligned(ctx, node, inputs, 0..result.len())?
        }
        (Layer::CumulativeSum { axis }, [x]) => vec![counts.masked(ctx, x, real(0), [*axis], 0)?],
        (Layer::Softmax { axis }, [x]) => {
            vec![counts.masked(ctx, x, real(0), [*axis], f64::NEG_INFINITY)?]
        }
        (Layer::Normalization { first_axis, .. }, _) if !is_padded(&real(0)[*first_axis..]) => {
            inputs.to_vec()
        }
        (Layer::Convolution { .. } | Layer::Deconvolution { .. } | Layer::Pooling { .. }, _)
            if only_batch =>
        {
            inputs.to_vec()
        }
        (Layer::Convolution { window, .. } | Layer::Deconvolution { window, .. }, [x, kernel, ..])
            if !is_padded(&real(0)[1..2]) =>
        {
            let x = sequences::for_window(counts, ctx, x, real(0), &kernel.shape()[2..], window, 0.0)?;
            [&[x], &inputs[1..]].concat()
        }
        (Layer::Pooling { .. }, [x]) => return Ok(vec![sequences::pool(counts, ctx, node, x)?]),
        (Layer::Normalization { .. }, _) => {
            return Ok(vec![sequences::normalize(counts, ctx, node, inputs)?]);
        }
        (Layer::Attention { .. }, _) if only_batch => aligned(ctx, node, inputs, 0..1)?,
        (Layer::Attention { .. }, _) => return Ok(vec![sequences::attend(counts, ctx, node, inputs)?]),
        (Layer::GridSample { .. }, [_, grid]) if !is_padded(&real(0)[1..]) => {
            let mut both = aligned(ctx, node, inputs, 0..1)?;
            both[1] = counts.masked(ctx, &both[1], real(1), 0..grid.rank(), 0)?;
            both
        }
        (Layer::MatMul { transpose_b }, [a, _]) => {
            let last = a.rank() - 1;
            let mut both = aligned(ctx, node, inputs, 0..a.rank() - 2)?;
            for (at, inner) in [last, last - usize::from(!transpose_b)].into_iter().enumerate() {
                let x = with_size(ctx, &both[at], inner, a.size(last))?;
                both[at] = counts.masked(ctx, &x, real(at), [inner], 0)?;
            }
            both
        }
        (Layer::Gather { .. }, [data, at]) => {
            vec![data.clone(), counts.masked(ctx, at, real(1), 0..at.rank(), 0)?]
        }
        (Layer::GatherElements { axis }, [data, at]) => {
            let mut shape = at.shape().to_vec();
            shape[*axis] = data.size(*axis);
            vec![fit(ctx, data, &shape)?, counts.masked(ctx, at, real(1), 0..at.rank(), 0)?]
        }
        (Layer::LoopEnd { stacks }, _) => {
            // The first input of a loop's end comes from its start, whose last outputs are the states.
            let states = states.unwrap_or_default();
            let mut all = inputs.to_vec();
            let next = all[1..inputs.len() - stacks.len()].iter_mut();
            for (x, state) in next.rev().zip(states.iter().rev()) {
                *x = fit(ctx, x, state.shape())?;
            }
            all
        }
        (Layer::Conditional, [condition, results @ ..]) => {
            let fitted = results
                .iter()
                .zip(node.outputs.iter().cycle())
                .map(|(x, old)| fit(ctx, x, &capacities(old.shape())));
            std::iter::once(Ok(condition.clone())).chain(fitted).collect::<Built<_>>()?
        }
        _ => return refuse(),
    };
    copy(new, node, &inputs)
}

fn reduce(
    counts: &mut Counts,
    ctx: &mut Context,
    x: &Tensor,
    shape: &[Dim],
    op: Reduce,
    axes: &[usize],
) -> Built<Tensor> {
    let neutral = match op {
        Reduce::Max | Reduce::Min => extremes(x.dtype(), op == Reduce::Max)[0],
        _ => i64::from(op == Reduce::Prod).into(),
    };
    let x = counts.masked(ctx, x, shape, axes.iter().copied(), neutral)?;
    let count = axes.iter().map(|&axis| &shape[axis]).product::<Dim>();
    if op != Reduce::Mean || !count.depends_on_data() {
        return ctx.reduce(op, &x, axes);
    }
    let sum = ctx.reduce(Reduce::Sum, &x, axes)?;
    let count = counts.size(ctx, &count)?;
    ctx.div(sum, count)
}

fn top_k(
    counts: &mut Counts,
    ctx: &mut Context,
    x: &Tensor,
    shape: &[Dim],
    largest: bool,
    k: &Dim,
    axis: usize,
) -> Built<Vec<Tensor>> {
    let k = capacity(k);
    let x = with_size(ctx, x, axis, x.size(axis).at_least(&k))?;
    // Ties may go either way, so the padding must lose even to the worst real value.
    let [worst, next] = extremes(x.dtype(), largest);
    let next = ctx.cast(next, x.dtype())?;
    let keys = ctx.binary(if largest { Binary::Max } else { Binary::Min }, &x, next)?;
    let keys = counts.masked(ctx, &keys, shape, [axis], worst)?;
    let (_, indices) = ctx.top_k(&keys, k, axis, largest)?;
    Ok(vec![ctx.layer(Layer::GatherElements { axis }, &[&x, &indices])?, indices])
}

/// What the padding would write goes to one more element along `axis`, which is then dropped.
fn scatter(
    counts: &mut Counts,
    ctx: &mut Context,
    node: &Node,
    inputs: &[Tensor],
    axis: usize,
) -> Built<Tensor> {
    let data = &inputs[0];
    let at = &inputs[1];
    let mut roomy: Vec<_> = data.shape().iter().zip(at.shape()).map(|(a, b)| a.at_least(b)).collect();
    roomy[axis] = data.size(axis) + 1;
    let at = counts.masked(ctx, at, node.inputs[1].shape(), 0..at.rank(), data.size(axis))?;
    let data = fit(ctx, data, &roomy)?;
    let updates = fit(ctx, &inputs[2], at.shape())?;
    ctx.scatter(&data, axis, &at, &updates)
}

/// The inputs with the output's capacity along each of `axes` on which they do not broadcast.
fn aligned(
    ctx: &mut Context,
    node: &Node,
    inputs: &[Tensor],
    axes: std::ops::Range<usize>,
) -> Built<Vec<Tensor>> {
    let one = |(old, x): (&Tensor, &Tensor)| {
        let size = |axis| {
            if axes.contains(&axis) && old.size(axis) != 1 {
                capacity(&node.outputs[0].size(axis))
            } else {
                x.size(axis)
            }
        };
        fit(ctx, x, &(0..x.rank()).map(size).collect::<Vec<_>>())
    };
    node.inputs.iter().zip(inputs).map(one).collect()
}

/// The lowest value of a type and the one next to it, or else the highest.
fn extremes(dtype: DType, lowest: bool) -> [Scalar; 2] {
    let (low, high) = match dtype {
        DType::U8 => (0, 255),
        DType::I8 => (-128, 127),
        DType::I32 => (i32::MIN.into(), i32::MAX.into()),
        DType::I64 => (i64::MIN, i64::MAX),
        float => {
            let finite = match float {
                DType::F16 => 65504.0,
                DType::BF16 => 3.389_531_389_251_535_5e38,
                _ => f32::MAX.into(),
            };
            return [f64::INFINITY, finite].map(|value| if lowest { -value } else { value }.into());
        }
    };
    if lowest { [low, low + 1] } else { [high, high - 1] }.map(Scalar::from)
}
