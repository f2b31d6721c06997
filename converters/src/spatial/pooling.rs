//! Pooling, with windows of a given size.

use tch2trt_network::converter::*;

use super::windows::{at_least_2d, padding_amounts, pooled, with_spatial_layout};
use crate::helpers::arguments::spatial_rank;

#[tensorrt_converter("aten::max_pool1d", "aten::max_pool2d", "aten::max_pool3d")]
pub(super) fn max_pool(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let (size, window) = window(args)?;
    with_spatial_layout(ctx, args.tensor("self")?, spatial_rank(args), |ctx, x| {
        let window = trimmed(x, &size, window);
        pooled(ctx, x, Pooling::Max, size, window)
    })
}

#[tensorrt_converter("aten::avg_pool1d", "aten::avg_pool2d", "aten::avg_pool3d")]
fn avg_pool(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let (size, window) = window(args)?;
    let count_padding = args.bool("count_include_pad")?;
    let divisor = args.optional("divisor_override", Args::int)?;
    with_spatial_layout(ctx, args.tensor("self")?, spatial_rank(args), |ctx, x| {
        let mut window = trimmed(x, &size, window);
        let zeros = vec![0; size.len()];
        let volume = size.iter().product::<i64>();
        // TensorRT counts padding only if it is symmetric, and what `ceil_mode` adds never counts.
        let explicit = match divisor {
            Some(_) => (window.before.clone(), window.after.clone()),
            None if count_padding && window.before != window.after => {
                (window.before.clone(), window.before.clone())
            }
            None => (zeros.clone(), zeros),
        };
        let x = ctx.pad(x, &padding_amounts(&explicit.0, &explicit.1), 0)?;
        for (padding, done) in
            window.before.iter_mut().zip(explicit.0).chain(window.after.iter_mut().zip(explicit.1))
        {
            *padding -= done;
        }
        let op = Pooling::Average { count_padding: count_padding && window.before == window.after };
        let mean = pooled(ctx, &x, op, size, window)?;
        divisor.map_or(Ok(mean.clone()), |divisor| ctx.mul(&mean, volume as f64 / divisor as f64))
    })
}

/// The kernel's size and its window. `ceil_mode` becomes padding at the end: as much as lets a last, partial
/// window in, provided that it starts inside the input.
pub(super) fn window(args: &Args) -> Result<(Vec<i64>, Window)> {
    let axes = spatial_rank(args);
    let mut size = args.ints_per_axis("kernel_size", axes)?;
    let before = args.ints_per_axis("padding", axes)?;
    let stride =
        if args.ints("stride")?.is_empty() { size.clone() } else { args.ints_per_axis("stride", axes)? };
    let dilation = if args.has("dilation") { args.ints_per_axis("dilation", axes)? } else { vec![1; axes] };
    let ceiling = |axis: usize| (before[axis] + stride[axis] - 1).min(dilation[axis] * (size[axis] - 1));
    let after = if args.bool("ceil_mode")? { (0..axes).map(ceiling).collect() } else { before.clone() };
    size.resize(axes.max(2), 1);
    Ok((size, at_least_2d(Window { stride, dilation, before, after })))
}

/// Takes back the padding from `ceil_mode` that no window reaches.
fn trimmed(x: &Tensor, size: &[i64], mut window: Window) -> Window {
    for (index, after) in window.after.iter_mut().enumerate() {
        let before = window.before[index];
        let span = window.dilation[index] * (size[index] - 1) + 1;
        if let Some(unused) =
            (x.size(index + 2) + (before + *after - span)).modulo(window.stride[index]).constant()
        {
            *after = (*after - unused).max(before);
        }
    }
    window
}
