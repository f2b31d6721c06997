//! Sums, products and extremes.

use tch2trt_network::converter::*;

use crate::formula::{float_formula, formula};
use crate::helpers::reduce::{accumulator_input, reduce_over_dims};

#[tensorrt_converter("aten::sum", "aten::prod", "aten::mean")]
pub(super) fn accumulate(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let op = match args.op() {
        "aten::sum" => Reduce::Sum,
        "aten::prod" => Reduce::Prod,
        _ => Reduce::Mean,
    };
    let x = accumulator_input(ctx, args)?;
    reduce_over_dims(ctx, args, &x, |ctx, axes| ctx.reduce(op, &x, axes))
}

#[tensorrt_converter("aten::nansum", "aten::nanmean")]
fn accumulate_numbers(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let given = args.tensor("self")?;
    let x = accumulator_input(ctx, args)?;
    let missing = ctx.unary(Unary::IsNan, given)?;
    let dtype = x.dtype();
    reduce_over_dims(ctx, args, &x, |ctx, axes| {
        formula(ctx, [&x, &missing], |[x, missing]| match args.op() {
            "aten::nansum" => missing.select(false, x).sum(axes),
            _ => (missing.select(0, x.cast(DType::F32)).sum(axes) / (!missing).count(axes)).cast(dtype),
        })
    })
}

#[tensorrt_converter("aten::sum_to_size")]
fn sum_to_size(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let sizes = args.dims("size")?;
    if x.shape() == sizes {
        return Ok(x.clone());
    }
    let leading = x.rank().saturating_sub(sizes.len());
    let axes: Vec<_> = (0..x.rank()).filter(|&axis| axis < leading || sizes[axis - leading] == 1).collect();
    let x = accumulator_input(ctx, args)?;
    let sums = ctx.reduce(Reduce::Sum, &x, &axes)?;
    ctx.reshape(&sums, &sizes)
}

#[tensorrt_converter("aten::amax", "aten::amin")]
fn extreme(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    reduce_over_dims(ctx, args, x, |ctx, axes| ctx.reduce(max_or_min(args), x, axes))
}

#[tensorrt_converter("aten::aminmax")]
fn both_extremes(ctx: &mut Context, args: &Args) -> Result<Vec<Tensor>> {
    let x = args.tensor("self")?;
    let extreme = |op| reduce_over_dims(ctx, args, x, |ctx, axes| ctx.reduce(op, x, axes));
    [Reduce::Min, Reduce::Max].into_iter().map(extreme).collect()
}

#[tensorrt_converter("aten::max", "aten::min")]
fn extreme_with_index(ctx: &mut Context, args: &Args) -> Result<Vec<Tensor>> {
    let value = extreme(ctx, args)?;
    Ok(if args.has("dim") { vec![value, index_of_extreme(ctx, args)?] } else { vec![value] })
}

/// This avoids TopK, which need not pick the first of equal values as PyTorch does.
#[tensorrt_converter("aten::argmax", "aten::argmin")]
fn index_of_extreme(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    reduce_over_dims(ctx, args, x, |ctx, axes| {
        let shape: Vec<_> =
            (0..x.rank()).map(|axis| if axes.contains(&axis) { x.size(axis) } else { 1.into() }).collect();
        let count: Dim = shape.iter().product();
        let positions = ctx.iota(&count)?;
        let best = ctx.reduce(max_or_min(args), x, axes)?;
        let positions = ctx.reshape(&positions, &shape)?;
        let mut found = ctx.equal(x, best)?;
        if x.dtype().is_float() {
            let nan = ctx.unary(Unary::IsNan, x)?;
            found = ctx.or(found, nan)?;
        }
        let candidates = ctx.select(&found, positions, count - 1)?;
        ctx.reduce(Reduce::Min, &candidates, axes)
    })
}

pub(super) fn max_or_min(args: &Args) -> Reduce {
    if args.op().ends_with("max") { Reduce::Max } else { Reduce::Min }
}

#[tensorrt_converter("aten::any", "aten::all", "aten::_is_any_true", "aten::_is_all_true")]
fn any_or_all(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let mut result = ctx.cast(x, DType::Bool)?;
    // For these two, an empty list of axes means none.
    if args.optional("dim", Args::ints)?.is_some_and(|dims| dims.is_empty()) {
        args.ignore(&["keepdim"]);
    } else {
        let op = if args.op().contains("any") { Reduce::Max } else { Reduce::Min };
        let truth = result;
        result = reduce_over_dims(ctx, args, x, |ctx, axes| ctx.reduce(op, &truth, axes))?;
    }
    ctx.cast(result, if x.dtype() == DType::U8 { DType::U8 } else { DType::Bool })
}

#[tensorrt_converter("aten::logsumexp", "aten::special_logsumexp")]
fn logsumexp(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    reduce_over_dims(ctx, args, x, |ctx, axes| {
        let empty = x.count() == 0;
        float_formula(ctx, [x], |[x]| {
            let maximum = if empty { x.term(0.0) } else { x.reduce(Reduce::Max, axes) };
            let maximum = maximum.infinite().select(0, maximum);
            (x - maximum).exp().sum(axes).log() + maximum
        })
    })
}
