//! Formulas written with Rust's operators: `formula(ctx, [a, b], |[a, b]| (a * a + b * b).sqrt())`.
//!
//! A [`Term`] only records operations. They become layers afterwards, with [`Context`]'s promotion and
//! broadcasting, so a formula needs no `?` and can use a value twice without cloning it.

use std::cell::RefCell;
use std::ops;

use crate::converter::*;

/// The exponents of normal `F32` numbers.
const EXPONENTS: ops::RangeInclusive<i64> = -126..=127;

/// The bits after the point in an `F32` number.
pub const FRACTION_BITS: i64 = 23;

/// The value of `write`, given a term for each of `inputs`.
pub fn formula<const N: usize>(
    ctx: &mut Context,
    inputs: [impl Into<Operand>; N],
    write: impl FnOnce([Term; N]) -> Term,
) -> Result<Tensor> {
    let [result] = formulas(ctx, |tape| [write(inputs.map(|input| input.on(tape)))])?;
    Ok(result)
}

/// As [`formula`], with several results, and with inputs that are put on the tape by [`Value::on`].
pub fn formulas<const N: usize>(
    ctx: &mut Context,
    write: impl FnOnce(&Tape) -> [Term; N],
) -> Result<[Tensor; N]> {
    let tape = Tape::default();
    let results = write(&tape).map(|term| term.index);
    let mut values: Vec<Operand> = Vec::new();
    for operation in tape.0.take() {
        let tensor = |ctx: &mut Context, index: usize| ctx.cast(&values[index], values[index].dtype());
        let value = match operation {
            Operation::Given(operand) => operand,
            Operation::Cast(x, dtype) => ctx.cast(&values[x], dtype)?.into(),
            Operation::Unary(op, x) => tensor(ctx, x).and_then(|x| ctx.unary(op, &x))?.into(),
            Operation::Binary(op, a, b) => ctx.binary(op, &values[a], &values[b])?.into(),
            Operation::TrueDiv(a, b) => ctx.div(&values[a], &values[b])?.into(),
            Operation::Select(c, a, b) => {
                tensor(ctx, c).and_then(|c| ctx.select(&c, &values[a], &values[b]))?.into()
            }
            Operation::Reduce(op, x, axes) => tensor(ctx, x).and_then(|x| ctx.reduce(op, &x, &axes))?.into(),
            Operation::PowerOfTwo(position) => {
                let powers = EXPONENTS.map(|exponent| 2_f64.powi(exponent as i32));
                let table = ctx.constant(DType::F32, &[EXPONENTS.count() as i64], powers)?;
                tensor(ctx, position).and_then(|position| ctx.gather(&table, 0, &position))?.into()
            }
        };
        values.push(value);
    }
    let results = results.iter().map(|&index| ctx.cast(&values[index], values[index].dtype()));
    let results = results.collect::<Result<Vec<_>>>()?;
    Ok(std::array::from_fn(|index| results[index].clone()))
}

/// As [`formula`], computed in `F32` and rounded once, to the inputs' common type if that is floating-point.
pub fn float_formula<const N: usize>(
    ctx: &mut Context,
    inputs: [impl Into<Operand>; N],
    write: impl FnOnce([Term; N]) -> Term,
) -> Result<Tensor> {
    let inputs = inputs.map(Into::<Operand>::into);
    let dtype = result_type(&inputs.each_ref()).or_float();
    formula(ctx, inputs, |terms| write(terms.map(|term| term.cast(DType::F32))).cast(dtype))
}

/// The operations so far. Each refers to earlier ones by position.
#[derive(Default)]
pub struct Tape(RefCell<Vec<Operation>>);

enum Operation {
    Given(Operand),
    Cast(usize, DType),
    Unary(Unary, usize),
    Binary(Binary, usize, usize),
    TrueDiv(usize, usize),
    Select(usize, usize, usize),
    Reduce(Reduce, usize, Vec<usize>),
    /// Takes a position in [`EXPONENTS`].
    PowerOfTwo(usize),
}

impl Tape {
    fn record(&self, operation: Operation) -> Term<'_> {
        let mut operations = self.0.borrow_mut();
        operations.push(operation);
        Term { tape: self, index: operations.len() - 1 }
    }
}

/// A value within a formula. `/` is true division, and `&`, `|` and `!` are logical.
#[derive(Clone, Copy)]
pub struct Term<'a> {
    tape: &'a Tape,
    index: usize,
}

/// What a term can be combined with: another term, a tensor or a number.
pub trait Value<'a> {
    fn on(self, tape: &'a Tape) -> Term<'a>;
}

impl<'a> Value<'a> for Term<'a> {
    fn on(self, _: &'a Tape) -> Self {
        self
    }
}

impl<'a, T: Into<Operand>> Value<'a> for T {
    fn on(self, tape: &'a Tape) -> Term<'a> {
        tape.record(Operation::Given(self.into()))
    }
}

macro_rules! methods {
    (unary: $($unary:ident $unary_op:ident),*; binary: $($binary:ident $binary_op:ident),*) => {
        $(pub fn $unary(self) -> Self {
            self.unary(Unary::$unary_op)
        })*
        $(pub fn $binary(self, other: impl Value<'a>) -> Self {
            self.binary(Binary::$binary_op, other)
        })*
    };
}

impl<'a> Term<'a> {
    methods! {
        unary: abs Abs, sign Sign, exp Exp, log Log, sqrt Sqrt, sin Sin, erf Erf, floor Floor,
            round Round, nan IsNan, infinite IsInf;
        binary: min Min, max Max, pow Pow, floor_div FloorDiv, eq Equal, lt Less, gt Greater
    }

