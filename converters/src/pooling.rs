//! Pooling, with fixed and adaptive windows.

use tch2trt_network::converter::*;

use crate::convolution::{spatially, widened};

#[tensorrt_converter("aten::max_pool1d", "aten::max_pool2d", "aten::max_pool3d")]
fn max_pool(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let (size, window) = window(args)?;
    spatially(ctx, args.tensor("self")?, axes(args), |ctx, x| {
        let window = trimmed(x, &size, window);
        if window.dilation.iter().all(|&step| step == 1) {
            return ctx.layer(Layer::Pooling { op: Pooling::Max, size, window }, &[x]);
        }
        // TensorRT's pooling has no dilation. A maximum can be taken one axis and one tap at a time.
        let mut x = ctx.pad(x, &amounts(&window.before, &window.after), f64::NEG_INFINITY)?;
        for (index, axis) in (2..x.rank()).enumerate() {
            let (stride, dilation) = (window.stride[index], window.dilation[index]);
            let length = (x.size(axis) - dilation * (size[index] - 1) - 1).floor_div(stride) + 1;
            ctx.require_at_least(&length, 1)?;
            let first = ctx.slice(&x, axis, 0, &length, stride)?;
            x = (1..size[index]).try_fold(first, |most, tap| {
                let next = ctx.slice(&x, axis, tap * dilation, &length, stride)?;
                ctx.max(most, next)
            })?;
        }
        Ok(x)
    })
}

#[tensorrt_converter("aten::avg_pool1d", "aten::avg_pool2d", "aten::avg_pool3d")]
fn avg_pool(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let (size, window) = window(args)?;
    let (count_padding, divisor) =
        (args.bool("count_include_pad")?, args.optional("divisor_override", Args::int)?);
    spatially(ctx, args.tensor("self")?, axes(args), |ctx, x| {
        let mut window = trimmed(x, &size, window);
        let (zeros, volume) = (vec![0; size.len()], size.iter().product::<i64>());
        // TensorRT counts padding only if it is symmetric, and what `ceil_mode` adds never counts.
        let explicit = match divisor {
            Some(_) => (window.before.clone(), window.after.clone()),
            None if count_padding && window.before != window.after => {
                (window.before.clone(), window.before.clone())
            }
            None => (zeros.clone(), zeros),
        };
        let x = ctx.pad(x, &amounts(&explicit.0, &explicit.1), 0)?;
        for (padding, done) in
            window.before.iter_mut().zip(explicit.0).chain(window.after.iter_mut().zip(explicit.1))
        {
            *padding -= done;
        }
        let op = Pooling::Average { count_padding: count_padding && window.before == window.after };
        let mean = ctx.layer(Layer::Pooling { op, size, window }, &[&x])?;
        divisor.map_or(Ok(mean.clone()), |divisor| ctx.mul(&mean, volume as f64 / divisor as f64))
    })
}

#[tensorrt_converter("aten::adaptive_avg_pool1d", "aten::adaptive_avg_pool2d", "aten::adaptive_avg_pool3d")]
fn adaptive_avg_pool(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    adaptive(ctx, args, Reduce::Mean, |ctx, x, axis, inside| {
        let weights = ctx.cast(inside, DType::F32)?;
        let counts = ctx.reduce(Reduce::Sum, &weights, &[1])?;
        let weights = ctx.div(weights, counts)?;
        let (weights, last) = (ctx.cast(weights, x.dtype())?, ctx.transpose(x, axis, x.rank() - 1)?);
        let pooled = ctx.linear(&last, &weights, None)?;
        ctx.transpose(&pooled, axis, x.rank() - 1)
    })
}

/// Only the values. A model that uses the indices is refused.
#[tensorrt_converter("aten::adaptive_max_pool1d", "aten::adaptive_max_pool2d", "aten::adaptive_max_pool3d")]
fn adaptive_max_pool(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    adaptive(ctx, args, Reduce::Max, |ctx, x, axis, inside| {
        let trailing = vec![Dim::from(1); x.rank() - axis - 1];
        let (inside, x) =
            (ctx.reshape(inside, &[inside.shape(), &trailing].concat())?, ctx.unsqueeze(x, axis)?);
        let masked = ctx.select(&inside, x, f64::NEG_INFINITY)?;
        let most = ctx.reduce(Reduce::Max, &masked, &[axis + 1])?;
        ctx.squeeze(&most, &[axis + 1])
    })
}

