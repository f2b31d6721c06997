//! Where each window's maximum is, and putting maxima back there.

use tch2trt_network::converter::*;

use super::pooling::{max_pool, window};
use crate::formula::formula;
use crate::helpers::arguments::spatial_rank;
use crate::helpers::axes::iota_along;

#[tensorrt_converter(
    "aten::max_pool1d_with_indices",
    "aten::max_pool2d_with_indices",
    "aten::max_pool3d_with_indices"
)]
fn max_pool_with_indices(ctx: &mut Context, args: &Args) -> Result<(Tensor, Tensor)> {
    let x = args.tensor("self")?;
    let values = max_pool(ctx, args)?;
    let (size, window) = window(args)?;
    let taps = |(index, axis): (usize, usize)| {
        let length = x.size(axis);
        let dilation = window.dilation[index];
        let inputs = [iota_along(ctx, values.size(axis), 0, 2)?, ctx.iota(size[index])?];
        formula(ctx, inputs, |[output, tap]| {
            let start = output * window.stride[index] - window.before[index];
            // A tap in the padding reads the window's first element instead.
            let at = start + tap * dilation;
            let first = start.max(start.modulo(dilation));
            at.lt(&length).select(at.max(first), first).min(&length - 1)
        })
    };
    let taps = (x.rank() - spatial_rank(args)..x.rank()).enumerate().map(taps).collect::<Result<Vec<_>>>()?;
    let (_, indices) = window_argmax(ctx, x, &taps)?;
    Ok((values, indices))
}

/// The maxima over the last axes of `x`, and their flat positions within those axes. For each axis, `taps` has
/// a row of input positions for each output. As in PyTorch, the first maximum wins, or else the last NaN.
pub(super) fn window_argmax(ctx: &mut Context, x: &Tensor, taps: &[Tensor]) -> Result<(Tensor, Tensor)> {
    let first = x.rank() - taps.len();
    let plane: Vec<_> =
        (0..x.rank()).map(|axis| if axis < first { 1.into() } else { x.size(axis) }).collect();
    let positions = ctx.iota(plane.iter().product::<Dim>())?;
    let start = (x.clone(), ctx.reshape(&positions, &plane)?);
    (first..).zip(taps).try_fold(start, |(values, positions), (axis, taps)| {
        let values = ctx.gather(&values, axis, taps)?;
        let positions = ctx.gather(&positions, axis, taps)?;
        let within = [axis + 1];
        let best = ctx.reduce(Reduce::Max, &values, &within)?;
        let index = formula(ctx, [values, positions], |[values, at]| {
            let last_nan = values.nan().select(at, -1).reduce(Reduce::Max, &within);
            last_nan
                .lt(0)
                .select(values.eq(&best).select(at, x.count()).reduce(Reduce::Min, &within), last_nan)
        })?;
        Ok((ctx.squeeze(&best, &within)?, ctx.squeeze(&index, &within)?))
    })
}

/// Overlapping windows name one position twice, but with the same value, so either write may win.
#[tensorrt_converter("aten::max_unpool2d", "aten::max_unpool3d")]
fn max_unpool(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    // PyTorch only checks these.
    args.ignore(&["stride", "padding"]);
    let x = args.tensor("self")?;
    let sizes = args.dims("output_size")?;
    let first = x.axis(-(sizes.len() as i64))?;
    let values = ctx.flatten(x, first..x.rank())?;
    let indices = ctx.flatten(args.tensor("indices")?, first..x.rank())?;
    let zeros = ctx.full(&[&x.shape()[..first], &[sizes.iter().product()]].concat(), 0, x.dtype())?;
    let planes = ctx.scatter(&zeros, first, &indices, &values)?;
    ctx.reshape_axes(&planes, first..first + 1, &sizes)
}
