//! Pooling over any window, out of TensorRT's pooling layer, which has limits and no dilation.

use tch2trt_network::converter::*;

use crate::formula::formula;
use crate::helpers::axes::{iota_along, limit_pairs};
use crate::helpers::reduce::combiner_and_identity;

/// The layer takes windows of fewer elements than this.
const WINDOW_LIMIT: i64 = 100_000;
/// The layer limits strides and padding too. It is known to take them up to this.
const STEP_LIMIT: i64 = 1 << 15;
/// Up to this many taps are combined one by one.
const MAX_UNROLLED_TAPS: i64 = 64;

/// As [`Layer::Pooling`]. What one layer cannot do is done an axis at a time, which gives the same.
pub(super) fn pooled(
    ctx: &mut Context,
    x: &Tensor,
    op: Pooling,
    size: Vec<i64>,
    window: Window,
) -> Result<Tensor> {
    if fits_the_layer(&size, &window) {
        return ctx.layer(Layer::Pooling { op, size, window }, &[x]);
    }
    let mut x = x.clone();
    for index in (0..size.len()).rev() {
        let only = |values: &[i64], identity: i64| {
            let mut only = vec![identity; values.len()];
            only[index] = values[index];
            only
        };
        let size = only(&size, 1);
        let window = Window {
            stride: only(&window.stride, 1),
            dilation: only(&window.dilation, 1),
            before: only(&window.before, 0),
            after: only(&window.after, 0),
        };
        let is_idle = size[index] == 1 && window.stride[index] == 1;
        x = match op {
            _ if is_idle => x,
            _ if fits_the_layer(&size, &window) => ctx.layer(Layer::Pooling { op, size, window }, &[&x])?,
            Pooling::Average { count_padding } => {
                ctx.in_f32(&x, |ctx, x| averages(ctx, x, index, size[index], &window, count_padding))?
            }
            _ => {
                let padded =
                    ctx.pad(&x, &padding_amounts(&window.before, &window.after), f64::NEG_INFINITY)?;
                sliding(ctx, Reduce::Max, &padded, index, size[index], &window)?
            }
        };
    }
    Ok(x)
}

fn fits_the_layer(size: &[i64], window: &Window) -> bool {
    let Window { stride, dilation, before, after } = window;
    let limit = if size.len() == 3 { WINDOW_LIMIT * 1000 } else { WINDOW_LIMIT };
    size.iter().copied().fold(1, i64::saturating_mul) < limit
        && dilation.iter().all(|&step| step == 1)
        && stride.iter().chain(before).chain(after).all(|&step| step <= STEP_LIMIT)
}

fn averages(
    ctx: &mut Context,
    x: &Tensor,
    index: usize,
    size: i64,
    window: &Window,
    count_padding: bool,
) -> Result<Tensor> {
    let sums = |ctx: &mut Context, x: &Tensor| {
        let padded = ctx.pad(x, &padding_amounts(&window.before, &window.after), 0)?;
        sliding(ctx, Reduce::Sum, &padded, index, size, window)
    };
    let totals = sums(ctx, x)?;
    if count_padding || window.before[index] + window.after[index] == 0 {
        return ctx.div(totals, size);
    }
    let ones = ctx.full(&[x.size(index + 2)], 1, DType::F32)?;
    let ones = ctx.along(&ones, index + 2, x.rank())?;
    let counts = sums(ctx, &ones)?;
    ctx.div(totals, counts)
}

/// Reduces the `size` taps of each window along spatial axis `index` of `x`, which is already padded.
fn sliding(
    ctx: &mut Context,
    op: Reduce,
    x: &Tensor,
    index: usize,
    size: i64,
    window: &Window,
) -> Result<Tensor> {
    let axis = index + 2;
    let stride = window.stride[index];
    let dilation = window.dilation[index];
    let length = (x.size(axis) - dilation * (size - 1) - 1).floor_div(stride) + 1;
    ctx.require_at_least(&length, 1)?;
    if size <= MAX_UNROLLED_TAPS {
        let (combine, _) = combiner_and_identity(op, x.dtype());
        let first = ctx.slice(x, axis, 0, &length, stride)?;
        return (1..size).try_fold(first, |so_far, tap| {
            let next = ctx.slice(x, axis, tap * dilation, &length, stride)?;
            ctx.binary(combine, so_far, next)
        });
    }
    limit_pairs(&(&length * size))?;
    let inputs = [iota_along(ctx, length, 0, 2)?, ctx.iota(size)?];
    let positions = formula(ctx, inputs, |[output, tap]| output * stride + tap * dilation)?;
    let taps = ctx.gather(x, axis, &positions)?;
    let reduced = ctx.reduce(op, &taps, &[axis + 1])?;
    ctx.squeeze(&reduced, &[axis + 1])
}

/// Padding, as [`Context::pad`] takes it.
pub(super) fn padding_amounts(before: &[i64], after: &[i64]) -> Vec<(Dim, Dim)> {
    before.iter().zip(after).map(|(&before, &after)| (before.into(), after.into())).collect()
}

/// Runs `apply` on `x` as TensorRT wants it: with a batch axis, and with a second spatial axis of size 1
/// after a lone one.
pub(super) fn with_spatial_layout(
    ctx: &mut Context,
    x: &Tensor,
    axes: usize,
    apply: impl FnOnce(&mut Context, &Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    ensure!((axes + 1..=axes + 2).contains(&x.rank()), "{} does not have {axes} spatial axes", x.ty());
    let unbatched = x.rank() == axes + 1;
    let lone = axes == 1;
    let one = |wanted: bool| vec![Dim::from(1); wanted.into()];
    let full = ctx.reshape(x, &[&one(unbatched), x.shape(), &one(lone)].concat())?;
    let y = apply(ctx, &full)?;
    ctx.reshape(&y, &y.shape()[unbatched.into()..y.rank() - usize::from(lone)])
}

/// The window for the axes that [`with_spatial_layout`] makes.
pub(super) fn at_least_2d(mut window: Window) -> Window {
    for (values, identity) in
        [(&mut window.stride, 1), (&mut window.dilation, 1), (&mut window.before, 0), (&mut window.after, 0)]
    {
        values.resize(values.len().max(2), identity);
    }
    window
}
