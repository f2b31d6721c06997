//! Differences, derivatives and integrals along an axis.

use tch2trt_network::converter::*;

use crate::formula::{float_formula, formula};
use crate::helpers::axes::{neighbours, with_size};
use crate::helpers::scan::inclusive_scan;

#[tensorrt_converter("aten::diff")]
fn diff(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let order = args.int("n")?;
    let before = args.optional("prepend", Args::tensor)?;
    let after = args.optional("append", Args::tensor)?;
    let axis = args.axis("dim", x)?;
    if order == 0 {
        return Ok(x.clone());
    }
    let whole = ctx.concat(&before.into_iter().chain([x]).chain(after).collect::<Vec<_>>(), axis)?;
    let op = if whole.dtype() == DType::Bool { Binary::Xor } else { Binary::Sub };
    (0..order).try_fold(whole, |x, _| {
        let [earlier, later] = neighbours(ctx, &x, axis)?;
        ctx.binary(op, later, earlier)
    })
}

#[tensorrt_converter("aten::trapezoid", "aten::trapz", "aten::cumulative_trapezoid")]
fn trapezoid(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let y = args.tensor("y")?;
    let axis = args.axis("dim", y)?;
    let width = match args.optional("x", Args::tensor)? {
        Some(x) => {
            let x = if x.rank() == 1 { ctx.along(x, axis, y.rank())? } else { ctx.with_rank(x, y.rank())? };
            let [left, right] = neighbours(ctx, &x, axis)?;
            ctx.sub(right, left)?.into()
        }
        None => args.operand("dx")?,
    };
    let [left, right] = neighbours(ctx, y, axis)?;
    let areas = float_formula(ctx, [left.into(), right.into(), width], |[left, right, width]| {
        (left + right) * width / 2
    })?;
    if args.op().contains("cumulative") {
        return inclusive_scan(ctx, Reduce::Sum, &areas, axis);
    }
    let total = ctx.reduce(Reduce::Sum, &areas, &[axis])?;
    ctx.squeeze(&total, &[axis])
}

#[tensorrt_converter("aten::gradient")]
fn gradient(ctx: &mut Context, args: &Args) -> Result<Vec<Tensor>> {
    let x = args.tensor("self")?;
    let second_order = args.int("edge_order")? == 2;
    let spacing = if args.has("spacing") { args.get("spacing")? } else { &Arg::Float(1.0) };
    let along = |(index, axis): (usize, usize)| {
        ctx.require_at_least(&x.size(axis), 2 + i64::from(second_order))?;
        let spacing =
            if let Arg::List(each) = spacing { each.get(index).unwrap_or(&Arg::None) } else { spacing };
        let widths = widths(ctx, x, axis, spacing)?;
        ctx.in_f32(x, |ctx, x| derivative(ctx, x, axis, &widths, second_order))
    };
    args.axes("dim", x)?.into_iter().enumerate().map(along).collect()
}

/// The distances between neighbours along `axis`, from one distance or from the coordinates.
fn widths(ctx: &mut Context, x: &Tensor, axis: usize, spacing: &Arg) -> Result<Tensor> {
    let width: Operand = match spacing {
        Arg::Tensor(coordinates) if coordinates.rank() == 1 => {
            let [left, right] = neighbours(ctx, coordinates, 0)?;
            let widths = ctx.sub(right, left)?;
            ctx.along(&widths, axis, x.rank())?.into()
        }
        Arg::Tensor(width) | Arg::Number(width) => width.into(),
        Arg::Int(width) => width.into(),
        Arg::Float(width) => (*width).into(),
        other => unsupported!("`spacing` holds {other}"),
    };
    ctx.full(&with_size(&vec![1.into(); x.rank()], axis, x.size(axis) - 1), width, DType::F32)
}

/// The slope of the parabola through each three neighbours. At the ends, that of the nearest parabola or chord.
fn derivative(
    ctx: &mut Context,
    x: &Tensor,
    axis: usize,
    widths: &Tensor,
    second_order: bool,
) -> Result<Tensor> {
    let [left, right] = neighbours(ctx, x, axis)?;
    let chords = formula(ctx, [left, right], |[left, right]| (right - left) / widths)?;
    let [before, after] = neighbours(ctx, &chords, axis)?;
    let [near, far] = neighbours(ctx, widths, axis)?;
    let inner = formula(ctx, [before, after, near, far], |[before, after, near, far]| {
        (before * far + after * near) / (near + far)
    })?;
    let mut end = |last: i64| {
        let mut outermost = |x: &Tensor| ctx.narrow(x, axis, (x.size(axis) - 1) * last, 1);
        let chord = outermost(&chords)?;
        if !second_order {
            return Ok(chord);
        }
        // A chord's slope is the mean of the parabola's slopes at its two ends.
        let inner = outermost(&inner)?;
        formula(ctx, [chord, inner], |[chord, inner]| chord * 2 - inner)
    };
    let parts = [end(0)?, inner.clone(), end(1)?];
    ctx.concat(&parts, axis)
}
