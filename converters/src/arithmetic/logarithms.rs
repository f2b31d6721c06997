//! Exponentials and logarithms beyond the plain ones, in forms that keep their digits.

use std::f64::consts::{LN_2, LOG2_E, LOG10_E};

use tch2trt_network::converter::*;

use crate::formula::{float_formula, formula};
use crate::helpers::arguments::operands;
use crate::helpers::formulas::{NEAR_ZERO, log_add_exp, log1p, x_log_y};

#[tensorrt_converter("aten::log2", "aten::log10")]
fn log_in_base(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let factor = if args.op() == "aten::log2" { LOG2_E } else { LOG10_E };
    float_formula(ctx, [args.tensor("self")?], |[x]| x.log() * factor)
}

#[tensorrt_converter("aten::exp2", "aten::special_exp2")]
fn exp2(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    float_formula(ctx, [args.tensor("self")?], |[x]| x.term(2.0).pow(x))
}

#[tensorrt_converter("aten::log1p", "aten::special_log1p")]
fn log1p_op(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    float_formula(ctx, [args.tensor("self")?], |[x]| log1p(x))
}

#[tensorrt_converter("aten::expm1", "aten::special_expm1")]
fn expm1(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    float_formula(ctx, [args.tensor("self")?], |[x]| {
        x.abs().lt(NEAR_ZERO).select(x.polynomial(&[1.0 / 6.0, 1.0 / 2.0, 1.0]) * x, x.exp() - 1)
    })
}

#[tensorrt_converter("aten::logaddexp")]
fn logaddexp(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    float_formula(ctx, operands(args)?, |[a, b]| log_add_exp(a, b))
}

#[tensorrt_converter("aten::logaddexp2")]
fn logaddexp2(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    float_formula(ctx, operands(args)?, |[a, b]| log_add_exp(a * LN_2, b * LN_2) * LOG2_E)
}

#[tensorrt_converter("aten::logit", "aten::special_logit")]
fn logit(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let eps = args.optional("eps", Args::float)?.filter(|eps| *eps >= 0.0);
    float_formula(ctx, [args.tensor("self")?], |[x]| {
        let p = eps.map_or(x, |eps| x.lt(eps).select(eps, x.min(1.0 - eps)));
        (p / (1.0 - p)).log()
    })
}

#[tensorrt_converter("aten::xlogy", "aten::special_xlogy")]
fn xlogy(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    float_formula(ctx, operands(args)?, |[x, y]| x_log_y(x, y))
}

#[tensorrt_converter("aten::special_xlog1py")]
fn xlog1py(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    float_formula(ctx, operands(args)?, |[x, y]| (x.eq(0) & !y.nan()).select(0, x * log1p(y)))
}

#[tensorrt_converter("aten::special_entr")]
fn entropy(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    float_formula(ctx, [args.tensor("self")?], |[x]| x.lt(0).select(f64::NEG_INFINITY, -x_log_y(x, x)))
}

#[tensorrt_converter("aten::ldexp")]
fn ldexp(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let whole = !args.operand("other")?.dtype().is_float();
    float_formula(ctx, operands(args)?, |[x, power]| {
        let two = x.term(2.0);
        if !whole {
            return x * two.pow(power);
        }
        // In thirds, since the factor may be out of range where the result is not.
        let power = power.clamp(-300, 300);
        let third = (power / 3).round();
        x * two.pow(third) * two.pow(third) * two.pow(power - third * 2)
    })
}

#[tensorrt_converter("aten::frexp")]
fn frexp(ctx: &mut Context, args: &Args) -> Result<(Tensor, Tensor)> {
    let x = args.tensor("self")?;
    let lowest = -149_i64;
    let highest = 127;
    let ordinary = formula(ctx, [x], |[x]| x.abs().gt(0) & !x.infinite())?;
    let size = formula(ctx, [x], |[x]| x.term(&ordinary).select(x.cast(DType::F32).abs(), 1))?;
    // The logarithm may be one off, which dividing by an exact power of two then shows.
    let guess =
        formula(ctx, [&size], |[x]| (x.log() * LOG2_E).round().cast(DType::I32).clamp(lowest, highest))?;
    let powers = (lowest..=highest).map(|power| (power as f64).exp2());
    let table = ctx.constant(DType::F32, &[highest - lowest + 1], powers)?;
    let row = ctx.sub(&guess, lowest)?;
    let power = ctx.gather(&table, 0, &row)?;
    let ratio = ctx.div(x, &power)?;
    let small = ctx.less(size, &power)?;
    let mantissa =
        formula(ctx, [&small, &ratio], |[small, ratio]| small.select(ratio, ratio / 2).cast(x.dtype()))?;
    let exponent = formula(ctx, [small, guess], |[small, guess]| {
        (small | !guess.term(ordinary)).select(guess, guess + 1)
    })?;
    Ok((mantissa, exponent))
}
