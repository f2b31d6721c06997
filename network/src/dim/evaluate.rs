//! The values that a size takes: at one point, and over the inputs' whole ranges.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::grid::{Grid, extremes};
use super::{Atom, Dim, Monomial, Operator, Symbol};

/// An operation with no more atoms than this is quicker to compute again than to look up.
const SHORT: usize = 16;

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

impl Point {
    pub(super) const ALL: [Self; 4] = [Self::Sample, Self::Min, Self::Opt, Self::Max];
}

impl Dim {
    /// Its value when each symbol has the value that `value_of` gives.
    pub fn evaluate(&self, value_of: &dyn Fn(&Symbol) -> i64) -> i64 {
        self.evaluate_shared(value_of, &mut HashMap::new())
    }

    /// Its value at `point`. For checks and messages: a layer built from this would hold for one shape.
    pub fn at(&self, point: Point) -> i64 {
        self.polynomial(|atom| match (atom, point) {
            (Atom::Apply(application), _) => application.at_points[point as usize],
            (Atom::Symbol(symbol), Point::Sample) => symbol.sample,
            (Atom::Symbol(symbol), Point::Min) => symbol.min,
            (Atom::Symbol(symbol), Point::Opt) => symbol.opt,
            (Atom::Symbol(symbol), Point::Max) => symbol.max,
        })
    }

    /// A lower and an upper bound that hold for all inputs. They are tight when the ranges are small.
    pub fn bounds(&self) -> (i64, i64) {
        if let Some(exact) = self.exact_bounds() {
            return exact;
        }
        let mut groups = BTreeMap::<Grid, Dim>::new();
        for term in &self.terms {
            groups.entry(Grid::spanning(term.0.0.iter())).or_default().terms.push(term.clone());
        }
        let each = groups.values().map(|group| group.exact_bounds().unwrap_or_else(|| group.interval()));
        let grouped = each.fold((0, 0), |sum, bounds| Operator::Add.over(sum, bounds));
        let relaxed = self.relaxed_bounds();
        (grouped.0.max(relaxed.0), grouped.1.min(relaxed.1))
    }

    /// The symbols that it depends on.
    pub fn symbols(&self) -> BTreeSet<&Symbol> {
        self.atoms().flat_map(Atom::symbols).map(|symbol| &**symbol).collect()
    }

    /// Bounds by interval arithmetic: quick, and loose.
    pub(super) fn interval(&self) -> (i64, i64) {
        self.terms.iter().fold((0, 0), |sum, (monomial, coefficient)| {
            let term = Operator::Mul.over((*coefficient, *coefficient), monomial.interval());
            Operator::Add.over(sum, term)
        })
    }

    /// The bounds that trying every point would give, if there are few enough.
    fn exact_bounds(&self) -> Option<(i64, i64)> {
        let grid = Grid::spanning(self.atoms());
        // Intervals lose only where one symbol occurs twice.
        if self.atoms().map(|atom| atom.symbols().len()).sum::<usize>() == grid.symbols().len() {
            return Some(self.interval());
        }
        grid.is_small().then(|| extremes(grid.tabulate(self).into_iter()))
    }

    /// `known` has the values of the long operations so far, by fingerprint.
    fn evaluate_shared(&self, value_of: &dyn Fn(&Symbol) -> i64, known: &mut HashMap<u128, i64>) -> i64 {
        self.polynomial(|atom| {
            let application = match atom {
                Atom::Symbol(symbol) => return value_of(symbol),
                Atom::Apply(application) => application,
            };
            if let Some(value) = known.get(&application.fingerprint) {
                return *value;
            }
            let left = application.left.evaluate_shared(value_of, known);
            let right = application.right.evaluate_shared(value_of, known);
            let value = application.operator.apply(left, right);
            if application.written_atoms > SHORT {
                known.insert(application.fingerprint, value);
            }
            value
        })
    }

    fn polynomial(&self, mut value_of: impl FnMut(&Atom) -> i64) -> i64 {
        self.terms.iter().fold(0, |sum, (monomial, coefficient)| {
            sum.saturating_add(monomial.0.iter().map(&mut value_of).fold(*coefficient, i64::saturating_mul))
        })
    }
}

impl Atom {
    pub(super) fn interval(&self) -> (i64, i64) {
        match self {
            Self::Symbol(symbol) => (symbol.min, symbol.max),
            Self::Apply(application) => application.interval,
        }
    }
}

impl Monomial {
    pub(super) fn interval(&self) -> (i64, i64) {
        self.0.iter().map(Atom::interval).fold((1, 1), |a, b| Operator::Mul.over(a, b))
    }
}

impl Operator {
    pub(crate) fn apply(self, a: i64, b: i64) -> i64 {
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

    pub(super) fn over(self, (a, b): (i64, i64), (c, d): (i64, i64)) -> (i64, i64) {
        // A quotient is also extreme where the divisor is nearest zero.
        let rights = [c, d, -1, 0, 1].into_iter().filter(|right| (c..=d).contains(right));
        extremes(rights.flat_map(|right| [self.apply(a, right), self.apply(b, right)]))
    }
}