/// `uneven` pools one axis, given a matrix that says which inputs are inside each output's window.
fn adaptive(
    ctx: &mut Context,
    args: &Args,
    op: Reduce,
    uneven: fn(&mut Context, &Tensor, usize, &Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let (x, mut wanted) = (args.tensor("self")?, args.dims("output_size")?);
    wanted.resize(axes(args), wanted.first().cloned().unwrap_or_default());
    let first = x.axis(-(wanted.len() as i64))?;
    if wanted.iter().all(|size| *size == 1) {
        return ctx.reduce(op, x, &(first..x.rank()).collect::<Vec<_>>());
    }
    let divides = |(from, to): (&Dim, &Dim)| from.floor_div(to).constant().filter(|&size| to * size == *from);
    if let Some(mut size) = x.shape()[first..].iter().zip(&wanted).map(divides).collect::<Option<Vec<_>>>() {
        size.resize(size.len().max(2), 1);
        if size.iter().all(|&size| size == 1) {
            return Ok(x.clone());
        }
        let window = Window {
            stride: size.clone(),
            dilation: vec![1; size.len()],
            before: vec![0; size.len()],
            after: vec![0; size.len()],
        };
        let op = if op == Reduce::Max { Pooling::Max } else { Pooling::Average { count_padding: false } };
        return spatially(ctx, x, wanted.len(), |ctx, x| {
            ctx.layer(Layer::Pooling { op, size, window }, &[x])
        });
    }
    (first..).zip(&wanted).filter(|(axis, to)| x.size(*axis) != **to).try_fold(x.clone(), |x, (axis, to)| {
        // Input `j` is in window `i` when the intervals [j, j + 1) / from and [i, i + 1) / to overlap.
        let from = x.size(axis);
        let (outputs, inputs) = (ctx.iota(to)?, ctx.iota(&from)?);
        let outputs = ctx.along(&outputs, 0, 2)?;
        let (outputs, inputs) = (ctx.mul(outputs, &from)?, ctx.mul(inputs, to)?);
        let gap = ctx.sub(inputs, outputs)?;
        let (late_enough, early_enough) = (ctx.greater(&gap, -to)?, ctx.less(gap, from)?);
        let inside = ctx.and(late_enough, early_enough)?;
        uneven(ctx, &x, axis, &inside)
    })
}

fn axes(args: &Args) -> usize {
    ["1d", "2d"].iter().position(|suffix| args.op().ends_with(suffix)).map_or(3, |index| index + 1)
}

/// The kernel's size and its window. `ceil_mode` becomes padding at the end: as much as lets a last, partial
/// window in, provided that it starts inside the input.
fn window(args: &Args) -> Result<(Vec<i64>, Window)> {
    let axes = axes(args);
    let (mut size, before) = (args.ints_per_axis("kernel_size", axes)?, args.ints_per_axis("padding", axes)?);
    let stride =
        if args.ints("stride")?.is_empty() { size.clone() } else { args.ints_per_axis("stride", axes)? };
    let dilation = if args.has("dilation") { args.ints_per_axis("dilation", axes)? } else { vec![1; axes] };
    let ceiling = |axis: usize| (before[axis] + stride[axis] - 1).min(dilation[axis] * (size[axis] - 1));
    let after = if args.bool("ceil_mode")? { (0..axes).map(ceiling).collect() } else { before.clone() };
    size.resize(axes.max(2), 1);
    Ok((size, widened(Window { stride, dilation, before, after })))
}

/// Takes back the padding from `ceil_mode` that no window reaches.
fn trimmed(x: &Tensor, size: &[i64], mut window: Window) -> Window {
    for (index, after) in window.after.iter_mut().enumerate() {
        let (before, span) = (window.before[index], window.dilation[index] * (size[index] - 1) + 1);
        if let Some(unused) =
            (x.size(index + 2) + (before + *after - span)).modulo(window.stride[index]).constant()
        {
            *after = (*after - unused).max(before);
        }
    }
    window
}

fn amounts(before: &[i64], after: &[i64]) -> Vec<(Dim, Dim)> {
    before.iter().zip(after).map(|(&before, &after)| (before.into(), after.into())).collect()
}
