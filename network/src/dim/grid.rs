//! All the combinations of values that some symbols can take.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Atom, Dim, Symbol};

/// Up to this many values of one size, trying them all is cheap enough.
const SMALL_RANGE: i64 = 1 << 16;
/// The same for combinations of several sizes, which far more expressions have.
const SMALL_GRID: i64 = 1 << 13;

/// Its symbols are sorted, and the first varies fastest from point to point.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Grid(Vec<Arc<Symbol>>);

impl Grid {
    pub(super) fn spanning<'a>(atoms: impl Iterator<Item = &'a Atom>) -> Self {
        let symbols: BTreeSet<_> = atoms.flat_map(Atom::symbols).collect();
        Self(symbols.into_iter().cloned().collect())
    }

    pub(super) fn symbols(&self) -> &[Arc<Symbol>] {
        &self.0
    }

    pub(super) fn points(&self) -> i64 {
        self.0.iter().map(|symbol| span(symbol)).fold(1, i64::saturating_mul)
    }

    pub(super) fn is_small(&self) -> bool {
        (1..=if self.0.len() == 1 { SMALL_RANGE } else { SMALL_GRID }).contains(&self.points())
    }

    /// The value of one of its symbols at the point with this index.
    pub(super) fn value(&self, symbol: &Symbol, point: i64) -> i64 {
        symbol.min + point / stride(&self.0, symbol) % span(symbol)
    }

    /// The index of a point, as a size.
    pub(super) fn index(&self) -> Dim {
        let part =
            |symbol: &Arc<Symbol>| (Dim::from(Symbol::clone(symbol)) - symbol.min) * stride(&self.0, symbol);
        self.0.iter().map(part).sum()
    }

    /// The value of `dim` at each point. The grid must be small, and have all of its symbols.
    pub(super) fn tabulate(&self, dim: &Dim) -> Vec<i64> {
        let mut sums = vec![0_i64; self.points() as usize];
        for (monomial, coefficient) in &dim.terms {
            let mut products = vec![*coefficient; sums.len()];
            for atom in &monomial.0 {
                combine(&mut products, &self.tabulate_atom(atom), i64::saturating_mul);
            }
            combine(&mut sums, &products, i64::saturating_add);
        }
        sums
    }

    fn tabulate_atom<'a>(&self, atom: &'a Atom) -> Cow<'a, [i64]> {
        let own: Cow<[i64]> = match atom {
            Atom::Symbol(symbol) => (symbol.min..=symbol.max).collect(),
            Atom::Apply(inner) => inner.table.as_deref().expect("a part of a small grid is small").into(),
        };
        if atom.symbols().len() == self.0.len() {
            return own;
        }
        let mut indices = vec![0];
        for symbol in &self.0 {
            let step = if atom.symbols().contains(symbol) { stride(atom.symbols(), symbol) } else { 0 };
            let shifted = |value: i64| indices.iter().map(move |index| index + value * step);
            indices = (0..span(symbol)).flat_map(shifted).collect();
        }
        indices.into_iter().map(|index| own[index as usize]).collect()
    }
}

fn span(symbol: &Symbol) -> i64 {
    symbol.max.saturating_sub(symbol.min).saturating_add(1)
}

fn stride(symbols: &[Arc<Symbol>], symbol: &Symbol) -> i64 {
    symbols
        .iter()
        .take_while(|earlier| ***earlier != *symbol)
        .map(|earlier| span(earlier))
        .fold(1, i64::saturating_mul)
}

fn combine(results: &mut [i64], operands: &[i64], operation: impl Fn(i64, i64) -> i64) {
    for (result, operand) in results.iter_mut().zip(operands) {
        *result = operation(*result, *operand);
    }
}

pub(super) fn extremes(values: impl Iterator<Item = i64>) -> (i64, i64) {
    values.fold((i64::MAX, i64::MIN), |(low, high), value| (low.min(value), high.max(value)))
}
