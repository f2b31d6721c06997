//! Python's floats in an engine. TensorRT has no f64, so IEEE 754's arithmetic is done on `I64` tensors of rank 0.
//!
//! Results are rounded as a double's are, except that the exponent never overflows and a zero has no sign.

use crate::converter::*;
use crate::dim::real::Form;
use crate::formula::{FRACTION_BITS, Tape, Term, Value, fenced, formula, formulas};

/// The bits in a double's mantissa.
const DIGITS: i64 = 53;
/// The exponent of zero, which is below any other.
const LOWEST_EXPONENT: i64 = -(1 << 20);

/// A double that is known only when the engine runs.
#[derive(Debug, Clone)]
pub struct Double([Tensor; 3]);

/// How a double becomes a whole number.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rounding {
    Down,
    Up,
    TowardsZero,
    /// Halves go to the even neighbour.
    Nearest,
}

/// A [`Double`] within a formula. If `special` is zero, it is `mantissa * 2^exponent`.
#[derive(Clone, Copy)]
pub struct Parts<'a> {
    /// Zero, or of exactly [`DIGITS`] bits and a sign.
    mantissa: Term<'a>,
    exponent: Term<'a>,
    /// An `F32` that is zero, infinite or NaN.
    special: Term<'a>,
}

impl Double {
    pub fn constant(ctx: &mut Context, value: f64) -> Result<Self> {
        let bits = value.abs().to_bits() as i64;
        let biased = bits >> (DIGITS - 1);
        let digits = bits - ((biased - 1).max(0) << (DIGITS - 1));
        let missing = i64::from(digits.leading_zeros()) - (64 - DIGITS);
        let exponent = if digits == 0 { LOWEST_EXPONENT } else { biased.max(1) - 1075 - missing };
        Ok(Self([
            ctx.cast((digits << missing) * if value < 0.0 { -1 } else { 1 }, DType::I64)?,
            ctx.cast(exponent, DType::I64)?,
            ctx.cast(if value.is_finite() { 0.0 } else { value }, DType::F32)?,
        ]))
    }

    /// The value of an `F32`, integer or `Bool` tensor of rank 0.
    pub fn of(ctx: &mut Context, x: &Tensor) -> Result<Self> {
        if let Some(value) = x.scalar() {
            return Self::constant(ctx, value.to_f64());
        }
        Self::written(ctx, |tape| {
            let value = x.on(tape);
            if !x.dtype().is_float() {
                return Parts::rounded(value.cast(DType::I64), value.term(0), value.term(0.0));
            }
            let value = value.never_narrowed();
            let finite = is_finite(value).select(value, 0);
            let exponent = finite.eq(0).select(1, finite.abs()).exponent();
            Parts::rounded(finite.mantissa(exponent), exponent - FRACTION_BITS, special_of(value))
        })
    }

    /// The value of a float that is computed from sizes, unless it takes a function that is not rounded exactly.
    pub fn of_real(ctx: &mut Context, real: &Real) -> Result<Option<Self>> {
        let mut values = Vec::<Self>::new();
        let program = real.program().0;
        for form in &program {
            values.push(match *form {
                Form::Constant(value) => Self::constant(ctx, value)?,
                Form::Size(ref dim) => ctx.cast(dim, DType::I64).and_then(|size| Self::of(ctx, &size))?,
                Form::Single(a) => values[a].single(ctx).and_then(|single| Self::of(ctx, &single))?,
                Form::Unary(Unary::Abs, a) => Self::compute(ctx, [&values[a]], |[a]| a.abs())?,
                Form::Unary(Unary::Sqrt, a) => Self::compute(ctx, [&values[a]], |[a]| a.sqrt())?,
                Form::Binary(Binary::Pow, a, b) if program[b] == Form::Constant(0.5) => {
                    Self::compute(ctx, [&values[a]], |[a]| a.sqrt())?
                }
                Form::Binary(op, a, b) if op != Binary::Pow => values[a].binary(ctx, op, &values[b])?,
                _ => return Ok(None),
            });
        }
        Ok(values.pop())
    }

    /// The double that `write` makes of `operands`.
    pub fn compute<const N: usize>(
        ctx: &mut Context,
        operands: [&Self; N],
        write: impl FnOnce([Parts; N]) -> Parts,
    ) -> Result<Self> {
        Self::written(ctx, |tape| write(operands.map(|operand| operand.parts(tape))))
    }

