//! Moving the real elements of padded tensors. Where the positions depend on a count, that takes a gather.

use tch2trt_network::converter::Context;
use tch2trt_network::formula::formula;
use tch2trt_network::layer::Outside;
use tch2trt_network::{Dim, Layer, Node, Tensor};

use super::capacity::{capacities, capacity, clamp, fit, is_padded, refuse, with_size};
use super::counts::Counts;
use crate::passes::rewrite::Built;

/// Only the axes between those that stay are merged, closed up, spread out and split again.
pub(super) fn reshape(
    counts: &mut Counts,
    ctx: &mut Context,
    x: &Tensor,
    from: &[Dim],
    to: &[Dim],
) -> Built<Tensor> {
    let start = from.iter().zip(to).take_while(|(a, b)| a == b).count();
    let kept = from[start..].iter().rev().zip(to[start..].iter().rev()).take_while(|(a, b)| a == b).count();
    let end = from.len() - kept;
    let middle = &to[start..to.len() - kept];
    let held = &x.shape()[start..end];
    let wanted = capacities(middle);
    let has_gaps = |shape: &[Dim]| shape.iter().filter(|size| **size != 1).skip(1).any(Dim::depends_on_data);
    let mut flat = ctx.flatten(x, start..end)?;
    if has_gaps(&from[start..end]) {
        let sources = positions(counts, ctx, &flat.size(start), &from[start..end], held)?;
        flat = gather(ctx, &flat, start, &sources)?;
    }
    flat = if has_gaps(middle) {
        let sources = positions(counts, ctx, &wanted.iter().product(), &wanted, middle)?;
        gather(ctx, &flat, start, &sources)?
    } else {
        with_size(ctx, &flat, start, wanted.iter().product())?
    };
    ctx.reshape_axes(&flat, start..start + 1, &wanted)
}

/// For each of `count` row-major positions in the shape `from`, the position of the same index in `to`.
fn positions(counts: &mut Counts, ctx: &mut Context, count: &Dim, from: &[Dim], to: &[Dim]) -> Built<Tensor> {
    let mut rest = ctx.iota(count)?;
    let mut position = ctx.iota(1)?;
    let mut stride = Dim::from(1);
    for (from, to) in from.iter().zip(to).rev() {
        let size = counts.size(ctx, &from.at_least(1))?;
        let step = counts.size(ctx, &stride)?;
        let outer = ctx.floor_div(&rest, &size)?;
        let index = ctx.mul(&outer, size).and_then(|whole| ctx.sub(rest, whole))?;
        position = ctx.mul(index, step).and_then(|offset| ctx.add(position, offset))?;
        rest = outer;
        stride = stride * to;
    }
    Ok(position)
}

pub(super) fn slice(counts: &mut Counts, ctx: &mut Context, node: &Node, inputs: &[Tensor]) -> Built<Tensor> {
    let Layer::Slice { start, size, stride, outside } = &node.layer else { return refuse() };
    let mut x = inputs[0].clone();
    for (axis, length) in node.inputs[0].shape().iter().enumerate() {
        let first = &start[axis];
        let wanted = capacity(&size[axis]);
        let step = stride[axis];
        if *first == 0 && step == 1 && size[axis] == *length {
            continue;
        }
        let sliced = |ctx: &mut Context, x: &Tensor| {
            let mut start = vec![0.into(); x.rank()];
            let mut size = x.shape().to_vec();
            let mut stride = vec![1; x.rank()];
            start[axis] = first.clone();
            size[axis] = wanted.clone();
            stride[axis] = step;
            let operands: Vec<_> = [x].into_iter().chain(&inputs[1..]).collect();
            ctx.layer(Layer::Slice { start, size, stride, outside: *outside }, &operands)
        };
        if !is_padded(&[first.clone(), size[axis].clone(), length.clone()]) {
            x = sliced(ctx, &x)?;
        } else if let (Some(Outside::Fill), [_, fill]) = (outside, inputs)
            && !first.depends_on_data()
            && step == 1
        {
            // The steps of a scan must stay slices. TensorRT-RTX makes one kernel of any chain of gathers, and
            // that kernel doubles with each step.
            x = with_size(ctx, &x, axis, x.size(axis).at_least(1))?;
            if (first + &size[axis] - length).bounds().1 > 0 {
                x = counts.masked(ctx, &x, node.inputs[0].shape(), [axis], fill)?;
            }
            x = sliced(ctx, &x)?;
        } else if outside.is_none() && !first.depends_on_data() && step >= 0 {
            let needed = first + (&wanted - 1) * step + 1;
            x = with_size(ctx, &x, axis, x.size(axis).at_least(needed))?;
            x = ctx.slice(&x, axis, first, wanted, step)?;
        } else {
            let steps = ctx.iota(wanted)?;
            let first = counts.size(ctx, first)?;
            let sources = ctx.mul(steps, step).and_then(|offsets| ctx.add(offsets, first))?;
            let last = counts.size(ctx, &(length - 1))?;
            let folded = match outside {
                Some(Outside::Reflect) => {
                    formula(ctx, [&last, &sources], |[last, at]| last - (last - at.abs()).abs())?
                }
                Some(Outside::Wrap) => {
                    formula(ctx, [&last, &sources], |[last, at]| at.modulo((last + 1).max(1)))?
                }
                _ => sources.clone(),
            };
            let within = clamp(ctx, &folded, &last)?;
            x = with_size(ctx, &x, axis, x.size(axis).at_least(1))
                .and_then(|x| ctx.gather(&x, axis, &within))?;
            if let (Some(Outside::Fill), [_, fill]) = (outside, inputs) {
                let before = ctx.less(&sources, 0)?;
                let after = ctx.greater(&sources, last)?;
                let is_outside =
                    ctx.or(before, after).and_then(|either| ctx.along(&either, axis, x.rank()))?;
                x = ctx.select(&is_outside, fill, x)?;
            }
        }
    }
    Ok(x)
}

pub(super) fn concat(
    counts: &mut Counts,
    ctx: &mut Context,
    node: &Node,
    inputs: &[Tensor],
    axis: usize,
) -> Built<Tensor> {
    let mut shape = capacities(node.outputs[0].shape());
    let mut sources = ctx.iota(&shape[axis])?;
    let positions = sources.clone();
    let mut end = Dim::from(0);
    let mut parts = Vec::new();
    for (old, x) in node.inputs.iter().zip(inputs) {
        shape[axis] = x.size(axis);
        parts.push(fit(ctx, x, &shape)?);
        end = end + old.size(axis);
        // Every position after this part skips its padding.
        if old.size(axis).depends_on_data() && parts.len() < inputs.len() {
            let end = counts.size(ctx, &end)?;
            let gap = counts.size(ctx, &(x.size(axis) - old.size(axis)))?;
            let skipped = ctx.less(&positions, end).and_then(|before| ctx.select(&before, 0, gap))?;
            sources = ctx.add(sources, skipped)?;
        }
    }
    let joined = ctx.concat(&parts, axis)?;
    if sources == positions { Ok(joined) } else { gather(ctx, &joined, axis, &sources) }
}

/// A gather that stays within bounds, since the positions that fill the padding may be anywhere.
fn gather(ctx: &mut Context, x: &Tensor, axis: usize, sources: &Tensor) -> Built<Tensor> {
    clamp(ctx, sources, x.size(axis) - 1).and_then(|sources| ctx.gather(x, axis, &sources))
}
