//! Floating-point arithmetic on sizes, such as `height * 0.5`, and the way back to an integer.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::evaluate::assignments;
use super::{Dim, Symbol};
use crate::layer::Binary;

/// Up to this many combinations of input sizes, a rounding is proved by trying them all.
const PROOF_LIMIT: i64 = 1 << 21;

/// A float that may depend on the inputs' sizes.
#[derive(Debug, Clone, PartialEq)]
pub struct Real(pub(crate) Form);

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Form {
    Constant(f64),
    Size(Dim),
    Apply(Binary, Arc<(Real, Real)>),
    Single(Arc<Real>),
}

impl Real {
    /// Its value, if it does not depend on any size.
    pub fn constant(&self) -> Option<f64> {
        if let Form::Constant(value) = self.0 { Some(value) } else { None }
    }

    /// `op(self, other)` in double precision, if `op` is `Add`, `Sub`, `Mul`, `Div`, `Pow`, `Min` or `Max`.
    pub fn apply(&self, op: Binary, other: impl Into<Real>) -> Option<Real> {
        let other = other.into();
        let value = compute(op, self.constant().unwrap_or(1.0), other.constant().unwrap_or(1.0))?;
        let known = self.constant().and(other.constant()).is_some();
        Some(if known { value.into() } else { Self(Form::Apply(op, (self.clone(), other).into())) })
    }

    /// This value rounded to `F32`.
    pub fn single(&self) -> Real {
        self.constant()
            .map_or_else(|| Self(Form::Single(self.clone().into())), |value| f64::from(value as f32).into())
    }

    /// Its value when each symbol has the value that `value_of` gives.
    pub fn evaluate(&self, value_of: &dyn Fn(&Symbol) -> i64) -> f64 {
        match &self.0 {
            Form::Constant(value) => *value,
            Form::Size(dim) => dim.evaluate(value_of) as f64,
            Form::Apply(op, pair) => {
                compute(*op, pair.0.evaluate(value_of), pair.1.evaluate(value_of)).unwrap_or(f64::NAN)
            }
            Form::Single(real) => f64::from(real.evaluate(value_of) as f32),
        }
    }

    /// `floor(self)`, if integer arithmetic gives the same for every size in the ranges, rounding errors included.
    pub fn floor(&self) -> Option<Dim> {
        self.rounded(f64::floor, |above, below| above.floor_div(below))
    }

    /// `ceil(self)`, on the terms of [`Real::floor`].
    pub fn ceil(&self) -> Option<Dim> {
        self.rounded(f64::ceil, |above, below| above.ceil_div(below))
    }

    /// `int(self)`, on the terms of [`Real::floor`].
    pub fn trunc(&self) -> Option<Dim> {
        self.rounded(f64::trunc, |above, below| above.floor_div(below))
    }

    fn rounded(&self, round: fn(f64) -> f64, divide: fn(&Dim, &Dim) -> Dim) -> Option<Dim> {
        if let Some(value) = self.constant() {
            return value.is_finite().then(|| (round(value) as i64).into());
        }
        let (above, below) = self.ratio()?;
        let candidate = divide(&above, &below);
        let agrees = assignments(self.symbols(), PROOF_LIMIT)?
            .all(|value_of| candidate.evaluate(&value_of) as f64 == round(self.evaluate(&value_of)));
        agrees.then_some(candidate)
    }

    /// A fraction that is close to it.
    fn ratio(&self) -> Option<(Dim, Dim)> {
        match &self.0 {
            Form::Constant(value) => {
                let whole = |scaled: f64| (scaled - scaled.round()).abs() <= scaled.abs() * 2e-7;
                let below = (1..=10_000).find(|&below| whole(value * below as f64))?;
                Some((((value * below as f64).round() as i64).into(), below.into()))
            }
            Form::Size(dim) => Some((dim.clone(), 1.into())),
            Form::Single(real) => real.ratio(),
            Form::Apply(op, pair) => {
                let ((a, b), (c, d)) = (pair.0.ratio()?, pair.1.ratio()?);
                match op {
                    Binary::Add => Some((a * &d + c * &b, b * d)),
                    Binary::Sub => Some((a * &d - c * &b, b * d)),
                    Binary::Mul => Some((a * c, b * d)),
                    Binary::Div => Some((a * d, b * c)),
                    Binary::Min => Some(((a * &d).at_most(c * &b), b * d)),
                    Binary::Max => Some(((a * &d).at_least(c * &b), b * d)),
                    _ => None,
                }
            }
        }
    }

    fn symbols(&self) -> BTreeSet<&Symbol> {
        match &self.0 {
            Form::Constant(_) => BTreeSet::new(),
            Form::Size(dim) => dim.symbols(),
            Form::Apply(_, pair) => &pair.0.symbols() | &pair.1.symbols(),
            Form::Single(real) => real.symbols(),
        }
    }
}

fn compute(op: Binary, a: f64, b: f64) -> Option<f64> {
    Some(match op {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::Div => a / b,
        Binary::Pow => a.powf(b),
        Binary::Min => a.min(b),
        Binary::Max => a.max(b),
        _ => return None,
    })
}

impl From<f64> for Real {
    fn from(value: f64) -> Self {
        Self(Form::Constant(value))
    }
}

impl From<Dim> for Real {
    fn from(dim: Dim) -> Self {
        dim.constant().map_or(Self(Form::Size(dim)), |value| (value as f64).into())
    }
}
