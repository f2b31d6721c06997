//! Mathematical functions of one element.

use std::f64::consts::{LN_2, LOG2_E, LOG10_E, PI};

use tch2trt_network::converter::*;

macro_rules! direct {
    ($($function:ident: $($op:literal),+ => $unary:ident;)*) => {$(
        #[tensorrt_converter($($op),+)]
        fn $function(ctx: &mut Context, args: &Args) -> Result<Tensor> {
            ctx.unary(Unary::$unary, args.tensor("self")?)
        }
    )*};
}

direct! {
    abs: "aten::abs" => Abs;
    neg: "aten::neg" => Neg;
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
    asin: "aten::asin" => Asin;
    acos: "aten::acos" => Acos;
    atan: "aten::atan" => Atan;
    asinh: "aten::asinh" => Asinh;
    acosh: "aten::acosh" => Acosh;
    atanh: "aten::atanh" => Atanh;
    erf: "aten::erf" => Erf;
    floor: "aten::floor" => Floor;
    ceil: "aten::ceil" => Ceil;
    round: "aten::round" => Round;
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

#[tensorrt_converter("aten::log2", "aten::log10")]
fn log_in_base(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    ctx.in_f32(args.tensor("self")?, |ctx, x| {
        let natural = ctx.unary(Unary::Log, x)?;
        ctx.mul(natural, if args.op() == "aten::log2" { LOG2_E } else { LOG10_E })
    })
}

#[tensorrt_converter("aten::exp2")]
fn exp2(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    ctx.in_f32(args.tensor("self")?, |ctx, x| {
        let exponent = ctx.mul(x, LN_2)?;
        ctx.unary(Unary::Exp, &exponent)
    })
}

#[tensorrt_converter("aten::log1p")]
fn log1p_op(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    ctx.in_f32(args.tensor("self")?, log1p)
}

pub(crate) fn log1p(ctx: &mut Context, x: &Tensor) -> Result<Tensor> {
    let sum = ctx.add(x, 1)?;
    let direct = ctx.unary(Unary::Log, &sum)?;
    series_near_zero(ctx, x, [-1.0 / 2.0, 1.0 / 3.0], direct)
}

#[tensorrt_converter("aten::expm1")]
fn expm1(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    ctx.in_f32(args.tensor("self")?, |ctx, x| {
        let exponential = ctx.unary(Unary::Exp, x)?;
        let direct = ctx.sub(exponential, 1)?;
        series_near_zero(ctx, x, [1.0 / 2.0, 1.0 / 6.0], direct)
    })
}

/// `x + a x² + b x³` where `x` is so small that `direct` has lost its digits.
fn series_near_zero(ctx: &mut Context, x: &Tensor, [a, b]: [f64; 2], direct: Tensor) -> Result<Tensor> {
    let mut series = ctx.mul(x, b)?;
    for coefficient in [a, 1.0] {
        series = ctx.add(series, coefficient)?;
        series = ctx.mul(series, x)?;
    }
    let size = ctx.unary(Unary::Abs, x)?;
    let small = ctx.less(size, 0.02)?;
    ctx.select(&small, series, direct)
}

#[tensorrt_converter("aten::trunc")]
fn trunc_op(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    trunc(ctx, args.tensor("self")?)
}

pub(crate) fn trunc(ctx: &mut Context, x: &Tensor) -> Result<Tensor> {
    let (negative, up, down) = (ctx.less(x, 0)?, ctx.unary(Unary::Ceil, x)?, ctx.unary(Unary::Floor, x)?);
    ctx.select(&negative, up, down)
}

#[tensorrt_converter("aten::frac")]
fn frac(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let whole = trunc(ctx, x)?;
    ctx.sub(x, whole)
}

#[tensorrt_converter("aten::logit")]
fn logit(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    ctx.in_f32(args.tensor("self")?, |ctx, x| {
        let p = match args.optional("eps", Args::float)? {
            Some(eps @ 0.0..=0.5) => ctx.activation(x, Activation::Clip { min: eps, max: 1.0 - eps })?,
            Some(eps) => unsupported!("`eps` = {eps} is outside 0..0.5"),
            None => x.clone(),
        };
        let complement = ctx.sub(1, &p)?;
        let odds = ctx.div(p, complement)?;
        ctx.unary(Unary::Log, &odds)
    })
}

#[tensorrt_converter("aten::deg2rad", "aten::rad2deg")]
fn angle_unit(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    ctx.mul(args.tensor("self")?, if args.op() == "aten::deg2rad" { PI / 180.0 } else { 180.0 / PI })
}
