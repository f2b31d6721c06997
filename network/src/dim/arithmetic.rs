//! Arithmetic on sizes, which keeps them in canonical form. It saturates rather than overflows.

use std::collections::BTreeMap;
use std::iter::{Product, Sum};
use std::ops::{Add, Mul, Neg, Sub};

use super::application::Application;
use super::{Atom, Dim, Monomial, Operator, Point, Symbol};

// Past any of these limits, a sum or a product becomes one atom, so that the next operation starts small again.
const MAX_TERMS: usize = 1 << 12;
const MAX_FACTORS: usize = 32;
const MAX_COEFFICIENT: u64 = 1 << 30;
/// The operations in a sum that has no products. A chain such as `n += n % 3` adds one with each step.
const MAX_SUMMED_OPERATIONS: usize = 16;
/// Two divisions become one up to this divisor, which also multiplies the numerator.
const MAX_MERGED_DIVISOR: i64 = 1 << 24;

impl Dim {
    /// Python's `self // divisor`. Dividing by zero gives zero, so check for that first.
    pub fn floor_div(&self, divisor: impl Into<Dim>) -> Dim {
        let divisor = divisor.into();
        match divisor.constant() {
            Some(0) => 0.into(),
            Some(negative @ ..0) => (-self).floor_div_by(negative.saturating_neg()),
            Some(positive) => self.floor_div_by(positive),
            None => self
                .polynomial_div(&divisor)
                .unwrap_or_else(|| Application::dim(Operator::FloorDiv, self, &divisor)),
        }
    }

    /// `self / divisor`, rounded up.
    pub fn ceil_div(&self, divisor: impl Into<Dim>) -> Dim {
        let divisor = divisor.into();
        match divisor.constant() {
            Some(positive @ 1..) => (self + (positive - 1)).floor_div(positive),
            _ => -(-self).floor_div(divisor),
        }
    }

    /// `self / divisor`, if the forms of the two show that it leaves no remainder.
    pub fn exact_div(&self, divisor: impl Into<Dim>) -> Option<Dim> {
        let divisor = divisor.into();
        let quotient = self.floor_div(&divisor);
        (&quotient * divisor == *self).then_some(quotient)
    }

    /// Python's `self % divisor`.
    pub fn modulo(&self, divisor: impl Into<Dim>) -> Dim {
        let divisor = divisor.into();
        self - self.floor_div(&divisor) * divisor
    }

    /// The smaller of the two.
    pub fn at_most(&self, other: impl Into<Dim>) -> Dim {
        self.extreme(Operator::Min, other.into())
    }

    /// The larger of the two.
    pub fn at_least(&self, other: impl Into<Dim>) -> Dim {
        self.extreme(Operator::Max, other.into())
    }

    /// The absolute value.
    pub fn abs(&self) -> Dim {
        self.at_least(-self)
    }

    /// 1 where `self < other` and 0 elsewhere. It is a constant if the ranges decide it.
    pub fn less_than(&self, other: impl Into<Dim>) -> Dim {
        (other.into() - self).at_least(0).at_most(1).folded()
    }

    /// 1 where `self == other` and 0 elsewhere. It is a constant if the ranges decide it.
    pub fn equal_to(&self, other: impl Into<Dim>) -> Dim {
        (-(self - other).abs().at_most(1) + 1).folded()
    }

    /// The two symbols that must be equal for `self` to equal `other`, if it comes down to that.
    pub fn equated_symbols(&self, other: &Dim) -> Option<(Symbol, Symbol)> {
        let [(left, a), (right, b)] = &(self - other).terms[..] else { return None };
        let only = |one: &Monomial, other: &Monomial| match &one.without(other).0[..] {
            [Atom::Symbol(symbol)] => Some(Symbol::clone(symbol)),
            _ => None,
        };
        only(left, right).zip(only(right, left)).filter(|_| a.checked_neg() == Some(*b))
    }

    /// The largest number that divides `number` and every coefficient.
    pub(super) fn common_factor(&self, number: i64) -> i64 {
        self.terms.iter().fold(number, |common, (_, coefficient)| gcd(common, *coefficient)).saturating_abs()
    }

    fn extreme(&self, operator: Operator, other: Dim) -> Dim {
        // Comparing bounds first keeps `i64::MAX`, a slice's open end, out of the subtraction.
        let never_more = |a: &Dim, b: &Dim| {
            Point::ALL[1..].iter().all(|point| a.at(*point) <= b.at(*point))
                && (a.interval().1 <= b.interval().0 || (a - b).bounds().1 <= 0)
        };
        let (low, high) = if never_more(self, &other) {
            (self, &other)
        } else if never_more(&other, self) {
            (&other, self)
        } else {
            return Application::dim(operator, Ord::min(self, &other), Ord::max(self, &other));
        };
        if operator == Operator::Min { low.clone() } else { high.clone() }
    }

