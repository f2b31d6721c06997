//! Floating-point arithmetic on sizes, such as `height * 0.5`.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Dim, Symbol};
use crate::elementwise::{Binary, Unary};

/// A float that may depend on the inputs' sizes.
#[derive(Debug, Clone, PartialEq)]
pub struct Real(pub(super) Arc<Form<Real>>);

/// One operation, with operands of type `T`.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Form<T> {
    Constant(f64),
    Size(Dim),
    Binary(Binary, T, T),
    Unary(Unary, T),
    Log2(T),
    /// Rounds to `F32`.
    Single(T),
}

/// The operations of a [`Real`], each once and after its operands, which are positions in the list.
pub(crate) struct Program(pub(crate) Vec<Form<usize>>);

impl Real {
    /// Its value, if it does not depend on any size.
    pub fn constant(&self) -> Option<f64> {
        if let Form::Constant(value) = *self.0 { Some(value) } else { None }
    }

    /// `op(self, other)` in double precision, if `op` is `Add`, `Sub`, `Mul`, `Div`, `Pow`, `Min` or `Max`.
    pub fn apply(&self, op: Binary, other: impl Into<Real>) -> Option<Real> {
        let other = other.into();
        if op == Binary::FloorDiv {
            return None;
        }
        let value = binary(op, self.constant().unwrap_or(1.0), other.constant().unwrap_or(1.0))?;
        let known = self.constant().and(other.constant()).is_some();
        Some(if known { value.into() } else { Self(Form::Binary(op, self.clone(), other).into()) })
    }

    /// `self // divisor` as Python and PyTorch have it, where `1 // 0.1` is 9, on the terms of [`Real::floor`].
    pub fn floor_div(&self, divisor: &Real) -> Option<Dim> {
        if let Some((a, b)) = self.constant().zip(divisor.constant()) {
            return Self::from(binary(Binary::FloorDiv, a, b)?).floor();
        }
        let op = if self.is_exact() && divisor.is_exact() { Binary::Div } else { Binary::FloorDiv };
        Self(Form::Binary(op, self.clone(), divisor.clone()).into()).floor()
    }

    /// `op(self)` in double precision, if `op` is `Abs`, `Sqrt`, `Exp`, `Log`, or a circular or hyperbolic function.
    pub fn map(&self, op: Unary) -> Option<Real> {
        let value = unary(op, self.constant().unwrap_or(1.0))?;
        Some(self.constant().map_or_else(|| Self(Form::Unary(op, self.clone()).into()), |_| value.into()))
    }

    /// The binary logarithm, which is exact at powers of two.
    pub fn log2(&self) -> Real {
        self.constant().map_or_else(|| Self(Form::Log2(self.clone()).into()), |value| value.log2().into())
    }

    /// This value rounded to `F32`.
    pub fn single(&self) -> Real {
        self.constant().map_or_else(|| Self(Form::Single(self.clone()).into()), |value| single(value).into())
    }

    /// Its value when each symbol has the value that `value_of` gives.
    pub fn evaluate(&self, value_of: &dyn Fn(&Symbol) -> i64) -> f64 {
        self.program().run(&|dim| dim.evaluate(value_of), &mut Vec::new())
    }

    pub(crate) fn program(&self) -> Program {
        let mut program = Program(Vec::new());
        program.add(self, &mut HashMap::new());
        program
    }
}

impl Program {
    fn add(&mut self, real: &Real, positions: &mut HashMap<*const Form<Real>, usize>) -> usize {
        if let Some(position) = positions.get(&Arc::as_ptr(&real.0)) {
            return *position;
        }
        let form = match &*real.0 {
            Form::Constant(value) => Form::Constant(*value),
            Form::Size(dim) => Form::Size(dim.clone()),
            Form::Binary(op, a, b) => Form::Binary(*op, self.add(a, positions), self.add(b, positions)),
            Form::Unary(op, a) => Form::Unary(*op, self.add(a, positions)),
            Form::Log2(a) => Form::Log2(self.add(a, positions)),
            Form::Single(a) => Form::Single(self.add(a, positions)),
        };
        positions.insert(Arc::as_ptr(&real.0), self.0.len());
        self.0.push(form);
        self.0.len() - 1
    }

    /// The result. `values` is left with that of each operation.
    pub(super) fn run(&self, size_of: &dyn Fn(&Dim) -> i64, values: &mut Vec<f64>) -> f64 {
        values.clear();
        for form in &self.0 {
            values.push(match form {
                Form::Constant(value) => *value,
                Form::Size(dim) => size_of(dim) as f64,
                Form::Binary(op, a, b) => binary(*op, values[*a], values[*b]).unwrap_or(f64::NAN),
                Form::Unary(op, a) => unary(*op, values[*a]).unwrap_or(f64::NAN),
                Form::Log2(a) => values[*a].log2(),
                Form::Single(a) => single(values[*a]),
            });
        }
        values[values.len() - 1]
    }

    pub(super) fn sizes(&self) -> impl Iterator<Item = &Dim> {
        self.0.iter().filter_map(|form| if let Form::Size(dim) = form { Some(dim) } else { None })
    }
}

fn single(value: f64) -> f64 {
    f64::from(value as f32)
}

fn binary(op: Binary, a: f64, b: f64) -> Option<f64> {
    Some(match op {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::Div => a / b,
        // The remainder is exact, so this is not rounded up to a whole number as `a / b` can be.
        Binary::FloorDiv => ((a - a % b) / b).round() - f64::from(a % b != 0.0 && (a < 0.0) != (b < 0.0)),
        Binary::Pow => a.powf(b),
        Binary::Min => a.min(b),
        Binary::Max => a.max(b),
        _ => return None,
    })
}

fn unary(op: Unary, a: f64) -> Option<f64> {
    Some(match op {
        Unary::Abs => a.abs(),
        Unary::Sqrt => a.sqrt(),
        Unary::Exp => a.exp(),
        Unary::Log => a.ln(),
        Unary::Sin => a.sin(),
        Unary::Cos => a.cos(),
        Unary::Tan => a.tan(),
        Unary::Sinh => a.sinh(),
        Unary::Cosh => a.cosh(),
        Unary::Asin => a.asin(),
        Unary::Acos => a.acos(),
        Unary::Atan => a.atan(),
        _ => return None,
    })
}

impl From<f64> for Real {
    fn from(value: f64) -> Self {
        Self(Form::Constant(value).into())
    }
}

impl From<Dim> for Real {
    fn from(dim: Dim) -> Self {
        dim.constant().map_or_else(|| Self(Form::Size(dim).into()), |value| (value as f64).into())
    }
}
