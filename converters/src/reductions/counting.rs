//! Counting elements: the nonzero ones, and those in each bin.

use tch2trt_network::converter::*;

use crate::formula::formula;
use crate::helpers::arguments::flag;
use crate::helpers::arithmetic::evenly_spaced;
use crate::helpers::axes::{flat, neighbours};
use crate::helpers::indices::count_classes;
use crate::helpers::reduce::reduce_over_dims;
use crate::helpers::scan::inclusive_scan;
use crate::helpers::scatter::Update;
use crate::helpers::search::binary_search;

#[tensorrt_converter("aten::count_nonzero")]
fn count_nonzero(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    reduce_over_dims(ctx, args, x, |ctx, axes| formula(ctx, [x], |[x]| x.count(axes)))
}

#[tensorrt_converter("aten::nonzero_static")]
fn nonzero_static(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let size = args.dim("size")?;
    let fill = args.dim("fill_value")?;
    if x.rank() == 0 || x.count() == 0 {
        return ctx.full(&[size, (x.rank() as i64).into()], fill, DType::I64);
    }
    let marks = formula(ctx, [x], |[x]| x.count(&[]))?;
    let marks = flat(ctx, &marks)?;
    let rows = ctx.iota(size)?;
    let seen = inclusive_scan(ctx, Reduce::Sum, &marks, 0)?;
    let positions = binary_search(ctx, &seen, &rows, true)?;
    let coordinate = |axis: usize| {
        let stride: Dim = x.shape()[axis + 1..].iter().product();
        formula(ctx, [&positions], |[at]| {
            at.lt(x.count()).select(at.floor_div(stride).modulo(x.size(axis)), &fill)
        })
    };
    let coordinates = (0..x.rank()).map(coordinate).collect::<Result<Vec<_>>>()?;
    ctx.stack(&coordinates, 1)
}

#[tensorrt_converter("aten::bincount")]
fn bincount(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let bins = count_classes(ctx, x, &args.dim("minlength")?)?;
    let index = ctx.cast(x, DType::I64)?;
    match args.optional("weights", Args::tensor)? {
        Some(weights) => sum_by_bin(ctx, &index, &bins, weights.into(), DType::F32),
        None => sum_by_bin(ctx, &index, &bins, 1.into(), DType::I64),
    }
}

#[tensorrt_converter("aten::histc")]
fn histc(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = flat(ctx, args.tensor("self")?)?;
    let bins = args.dim("bins")?;
    let given = [args.float("min")?, args.float("max")?];
    let [low, high] = outer_edges(ctx, &x, Some(given).filter(|[low, high]| low != high), 1.0)?;
    let index = formula(ctx, [&x, &low, &high], |[x, low, high]| {
        let bin = ((x.cast(DType::F32) - low) * &bins / (high - low)).cast(DType::I64).min(&bins - 1);
        (x.ge(low) & x.le(high)).select(bin, -1)
    })?;
    sum_by_bin(ctx, &index, &bins, 1.into(), x.dtype())
}

#[tensorrt_converter("aten::histogram")]
fn histogram(ctx: &mut Context, args: &Args) -> Result<(Tensor, Tensor)> {
    let x = flat(ctx, args.tensor("self")?)?;
    let edges = match args.get("bins")? {
        Arg::Tensor(edges) if edges.rank() == 1 => edges.clone(),
        _ => {
            let given = args.optional("range", Args::floats)?.and_then(|range| range.try_into().ok());
            let [low, high] = outer_edges(ctx, &x, given, 0.5)?;
            let edges = evenly_spaced(ctx, &low, &high, &(args.dim("bins")? + 1))?;
            ctx.cast(edges, x.dtype())?
        }
    };
    let bins = edges.size(0) - 1;
    let after = binary_search(ctx, &edges, &x, true)?;
    let last = ctx.pick(&edges, 0, &bins)?;
    // The last bin includes its upper edge.
    let index = formula(ctx, [&x, &after], |[x, after]| x.eq(last).select(&bins, after) - 1)?;
    let weights = args.optional("weight", Args::tensor)?.map(|weights| flat(ctx, weights)).transpose()?;
    let mut counts = sum_by_bin(ctx, &index, &bins, weights.map_or(1.into(), Operand::from), x.dtype())?;
    if flag(args, "density")? {
        let [left, right] = neighbours(ctx, &edges, 0)?;
        counts = formula(ctx, [counts, left, right], |[counts, left, right]| {
            counts / counts.sum(&[0]) / (right - left)
        })?;
    }
    Ok((counts, edges))
}

/// The range that is given, or else that of `x`, as `F32`. One of no width gets `margin` on each side.
fn outer_edges(ctx: &mut Context, x: &Tensor, given: Option<[f64; 2]>, margin: f64) -> Result<[Tensor; 2]> {
    let ends: [Operand; 2] = match given {
        Some(ends) => ends.map(Operand::from),
        None if x.count() == 0 => unsupported!("`self` is empty, and no range is given"),
        None => [ctx.reduce(Reduce::Min, x, &[0])?.into(), ctx.reduce(Reduce::Max, x, &[0])?.into()],
    };
    let mut edge = |side: usize, margin: f64| {
        formula(ctx, ends.each_ref(), |ends| {
            ends[side].cast(DType::F32) + ends[0].eq(ends[1]).select(margin, 0)
        })
    };
    Ok([edge(0, -margin)?, edge(1, margin)?])
}

/// The sum of `weights` in each of `bins`. An index that is out of range counts nowhere.
fn sum_by_bin(
    ctx: &mut Context,
    index: &Tensor,
    bins: &Dim,
    weights: Operand,
    dtype: DType,
) -> Result<Tensor> {
    let zeros = ctx.full(std::slice::from_ref(bins), 0, dtype)?;
    let weights = ctx.full(index.shape(), weights, dtype)?;
    Update::ADD.apply(ctx, &zeros, 0, index, &weights)
}