    fn floor_div_by(&self, divisor: i64) -> Dim {
        let mut whole = Vec::new();
        let mut rest = Vec::new();
        for (monomial, coefficient) in self.terms.iter().cloned() {
            if monomial.0.is_empty() || coefficient % divisor == 0 {
                whole.push((monomial.clone(), coefficient.div_euclid(divisor)));
                rest.push((monomial, coefficient.rem_euclid(divisor)));
            } else {
                rest.push((monomial, coefficient));
            }
        }
        let whole = collect(whole);
        let rest = collect(rest);
        if rest.constant().is_some() {
            return whole;
        }
        let varying = || rest.terms.iter().filter(|(monomial, _)| !monomial.0.is_empty());
        let common = varying().fold(divisor, |common, (_, coefficient)| gcd(common, *coefficient));
        if common > 1 {
            let reduced =
                rest.terms.iter().map(|(m, coefficient)| (m.clone(), coefficient.div_euclid(common)));
            return whole + collect(reduced).floor_div_by(divisor / common);
        }
        // (a // c + b) // d is (a + b * c) // (c * d), which keeps a chain of strides flat.
        for term in varying() {
            if let ([Atom::Apply(inner)], 1) = (&term.0.0[..], term.1)
                && inner.operator == Operator::FloorDiv
                && let Some(both) = inner.right.constant().map(|first| first.saturating_mul(divisor))
                && both <= MAX_MERGED_DIVISOR
            {
                let others = &rest - Dim::term(term.clone());
                return whole + (&inner.left + others * &inner.right).floor_div_by(both);
            }
        }
        whole + Application::dim(Operator::FloorDiv, &rest, &divisor.into())
    }

    /// Polynomial long division, if it leaves no remainder.
    fn polynomial_div(&self, divisor: &Dim) -> Option<Dim> {
        let (lead, factor) = divisor.terms.last()?;
        let mut rest = self.clone();
        let mut quotient = Dim::default();
        while let Some((monomial, coefficient)) = rest.terms.last().cloned() {
            let left = monomial.without(lead);
            if left.0.len() + lead.0.len() != monomial.0.len() || coefficient.checked_rem(*factor)? != 0 {
                return None;
            }
            let step = Dim::term((left, coefficient / factor));
            rest = rest - &step * divisor;
            quotient = quotient + step;
        }
        Some(quotient)
    }

    fn folded(self) -> Dim {
        let (low, high) = self.bounds();
        if low == high { low.into() } else { self }
    }

    fn exceeds_limits(&self) -> bool {
        let degree = self.terms.last().map_or(0, |(monomial, _)| monomial.0.len());
        let operations = self.atoms().filter_map(Atom::application).count();
        let is_large = |(monomial, coefficient): &(Monomial, i64)| {
            !monomial.0.is_empty() && coefficient.unsigned_abs() > MAX_COEFFICIENT
        };
        self.terms.len() > MAX_TERMS
            || degree > MAX_FACTORS
            || (degree == 1 && operations > MAX_SUMMED_OPERATIONS)
            || self.terms.iter().any(is_large)
    }
}

impl Monomial {
    /// The factors that `other` does not cancel.
    fn without(&self, other: &Monomial) -> Monomial {
        let mut atoms = self.0.clone();
        for atom in &other.0 {
            if let Ok(index) = atoms.binary_search(atom) {
                atoms.remove(index);
            }
        }
        Monomial(atoms)
    }
}

fn collect(terms: impl IntoIterator<Item = (Monomial, i64)>) -> Dim {
    let mut sums = BTreeMap::<Monomial, i64>::new();
    for (monomial, coefficient) in terms {
        let sum = sums.entry(monomial).or_default();
        *sum = sum.saturating_add(coefficient);
    }
    Dim { terms: sums.into_iter().filter(|(_, coefficient)| *coefficient != 0).collect() }
}

fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a.saturating_abs() } else { gcd(b, a.wrapping_rem(b)) }
}

fn add(left: &Dim, right: &Dim) -> Dim {
    let sum = collect(left.terms.iter().chain(&right.terms).cloned());
    if sum.exceeds_limits() { Application::dim(Operator::Add, left, right) } else { sum }
}

fn sub(left: &Dim, right: &Dim) -> Dim {
    add(left, &-right)
}

fn mul(left: &Dim, right: &Dim) -> Dim {
    if left.terms.len() * right.terms.len() > MAX_TERMS {
        return Application::dim(Operator::Mul, left, right);
    }
    let product = collect(left.terms.iter().flat_map(|(a, x)| {
        right.terms.iter().map(move |(b, y)| {
            let mut atoms = [&a.0[..], &b.0[..]].concat();
            atoms.sort();
            (Monomial(atoms), x.saturating_mul(*y))
        })
    }));
    // Terms that cancel each other can overflow where the factors would not.
    let (low, high) = product.interval();
    let may_overflow = product.terms.len() > 1 && low.unsigned_abs().max(high.unsigned_abs()) > 1 << 60;
    if may_overflow || product.exceeds_limits() {
        Application::dim(Operator::Mul, left, right)
    } else {
        product
    }
}

macro_rules! operators {
    ($($trait:ident $function:ident),*) => {$(
        impl<T: Into<Dim>> $trait<T> for &Dim {
            type Output = Dim;

            fn $function(self, other: T) -> Dim {
                $function(self, &other.into())
            }
        }

        impl<T: Into<Dim>> $trait<T> for Dim {
            type Output = Dim;

            fn $function(self, other: T) -> Dim {
                $function(&self, &other.into())
            }
        }
    )*};
}
operators!(Add add, Sub sub, Mul mul);

impl Neg for &Dim {
    type Output = Dim;

    fn neg(self) -> Dim {
        self * -1
    }
}

impl Neg for Dim {
    type Output = Dim;

    fn neg(self) -> Dim {
        -&self
    }
}

impl<T: Into<Dim>> Sum<T> for Dim {
    fn sum<I: Iterator<Item = T>>(dims: I) -> Dim {
        dims.fold(0.into(), Dim::add)
    }
}

impl<T: Into<Dim>> Product<T> for Dim {
    fn product<I: Iterator<Item = T>>(dims: I) -> Dim {
        dims.fold(1.into(), Dim::mul)
    }
}
