//! Comparisons, logic, and choosing by a condition.

use tch2trt_network::converter::*;

use crate::formula::formula;
use crate::helpers::arguments::operands;
use crate::helpers::axes::diagonal_offsets;
use crate::helpers::indices::coordinates;

macro_rules! comparisons {
    ($($function:ident: $($op:literal),+ => $formula:expr;)*) => {$(
        #[tensorrt_converter($($op),+)]
        fn $function(ctx: &mut Context, args: &Args) -> Result<Tensor> {
            formula(ctx, operands(args)?, $formula)
        }
    )*};
}

comparisons! {
    eq: "aten::eq" => |[a, b]| a.eq(b);
    ne: "aten::ne", "aten::not_equal" => |[a, b]| !a.eq(b);
    lt: "aten::lt", "aten::less" => |[a, b]| a.lt(b);
    le: "aten::le", "aten::less_equal" => |[a, b]| a.le(b);
    gt: "aten::gt", "aten::greater" => |[a, b]| a.gt(b);
    ge: "aten::ge", "aten::greater_equal" => |[a, b]| a.ge(b);
}

#[tensorrt_converter("aten::isclose")]
fn isclose(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let relative = args.float("rtol")?;
    let absolute = args.float("atol")?;
    let equal_nan = args.bool("equal_nan")?;
    let dtype = args.tensor("self")?.dtype().or_float();
    formula(ctx, operands(args)?, |[a, b]| {
        let gap = (a.cast(dtype) - b.cast(dtype)).abs();
        let close = a.eq(b) | (!gap.infinite() & gap.le((b * relative).abs() + absolute));
        if equal_nan { close | (a.nan() & b.nan()) } else { close }
    })
}

#[tensorrt_converter("aten::logical_and", "aten::logical_or", "aten::logical_xor")]
pub(super) fn logical(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let op = match args.op() {
        name if name.contains("and") => Binary::And,
        name if name.contains("xor") => Binary::Xor,
        _ => Binary::Or,
    };
    ctx.binary(op, args.operand("self")?, args.operand("other")?)
}

#[tensorrt_converter("aten::logical_not")]
fn logical_not(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    ctx.unary(Unary::Not, args.tensor("self")?)
}

#[tensorrt_converter("aten::isnan")]
fn isnan(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    ctx.unary(Unary::IsNan, args.tensor("self")?)
}

#[tensorrt_converter("aten::isinf")]
fn isinf(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    ctx.unary(Unary::IsInf, args.tensor("self")?)
}

#[tensorrt_converter("aten::isposinf", "aten::isneginf")]
fn is_signed_infinity(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    ctx.equal(
        args.tensor("self")?,
        if args.op() == "aten::isposinf" { f64::INFINITY } else { f64::NEG_INFINITY },
    )
}

#[tensorrt_converter("aten::isreal")]
fn isreal(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    ctx.full(args.tensor("self")?.shape(), true, DType::Bool)
}

#[tensorrt_converter("aten::isfinite")]
fn isfinite(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let nan = isnan(ctx, args)?;
    let infinite = isinf(ctx, args)?;
    let either = ctx.or(nan, infinite)?;
    ctx.unary(Unary::Not, &either)
}

#[tensorrt_converter("aten::nan_to_num")]
fn nan_to_num(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let largest = match x.dtype() {
        DType::F32 => f32::MAX.into(),
        DType::F16 => 65504.0,
        DType::BF16 => f32::from_bits(0x7f7f_0000).into(),
        _ => {
            args.ignore(&["nan", "posinf", "neginf"]);
            return Ok(x.clone());
        }
    };
    let nan = isnan(ctx, args)?;
    let high = ctx.equal(x, f64::INFINITY)?;
    let low = ctx.equal(x, f64::NEG_INFINITY)?;
    let cases = [(nan, "nan", 0.0), (high, "posinf", largest), (low, "neginf", -largest)];
    cases.into_iter().try_fold(x.clone(), |x, (found, name, default)| {
        ctx.select(&found, args.optional(name, Args::float)?.unwrap_or(default), x)
    })
}

#[tensorrt_converter("aten::where")]
fn select(ctx: &mut Context, args: &Args) -> Result<Vec<Tensor>> {
    if !args.has("other") {
        return coordinates(ctx, args.tensor("condition")?);
    }
    Ok(vec![ctx.select(args.tensor("condition")?, args.operand("self")?, args.operand("other")?)?])
}

#[tensorrt_converter("aten::masked_fill")]
fn masked_fill(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let value = ctx.cast(args.operand("value")?, x.dtype())?;
    ctx.select(args.tensor("mask")?, value, x)
}

#[tensorrt_converter("aten::triu", "aten::tril")]
fn triangle(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let diagonal = args.dim("diagonal")?;
    let offsets = diagonal_offsets(ctx, &x.size(x.axis(-2)?), &x.size(x.axis(-1)?))?;
    let outside = if args.op() == "aten::triu" {
        ctx.less(offsets, diagonal)?
    } else {
        ctx.greater(offsets, diagonal)?
    };
    ctx.select(&outside, false, x)
}