    /// The tensor that `write` makes of `operands`.
    pub fn read<const N: usize>(
        ctx: &mut Context,
        operands: [&Self; N],
        write: impl FnOnce([Parts; N]) -> Term,
    ) -> Result<Tensor> {
        let [result] = formulas(ctx, |tape| [write(operands.map(|operand| operand.parts(tape)))])?;
        fenced(ctx, &result)
    }

    /// `op` is `Add`, `Sub`, `Mul`, `Div`, `Min` or `Max`.
    pub fn binary(&self, ctx: &mut Context, op: Binary, other: &Self) -> Result<Self> {
        let write: for<'a> fn([Parts<'a>; 2]) -> Parts<'a> = match op {
            Binary::Add => |[a, b]| a.sum(b),
            Binary::Sub => |[a, b]| a.sum(b.negated()),
            Binary::Mul => |[a, b]| a.product(b),
            Binary::Div => |[a, b]| a.quotient(b),
            Binary::Min => |[a, b]| Parts::select(a.less(b), a, b),
            Binary::Max => |[a, b]| Parts::select(b.less(a), a, b),
            _ => unsupported!("{op:?} cannot be done in double precision"),
        };
        Self::compute(ctx, [self, other], write)
    }

    /// The nearest `F32`.
    pub fn single(&self, ctx: &mut Context) -> Result<Tensor> {
        Self::read(ctx, [self], |[x]| {
            // In two steps, because the factor may be out of range where the result is not.
            let exponent = x.exponent + (DIGITS - 1);
            let first = exponent.clamp(-126, 127);
            let fraction = x.mantissa.cast(DType::F32) * 0.5_f64.powi(DIGITS as i32 - 1);
            x.special
                .eq(0)
                .select(fraction * first.power_of_two() * (exponent - first).power_of_two(), x.special)
        })
    }

    /// As one `I64` vector, which a loop or a conditional can carry.
    pub fn packed(&self, ctx: &mut Context) -> Result<Tensor> {
        let [mantissa, exponent, special] = &self.0;
        let code =
            formula(ctx, [special], |[special]| special.nan().select(2, special.sign()).cast(DType::I64))?;
        ctx.stack(&[mantissa, exponent, &code], 0)
    }

    /// Undoes [`Double::packed`].
    pub fn unpacked(ctx: &mut Context, packed: &Tensor) -> Result<Self> {
        let code = ctx.pick(packed, 0, 2)?;
        let special = formula(ctx, [code], |[code]| {
            let infinity = code.lt(0).select(f64::NEG_INFINITY, f64::INFINITY);
            code.eq(0).select(0, code.eq(2).select(f64::NAN, infinity))
        })?;
        Ok(Self([ctx.pick(packed, 0, 0)?, ctx.pick(packed, 0, 1)?, special]))
    }

    fn written(ctx: &mut Context, write: impl FnOnce(&Tape) -> Parts) -> Result<Self> {
        let parts = formulas(ctx, |tape| {
            let Parts { mantissa, exponent, special } = write(tape);
            [mantissa, exponent, special]
        });
        parts.map(Self)
    }

    fn parts<'a>(&self, tape: &'a Tape) -> Parts<'a> {
        let [mantissa, exponent, special] = self.0.each_ref().map(|part| part.on(tape));
        Parts { mantissa, exponent, special }
    }
}

impl<'a> Parts<'a> {
    /// The double nearest to `digits * 2^exponent`. If `digits` is itself inexact, it must be odd and have at least
    /// two bits to spare, so that it is never taken for a half.
    fn rounded(digits: Term<'a>, exponent: Term<'a>, special: Term<'a>) -> Self {
        let guess = (digits.cast(DType::F32).abs().max(1).log() * std::f64::consts::LOG2_E).round();
        let guess = guess.cast(DType::I64).min(62);
        let excess = digits.abs().lt(power(guess)).select(guess, guess + 1) - DIGITS;
        let mantissa = nearest_quotient(digits, power(excess)) * power(-excess);
        let has_carried = mantissa.abs().eq(1_i64 << DIGITS).cast(DType::I64);
        Self {
            mantissa: mantissa.binary(Binary::Div, has_carried + 1),
            exponent: digits.eq(0).select(LOWEST_EXPONENT, exponent + excess + has_carried),
            special,
        }
    }

