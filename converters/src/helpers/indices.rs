//! Index tensors: wrapping negative indices, and listing the positions that a mask selects.

use tch2trt_network::converter::*;

use super::axes::flat;
use crate::formula::formula;

/// Indices in which a negative value counts from the end, as ones that are not negative.
pub(crate) fn wrap_negative(ctx: &mut Context, index: &Tensor, size: &Dim) -> Result<Tensor> {
    let values = index.weights().map(|weights| weights.values().map(Scalar::to_i64).collect::<Vec<_>>());
    let index = ctx.cast(index, DType::I64)?;
    if let Some(values) = values {
        let needed =
            values.iter().map(|&at| if at < 0 { at.saturating_neg() } else { at.saturating_add(1) }).max();
        ctx.require_at_least(size, needed.unwrap_or(0))?;
        if values.iter().all(|&at| at >= 0) {
            return Ok(index);
        }
    }
    let negative = ctx.less(&index, 0)?;
    let from_end = ctx.add(&index, size)?;
    ctx.select(&negative, from_end, index)
}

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
    compact_positions(ctx, &mask, &places)
}

/// Stream compaction: each position at which `chosen` holds goes to its slot in `places`, which count from 0.
pub(crate) fn compact_positions(ctx: &mut Context, chosen: &Tensor, places: &Tensor) -> Result<Tensor> {
    let length = chosen.count();
    let positions = ctx.iota(&length)?;
    let slots = ctx.full(&[&length + 1], 0, DType::I64)?;
    let places = ctx.select(chosen, places, &length)?;
    let slots = ctx.scatter(&slots, 0, &places, &positions)?;
    let total = formula(ctx, [chosen], |[chosen]| chosen.count(&[0]))?;
    let count = ctx.count(&total, Some(&length))?;
    ctx.slice(&slots, 0, 0, count, 1)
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

/// `most` as a bound for [`Context::count`], unless it is too large to be a sensible capacity.
pub(crate) fn capacity_bound(most: f64) -> Option<Dim> {
    const LARGEST: f64 = (1 << 20) as f64;
    (most <= LARGEST).then(|| (most.max(0.0) as i64).into())
}

/// One more than the largest of `labels`, which are not negative, or `least` if that is more.
pub(crate) fn count_classes(ctx: &mut Context, labels: &Tensor, least: &Dim) -> Result<Dim> {
    let [lowest, highest] = ctx.value_range(labels);
    let labels = flat(ctx, labels).and_then(|labels| ctx.cast(labels, DType::I64))?;
    if lowest < 0.0 {
        let all_natural = formula(ctx, [&labels], |[label]| label.lt(0).count(&[0]).eq(0))?;
        ctx.check(&all_natural, "a value is negative")?;
    }
    if highest < least.bounds().0 as f64 {
        return Ok(least.clone());
    }
    // The extra element stands in where there are no labels.
    let labels = ctx.pad(&labels, &[(0.into(), 1.into())], -1)?;
    let classes = formula(ctx, [labels], |[label]| (label.reduce(Reduce::Max, &[0]) + 1).max(least))?;
    ctx.count(&classes, capacity_bound((highest + 1.0).max(least.bounds().1 as f64)).as_ref())
}
