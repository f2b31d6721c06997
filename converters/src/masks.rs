//! The elements that a mask picks, whose number depends on the data.

use tch2trt_network::converter::*;

use crate::axes::flat;
use crate::formula::formula;

/// Where `mask` is nonzero, as rising row-major positions.
pub(crate) fn true_positions(ctx: &mut Context, mask: &Tensor) -> Result<Tensor> {
    if let Some(weights) = mask.weights() {
        let positions: Vec<i64> =
            (0..).zip(weights.values()).filter(|(_, set)| set.to_f64() != 0.0).map(|(at, _)| at).collect();
        return ctx.constant(DType::I64, &[positions.len() as i64], positions);
    }
    let mask = flat(ctx, mask).and_then(|mask| ctx.cast(mask, DType::Bool))?;
    let marks = ctx.cast(&mask, DType::I32)?;
    let positions = ctx.iota(mask.count())?;
    if mask.count() == 0 {
        return Ok(positions);
    }
    let seen = ctx.layer(Layer::CumulativeSum { axis: 0 }, &[&marks])?;
    let places = ctx.sub(seen, 1)?;
    gathered_at(ctx, &mask, &places)
}

/// The positions at which `chosen` holds, each at the place that `places` has for it. Those must count from 0.
pub(crate) fn gathered_at(ctx: &mut Context, chosen: &Tensor, places: &Tensor) -> Result<Tensor> {
    let length = chosen.count();
    let positions = ctx.iota(&length)?;
    let slots = ctx.full(&[&length + 1], 0, DType::I64)?;
    let places = ctx.select(chosen, places, &length)?;
    let slots = ctx.scatter(&slots, 0, &places, &positions)?;
    let total = formula(ctx, [chosen], |[chosen]| chosen.count(&[0]))?;
    let count = ctx.count(&total, Some(&length))?;
    ctx.slice(&slots, 0, 0, count, 1)
}

#[tensorrt_converter("aten::masked_select")]
fn masked_select(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let mask = args.tensor("mask")?;
    let shape = ctx.broadcast_shape(&[x, mask])?;
    let x = ctx.expand(x, &shape)?;
    let mask = ctx.expand(mask, &shape)?;
    let x = flat(ctx, &x)?;
    let positions = true_positions(ctx, &mask)?;
    ctx.gather(&x, 0, &positions)
}

#[tensorrt_converter("aten::nonzero", "aten::argwhere")]
fn nonzero(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let columns = coordinates(ctx, x)?;
    if x.rank() == 0 {
        ctx.full(&[columns[0].count(), 0.into()], 0, DType::I64)
    } else {
        ctx.stack(&columns, 1)
    }
}

#[tensorrt_converter("aten::nonzero_numpy")]
fn nonzero_as_tuple(ctx: &mut Context, args: &Args) -> Result<Vec<Tensor>> {
    coordinates(ctx, args.tensor("self")?)
}

/// For each axis, the index along it of each nonzero element.
pub(crate) fn coordinates(ctx: &mut Context, x: &Tensor) -> Result<Vec<Tensor>> {
    let mut rest = true_positions(ctx, x)?;
    let mut all = Vec::new();
    for size in x.shape().iter().skip(1).rev().map(|size| size.at_least(1)) {
        all.insert(0, formula(ctx, [&rest], |[position]| position.modulo(&size))?);
        rest = ctx.floor_div(rest, size)?;
    }
    all.insert(0, rest);
    Ok(all)
}
