//! Products of vectors, matrices and tensors.

use tch2trt_network::converter::*;

use super::solving::inverted;
use crate::formula::formula;
use crate::helpers::arguments::{name_among, tensor_among};
use crate::helpers::arithmetic::scaled;
use crate::helpers::axes::{
    diagonal_offsets, iota_along, limit_pairs, order_with_last, repeat_along, reversed,
};
use crate::helpers::scan::inclusive_scan;

#[tensorrt_converter("aten::linear")]
fn linear(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("input")?;
    let weight = args.tensor("weight")?;
    let bias = args.optional("bias", Args::tensor)?;
    if x.dtype().is_float() {
        return ctx.linear(x, weight, bias);
    }
    let weight = ctx.transpose(weight, 0, weight.axis(-1)?)?;
    let y = product(ctx, x, &weight)?;
    bias.map_or(Ok(y.clone()), |bias| ctx.add(&y, bias))
}

#[tensorrt_converter(
    "aten::matmul",
    "aten::linalg_matmul",
    "aten::mm",
    "aten::bmm",
    "aten::mv",
    "aten::dot",
    "aten::vdot"
)]
fn matmul(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    product(ctx, args.tensor("self")?, tensor_among(args, &["other", "mat2", "vec", "tensor"])?)
}

/// `torch.matmul`, for integers too. TensorRT multiplies only matrices of floats, and those would round.
pub(super) fn product(ctx: &mut Context, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    ensure!(a.rank() > 0 && b.rank() > 0, "cannot multiply {} and {} as matrices", a.ty(), b.ty());
    let inner = ctx.require_equal(&a.size(a.rank() - 1), b.size(b.rank().saturating_sub(2)))?;
    if a.dtype().is_float() && inner != 0 {
        return ctx.matmul(a, b);
    }
    let left = if b.rank() > 1 { ctx.unsqueeze(a, a.rank())? } else { a.clone() };
    let right = if a.rank() > 1 && b.rank() > 1 { ctx.unsqueeze(b, b.rank() - 2)? } else { b.clone() };
    let terms = ctx.mul(left, right)?;
    limit_pairs(&terms.count())?;
    summed(ctx, &terms, terms.rank() - b.rank().min(2))
}

/// The sum along `axis`, without that axis.
fn summed(ctx: &mut Context, x: &Tensor, axis: usize) -> Result<Tensor> {
    let sum = ctx.reduce(Reduce::Sum, x, &[axis])?;
    ctx.squeeze(&sum, &[axis])
}

#[tensorrt_converter("aten::addmm", "aten::baddbmm", "aten::addbmm", "aten::addmv", "aten::addr")]
fn add_product(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let a = tensor_among(args, &["mat1", "batch1", "mat", "vec1"])?;
    let b = tensor_among(args, &["mat2", "batch2", "vec", "vec2"])?;
    let product = match args.op() {
        "aten::addr" => outer_product(ctx, a, b)?,
        "aten::addbmm" => contracted(ctx, a, b, &[0, 2], &[0, 1])?,
        _ => product(ctx, a, b)?,
    };
    let product = scaled(ctx, &product, args.operand("alpha")?)?;
    let x = args.tensor("self")?;
    let beta = args.operand("beta")?;
    // With a `beta` of 0, PyTorch does not read `self`, which is often uninitialised.
    if beta.is(0.0) {
        return Ok(product);
    }
    let x = scaled(ctx, x, beta)?;
    let sum = ctx.add(product, x)?;
    ctx.cast(sum, a.dtype().promote(b.dtype()).promote(args.tensor("self")?.dtype()))
}

