//! PyTorch's conventions for reductions, and the binary operation behind each.

use tch2trt_network::converter::*;

use super::arguments::flag;
use super::arithmetic::value_bits;

/// `self` in the type asked for. Otherwise PyTorch accumulates integers and bools in `I64`.
pub(crate) fn accumulator_input(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    ctx.cast(x, args.optional("dtype", Args::dtype)?.unwrap_or(x.dtype().promote(DType::I64)))
}

/// Reads `dim` and `keepdim` around `reduce`, which keeps the axes that it reduces.
pub(crate) fn reduce_over_dims(
    ctx: &mut Context,
    args: &Args,
    x: &Tensor,
    reduce: impl FnOnce(&mut Context, &[usize]) -> Result<Tensor>,
) -> Result<Tensor> {
    let axes = args.axes("dim", x)?;
    let kept = reduce(ctx, &axes)?;
    if flag(args, "keepdim")? { Ok(kept) } else { ctx.squeeze(&kept, &axes) }
}

/// The binary operation that `op` repeats, and its identity element in `dtype`.
pub(crate) fn combiner_and_identity(op: Reduce, dtype: DType) -> (Binary, Scalar) {
    let (lowest, highest): (Scalar, Scalar) = match dtype {
        DType::Bool => (false.into(), true.into()),
        DType::U8 => (0.into(), 255.into()),
        _ if dtype.is_float() => (f64::NEG_INFINITY.into(), f64::INFINITY.into()),
        _ => ((-1 << value_bits(dtype)).into(), (!(-1 << value_bits(dtype))).into()),
    };
    match op {
        Reduce::Max => (Binary::Max, lowest),
        Reduce::Min => (Binary::Min, highest),
        Reduce::Prod => (Binary::Mul, 1.into()),
        _ => (Binary::Add, 0.into()),
    }
}
