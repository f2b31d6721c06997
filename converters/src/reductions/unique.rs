//! The distinct elements or slices of a tensor, whose number depends on the data.

use tch2trt_network::converter::*;

use crate::formula::formula;
use crate::helpers::arguments::flag;
use crate::helpers::axes::unpermute;
use crate::helpers::indices::compact_positions;
use crate::helpers::scan::inclusive_scan;
use crate::helpers::stable_sort::sorted;

/// Slices are ordered by one stable sort for each of their elements, so they may have only this many.
const MAX_SORT_KEYS: i64 = 32;

/// The distinct values, the position of each element among them, and how often each occurs.
#[tensorrt_converter(
    "aten::_unique",
    "aten::_unique2",
    "aten::unique_dim",
    "aten::unique_consecutive",
    "aten::unique_dim_consecutive"
)]
fn unique(ctx: &mut Context, args: &Args) -> Result<Vec<Tensor>> {
    // PyTorch's kernels sort whether or not they are asked to.
    args.ignore(&["sorted"]);
    let x = args.tensor("self")?;
    let axis =
        args.optional("dim", Args::int)?.filter(|_| x.rank() > 0).map(|dim| x.axis(dim)).transpose()?;
    let others = (0..x.rank()).filter(|other| Some(*other) != axis);
    let order: Vec<_> = axis.into_iter().chain(others).collect();
    let moved = ctx.permute(x, &order)?;
    let (listed, slice) = moved.shape().split_at(if axis.is_some() { 1 } else { x.rank() });
    let rows = ctx.reshape(&moved, &[listed.iter().product(), slice.iter().product()])?;

    let sources =
        if args.op().ends_with("consecutive") { ctx.iota(rows.size(0))? } else { row_order(ctx, &rows)? };
    let rows = ctx.gather(&rows, 0, &sources)?;
    let (starts, runs) = runs_of_equal_rows(ctx, &rows)?;

    let values = ctx.gather(&rows, 0, &starts)?;
    let values = ctx.reshape_axes(&values, 1..2, slice)?;
    let values = if axis.is_some() { unpermute(ctx, &values, &order)? } else { values };
    let inverse = ctx.scatter(&runs, 0, &sources, &runs)?;
    let inverse = ctx.reshape(&inverse, listed)?;
    let ends = ctx.pad(&starts, &[((-1).into(), 1.into())], rows.size(0))?;
    let counts = ctx.sub(ends, starts)?;

    let nothing = ctx.full(&[0.into()], 0, DType::I64)?;
    let mut results = vec![values];
    for (result, wish) in [(inverse, "return_inverse"), (counts, "return_counts")] {
        if args.has(wish) {
            results.push(if flag(args, wish)? || axis.is_some() { result } else { nothing.clone() });
        }
    }
    Ok(results)
}

/// The positions of a matrix's rows in lexicographic order.
fn row_order(ctx: &mut Context, rows: &Tensor) -> Result<Tensor> {
    let Some(width @ ..=MAX_SORT_KEYS) = rows.size(1).constant() else {
        unsupported!(
            "each slice along `dim` has {} elements, and the limit is {MAX_SORT_KEYS}",
            rows.size(1)
        );
    };
    let mut order = ctx.iota(rows.size(0))?;
    for column in (0..width).rev() {
        let keys = ctx.pick(rows, 1, column)?;
        let keys = ctx.gather(&keys, 0, &order)?;
        let (_, moves) = sorted(ctx, &keys, 0, false)?;
        order = ctx.gather(&order, 0, &moves)?;
    }
    Ok(order)
}

/// Where each run of equal rows starts, and the number of the run that each row is in.
fn runs_of_equal_rows(ctx: &mut Context, rows: &Tensor) -> Result<(Tensor, Tensor)> {
    let positions = ctx.iota(rows.size(0))?;
    let before = formula(ctx, [&positions], |[at]| (at - 1).max(0))?;
    let previous = ctx.gather(rows, 0, &before)?;
    let changes = formula(ctx, [rows, &previous], |[row, previous]| (!row.eq(previous)).count(&[1]))?;
    let changes = ctx.squeeze(&changes, &[1])?;
    let is_start = formula(ctx, [changes, positions], |[changes, at]| changes.gt(0) | at.eq(0))?;
    let marks = ctx.cast(&is_start, DType::I64)?;
    let runs = inclusive_scan(ctx, Reduce::Sum, &marks, 0).and_then(|seen| ctx.sub(seen, 1))?;
    Ok((compact_positions(ctx, &is_start, &runs)?, runs))
}
