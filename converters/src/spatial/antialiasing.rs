//! Resizing with a filter that widens as the image shrinks. TensorRT has no such layer.

use tch2trt_network::converter::*;

use super::resizing::{AxisResize, axis_resizes};
use crate::formula::{Term, formula};
use crate::helpers::arguments::tensor_among;
use crate::helpers::axes::{align_to_axis, iota_along};

#[tensorrt_converter("aten::_upsample_bilinear2d_aa", "aten::_upsample_bicubic2d_aa")]
fn antialiased(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = tensor_among(args, &["input", "self"])?;
    let aligned = args.bool("align_corners")?;
    if !x.dtype().is_float() {
        unsupported!("PyTorch interpolates {} in fixed point; convert it to float first", x.dtype());
    }
    let filter = if args.op().contains("cubic") { CUBIC } else { TRIANGLE };
    let axis_resizes = axis_resizes(args, x, aligned)?;
    ctx.in_f32(x, |ctx, x| {
        axis_resizes.iter().rev().try_fold(x.clone(), |x, resize| filter.apply(ctx, &x, resize, aligned))
    })
}

struct Filter {
    /// The distance from which the weight is zero.
    radius: i64,
    weight: fn(Term) -> Term,
}

const TRIANGLE: Filter = Filter { radius: 1, weight: |distance| (1.0 - distance).max(0) };

/// Keys' cubic, with the coefficient -0.5.
const CUBIC: Filter = Filter {
    radius: 2,
    weight: |distance| {
        let outer = distance.lt(2).select(distance.polynomial(&[-0.5, 2.5, -4.0, 2.0]), 0);
        distance.lt(1).select(distance.polynomial(&[1.5, -2.5, 0.0, 1.0]), outer)
    },
};

impl Filter {
    fn apply(&self, ctx: &mut Context, x: &Tensor, resize: &AxisResize, aligned: bool) -> Result<Tensor> {
        let AxisResize { axis, from, to, .. } = resize;
        if from == to {
            return Ok(x.clone());
        }
        let widest = match resize.factor {
            Some(factor) => ((1.0 / factor).ceil() as i64).into(),
            None => from.ceil_div((to - i64::from(aligned)).at_least(1)),
        };
        let outputs = iota_along(ctx, to, 0, 2)?;
        let steps = ctx.iota(widest * (2 * self.radius) + 1)?;
        let scale = resize.scale(ctx, aligned)?;
        // PyTorch leaves an axis alone if its size stays, whatever the factor.
        let scale = formula(ctx, [scale], |[scale]| scale.term(from).eq(to).select(1, scale))?;
        let centre = formula(ctx, [outputs], |[i]| (i + 0.5) * &scale)?;
        let width = ctx.max(scale, 1)?;
        let taps = formula(ctx, [&centre, &width], |[centre, width]| {
            (centre - width * self.radius + 0.5).floor().cast(DType::I64).max(0) + steps
        })?;
        let weights = formula(ctx, [&taps], |[at]| {
            let weights = at.lt(from).select((self.weight)(((at - centre + 0.5) / width).abs()), 0);
            weights / weights.sum(&[1])
        })?;
        let taps = ctx.min(taps, from - 1)?;
        let inputs = [ctx.gather(x, *axis, &taps)?, align_to_axis(ctx, &weights, *axis, x.rank() + 1)?];
        let sums = formula(ctx, inputs, |[values, weights]| {
            weights.eq(0).select(0, values * weights).sum(&[axis + 1])
        })?;
        ctx.squeeze(&sums, &[axis + 1])
    }
}
