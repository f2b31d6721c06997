//! Inverses, determinants and solutions, for small matrices. TensorRT has no layer for any of them.
//!
//! All are computed in `F32`. Where PyTorch raises an error for a singular matrix, these give infinities or NaN.

use tch2trt_network::converter::*;

use crate::formula::{Value, formula, formulas};
use crate::helpers::arguments::{flag, tensor_among};
use crate::helpers::axes::{diagonal_offsets, iota_along};
use crate::helpers::scan::scan_offsets;

/// Elimination takes a few kernels for each column, so a matrix may have only this many.
const MAX_ORDER: i64 = 32;

#[tensorrt_converter("aten::inverse", "aten::linalg_inv")]
fn inverse(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    inverted(ctx, tensor_among(args, &["self", "A"])?)
}

#[tensorrt_converter("aten::linalg_inv_ex")]
fn inverse_with_status(ctx: &mut Context, args: &Args) -> Result<(Tensor, Tensor)> {
    args.ignore(&["check_errors"]);
    let matrices = args.tensor("A")?;
    Ok((inverted(ctx, matrices)?, first_zero_pivot(ctx, matrices)?))
}

#[tensorrt_converter("aten::linalg_solve", "aten::_linalg_solve_ex")]
fn solve(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    args.ignore(&["check_errors"]);
    let matrices = args.tensor("A")?;
    let sides = args.tensor("B")?;
    // This is PyTorch's rule for telling a batch of vectors from a matrix.
    if sides.rank() == 1 || sides.shape() == &matrices.shape()[..matrices.axis(-1)?] {
        args.ignore(&["left"]);
        let columns = ctx.unsqueeze(sides, sides.rank())?;
        let solution = eliminate(ctx, matrices, &columns)?.solution;
        return ctx.squeeze(&solution, &[solution.rank() - 1]);
    }
    if args.bool("left")? {
        return Ok(eliminate(ctx, matrices, sides)?.solution);
    }
    let matrices = transposed(ctx, matrices)?;
    let sides = transposed(ctx, sides)?;
    let solution = eliminate(ctx, &matrices, &sides)?.solution;
    transposed(ctx, &solution)
}

#[tensorrt_converter("aten::linalg_solve_ex")]
fn solve_with_status(ctx: &mut Context, args: &Args) -> Result<(Tensor, Tensor)> {
    Ok((solve(ctx, args)?, first_zero_pivot(ctx, args.tensor("A")?)?))
}

#[tensorrt_converter("aten::det", "aten::linalg_det", "aten::_linalg_det")]
fn determinant(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let matrices = tensor_among(args, &["self", "A"])?;
    let pivots = pivots(ctx, matrices)?;
    let last = pivots.rank() - 1;
    let product =
        formula(ctx, [pivots], |[pivot]| pivot.reduce(Reduce::Prod, &[last]).cast(matrices.dtype()))?;
    ctx.squeeze(&product, &[last])
}

#[tensorrt_converter("aten::slogdet", "aten::linalg_slogdet", "aten::_linalg_slogdet")]
fn signed_log_determinant(ctx: &mut Context, args: &Args) -> Result<(Tensor, Tensor)> {
    let matrices = tensor_among(args, &["self", "A"])?;
    let pivots = pivots(ctx, matrices)?;
    let last = pivots.rank() - 1;
    let [sign, logarithm] = formulas(ctx, |tape| {
        let pivot = (&pivots).on(tape);
        [pivot.sign().reduce(Reduce::Prod, &[last]), pivot.abs().log().sum(&[last])]
            .map(|result| result.cast(matrices.dtype()))
    })?;
    Ok((ctx.squeeze(&sign, &[last])?, ctx.squeeze(&logarithm, &[last])?))
}

#[tensorrt_converter("aten::logdet")]
fn log_determinant(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let (sign, logarithm) = signed_log_determinant(ctx, args)?;
    formula(ctx, [sign, logarithm], |[sign, logarithm]| sign.lt(0).select(f64::NAN, logarithm))
}

/// A triangular matrix needs no pivoting, so its inverse is built from those of ever larger diagonal blocks. That
/// takes two products for each doubling, and so any size will do.
#[tensorrt_converter("aten::linalg_solve_triangular")]
fn solve_triangular(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let matrices = ctx.cast(args.tensor("self")?, DType::F32)?;
    let order = matrices.size(matrices.axis(-1)?);
    let is_upper = args.bool("upper")?;
    let is_unit = flag(args, "unitriangular")?;
    let rows = iota_along(ctx, &order, 0, 2)?;
    let columns = iota_along(ctx, &order, 1, 2)?;
    let mut inverse = formula(ctx, [&matrices, &rows, &columns], |[x, row, column]| {
        row.eq(column).select(if is_unit { x.term(1.0) } else { 1.0 / x }, 0.0)
    })?;
    for size in scan_offsets(&order) {
        let couplings = formula(ctx, [&matrices, &rows, &columns], |[x, row, column]| {
            let [earlier, later] = if is_upper { [row, column] } else { [column, row] };
            let in_one_pair = row.floor_div(2 * size).eq(column.floor_div(2 * size));
            (in_one_pair & earlier.floor_div(size).lt(later.floor_div(size))).select(x, 0.0)
        })?;
        let correction = ctx.matmul(&inverse, &couplings).and_then(|half| ctx.matmul(&half, &inverse))?;
        inverse = ctx.sub(inverse, correction)?;
    }
    let inverse = ctx.expand(&inverse, matrices.shape())?;
    let is_left = args.bool("left")?;
    ctx.in_f32(args.tensor("B")?, |ctx, sides| {
        if is_left { ctx.matmul(&inverse, sides) } else { ctx.matmul(sides, &inverse) }
    })
}

