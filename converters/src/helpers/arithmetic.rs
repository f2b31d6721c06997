//! Small pieces of arithmetic on tensors.

use tch2trt_network::converter::*;

use crate::formula::formula;

/// `x * factor`, with no layer if the factor is 1.
pub(crate) fn scaled(ctx: &mut Context, x: &Tensor, factor: Operand) -> Result<Tensor> {
    if factor.is(1.0) { Ok(x.clone()) } else { ctx.mul(x, factor) }
}

/// `start + (end - start) * weight`.
pub(crate) fn lerp(
    ctx: &mut Context,
    start: &Tensor,
    end: &Tensor,
    weight: impl Into<Operand>,
) -> Result<Tensor> {
    let span = ctx.sub(end, start)?;
    let step = ctx.mul(span, weight)?;
    ctx.add(start, step)
}

/// Integers in at least 32 bits. Every step in 8 bits is made to wrap around, and TensorRT's build time grows
/// exponentially along a chain of those.
pub(crate) fn widened(ctx: &mut Context, x: &Tensor) -> Result<Tensor> {
    ctx.cast(x, x.dtype().promote(DType::I32))
}

/// The number of bits, without the sign.
pub(crate) fn value_bits(dtype: DType) -> i64 {
    8 * dtype.size() as i64 - i64::from(dtype != DType::U8)
}

/// `torch.linspace`. Each half is counted from its own end, as in PyTorch, so that both ends are exact.
pub(crate) fn evenly_spaced(ctx: &mut Context, start: &Tensor, end: &Tensor, steps: &Dim) -> Result<Tensor> {
    let positions = ctx.iota(steps)?;
    formula(ctx, [start, end, &positions], |[start, end, at]| {
        let step = (end - start) / (steps - 1).at_least(1);
        at.lt(steps.floor_div(2).at_least(1)).select(start + step * at, end + step * (at - (steps - 1)))
    })
}
