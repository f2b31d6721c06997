//! Bitwise operators and common divisors. TensorRT has neither, so both are integer arithmetic.

use tch2trt_network::converter::*;

use super::comparison::logical;
use crate::formula::formula;
use crate::helpers::arguments::operands;
use crate::helpers::arithmetic::{value_bits, widened};

#[tensorrt_converter(
    "aten::bitwise_and",
    "aten::bitwise_or",
    "aten::bitwise_xor",
    "aten::__and__",
    "aten::__or__",
    "aten::__xor__"
)]
fn bitwise(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    if result_type(&operands(args)?.each_ref()) == DType::Bool {
        return logical(ctx, args);
    }
    let [a, b] = integers(ctx, args)?;
    let dtype = a.dtype();
    let a = widened(ctx, &a)?;
    let b = widened(ctx, &b)?;
    let both = common_bits(ctx, &a, &b, value_bits(dtype))?;
    let result = formula(ctx, [a, b, both], |[a, b, both]| match args.op() {
        name if name.contains("and") => both,
        name if name.contains("xor") => (a - both) + (b - both),
        _ => (a - both) + b,
    })?;
    ctx.cast(result, dtype)
}

/// `a & b`, with the bits laid out along a new axis.
fn common_bits(ctx: &mut Context, a: &Tensor, b: &Tensor, bits: i64) -> Result<Tensor> {
    let dtype = a.dtype();
    let axis = a.rank().max(b.rank());
    // A constant mask has no bits above its highest.
    let mask = b.scalar().map(Scalar::to_i64).filter(|mask| *mask > 0);
    let place_values = powers_of_two(ctx, dtype, mask.map_or(bits, |mask| i64::from(mask.ilog2()) + 1))?;
    let columns = [ctx.unsqueeze(a, a.rank())?, ctx.unsqueeze(b, b.rank())?];
    let sum = formula(ctx, columns, |[a, b]| {
        let [a_bits, b_bits] = [a, b].map(|x| x.floor_div(&place_values).modulo(2));
        let value = (a_bits * b_bits * &place_values).sum(&[axis]);
        (a.lt(0) & b.lt(0)).select(value + (-1_i64 << bits), value)
    })?;
    ctx.squeeze(&sum, &[axis])
}

#[tensorrt_converter("aten::bitwise_not")]
fn bitwise_not(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    if x.dtype() == DType::Bool { ctx.unary(Unary::Not, x) } else { ctx.sub(-1, x) }
}

#[tensorrt_converter("aten::bitwise_left_shift", "aten::__lshift__")]
fn left_shift(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let [x, by] = integers(ctx, args)?;
    let (factor, beyond) = shift_factor(ctx, &by, 8 * x.dtype().size() as i64)?;
    formula(ctx, [x, factor, beyond], |[x, factor, beyond]| beyond.select(0, x * factor))
}

#[tensorrt_converter("aten::bitwise_right_shift", "aten::__rshift__")]
fn right_shift(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let [x, by] = integers(ctx, args)?;
    let (factor, beyond) = shift_factor(ctx, &by, value_bits(x.dtype()))?;
    formula(ctx, [x, factor, beyond], |[x, factor, beyond]| {
        beyond.select(x.min(0).sign(), x.floor_div(factor))
    })
}

/// `2 ** by`, and where `by` is outside `0..bits` and so shifts every bit out.
fn shift_factor(ctx: &mut Context, by: &Tensor, bits: i64) -> Result<(Tensor, Tensor)> {
    let table = powers_of_two(ctx, by.dtype(), bits)?;
    let index = formula(ctx, [by], |[by]| by.clamp(0, bits - 1).cast(DType::I64))?;
    Ok((ctx.gather(&table, 0, &index)?, formula(ctx, [by], |[by]| by.lt(0) | by.gt(bits - 1))?))
}

#[tensorrt_converter("aten::gcd", "aten::lcm")]
fn common_divisor(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let [a, b] = integers(ctx, args)?;
    let pair = [widened(ctx, &a)?, widened(ctx, &b)?];
    let divisor = euclid(ctx, &pair[0], &pair[1]).and_then(|divisor| ctx.cast(divisor, a.dtype()))?;
    if args.op() == "aten::gcd" {
        return Ok(divisor);
    }
    formula(ctx, [a, b, divisor], |[a, b, divisor]| (a.floor_div(divisor.max(1)) * b).abs())
}

/// Taking the remainder that is nearer to zero at least halves `b`, so one step for each bit is enough. They are
/// a loop, which TensorRT builds in a fraction of the time.
fn euclid(ctx: &mut Context, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let shape = ctx.broadcast_shape(&[a, b])?;
    let steps = ctx.iota(value_bits(a.dtype()))?;
    let mut size = |x| ctx.unary(Unary::Abs, x).and_then(|x| ctx.expand(&x, &shape));
    let initial = [size(a)?, size(b)?];
    let along = Along { axis: 0, reverse: false };
    let (mut last, _) = ctx.scan(&steps, along, &initial, |ctx, step, state| {
        let pair = [&state[0], &state[1]];
        let smaller = formula(ctx, pair, |[a, b]| {
            let rest = a.modulo(b.max(1));
            rest.min(b - rest)
        })?;
        Ok((vec![formula(ctx, pair, |[a, b]| b.eq(0).select(a, b))?, smaller], step.clone()))
    })?;
    Ok(last.swap_remove(0))
}

/// `self` and `other` in their common type.
fn integers(ctx: &mut Context, args: &Args) -> Result<[Tensor; 2]> {
    let [a, b] = operands(args)?;
    let dtype = result_type(&[&a, &b]);
    if !dtype.is_integer() {
        unsupported!("its operands are {dtype}, and must be integers");
    }
    Ok([ctx.cast(a, dtype)?, ctx.cast(b, dtype)?])
}

fn powers_of_two(ctx: &mut Context, dtype: DType, count: i64) -> Result<Tensor> {
    ctx.constant(dtype, &[count], (0..count).map(|power| 1_i64 << power))
}