pub(super) fn inverted(ctx: &mut Context, matrices: &Tensor) -> Result<Tensor> {
    let order = matrices.size(matrices.axis(-1)?);
    let offsets = diagonal_offsets(ctx, &order, &order)?;
    let identity = formula(ctx, [offsets], |[offset]| offset.eq(0).cast(matrices.dtype()))?;
    Ok(eliminate(ctx, matrices, &identity)?.solution)
}

fn transposed(ctx: &mut Context, matrices: &Tensor) -> Result<Tensor> {
    ctx.transpose(matrices, matrices.axis(-2)?, matrices.axis(-1)?)
}

/// LAPACK's `info`: the position of the first pivot that is zero, from 1, or else 0.
fn first_zero_pivot(ctx: &mut Context, matrices: &Tensor) -> Result<Tensor> {
    let pivots = pivots(ctx, matrices)?;
    let last = pivots.rank() - 1;
    let positions = ctx.iota(pivots.size(last))?;
    let first = formula(ctx, [pivots, positions], |[pivot, at]| {
        let first = pivot.eq(0).select(at + 1, MAX_ORDER + 1).reduce(Reduce::Min, &[last]);
        first.gt(MAX_ORDER).select(0, first).cast(DType::I32)
    })?;
    ctx.squeeze(&first, &[last])
}

fn pivots(ctx: &mut Context, matrices: &Tensor) -> Result<Tensor> {
    let no_sides = ctx.full(&[matrices.size(matrices.axis(-1)?), 0.into()], 0, matrices.dtype())?;
    Ok(eliminate(ctx, matrices, &no_sides)?.pivots)
}

struct Elimination {
    solution: Tensor,
    /// These lie along the last axis, each negated if its row was exchanged, so their product is the determinant.
    pivots: Tensor,
}

/// Gauss-Jordan elimination with partial pivoting, of `matrices @ solution = sides`.
fn eliminate(ctx: &mut Context, matrices: &Tensor, sides: &Tensor) -> Result<Elimination> {
    let order = ctx.require_equal(&matrices.size(matrices.axis(-1)?), matrices.size(matrices.axis(-2)?))?;
    let Some(order @ 1..=MAX_ORDER) = order.constant() else {
        unsupported!("its matrices have {order} rows, and must have a fixed number from 1 to {MAX_ORDER}");
    };
    let mut system = augmented(ctx, matrices, sides)?;
    let down = system.rank() - 2;
    let across = down + 1;
    let rows = iota_along(ctx, order, down, system.rank())?;
    let mut pivots = Vec::new();
    for step in 0..order {
        let column = ctx.narrow(&system, across, step, 1)?;
        let own_row = ctx.narrow(&system, down, step, 1)?;
        let own_element = ctx.narrow(&column, down, step, 1)?;
        let [next, signed_pivot] = formulas(ctx, |tape| {
            let [system, column, own_row, own_element, row] =
                [&system, &column, &own_row, &own_element, &rows].map(|x| x.on(tape));
            let size = row.lt(step).select(-1.0, column.abs());
            let is_largest = size.eq(size.reduce(Reduce::Max, &[down]));
            let chosen = is_largest.select(row, order - 1).reduce(Reduce::Min, &[down]);
            let is_chosen = row.eq(chosen);
            let pivot = is_chosen.select(column, 0.0).sum(&[down]);
            let pivot_row = is_chosen.select(system, 0.0).sum(&[down]);
            let factor = is_chosen.select(own_element, column);
            // Below a pivot of zero all is zero, and stays finite for the sake of the determinant.
            let reduced =
                is_chosen.select(own_row, system) - factor.eq(0).select(0.0, factor / pivot) * pivot_row;
            [row.eq(step).select(pivot_row / pivot, reduced), chosen.eq(step).select(pivot, -pivot)]
        })?;
        system = next;
        pivots.push(signed_pivot);
    }
    let solution = ctx.slice(&system, across, order, sides.size(sides.rank() - 1), 1)?;
    let pivots = ctx.concat(&pivots, across)?;
    Ok(Elimination {
        solution: ctx.cast(solution, matrices.dtype())?,
        pivots: ctx.squeeze(&pivots, &[down])?,
    })
}

/// The two side by side in `F32`, with their batches broadcast.
fn augmented(ctx: &mut Context, matrices: &Tensor, sides: &Tensor) -> Result<Tensor> {
    let rank = matrices.rank().max(sides.rank());
    let both = [ctx.with_rank(matrices, rank)?, ctx.with_rank(sides, rank)?];
    let size = |axis| if both[0].size(axis) == 1 { both[1].size(axis) } else { both[0].size(axis) };
    let leading: Vec<_> = (0..rank - 1).map(size).collect();
    let mut parts = Vec::new();
    for part in &both {
        parts.push(ctx.expand(part, &[&leading[..], &[part.size(rank - 1)]].concat())?);
    }
    let system = ctx.concat(&parts, rank - 1)?;
    formula(ctx, [system], |[x]| x.cast(DType::F32).never_narrowed())
}
