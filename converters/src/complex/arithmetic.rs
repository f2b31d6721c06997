//! Functions of complex elements that are not linear.

use std::ops::{Div, Mul};

use tch2trt_network::converter::*;

use super::parts::broadcast;
use crate::formula::{Term, Value, formula, formulas};
use crate::helpers::formulas::{atan2, hypot};

/// A whole power up to this is a chain of products, which is exact where the logarithm is not.
const MAX_MULTIPLIED_POWER: f64 = 16.0;

#[tensorrt_converter("complex::div", "complex::divide", "complex::true_divide")]
fn divide(ctx: &mut Context, args: &Args) -> Result<Complex> {
    match args.operand("other") {
        Ok(divisor) => args.complex("self")?.map(|part| ctx.div(part, &divisor)),
        Err(_) => complex_formula(ctx, args, ["self", "other"], |[a, b]| a / b),
    }
}

#[tensorrt_converter(
    "complex::exp",
    "complex::log",
    "complex::sqrt",
    "complex::square",
    "complex::reciprocal",
    "complex::sgn",
    "complex::sigmoid",
    "complex::silu",
    "complex::sin",
    "complex::cos"
)]
fn function(ctx: &mut Context, args: &Args) -> Result<Complex> {
    complex_formula(ctx, args, ["self"], |[z]| {
        let Number { x, y } = z;
        match args.op().trim_start_matches("aten::") {
            "exp" => z.exp(),
            "log" => z.log(),
            "sqrt" => Number::polar(z.abs().sqrt(), z.angle() / 2),
            "square" => z * z,
            "reciprocal" => z.one() / z,
            "sigmoid" => z.sigmoid(),
            "silu" => z * z.sigmoid(),
            "sgn" => z.scaled(z.abs().eq(0).select(0, 1.0 / z.abs())),
            "sin" => {
                Number { x: x.sin() * y.unary(Unary::Cosh), y: x.unary(Unary::Cos) * y.unary(Unary::Sinh) }
            }
            _ => Number { x: x.unary(Unary::Cos) * y.unary(Unary::Cosh), y: -x.sin() * y.unary(Unary::Sinh) },
        }
    })
}

#[tensorrt_converter("complex::pow")]
fn power(ctx: &mut Context, args: &Args) -> Result<Complex> {
    let whole = args.float("exponent").ok().filter(|n| n.fract() == 0.0 && n.abs() <= MAX_MULTIPLIED_POWER);
    complex_formula(ctx, args, ["self", "exponent"], |[base, exponent]| match whole {
        Some(n) => {
            let product = std::iter::repeat_n(base, n.abs() as usize).reduce(Mul::mul).unwrap_or(base.one());
            if n < 0.0 { base.one() / product } else { product }
        }
        None => {
            let Number { x, y } = (exponent * base.log()).exp();
            let is_zero = base.abs().eq(0);
            Number { x: is_zero.select(base.abs().pow(exponent.x), x), y: is_zero.select(0, y) }
        }
    })
}

#[tensorrt_converter("complex::eq", "complex::ne")]
fn compare(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let [a, b] = parts(args, "self")?;
    let [c, d] = parts(args, "other")?;
    formula(ctx, [a, b, c, d], |[a, b, c, d]| {
        let is_equal = a.eq(c) & b.eq(d);
        if args.op() == "aten::eq" { is_equal } else { !is_equal }
    })
}

/// The real and the imaginary part of an operand, which may be real.
fn parts(args: &Args, name: &str) -> Result<[Operand; 2]> {
    Ok(match args.get(name)? {
        Arg::Complex(z) => [(&z.real).into(), (&z.imaginary).into()],
        _ => [args.operand(name)?, 0.0.into()],
    })
}

/// The value of `write`, computed in `F32` from the arguments with these names.
fn complex_formula<const N: usize>(
    ctx: &mut Context,
    args: &Args,
    names: [&str; N],
    write: impl FnOnce([Number; N]) -> Number,
) -> Result<Complex> {
    let operands = names.iter().map(|name| parts(args, name)).collect::<Result<Vec<_>>>()?;
    let dtype = result_type(&operands.iter().flatten().collect::<Vec<_>>()).or_float();
    let [real, imaginary] = formulas(ctx, |tape| {
        let result = write(std::array::from_fn(|index| {
            let [x, y] = operands[index].each_ref().map(|part| part.on(tape).cast(DType::F32));
            Number { x, y }
        }));
        [result.x.cast(dtype), result.y.cast(dtype)]
    })?;
    broadcast(ctx, &real, &imaginary)
}

/// `x + iy`, within a formula.
#[derive(Clone, Copy)]
struct Number<'a> {
    x: Term<'a>,
    y: Term<'a>,
}

impl<'a> Number<'a> {
    fn polar(length: Term<'a>, angle: Term<'a>) -> Self {
        Self { x: angle.unary(Unary::Cos), y: angle.sin() }.scaled(length)
    }

    /// Ones, in the shape of this number.
    fn one(self) -> Self {
        Self { x: self.x.pow(0.0), y: self.x.term(0.0) }
    }

    fn scaled(self, factor: Term<'a>) -> Self {
        Self { x: self.x * factor, y: self.y * factor }
    }

    fn abs(self) -> Term<'a> {
        hypot(self.x, self.y)
    }

    fn angle(self) -> Term<'a> {
        atan2(self.y, self.x)
    }

    fn exp(self) -> Self {
        Self::polar(self.x.exp(), self.y)
    }

    fn sigmoid(self) -> Self {
        // The exponent is mirrored to where it cannot overflow.
        let is_left = self.x.lt(0);
        let power = self.scaled(is_left.select(1.0, -1.0)).exp();
        let numerator = Self { x: is_left.select(power.x, 1.0), y: is_left.select(power.y, 0.0) };
        numerator / Self { x: power.x + 1, y: power.y }
    }

    fn log(self) -> Self {
        Self { x: self.abs().log(), y: self.angle() }
    }
}

impl Mul for Number<'_> {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        Self { x: self.x * other.x - self.y * other.y, y: self.x * other.y + self.y * other.x }
    }
}

impl Div for Number<'_> {
    type Output = Self;

    /// The divisor is scaled by its longer part first, so that no square overflows.
    fn div(self, divisor: Self) -> Self {
        let longer = divisor.x.abs().max(divisor.y.abs());
        let conjugate = Self { x: divisor.x / longer, y: -divisor.y / longer };
        (self * conjugate).scaled(1.0 / ((conjugate.x.square() + conjugate.y.square()) * longer))
    }
}
