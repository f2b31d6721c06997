//! Mathematical functions of one element.

use std::f64::consts::PI;

use tch2trt_network::converter::*;

use crate::formula::{float_formula, formula};

macro_rules! direct {
    ($($function:ident: $($op:literal),+ => $unary:ident;)*) => {$(
        #[tensorrt_converter($($op),+)]
        fn $function(ctx: &mut Context, args: &Args) -> Result<Tensor> {
            ctx.unary(Unary::$unary, args.tensor("self")?)
        }
    )*};
}

direct! {
    abs: "aten::abs", "aten::absolute" => Abs;
    neg: "aten::neg", "aten::negative" => Neg;
    sign: "aten::sign", "aten::sgn" => Sign;
    exp: "aten::exp" => Exp;
    log: "aten::log" => Log;
    sqrt: "aten::sqrt" => Sqrt;
    reciprocal: "aten::reciprocal" => Recip;
    sin: "aten::sin" => Sin;
    cos: "aten::cos" => Cos;
    tan: "aten::tan" => Tan;
    sinh: "aten::sinh" => Sinh;
    cosh: "aten::cosh" => Cosh;
    asin: "aten::asin", "aten::arcsin" => Asin;
    acos: "aten::acos", "aten::arccos" => Acos;
    atan: "aten::atan", "aten::arctan" => Atan;
    asinh: "aten::asinh", "aten::arcsinh" => Asinh;
    acosh: "aten::acosh", "aten::arccosh" => Acosh;
    atanh: "aten::atanh", "aten::arctanh" => Atanh;
    erf: "aten::erf", "aten::special_erf" => Erf;
    floor: "aten::floor" => Floor;
    ceil: "aten::ceil" => Ceil;
}

#[tensorrt_converter("aten::rsqrt")]
fn rsqrt(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let root = ctx.unary(Unary::Sqrt, args.tensor("self")?)?;
    ctx.unary(Unary::Recip, &root)
}

#[tensorrt_converter("aten::square")]
fn square(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let x = ctx.cast(x, if x.dtype() == DType::Bool { DType::I64 } else { x.dtype() })?;
    ctx.mul(&x, &x)
}

#[tensorrt_converter("aten::trunc", "aten::fix")]
fn trunc_op(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    trunc(ctx, args.tensor("self")?)
}

fn trunc(ctx: &mut Context, x: &Tensor) -> Result<Tensor> {
    let negative = ctx.less(x, 0)?;
    let up = ctx.unary(Unary::Ceil, x)?;
    let down = ctx.unary(Unary::Floor, x)?;
    ctx.select(&negative, up, down)
}

#[tensorrt_converter("aten::frac")]
fn frac(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let whole = trunc(ctx, x)?;
    ctx.sub(x, whole)
}

#[tensorrt_converter("aten::deg2rad", "aten::rad2deg")]
fn angle_unit(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    ctx.mul(args.tensor("self")?, if args.op() == "aten::deg2rad" { PI / 180.0 } else { 180.0 / PI })
}

#[tensorrt_converter("aten::round", "aten::special_round")]
fn round(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let decimals = args.optional("decimals", Args::int)?.unwrap_or(0);
    let power = 10_f64.powf(decimals.abs() as f64);
    match decimals {
        0 => ctx.unary(Unary::Round, x),
        1.. => float_formula(ctx, [x], |[x]| (x * power).round() / power),
        _ => float_formula(ctx, [x], |[x]| (x / power).round() * power),
    }
}

#[tensorrt_converter("aten::angle")]
fn angle(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    float_formula(ctx, [args.tensor("self")?], |[x]| x.nan().select(x, x.lt(0).select(PI, 0)))
}

/// A NaN counts as positive: no layer can read its sign.
#[tensorrt_converter("aten::signbit")]
fn signbit(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    formula(ctx, [args.tensor("self")?], |[x]| x.negative())
}
