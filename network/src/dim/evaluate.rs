//! The values that a size takes: at one point, and over the inputs' whole ranges.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::{Atom, Dim, Operator, Symbol};

/// Up to this many combinations of input sizes, trying them all is cheap enough.
const EXHAUSTIVE_LIMIT: i64 = 1 << 13;

/// One choice of all the inputs' sizes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Point {
    /// The samples' sizes.
    Sample,
    /// The low end of every range.
    Min,
    /// The sizes that TensorRT tunes for.
    Opt,
    /// The high end of every range.
    Max,
}

impl Dim {
    /// Its value when each symbol has the value that `value_of` gives.
    pub fn evaluate(&self, value_of: &dyn Fn(&Symbol) -> i64) -> i64 {
        self.terms.iter().fold(0, |sum, (monomial, coefficient)| {
            let factors = monomial.0.iter().map(|atom| match atom {
                Atom::Symbol(symbol) => value_of(symbol),
                Atom::Apply(operator, pair) => {
                    operator.apply(pair.0.evaluate(value_of), pair.1.evaluate(value_of))
                }
            });
            sum.saturating_add(factors.fold(*coefficient, i64::saturating_mul))
        })
    }

    /// Its value at `point`. For checks and messages: a layer built from this would hold for one shape.
    pub fn at(&self, point: Point) -> i64 {
        self.evaluate(&|symbol| match point {
            Point::Sample => symbol.sample,
            Point::Min => symbol.min,
            Point::Opt => symbol.opt,
            Point::Max => symbol.max,
        })
    }

    /// A lower and an upper bound that hold for all inputs. They are tight when the ranges are small.
    pub fn bounds(&self) -> (i64, i64) {
        let symbols = self.symbols();
        let atoms = self.terms.iter().flat_map(|(monomial, _)| &monomial.0);
        // Intervals lose only where one symbol occurs twice.
        let plain =
            atoms.clone().all(|atom| matches!(atom, Atom::Symbol(_))) && atoms.count() == symbols.len();
        match assignments(symbols, EXHAUSTIVE_LIMIT) {
            Some(all) if !plain => extremes(all.map(|value_of| self.evaluate(&value_of))),
            _ => self.interval(),
        }
    }

    /// The symbols that it depends on.
    pub fn symbols(&self) -> BTreeSet<&Symbol> {
        let mut symbols = BTreeSet::new();
        for atom in self.terms.iter().flat_map(|(monomial, _)| &monomial.0) {
            match atom {
                Atom::Symbol(symbol) => drop(symbols.insert(&**symbol)),
                Atom::Apply(_, pair) => symbols.extend(pair.0.symbols().into_iter().chain(pair.1.symbols())),
            }
        }
        symbols
    }

    /// Bounds by interval arithmetic: quick, and loose.
    pub(super) fn interval(&self) -> (i64, i64) {
        self.terms.iter().fold((0, 0), |sum, (monomial, coefficient)| {
            let factors = monomial.0.iter().map(|atom| match atom {
                Atom::Symbol(symbol) => (symbol.min, symbol.max),
                Atom::Apply(operator, pair) => operator.over(pair.0.interval(), pair.1.interval()),
            });
            Operator::Add
                .over(sum, factors.fold((*coefficient, *coefficient), |a, b| Operator::Mul.over(a, b)))
        })
    }
}

impl Operator {
    fn apply(self, a: i64, b: i64) -> i64 {
        match self {
            Self::Add => a.saturating_add(b),
            Self::Mul => a.saturating_mul(b),
            Self::FloorDiv if b == 0 => 0,
            Self::FloorDiv if b < 0 => a.saturating_neg().div_euclid(b.saturating_neg()),
            Self::FloorDiv => a.div_euclid(b),
            Self::Min => a.min(b),
            Self::Max => a.max(b),
        }
    }

    fn over(self, (a, b): (i64, i64), (c, d): (i64, i64)) -> (i64, i64) {
        // A quotient is also extreme where the divisor is nearest zero.
        let rights = [c, d, -1, 0, 1].into_iter().filter(|right| (c..=d).contains(right));
        extremes(rights.flat_map(|right| [self.apply(a, right), self.apply(b, right)]))
    }
}

fn extremes(values: impl Iterator<Item = i64>) -> (i64, i64) {
    values.fold((i64::MAX, i64::MIN), |(low, high), value| (low.min(value), high.max(value)))
}

/// Every way to give `symbols` values in their ranges, unless there are more than `limit`.
pub(super) fn assignments(
    symbols: BTreeSet<&Symbol>,
    limit: i64,
) -> Option<impl Iterator<Item = impl Fn(&Symbol) -> i64>> {
    let span = |symbol: &Symbol| symbol.max.saturating_sub(symbol.min).saturating_add(1);
    let count = symbols.iter().map(|symbol| span(symbol)).fold(1, i64::saturating_mul);
    let symbols: Rc<[&Symbol]> = symbols.into_iter().collect();
    let assignment = move |index: i64| {
        let symbols = symbols.clone();
        move |symbol: &Symbol| {
            let earlier = symbols.iter().take_while(|other| **other != symbol);
            symbol.min + index / earlier.map(|other| span(other)).product::<i64>() % span(symbol)
        }
    };
    (count <= limit).then(|| (0..count).map(assignment))
}