    fn select(condition: Term<'a>, then: Self, otherwise: Self) -> Self {
        Self {
            mantissa: condition.select(then.mantissa, otherwise.mantissa),
            exponent: condition.select(then.exponent, otherwise.exponent),
            special: condition.select(then.special, otherwise.special),
        }
    }

    /// -1, 0 or 1 in place of a finite value. `F32` arithmetic on these is infinite or NaN where the real one is.
    fn sign_or_special(self) -> Term<'a> {
        self.special + self.mantissa.sign().cast(DType::F32)
    }

    pub fn negated(self) -> Self {
        Self { mantissa: -self.mantissa, special: -self.special, ..self }
    }

    pub fn abs(self) -> Self {
        Self { mantissa: self.mantissa.abs(), special: self.special.abs(), ..self }
    }

    /// The digits and the exponent of the sum, before rounding.
    fn aligned_sum(self, other: Self) -> (Term<'a>, Term<'a>) {
        const SPARE_BITS: i64 = 8;
        let exponent = self.exponent.max(other.exponent);
        let [a, b] = [self, other].map(|x| {
            let digits = x.mantissa * (1_i64 << SPARE_BITS);
            let unit = power(exponent - x.exponent);
            let kept = digits.floor_div(unit);
            with_sticky_bit(kept, digits.eq(kept * unit))
        });
        (a + b, exponent - SPARE_BITS)
    }

    pub fn sum(self, other: Self) -> Self {
        let (digits, exponent) = self.aligned_sum(other);
        Self::rounded(digits, exponent, self.special + other.special)
    }

    /// Each mantissa is split in two, so that no partial product overflows.
    pub fn product(self, other: Self) -> Self {
        const LOW_BITS: i64 = 27;
        const DROPPED_BITS: i64 = 48;
        let (a_high, a_low) = split(self.mantissa, LOW_BITS);
        let (b_high, b_low) = split(other.mantissa, LOW_BITS);
        let (carry, lowest) = split(a_low * b_low, LOW_BITS);
        let (middle, lower) = split(a_high * b_low + a_low * b_high + carry, DROPPED_BITS - LOW_BITS);
        let digits = a_high * b_high * (1_i64 << (2 * LOW_BITS - DROPPED_BITS)) + middle;
        Self::rounded(
            with_sticky_bit(digits, (lower + lowest).eq(0)),
            self.exponent + other.exponent + DROPPED_BITS,
            special_of(self.sign_or_special() * other.sign_or_special()),
        )
    }

    /// Divides by long division.
    pub fn quotient(self, other: Self) -> Self {
        const STEPS: i64 = 7;
        const STEP_BITS: i64 = 8;
        let divisor = other.divisor();
        let mut digits = divisor.term(0);
        let mut rest = other.special.eq(0).select(self.mantissa, 0);
        for _ in 0..STEPS {
            let shifted = rest * (1_i64 << STEP_BITS);
            let digit = shifted.floor_div(divisor);
            digits = digits * (1_i64 << STEP_BITS) + digit;
            rest = shifted - digit * divisor;
        }
        Self::rounded(
            with_sticky_bit(digits, rest.eq(0)),
            self.exponent - other.exponent - STEPS * STEP_BITS,
            special_of(self.sign_or_special() / other.sign_or_special()),
        )
    }

    /// C's `fmod`, by long division. It is NaN if the quotient has more than `bits` bits.
    pub fn fmod(self, other: Self, bits: i64) -> Self {
        const STEP_BITS: i64 = 10;
        let divisor = other.divisor();
        let gap = self.exponent - other.exponent;
        let mut rest = self.mantissa;
        for done in (0..bits).step_by(STEP_BITS as usize) {
            rest = (rest * power((gap - done).min(STEP_BITS))).truncated_modulo(divisor);
        }
        let is_whole = gap.lt(0) | other.special.infinite();
        let is_defined =
            self.special.eq(0) & other.sign_or_special().abs().gt(0) & (is_whole | gap.lt(bits + 1));
        let special = is_defined.select(0, f64::NAN);
        Self::select(is_whole, Self { special, ..self }, Self::rounded(rest, other.exponent, special))
    }

    /// The integer root of the mantissa, which is then extended as in the schoolbook method.
    pub fn sqrt(self) -> Self {
        const STEPS: i64 = 2;
        const STEP_BITS: i64 = 14;
        let (half, odd) = split(self.exponent, 1);
        let square = (self.mantissa * (odd + 1)).max(1);
        // Each estimate is right or one too large.
        let corrected = |root: Term<'a>, rest: Term<'a>| {
            let is_too_large = rest.lt(0);
            (is_too_large.select(root - 1, root), is_too_large.select(rest + root * 2 - 1, rest))
        };
        let guess = square.cast(DType::F32).sqrt().round().cast(DType::I64);
        let estimate = (guess + square.floor_div(guess)).floor_div(2);
        let (mut root, mut rest) = corrected(estimate, square - estimate.square());
        for _ in 0..STEPS {
            let shifted = rest * (1_i64 << STEP_BITS);
            let digit = shifted.floor_div((root * 2).max(1));
            let left = (shifted - digit * root * 2) * (1_i64 << STEP_BITS) - digit.square();
            (root, rest) = corrected(root * (1_i64 << STEP_BITS) + digit, left);
        }
        let digits = with_sticky_bit(root, rest.eq(0)) * self.mantissa.sign();
        Self::rounded(digits, half - STEPS * STEP_BITS, special_of(self.sign_or_special().sqrt()))
    }

    /// The whole number, as a double.
    pub fn whole(self, rounding: Rounding) -> Self {
        Self::rounded(self.without_fraction(rounding), self.exponent.max(0), self.special)
    }

    /// The whole number, as an `I64`.
    pub fn integer(self, rounding: Rounding) -> Term<'a> {
        self.without_fraction(rounding) * power(self.exponent)
    }

    pub fn less(self, other: Self) -> Term<'a> {
        self.difference(other).lt(0)
    }

    pub fn equal(self, other: Self) -> Term<'a> {
        self.difference(other).eq(0)
    }

    /// An `F32` with the sign of the difference.
    fn difference(self, other: Self) -> Term<'a> {
        let finite = self.aligned_sum(other.negated()).0.cast(DType::F32);
        let infinite = self.special.eq(other.special).select(0, self.special - other.special);
        (self.special + other.special).eq(0).select(finite, infinite)
    }

    fn without_fraction(self, rounding: Rounding) -> Term<'a> {
        let unit = power(-self.exponent);
        match rounding {
            Rounding::Down => self.mantissa.floor_div(unit),
            Rounding::Up => -(-self.mantissa).floor_div(unit),
            Rounding::TowardsZero => self.mantissa.binary(Binary::Div, unit),
            Rounding::Nearest => nearest_quotient(self.mantissa, unit),
        }
    }

    /// The mantissa, made safe to divide by. What comes of a zero is marked as special.
    fn divisor(self) -> Term<'a> {
        self.mantissa.eq(0).select(1_i64 << DIGITS, self.mantissa)
    }
}

/// Two to the power of `exponent`, which is clamped so that this is an `I64`.
fn power(exponent: Term) -> Term {
    exponent.clamp(0, 62).power_of_two().cast(DType::I64)
}

/// `x` without its lowest `bits`, and those bits, which are not negative.
fn split(x: Term, bits: i64) -> (Term, Term) {
    let high = x.floor_div(1_i64 << bits);
    (high, x - high * (1_i64 << bits))
}

/// Sets the lowest bit of digits that were rounded down, to remember that something was lost.
fn with_sticky_bit<'a>(digits: Term<'a>, is_exact: Term<'a>) -> Term<'a> {
    is_exact.select(digits, digits.floor_div(2) * 2 + 1)
}

/// `x / unit` for a power of two, with halves going to the even neighbour.
fn nearest_quotient<'a>(x: Term<'a>, unit: Term<'a>) -> Term<'a> {
    let below = x.floor_div(unit);
    let rest = x - below * unit;
    (rest + below.modulo(2)).gt(unit - rest).select(below + 1, below)
}

fn is_finite(x: Term) -> Term {
    x.abs().lt(f64::INFINITY)
}

fn special_of(x: Term) -> Term {
    is_finite(x).select(0, x)
}