/// Runs of rows, each times a matrix of its own, as in a mixture of experts. The runs' lengths depend on the
/// data, so every matrix multiplies every row. The rows after the last run, which PyTorch leaves unset, are zero.
#[tensorrt_converter("aten::_grouped_mm")]
fn grouped_mm(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let rows = args.tensor("self")?;
    let matrices = args.tensor("mat2")?;
    let Some(ends) = args.optional("offs", Args::tensor)? else { return ctx.matmul(rows, matrices) };
    let ranks_fit = rows.rank() == 2 && matrices.rank() == 3;
    let Some(groups) = matrices.size(0).constant().filter(|_| ranks_fit) else {
        unsupported!("with `offs`, `self` must be one matrix and `mat2` a fixed number of them");
    };
    let positions = iota_along(ctx, rows.size(0), 0, 2)?;
    let zeros = ctx.full(&[rows.size(0), matrices.size(2)], 0, rows.dtype())?;
    (0..groups).rev().try_fold(zeros, |later, group| {
        let matrix = ctx.pick(matrices, 0, group)?;
        let end = ctx.pick(ends, 0, group)?;
        let own = ctx.matmul(rows, &matrix)?;
        let within = ctx.less(&positions, end)?;
        ctx.select(&within, own, later)
    })
}

#[tensorrt_converter("aten::outer", "aten::ger")]
fn outer(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    outer_product(ctx, args.tensor("self")?, args.tensor("vec2")?)
}

fn outer_product(ctx: &mut Context, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let column = ctx.along(a, 0, 2)?;
    ctx.mul(column, b)
}

#[tensorrt_converter("aten::inner")]
fn inner(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    match (args.tensor("self")?, args.tensor("other")?) {
        (a, b) if a.rank() == 0 || b.rank() == 0 => ctx.mul(a, b),
        (a, b) => contracted(ctx, a, b, &[a.rank() - 1], &[b.rank() - 1]),
    }
}

#[tensorrt_converter("aten::tensordot")]
fn tensordot(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let a = args.tensor("self")?;
    let b = args.tensor("other")?;
    let axes =
        |name, x: &Tensor| args.ints(name)?.into_iter().map(|dim| x.axis(dim)).collect::<Result<Vec<_>>>();
    contracted(ctx, a, b, &axes("dims_self", a)?, &axes("dims_other", b)?)
}

/// Sums the products over pairs of axes. The other axes of `a` come first, then those of `b`.
fn contracted(
    ctx: &mut Context,
    a: &Tensor,
    b: &Tensor,
    a_axes: &[usize],
    b_axes: &[usize],
) -> Result<Tensor> {
    let wider = |(&i, &j): (&usize, &usize)| if a.size(i) == 1 { b.size(j) } else { a.size(i) };
    let inner: Vec<_> = a_axes.iter().zip(b_axes).map(wider).collect();
    let mut matrix = |x: &Tensor, axes: &[usize]| {
        let moved = ctx.permute(x, &order_with_last(axes, x.rank()))?;
        let kept = moved.shape()[..x.rank().saturating_sub(axes.len())].to_vec();
        let full = ctx.expand(&moved, &[&kept[..], &inner].concat())?;
        Ok::<_, Error>((ctx.reshape(&full, &[kept.iter().product(), inner.iter().product()])?, kept))
    };
    let (left, rows) = matrix(a, a_axes)?;
    let (right, columns) = matrix(b, b_axes)?;
    let right = ctx.transpose(&right, 0, 1)?;
    let result = product(ctx, &left, &right)?;
    ctx.reshape(&result, &[rows, columns].concat())
}

#[tensorrt_converter("aten::linalg_vecdot")]
fn vecdot(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let terms = ctx.mul(args.tensor("x")?, args.tensor("y")?)?;
    summed(ctx, &terms, args.axis("dim", &terms)?)
}

#[tensorrt_converter("aten::bilinear")]
fn bilinear(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let a = args.tensor("input1")?;
    let b = args.tensor("input2")?;
    let last = a.axis(-1)?;
    let half = contracted(ctx, a, args.tensor("weight")?, &[last], &[1])?;
    let b = ctx.unsqueeze(b, last)?;
    let terms = ctx.mul(half, b)?;
    let y = summed(ctx, &terms, last + 1)?;
    args.optional("bias", Args::tensor)?.map_or(Ok(y.clone()), |bias| ctx.add(&y, bias))
}

