//! Single-precision arithmetic on sizes, done bit for bit in 64-bit integers.
//!
//! Detectors scale a picture by a factor that they compute in `F32`. Whether `height * factor` then lands on a whole
//! number or just below it follows no pattern, so nothing short of the same roundings gives the same sizes.

use super::application::Application;
use super::real::{Form, Program};
use super::{Dim, Operator};
use crate::elementwise::Binary;

const SINGLE_BITS: u32 = f32::MANTISSA_DIGITS;
const DOUBLE_BITS: u32 = f64::MANTISSA_DIGITS;

/// The positive number `numerator / 2^shift`.
#[derive(Clone)]
pub(super) struct Dyadic {
    pub(super) numerator: Dim,
    pub(super) shift: u32,
    /// At most this many bits lie from its highest one to its lowest.
    bits: u32,
    low: f64,
    high: f64,
}

/// The result of one operation.
enum Step {
    /// A double holds it exactly.
    Exact(Dyadic),
    /// It can only be rounded to `F32` next. For a quotient of two of those, a double on the way changes nothing.
    Quotient(Dyadic, Dyadic),
}

impl Dyadic {
    /// What `program` gives, if all its values are positive, it rounds only to `F32`, and nothing can overflow.
    pub(super) fn of(program: &Program) -> Option<Self> {
        let mut steps = Vec::<Step>::new();
        for form in &program.0 {
            let exact = |at: &usize| if let Step::Exact(value) = &steps[*at] { Some(value) } else { None };
            let step = match form {
                Form::Constant(value) => Step::Exact(Self::of_constant(*value)?),
                Form::Size(dim) => Step::Exact(Self::of_size(dim)?),
                Form::Binary(Binary::Div, a, b) => Step::Quotient(exact(a)?.clone(), exact(b)?.clone()),
                Form::Binary(op, a, b) => Step::Exact(exact(a)?.apply(*op, exact(b)?)?),
                Form::Single(a) => Step::Exact(match &steps[*a] {
                    Step::Exact(value) if value.bits <= SINGLE_BITS => value.clone(),
                    Step::Exact(value) => value.single_quotient(&Self::of_constant(1.0)?)?,
                    Step::Quotient(a, b) if a.bits.max(b.bits) <= SINGLE_BITS => a.single_quotient(b)?,
                    Step::Quotient(..) => return None,
                }),
                Form::Unary(..) | Form::Log2(_) => return None,
            };
            steps.push(step);
        }
        if let Step::Exact(result) = steps.pop()? { Some(result) } else { None }
    }

    fn of_constant(value: f64) -> Option<Self> {
        let shift = (0..62).find(|shift| (value * 2_f64.powi(*shift)).fract() == 0.0)?;
        let numerator = (value * 2_f64.powi(shift)) as i64;
        if !(1..1 << 62).contains(&numerator) {
            return None;
        }
        let bits = numerator.ilog2() + 1 - numerator.trailing_zeros();
        Some(Self { numerator: numerator.into(), shift: shift as u32, bits, low: value, high: value })
    }

    fn of_size(dim: &Dim) -> Option<Self> {
        let (low, high) = dim.bounds();
        let bits = high.checked_ilog2()? + 1;
        let size = Self { numerator: dim.clone(), shift: 0, bits, low: low as f64, high: high as f64 };
        (low > 0 && bits <= DOUBLE_BITS).then_some(size)
    }

    fn apply(&self, op: Binary, other: &Self) -> Option<Self> {
        let shift = self.shift.max(other.shift);
        let aligned = |operator| whole(operator, &self.numerator_at(shift)?, &other.numerator_at(shift)?);
        let widest = self.bits.max(other.bits);
        let (numerator, shift, bits, combine): (_, _, _, fn(f64, f64) -> f64) = match op {
            Binary::Min => (aligned(Operator::Min)?, shift, widest, f64::min),
            Binary::Max => (aligned(Operator::Max)?, shift, widest, f64::max),
            Binary::Add => {
                let sum = aligned(Operator::Add)?;
                let bits = sum.interval().1.checked_ilog2()? + 1;
                (sum, shift, bits, |a, b| a + b)
            }
            Binary::Mul => {
                let product = whole(Operator::Mul, &self.numerator, &other.numerator)?;
                (product, self.shift + other.shift, self.bits + other.bits, |a, b| a * b)
            }
            _ => return None,
        };
        let low = combine(self.low, other.low);
        let high = combine(self.high, other.high);
        (bits <= DOUBLE_BITS).then_some(Self { numerator, shift, bits, low, high })
    }

    /// `self / divisor`, rounded to the nearest `F32`, with halves going to the even one.
    fn single_quotient(&self, divisor: &Self) -> Option<Self> {
        let low = ((self.low / divisor.high) as f32).next_down();
        let high = ((self.high / divisor.low) as f32).next_up();
        if !low.is_normal() || !high.is_normal() {
            return None;
        }
        let exponent = |value: f32| (value.to_bits() >> (SINGLE_BITS - 1)) as i32 - (f32::MAX_EXP - 1);
        // In units of 2^-shift, the last digit of the smallest result is 1.
        let shift = u32::try_from(SINGLE_BITS as i32 - 1 - exponent(low)).ok()?;
        let common = self.shift.max(divisor.shift + shift);
        let numerator = self.numerator_at(common)?;
        let denominator = divisor.numerator_at(common - shift)?;
        let units = whole(Operator::FloorDiv, &numerator, &denominator)?;
        // The last digit doubles with each power of two that the result reaches.
        let mut digit = Dim::from(1);
        for binade in 0..(exponent(high) - exponent(low)) as u32 {
            let is_reached = units.floor_div(power_of_two(SINGLE_BITS + binade)?).at_most(1);
            digit = digit + is_reached * power_of_two(binade)?;
        }
        let step = whole(Operator::Mul, &denominator, &digit)?;
        let below = whole(Operator::FloorDiv, &numerator, &step)?;
        let remainder = whole(Operator::Add, &numerator, &-whole(Operator::Mul, &below, &step)?)?;
        let goes_up = step.less_than(whole(Operator::Mul, &remainder, &2.into())? + below.modulo(2));
        let rounded = whole(Operator::Mul, &(below + goes_up), &digit)?;
        // Intervals would otherwise widen with each rounding, until they seemed to overflow.
        let most = (f64::from(high) * 2_f64.powi(shift as i32)) as i64;
        let numerator = rounded.at_least(1).at_most(most);
        Some(Self { numerator, shift, bits: SINGLE_BITS, low: low.into(), high: high.into() })
    }

    /// The numerator over `2^shift`, which is at least its own denominator.
    fn numerator_at(&self, shift: u32) -> Option<Dim> {
        match shift - self.shift {
            0 => Some(self.numerator.clone()),
            more => whole(Operator::Mul, &self.numerator, &power_of_two(more)?.into()),
        }
    }
}

pub(super) fn power_of_two(exponent: u32) -> Option<i64> {
    2_i64.checked_pow(exponent)
}

/// One operation that is not multiplied out, unless it may overflow.
fn whole(operator: Operator, left: &Dim, right: &Dim) -> Option<Dim> {
    let result = Application::dim(operator, left, right);
    let (low, high) = result.interval();
    (low.unsigned_abs().max(high.unsigned_abs()) < 1 << 61).then_some(result)
}
