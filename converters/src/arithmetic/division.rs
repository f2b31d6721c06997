//! Quotients and remainders.
//!
//! A float remainder is exact in PyTorch, and `a - b * floor(a / b)` is not: it makes 0 of `1 % 0.1`. So remainders
//! are taken of the mantissas, as integers, which also leaves nothing to how a GPU divides or fuses.

use tch2trt_network::converter::*;

use crate::formula::{FRACTION_BITS, Term, fenced, formula};
use crate::helpers::arguments::operands;

#[tensorrt_converter("aten::div", "aten::divide", "aten::true_divide")]
fn div(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    match args.optional("rounding_mode", Args::str)? {
        None => ctx.div(args.operand("self")?, args.operand("other")?),
        Some("floor") => floor_divide(ctx, args),
        Some("trunc") => quotient(ctx, args, Binary::Div, |division| division.truncated_quotient()),
        Some(other) => unsupported!("`rounding_mode` = {other:?} is not handled"),
    }
}

#[tensorrt_converter("aten::floor_divide")]
fn floor_divide(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    quotient(ctx, args, Binary::FloorDiv, |division| division.floored_quotient())
}

fn quotient(
    ctx: &mut Context,
    args: &Args,
    of_integers: Binary,
    of_floats: fn(Division) -> Term,
) -> Result<Tensor> {
    let [a, b] = operands(args)?;
    let dtype = result_type(&[&a, &b]);
    if !dtype.is_float() {
        return ctx.binary(of_integers, a, b);
    }
    // PyTorch divides half-precision tensors by a single number in `F32`, and does not round that number first.
    let is_single = !matches!(&b, Operand::Tensor(b) if b.count() != 1);
    let working = if is_single { DType::F32 } else { dtype };
    let a = ctx.cast(a, dtype)?;
    let b = ctx.cast(b, working)?;
    let quotient = formula(ctx, [a], |[a]| of_floats(Division::new(a, &b, working)).cast(dtype))?;
    fenced(ctx, &quotient)
}

#[tensorrt_converter("aten::remainder", "aten::fmod")]
fn remainder(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let [a, b] = operands(args)?;
    let dtype = result_type(&[&a, &b]);
    let a = ctx.cast(a, dtype)?;
    let b = ctx.cast(b, dtype)?;
    let rest = formula(ctx, [a], |[a]| match (args.op() == "aten::fmod", dtype.is_float()) {
        (true, false) => a.truncated_modulo(a.term(b)),
        (false, false) => a.modulo(b),
        (true, true) => Division::new(a, &b, dtype).fmod.cast(dtype),
        (false, true) => Division::new(a, &b, dtype).remainder().cast(dtype),
    })?;
    if dtype.is_float() { fenced(ctx, &rest) } else { Ok(rest) }
}

/// A division of floats. The terms are `F32`.
#[derive(Clone, Copy)]
struct Division<'a> {
    a: Term<'a>,
    b: Term<'a>,
    /// The exact remainder, with the sign of `a`.
    fmod: Term<'a>,
    /// The type that PyTorch rounds to after each step.
    working: DType,
}

impl<'a> Division<'a> {
    fn new(a: Term<'a>, divisor: &Tensor, working: DType) -> Self {
        let [a, b] = [a, a.term(divisor)].map(|x| x.cast(DType::F32).never_narrowed());
        let x = a.abs();
        let y = b.abs();
        // Dividing by a power of two is exact, and from 1 up it cannot overflow.
        let is_power_of_two = divisor
            .scalar()
            .map(|value| value.to_f64().abs())
            .is_some_and(|size| size.fract() == 0.0 && size < 1e18 && (size as u64).is_power_of_two());
        let rest = if is_power_of_two { x - x.floor_div(y) * y } else { remainder_of_mantissas(x, y) };
        let fmod = x.lt(y).select(a, a.lt(0).select(-rest, rest));
        Self { a, b, fmod, working }
    }

    fn rounded(self, x: Term<'a>) -> Term<'a> {
        x.cast(self.working).cast(DType::F32)
    }

    /// Where rounding the quotient down is not rounding it towards zero.
    fn signs_differ(self) -> Term<'a> {
        (self.fmod.sign() * self.b.sign()).lt(0)
    }

    fn remainder(self) -> Term<'a> {
        self.signs_differ().select(self.fmod + self.b, self.fmod)
    }

    /// The multiple of `b` is divided, so the quotient is whole but for rounding errors.
    fn floored_quotient(self) -> Term<'a> {
        let Self { a, b, fmod, .. } = self;
        let towards_zero = self.rounded(self.rounded(a - fmod) / b);
        let estimate = self.signs_differ().select(self.rounded(towards_zero - 1), towards_zero);
        let whole = (estimate - estimate.floor()).gt(0.5).select(estimate.floor() + 1, estimate.floor());
        // A zero has the sign of the true quotient.
        b.eq(0).select(a / b, estimate.eq(0).select(a / b * 0.0, whole))
    }

    /// PyTorch truncates the rounded quotient, which an approximate division could leave just short of a whole
    /// number. So the quotient is found from its distance to the next whole number, which is small.
    fn truncated_quotient(self) -> Term<'a> {
        const EXACT_QUOTIENT_LIMIT: i64 = 1 << 21;
        let [x, y, rest] = [self.a, self.b, self.fmod].map(Term::abs);
        let below = ((x - rest) / y).round();
        let corrected = (below + 1) - ((y - rest) / y).min(1);
        let plain = x / y;
        let size =
            self.rounded((plain.lt(EXACT_QUOTIENT_LIMIT) & !y.infinite()).select(corrected, plain)).floor();
        (self.a / self.b).negative().select(-size, size)
    }
}

/// `x % y`, for `x >= y >= 0` or a NaN.
fn remainder_of_mantissas<'a>(x: Term<'a>, y: Term<'a>) -> Term<'a> {
    let is_ordinary = |size: Term<'a>| size.gt(0) & size.lt(f64::INFINITY);
    let [dividend, divisor] = [x, y].map(|size| is_ordinary(size).select(size, 1));
    let low = divisor.exponent();
    let high = dividend.exponent().max(low);
    let modulus = divisor.mantissa(low);

    // The exponents are at most 251 apart, so two to the power of a quarter of that fits an `I64`.
    let power = |exponent: Term<'a>| exponent.power_of_two().cast(DType::I64);
    let quarter = (high - low).binary(Binary::Div, 4);
    let mut shift = power(quarter).truncated_modulo(modulus);
    for _ in 0..2 {
        shift = shift.square().truncated_modulo(modulus);
    }
    let rest = (dividend.mantissa(high) * power(high - low - quarter * 4) * shift).truncated_modulo(modulus);
    let rest = rest.cast(DType::F32) * 0.5_f64.powi(FRACTION_BITS as i32) * low.power_of_two();
    (is_ordinary(x) & is_ordinary(y)).select(rest, f64::NAN)
}