#[tensorrt_converter("aten::linalg_multi_dot", "aten::chain_matmul")]
fn multi_dot(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let factors = args.tensors(name_among(args, &["tensors", "matrices"]))?;
    let Some((&first, rest)) = factors.split_first() else { unsupported!("there is nothing to multiply") };
    rest.iter().try_fold(first.clone(), |a, b| product(ctx, &a, b))
}

#[tensorrt_converter("aten::linalg_matrix_power", "aten::matrix_power")]
fn matrix_power(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let n = args.int("n")?;
    let x = &if n < 0 { inverted(ctx, args.tensor("self")?)? } else { args.tensor("self")?.clone() };
    match n.unsigned_abs() {
        0 => {
            let size = x.size(x.axis(-1)?);
            let offsets = diagonal_offsets(ctx, &size, &size)?;
            let identity = ctx.equal(offsets, 0)?;
            ctx.full(x.shape(), identity, x.dtype())
        }
        n => (0..n.ilog2()).rev().try_fold(x.clone(), |power, bit| {
            let squared = product(ctx, &power, &power)?;
            if n >> bit & 1 == 1 { product(ctx, &squared, x) } else { Ok(squared) }
        }),
    }
}

#[tensorrt_converter("aten::kron")]
fn kron(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let a = args.tensor("self")?;
    let b = args.tensor("other")?;
    let rank = a.rank().max(b.rank());
    let mut left = ctx.with_rank(a, rank)?;
    let mut right = ctx.with_rank(b, rank)?;
    for axis in 0..rank {
        let blocks = left.size(axis);
        let block = right.size(axis);
        left = repeat_along(ctx, &left, axis, axis + 1, &block)?;
        right = repeat_along(ctx, &right, axis, axis, &blocks)?;
    }
    ctx.mul(left, right)
}

#[tensorrt_converter("aten::cross", "aten::linalg_cross")]
fn cross(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let a = args.tensor("self")?;
    let b = args.tensor("other")?;
    let first_triple =
        (0..a.rank()).find(|&axis| a.size(axis).equal_to(3) != 0).filter(|&axis| a.size(axis) == 3);
    let Some(axis) = args.optional("dim", Args::int)?.map(|dim| a.axis(dim)).transpose()?.or(first_triple)
    else {
        unsupported!("without `dim`, the axis depends on which size of {} is the first to be 3", a.ty());
    };
    let mut turned = |x, order: [i64; 3]| {
        ctx.constant(DType::I64, &[3], order).and_then(|order| ctx.gather(x, axis, &order))
    };
    let inputs = [turned(a, [1, 2, 0])?, turned(b, [2, 0, 1])?, turned(a, [2, 0, 1])?, turned(b, [1, 2, 0])?];
    formula(ctx, inputs, |[a1, b2, a2, b1]| a1 * b2 - a2 * b1)
}

#[tensorrt_converter("aten::linalg_vander", "aten::vander")]
fn vander(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = ctx.with_rank(args.tensor("x")?, 1)?;
    let x = ctx.cast(&x, x.dtype().promote(DType::I64))?;
    let axis = x.rank();
    let width = args.optional("N", Args::dim)?.unwrap_or(x.size(x.axis(-1)?));
    let column = ctx.unsqueeze(&x, axis)?;
    let exponents = ctx.iota(width)?;
    let factors = formula(ctx, [exponents], |[exponent]| exponent.eq(0).select(1, column))?;
    let powers = inclusive_scan(ctx, Reduce::Prod, &factors, axis)?;
    if args.optional("increasing", Args::bool)? == Some(false) {
        reversed(ctx, &powers, axis)
    } else {
        Ok(powers)
    }
}
