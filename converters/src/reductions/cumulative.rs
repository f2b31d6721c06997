//! Running sums, products and extremes.

use tch2trt_network::converter::*;

use super::reduction::max_or_min;
use crate::formula::formula;
use crate::helpers::axes::{positions_along, shifted, take_along};
use crate::helpers::formulas::log_add_exp;
use crate::helpers::reduce::accumulator_input;
use crate::helpers::scan::{inclusive_scan, scan_offsets};

#[tensorrt_converter("aten::cumsum")]
fn cumsum(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = accumulator_input(ctx, args)?;
    inclusive_scan(ctx, Reduce::Sum, &x, args.axis("dim", &x)?)
}

#[tensorrt_converter("aten::cumprod")]
fn cumprod(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = accumulator_input(ctx, args)?;
    inclusive_scan(ctx, Reduce::Prod, &x, args.axis("dim", &x)?)
}

/// PyTorch returns the index of the last of equal values.
#[tensorrt_converter("aten::cummax", "aten::cummin")]
fn running_extreme(ctx: &mut Context, args: &Args) -> Result<(Tensor, Tensor)> {
    let given = args.tensor("self")?;
    let x = ctx.with_rank(given, 1)?;
    let axis = args.axis("dim", given)?;
    let best = inclusive_scan(ctx, max_or_min(args), &x, axis)?;
    let positions = positions_along(ctx, &x, axis)?;
    let records = formula(ctx, [&x], |[x]| (x.eq(&best) | x.nan()).select(positions, 0))?;
    let indices = inclusive_scan(ctx, Reduce::Max, &records, axis)?;
    let values = take_along(ctx, &x, axis, &indices)?;
    Ok((ctx.reshape(&values, given.shape())?, ctx.reshape(&indices, given.shape())?))
}

#[tensorrt_converter("aten::logcumsumexp")]
fn logcumsumexp(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    ctx.in_f32(args.tensor("self")?, |ctx, x| {
        let axis = args.axis("dim", x)?;
        scan_offsets(&x.size(axis)).try_fold(x.clone(), |x, by| {
            let earlier = shifted(ctx, &x, axis, by, f64::NEG_INFINITY.into())?;
            formula(ctx, [x, earlier], |[x, earlier]| log_add_exp(x, earlier))
        })
    })
}