    /// `value` as a term of the same formula.
    pub fn term(self, value: impl Value<'a>) -> Self {
        value.on(self.tape)
    }

    pub fn unary(self, op: Unary) -> Self {
        self.tape.record(Operation::Unary(op, self.index))
    }

    pub fn binary(self, op: Binary, other: impl Value<'a>) -> Self {
        self.tape.record(Operation::Binary(op, self.index, self.term(other).index))
    }

    pub fn cast(self, dtype: DType) -> Self {
        self.tape.record(Operation::Cast(self.index, dtype))
    }

    /// `then` where `self` holds, and `otherwise` elsewhere.
    pub fn select(self, then: impl Value<'a>, otherwise: impl Value<'a>) -> Self {
        self.tape.record(Operation::Select(self.index, self.term(then).index, self.term(otherwise).index))
    }

    /// The reduced axes stay, with size 1.
    pub fn reduce(self, op: Reduce, axes: &[usize]) -> Self {
        self.tape.record(Operation::Reduce(op, self.index, axes.to_vec()))
    }

    pub fn square(self) -> Self {
        self * self
    }

    pub fn sum(self, axes: &[usize]) -> Self {
        self.reduce(Reduce::Sum, axes)
    }

    /// How many elements along `axes` are nonzero, as `I64`.
    pub fn count(self, axes: &[usize]) -> Self {
        self.cast(DType::Bool).cast(DType::I64).sum(axes)
    }

    /// This is not the negation of `gt`, which would be true for a NaN.
    pub fn le(self, other: impl Value<'a>) -> Self {
        let other = self.term(other);
        self.lt(other) | self.eq(other)
    }

    pub fn ge(self, other: impl Value<'a>) -> Self {
        self.term(other).le(self)
    }

    pub fn clamp(self, low: impl Value<'a>, high: impl Value<'a>) -> Self {
        self.max(low).min(high)
    }

    /// Python's `%`, for integers.
    pub fn modulo(self, divisor: impl Value<'a>) -> Self {
        let divisor = self.term(divisor);
        self - self.floor_div(divisor) * divisor
    }

    /// Whether the sign bit is set. Only its reciprocal shows the sign of a zero.
    pub fn negative(self) -> Self {
        self.lt(0) | self.unary(Unary::Recip).lt(0)
    }

    /// The same `F32` value, and all that is computed from it stays `F32` in an fp16 engine, because the precision
    /// pass never narrows a `Floor` or what meets its result.
    pub fn never_narrowed(self) -> Self {
        self.max(self.floor())
    }

    /// Two to the power of an integer, which is clamped to the exponents of normal `F32` numbers. It is looked
    /// up, because TensorRT does not promise that `Pow` is exact.
    pub fn power_of_two(self) -> Self {
        let position = self.clamp(*EXPONENTS.start(), *EXPONENTS.end()) - *EXPONENTS.start();
        self.tape.record(Operation::PowerOfTwo(position.index))
    }

    /// For a positive and finite `F32`, an exponent with which its [`Term::mantissa`] is exact and below 2^26.
    /// It leaves room for the logarithm to be one off.
    pub fn exponent(self) -> Self {
        ((self.log() * std::f64::consts::LOG2_E).floor() - 1).clamp(-126, 125).cast(DType::I64)
    }

    /// The integer that gives this `F32` when it is multiplied by two to the power of `exponent - FRACTION_BITS`.
    pub fn mantissa(self, exponent: Self) -> Self {
        (self * (-exponent).power_of_two() * (1_i64 << FRACTION_BITS)).cast(DType::I64)
    }

    /// C's `%`, for integers.
    pub fn truncated_modulo(self, divisor: Self) -> Self {
        self - self.binary(Binary::Div, divisor) * divisor
    }

    /// The polynomial with these coefficients, highest power first.
    pub fn polynomial(self, coefficients: &[f64]) -> Self {
        coefficients[1..].iter().fold(self.term(coefficients[0]), |sum, &next| sum * self + next)
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident: $operation:expr;)*) => {$(
        impl<'a, T: Value<'a>> ops::$trait<T> for Term<'a> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.tape.record($operation(self.index, self.term(other).index))
            }
        }

        impl<'a> ops::$trait<Term<'a>> for f64 {
            type Output = Term<'a>;

            fn $method(self, other: Term<'a>) -> Term<'a> {
                other.term(self).$method(other)
            }
        }
    )*};
}

operators! {
    Add add: |a, b| Operation::Binary(Binary::Add, a, b);
    Sub sub: |a, b| Operation::Binary(Binary::Sub, a, b);
    Mul mul: |a, b| Operation::Binary(Binary::Mul, a, b);
    Div div: Operation::TrueDiv;
    BitAnd bitand: |a, b| Operation::Binary(Binary::And, a, b);
    BitOr bitor: |a, b| Operation::Binary(Binary::Or, a, b);
}

impl ops::Neg for Term<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary(Unary::Neg)
    }
}

impl ops::Not for Term<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.unary(Unary::Not)
    }
}

/// The result of a long formula, through a running sum if it has one element. TensorRT-RTX looks back from a
/// normalization along every path through pointwise work on scalars, which can take for ever, and stops at that layer.
pub fn fenced(ctx: &mut Context, x: &Tensor) -> Result<Tensor> {
    if x.count() != 1 {
        return Ok(x.clone());
    }
    let number = ctx.cast(x, if x.dtype() == DType::Bool { DType::I32 } else { x.dtype() })?;
    let row = ctx.reshape(&number, &[1.into()])?;
    let sum = ctx.layer(Layer::CumulativeSum { axis: 0 }, &[&row])?;
    let sum = ctx.reshape(&sum, x.shape())?;
    ctx.cast(sum, x.dtype())
}
