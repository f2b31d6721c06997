//! Pooling to a given size.

use tch2trt_network::converter::*;

use super::pooling_indices::window_argmax;
use super::windows::{pooled, with_spatial_layout};
use crate::formula::formula;
use crate::helpers::arguments::spatial_rank;
use crate::helpers::axes::{align_to_axis, iota_along};

#[tensorrt_converter(
    "aten::adaptive_avg_pool1d",
    "aten::adaptive_avg_pool2d",
    "aten::adaptive_avg_pool3d",
    "aten::_adaptive_avg_pool2d",
    "aten::_adaptive_avg_pool3d"
)]
fn adaptive_avg_pool(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let wanted = output_size(args)?;
    if !x.dtype().is_float() {
        unsupported!("`self` is {}, and must be floating-point", x.dtype());
    }
    if let Some(pooled) = uniform_pooling(ctx, x, &wanted, Reduce::Mean)? {
        return Ok(pooled);
    }
    let first = x.axis(-(wanted.len() as i64))?;
    ctx.in_f32(x, |ctx, x| {
        (first..).zip(&wanted).filter(|(axis, to)| x.size(*axis) != **to).try_fold(
            x.clone(),
            |x, (axis, to)| {
                let (taps, inside) = windows(ctx, &x.size(axis), to)?;
                let values = ctx.gather(&x, axis, &taps)?;
                let inside = align_to_axis(ctx, &inside, axis, x.rank() + 1)?;
                let inside = ctx.with_rank(&inside, values.rank())?;
                let mean = formula(ctx, [inside], |[inside]| {
                    inside.select(values, 0).sum(&[axis + 1]) / inside.count(&[axis + 1])
                })?;
                ctx.squeeze(&mean, &[axis + 1])
            },
        )
    })
}

#[tensorrt_converter("aten::adaptive_max_pool1d", "aten::adaptive_max_pool2d", "aten::adaptive_max_pool3d")]
fn adaptive_max_pool(ctx: &mut Context, args: &Args) -> Result<(Tensor, Tensor)> {
    let x = args.tensor("self")?;
    let wanted = output_size(args)?;
    let sizes = &x.shape()[x.axis(-(wanted.len() as i64))?..];
    let taps = sizes
        .iter()
        .zip(&wanted)
        .map(|(from, to)| Ok(windows(ctx, from, to)?.0))
        .collect::<Result<Vec<_>>>()?;
    let (values, indices) = window_argmax(ctx, x, &taps)?;
    Ok((uniform_pooling(ctx, x, &wanted, Reduce::Max)?.unwrap_or(values), indices))
}

fn output_size(args: &Args) -> Result<Vec<Dim>> {
    let mut wanted = args.dims("output_size")?;
    wanted.resize(spatial_rank(args), wanted.first().cloned().unwrap_or_default());
    Ok(wanted)
}

/// The result from one of TensorRT's own layers, if the windows tile the input.
fn uniform_pooling(ctx: &mut Context, x: &Tensor, wanted: &[Dim], op: Reduce) -> Result<Option<Tensor>> {
    let first = x.axis(-(wanted.len() as i64))?;
    if wanted.iter().all(|size| *size == 1) {
        return ctx.reduce(op, x, &(first..x.rank()).collect::<Vec<_>>()).map(Some);
    }
    let divides = |(from, to): (&Dim, &Dim)| from.exact_div(to)?.constant();
    let Some(mut size) = x.shape()[first..].iter().zip(wanted).map(divides).collect::<Option<Vec<_>>>()
    else {
        return Ok(None);
    };
    size.resize(size.len().max(2), 1);
    if size.iter().all(|&size| size == 1) {
        return Ok(Some(x.clone()));
    }
    let none = vec![0; size.len()];
    let window =
        Window { stride: size.clone(), dilation: vec![1; size.len()], before: none.clone(), after: none };
    let op = if op == Reduce::Max { Pooling::Max } else { Pooling::Average { count_padding: false } };
    with_spatial_layout(ctx, x, wanted.len(), |ctx, x| pooled(ctx, x, op, size, window)).map(Some)
}

/// A row of input positions for each output, and which of them belong to its window. A window that is shorter
/// than the row repeats its last position.
fn windows(ctx: &mut Context, from: &Dim, to: &Dim) -> Result<(Tensor, Tensor)> {
    ctx.require_at_least(to, 1)?;
    let outputs = iota_along(ctx, to, 0, 2)?;
    let steps = ctx.iota(from.ceil_div(to) + 1)?;
    let positions = formula(ctx, [&outputs], |[i]| (i * from).floor_div(to) + steps)?;
    let last = formula(ctx, [&outputs], |[i]| ((i + 1) * from - 1).floor_div(to))?;
    let taps = ctx.min(&positions, last)?;
    Ok((taps.clone(), ctx.equal(taps, positions)?))
}
