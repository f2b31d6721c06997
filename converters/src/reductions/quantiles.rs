//! Statistics that are read off the sorted elements: medians, quantiles, k-th values and modes.

use tch2trt_network::converter::*;

use crate::formula::formula;
use crate::helpers::arguments::flag;
use crate::helpers::arithmetic::lerp;
use crate::helpers::axes::{flat, order_with_last, positions_along, take_along};
use crate::helpers::scan::inclusive_scan;
use crate::helpers::stable_sort::{run_starts, sorted};

/// `self` as a matrix with one sorted row for each element of the result.
struct Rows {
    values: Tensor,
    indices: Tensor,
    length: Dim,
    /// The shape of the result.
    shape: Vec<Dim>,
}

impl Rows {
    fn new(ctx: &mut Context, args: &Args) -> Result<Self> {
        let x = args.tensor("self")?;
        let keep = flag(args, "keepdim")?;
        let axes = args.axes("dim", x)?;
        let size = |axis| if axes.contains(&axis) { keep.then(|| 1.into()) } else { Some(x.size(axis)) };
        let shape: Vec<Dim> = (0..x.rank()).filter_map(size).collect();
        let length: Dim = axes.iter().map(|&axis| x.size(axis)).product();
        ctx.require_at_least(&length, 1)?;
        let moved = ctx.permute(x, &order_with_last(&axes, x.rank()))?;
        let matrix = ctx.reshape(&moved, &[shape.iter().product(), length.clone()])?;
        let (values, indices) = sorted(ctx, &matrix, 1, false)?;
        Ok(Self { values, indices, length, shape })
    }

    /// How many elements of each row are not NaN. Those come first.
    fn numbers(&self, ctx: &mut Context) -> Result<Tensor> {
        formula(ctx, [&self.values], |[values]| (!values.nan()).count(&[1]))
    }

    /// The value and the index at one position of each row.
    fn at(&self, ctx: &mut Context, position: &Tensor) -> Result<Vec<Tensor>> {
        let pick = |x| take_along(ctx, x, 1, position).and_then(|picked| ctx.reshape(&picked, &self.shape));
        [&self.values, &self.indices].into_iter().map(pick).collect()
    }
}

#[tensorrt_converter("aten::kthvalue")]
fn kthvalue(ctx: &mut Context, args: &Args) -> Result<Vec<Tensor>> {
    let rows = Rows::new(ctx, args)?;
    let k = args.dim("k")?;
    ctx.require_at_least(&k, 1)?;
    ctx.require_at_least(&rows.length, &k)?;
    let position = ctx.full(&[1.into(), 1.into()], k - 1, DType::I64)?;
    rows.at(ctx, &position)
}

#[tensorrt_converter("aten::median", "aten::nanmedian")]
fn median(ctx: &mut Context, args: &Args) -> Result<Vec<Tensor>> {
    let rows = Rows::new(ctx, args)?;
    let numbers = rows.numbers(ctx)?;
    let position = formula(ctx, [numbers], |[numbers]| match args.op() {
        "aten::median" => numbers.lt(&rows.length).select(numbers, (&rows.length - 1).floor_div(2)),
        _ => (numbers.eq(0).select(&rows.length, numbers) - 1).floor_div(2),
    })?;
    let mut results = rows.at(ctx, &position)?;
    results.truncate(1 + usize::from(args.has("dim")));
    Ok(results)
}

/// The smallest of the most frequent values, where it occurs last.
#[tensorrt_converter("aten::mode")]
fn mode(ctx: &mut Context, args: &Args) -> Result<Vec<Tensor>> {
    let rows = Rows::new(ctx, args)?;
    let starts = run_starts(ctx, &rows.values)?;
    let positions = positions_along(ctx, &rows.values, 1)?;
    let starts = ctx.select(&starts, &positions, 0)?;
    let own_start = inclusive_scan(ctx, Reduce::Max, &starts, 1)?;
    let end = formula(ctx, [positions, own_start], |[at, start]| {
        let run = at - start;
        run.eq(run.reduce(Reduce::Max, &[1])).select(at, &rows.length).reduce(Reduce::Min, &[1])
    })?;
    rows.at(ctx, &end)
}

#[tensorrt_converter("aten::quantile", "aten::nanquantile")]
fn quantile(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let rows = Rows::new(ctx, args)?;
    let q = ctx.cast(args.operand("q")?, DType::F32)?;
    let numbers = rows.numbers(ctx)?;
    let quantiles = flat(ctx, &q)?;
    let last = &rows.length - 1;
    let rank = formula(ctx, [numbers, quantiles], |[numbers, quantiles]| {
        let rank = (quantiles * (numbers - 1)).clamp(0, &last);
        // The last element is then a NaN.
        if args.op() == "aten::quantile" { numbers.lt(&rows.length).select(&last, rank) } else { rank }
    })?;
    let rounded = |ctx: &mut Context, rounding| {
        let position = formula(ctx, [&rank], |[rank]| rank.unary(rounding).cast(DType::I64))?;
        take_along(ctx, &rows.values, 1, &position)
    };
    let lower = rounded(ctx, Unary::Floor)?;
    let higher = rounded(ctx, Unary::Ceil)?;
    let result = match args.str("interpolation")? {
        "lower" => lower,
        "higher" => higher,
        "nearest" => rounded(ctx, Unary::Round)?,
        "midpoint" => lerp(ctx, &lower, &higher, 0.5)?,
        "linear" => {
            let fraction = formula(ctx, [&rank], |[rank]| (rank - rank.floor()).cast(lower.dtype()))?;
            lerp(ctx, &lower, &higher, fraction)?
        }
        other => unsupported!("`interpolation` = {other:?} is not handled"),
    };
    let by_quantile = ctx.transpose(&result, 0, 1)?;
    ctx.reshape(&by_quantile, &[q.shape(), &rows.shape].concat())
}
