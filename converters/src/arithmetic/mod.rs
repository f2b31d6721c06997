//! Pointwise operators. This file has the arithmetic on two or three operands, and its modules have the rest.

mod bitwise;
mod comparison;
mod division;
mod logarithms;
mod math;
mod special;

use tch2trt_network::converter::*;

use crate::formula::{Term, float_formula, formula};
use crate::helpers::arguments::operands;
use crate::helpers::arithmetic::{lerp, scaled, value_bits, widened};
use crate::helpers::formulas::{atan2, hypot};

#[tensorrt_converter("aten::add")]
fn add(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    combine(ctx, args, Binary::Add, args.operand("self")?, args.operand("other")?)
}

#[tensorrt_converter("aten::sub", "aten::subtract")]
fn sub(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    combine(ctx, args, Binary::Sub, args.operand("self")?, args.operand("other")?)
}

#[tensorrt_converter("aten::rsub")]
fn rsub(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    combine(ctx, args, Binary::Sub, args.operand("other")?, args.operand("self")?)
}

/// `op(a, alpha * b)`.
fn combine(ctx: &mut Context, args: &Args, op: Binary, a: Operand, b: Operand) -> Result<Tensor> {
    let alpha = args.operand("alpha")?;
    if alpha.is(1.0) {
        return ctx.binary(op, a, b);
    }
    let dtype = result_type(&[&a, &b]);
    let a = ctx.cast(a, dtype)?;
    let b = ctx.cast(b, dtype)?;
    let scaled = ctx.mul(b, alpha)?;
    // The type of `alpha` does not count: an integer leaves bools as they are.
    let scaled = ctx.cast(scaled, dtype)?;
    ctx.binary(op, a, scaled)
}

#[tensorrt_converter("aten::mul", "aten::multiply")]
fn mul(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    ctx.mul(args.operand("self")?, args.operand("other")?)
}

#[tensorrt_converter("aten::pow")]
fn pow(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let base = args.operand("self")?;
    let exponent = args.operand("exponent")?;
    let dtype = result_type(&[&base, &exponent]);
    let x = ctx.cast(base, dtype)?;
    match exponent.scalar().map(Scalar::to_f64) {
        Some(0.0) => ctx.full(x.shape(), 1, dtype),
        Some(n @ 1.0..=64.0) if n.fract() == 0.0 && (n <= 4.0 || (!dtype.is_float() && dtype.size() > 1)) => {
            (1..n as i64).try_fold(x.clone(), |power, _| ctx.mul(power, &x))
        }
        _ if !dtype.is_float() => {
            let exponent = ctx.cast(exponent, dtype)?;
            let pair = [widened(ctx, &x)?, widened(ctx, &exponent)?];
            formula(ctx, pair, |[x, exponent]| integer_power(x, exponent, value_bits(dtype)).cast(dtype))
        }
        Some(0.5) => ctx.unary(Unary::Sqrt, &x),
        Some(-1.0) => ctx.unary(Unary::Recip, &x),
        _ => {
            let exponent = ctx.cast(exponent, dtype)?;
            ctx.binary(Binary::Pow, x, exponent)
        }
    }
}

/// Raises to a power by repeated squaring. A negative power rounds to zero, unless the base is 1 or -1.
fn integer_power<'a>(base: Term<'a>, exponent: Term<'a>, bits: i64) -> Term<'a> {
    let mut power = base.term(1);
    let mut factor = base;
    let mut rest = exponent;
    for _ in 0..bits {
        let half = rest.floor_div(2);
        power = rest.eq(half * 2).select(power, power * factor);
        factor = factor.square();
        rest = half;
    }
    (exponent.lt(0) & !base.abs().eq(1)).select(0, power)
}

#[tensorrt_converter("aten::fmax", "aten::fmin")]
fn extreme_of_numbers(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let op = if args.op() == "aten::fmax" { Binary::Max } else { Binary::Min };
    formula(ctx, operands(args)?, |[a, b]| a.nan().select(b, b.nan().select(a, a.binary(op, b))))
}

#[tensorrt_converter("aten::maximum", "aten::max.other")]
fn maximum(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    ctx.max(args.operand("self")?, args.operand("other")?)
}

#[tensorrt_converter("aten::minimum", "aten::min.other")]
fn minimum(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    ctx.min(args.operand("self")?, args.operand("other")?)
}

#[tensorrt_converter("aten::clamp", "aten::clip", "aten::clamp_min", "aten::clamp_max")]
fn clamp(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let mut x = args.tensor("self")?.clone();
    for (name, op) in [("min", Binary::Max), ("max", Binary::Min)] {
        if let Some(limit) = args.optional(name, Args::operand)? {
            x = ctx.binary(op, x, limit)?;
        }
    }
    Ok(x)
}

#[tensorrt_converter("aten::addcmul", "aten::addcdiv")]
fn add_combined(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let a = args.tensor("tensor1")?;
    let b = args.tensor("tensor2")?;
    let term = if args.op() == "aten::addcmul" { ctx.mul(a, b)? } else { ctx.div(a, b)? };
    let term = scaled(ctx, &term, args.operand("value")?)?;
    ctx.add(args.tensor("self")?, term)
}

#[tensorrt_converter("aten::lerp")]
fn lerp_op(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    lerp(ctx, args.tensor("self")?, args.tensor("end")?, args.operand("weight")?)
}

#[tensorrt_converter("aten::atan2", "aten::arctan2")]
fn direction(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    float_formula(ctx, operands(args)?, |[y, x]| atan2(y, x))
}

#[tensorrt_converter("aten::hypot")]
fn length(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    float_formula(ctx, operands(args)?, |[a, b]| hypot(a, b))
}

#[tensorrt_converter("aten::copysign")]
fn copysign(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    float_formula(ctx, operands(args)?, |[x, sign]| sign.negative().select(-x.abs(), x.abs()))
}

#[tensorrt_converter("aten::heaviside")]
fn heaviside(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    formula(ctx, [args.tensor("self")?, args.tensor("values")?], |[x, at_zero]| {
        x.eq(0).select(at_zero, x.gt(0))
    })
}
