//! Sizes: integers that may depend on the inputs' sizes.
//!
//! A [`Dim`] is a polynomial over atoms in a canonical form, so that sizes which were reached by
//! different arithmetic still compare equal. Atoms are shared, so a chain of operations that each use their
//! operand twice costs in proportion to its length.

mod application;
mod arithmetic;
mod display;
mod dyadic;
mod evaluate;
mod grid;
pub(crate) mod real;
mod relaxation;
mod rounding;
mod substitution;
#[cfg(test)]
mod tests;

use std::cmp::Ordering;
use std::sync::Arc;

use application::Application;
pub use evaluate::Point;
pub use real::Real;
use serde::{Deserialize, Serialize};

/// A size that is known only when the engine runs: an input's, or a count that depends on the data.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Symbol {
    /// Unique within a network.
    pub name: String,
    /// The smallest size that the engine takes.
    pub min: i64,
    /// The size that TensorRT tunes for.
    pub opt: i64,
    /// The largest size that the engine takes.
    pub max: i64,
    /// The size in the samples.
    pub sample: i64,
    /// Whether a [`Layer::Count`](crate::Layer::Count) gives it. Then only `min` and `max` mean anything.
    pub is_count: bool,
}

impl Symbol {
    /// A symbol over `[min, opt, max]`.
    pub fn new(name: impl Into<String>, [min, opt, max]: [i64; 3], sample: i64) -> Self {
        Self { name: name.into(), min, opt, max, sample, is_count: false }
    }
}

/// An integer that is either a number or an expression over [`Symbol`]s.
///
/// `==` compares forms: equal forms have equal values, while different forms may still agree.
#[derive(Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord, derive_more::Debug)]
#[debug("{self}")]
pub struct Dim {
    /// Sorted by monomial, with no zero coefficient. The constant term, if any, comes first.
    terms: Vec<(Monomial, i64)>,
}

/// A sorted product of atoms.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Monomial(Vec<Atom>);

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Atom {
    Symbol(Arc<Symbol>),
    /// It is a sum or a product only where the polynomial would grow too large.
    Apply(Arc<Application>),
}

/// An operation on two sizes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Operator {
    Add,
    Mul,
    FloorDiv,
    Min,
    Max,
}

/// The outermost step in computing a [`Dim`].
#[derive(Debug, Clone)]
#[allow(missing_docs)]
pub enum Expr<'a> {
    Constant(i64),
    Symbol(&'a Symbol),
    Apply(Operator, Dim, Dim),
}

impl Dim {
    /// Its value, if that is the same for all inputs.
    pub fn constant(&self) -> Option<i64> {
        match &self.terms[..] {
            [] => Some(0),
            [(monomial, value)] if monomial.0.is_empty() => Some(*value),
            _ => None,
        }
    }

    /// The values of `dims`, if they are all constant.
    pub fn constants(dims: &[Dim]) -> Option<Vec<i64>> {
        dims.iter().map(Dim::constant).collect()
    }

    /// Whether it involves a count, and so cannot be worked out from the inputs' shapes.
    pub fn depends_on_data(&self) -> bool {
        self.atoms().flat_map(Atom::symbols).any(|symbol| symbol.is_count)
    }

    /// The symbol, if that is all it is.
    pub fn symbol(&self) -> Option<&Symbol> {
        match &self.terms[..] {
            [(monomial, 1)] if let [Atom::Symbol(symbol)] = &monomial.0[..] => Some(symbol),
            _ => None,
        }
    }

    /// Takes the expression apart by one level.
    pub fn expr(&self) -> Expr<'_> {
        let (monomial, coefficient) = match &self.terms[..] {
            [] => return Expr::Constant(0),
            [term] => term,
            [constant, rest @ ..] if constant.0.0.is_empty() => {
                return Expr::Apply(Operator::Add, Dim { terms: rest.to_vec() }, Dim::term(constant.clone()));
            }
            // The last term is the deepest, so the rest is often a size that has been computed already.
            [rest @ .., last] => {
                return Expr::Apply(Operator::Add, Dim { terms: rest.to_vec() }, Dim::term(last.clone()));
            }
        };
        match (&monomial.0[..], *coefficient) {
            ([], value) => Expr::Constant(value),
            ([Atom::Symbol(symbol)], 1) => Expr::Symbol(symbol),
            ([Atom::Apply(inner)], 1) => Expr::Apply(inner.operator, inner.left.clone(), inner.right.clone()),
            ([first, rest @ ..], _) => {
                let rest = Dim::term((Monomial(rest.to_vec()), *coefficient));
                Expr::Apply(Operator::Mul, rest, Dim::atom(first.clone()))
            }
        }
    }

    fn term(term: (Monomial, i64)) -> Self {
        Self { terms: if term.1 == 0 { Vec::new() } else { vec![term] } }
    }

    fn atom(atom: Atom) -> Self {
        Self::term((Monomial(vec![atom]), 1))
    }

    fn atoms(&self) -> impl Iterator<Item = &Atom> + Clone {
        self.terms.iter().flat_map(|(monomial, _)| &monomial.0)
    }
}

impl Atom {
    /// The symbols that it depends on, in order.
    fn symbols(&self) -> &[Arc<Symbol>] {
        match self {
            Self::Symbol(symbol) => std::slice::from_ref(symbol),
            Self::Apply(application) => application.grid.symbols(),
        }
    }
}

/// Monomials are ordered by degree first, which polynomial division needs.
impl Ord for Monomial {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.0.len(), &self.0).cmp(&(other.0.len(), &other.0))
    }
}

impl PartialOrd for Monomial {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl From<i64> for Dim {
    fn from(value: i64) -> Self {
        Self::term((Monomial::default(), value))
    }
}

impl From<&Dim> for Dim {
    fn from(value: &Dim) -> Self {
        value.clone()
    }
}

impl From<Symbol> for Dim {
    fn from(symbol: Symbol) -> Self {
        if symbol.min == symbol.max { symbol.min.into() } else { Self::atom(Atom::Symbol(symbol.into())) }
    }
}

impl PartialEq<i64> for Dim {
    fn eq(&self, other: &i64) -> bool {
        self.constant() == Some(*other)
    }
}
