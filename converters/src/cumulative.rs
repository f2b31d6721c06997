//! Running sums, products and extremes.

use tch2trt_network::converter::*;

use crate::axes::{positions_along, shifted, take_along};
use crate::formula::formula;
use crate::logarithms::log_add_exp;
use crate::reduction::{accumulated, direction, pairwise};

#[tensorrt_converter("aten::cumsum")]
fn cumsum(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = accumulated(ctx, args)?;
    running(ctx, Reduce::Sum, &x, args.axis("dim", &x)?)
}

#[tensorrt_converter("aten::cumprod")]
fn cumprod(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = accumulated(ctx, args)?;
    running(ctx, Reduce::Prod, &x, args.axis("dim", &x)?)
}

/// Of equal values, PyTorch names the latest.
#[tensorrt_converter("aten::cummax", "aten::cummin")]
fn running_extreme(ctx: &mut Context, args: &Args) -> Result<(Tensor, Tensor)> {
    let given = args.tensor("self")?;
    let x = ctx.with_rank(given, 1)?;
    let axis = args.axis("dim", given)?;
    let best = running(ctx, direction(args), &x, axis)?;
    let positions = positions_along(ctx, &x, axis)?;
    let records = formula(ctx, [&x], |[x]| (x.eq(&best) | x.nan()).select(positions, 0))?;
    let indices = running(ctx, Reduce::Max, &records, axis)?;
    let values = take_along(ctx, &x, axis, &indices)?;
    Ok((ctx.reshape(&values, given.shape())?, ctx.reshape(&indices, given.shape())?))
}

#[tensorrt_converter("aten::logcumsumexp")]
fn logcumsumexp(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    ctx.in_f32(args.tensor("self")?, |ctx, x| {
        let axis = args.axis("dim", x)?;
        doublings(&x.size(axis)).try_fold(x.clone(), |x, by| {
            let earlier = shifted(ctx, &x, axis, by, f64::NEG_INFINITY.into())?;
            formula(ctx, [x, earlier], |[x, earlier]| log_add_exp(x, earlier))
        })
    })
}

/// Each element of `x` combined with all before it along `axis`.
pub(crate) fn running(ctx: &mut Context, op: Reduce, x: &Tensor, axis: usize) -> Result<Tensor> {
    if x.rank() == 0 || x.count() == 0 {
        return Ok(x.clone());
    }
    let mut result =
        ctx.cast(x, if x.dtype().is_float() { DType::F32 } else { x.dtype().promote(DType::I32) })?;
    if op == Reduce::Sum {
        result = ctx.layer(Layer::CumulativeSum { axis }, &[&result])?;
    } else {
        let (combine, neutral) = pairwise(op, result.dtype());
        for by in doublings(&x.size(axis)) {
            let earlier = shifted(ctx, &result, axis, by, neutral)?;
            result = ctx.binary(combine, result, earlier)?;
        }
    }
    ctx.cast(result, x.dtype())
}

/// 1, 2, 4 and so on: the shifts after which each element has met all that come before it.
pub(crate) fn doublings(length: &Dim) -> impl Iterator<Item = i64> + use<> {
    let longest = length.bounds().1;
    (0..63).map(|power| 1 << power).take_while(move |by| *by < longest)
}
