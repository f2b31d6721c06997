//! Patterns over a network, so that a fusion reads as its formula.
//!
//! ```text
//! let silu = any("x") * layer!(Layer::Activation(Activation::Sigmoid), "x").single_use();
//! if let Some(found) = silu.find(graph, &node.outputs[0]) {
//!     let x = &found["x"];
//! }
//! ```
//!
//! - A name is a wildcard. Where it occurs twice, it stands for the same tensor.
//! - A number is a constant of one element, which has that value as nearly as its type allows.
//! - [`layer!`] matches a layer and its inputs, in their order.
//! - `+`, `-`, `*` and `/` match those layers. The operands of `+` and `*` may come in either order.
//! - [`one_of`] gives alternatives, and [`Pattern::optionally`] a part that may be left out.
//! - [`Pattern::through`] looks past any number of reshapes, casts or the like.
//! - [`Pattern::single_use`] and [`Pattern::such_that`] add conditions.
//!
//! What relates several tensors, such as a softmax's axis and a rank, is for the caller to check on the [`Match`].

#[cfg(test)]
mod tests;

use std::iter::successors;
use std::ops::{Add, Div, Index, Mul, Sub};

use tch2trt_network::layer::Binary;
use tch2trt_network::{Layer, Tensor, Weights};

use super::graph::Graph;

/// A description of a tensor by how it is computed.
#[derive(Clone, derive_more::From)]
pub(super) enum Pattern {
    Any,
    #[from]
    Number(f64),
    Layer(fn(&Layer) -> bool, Vec<Pattern>),
    OneOf(Vec<Pattern>),
    Named(&'static str, Box<Pattern>),
    SuchThat(fn(&Tensor) -> bool, Box<Pattern>),
    SingleUse(Box<Pattern>),
    Through(fn(&Layer) -> bool, Box<Pattern>),
}

/// The result of a layer that fits a Rust pattern, and has exactly these inputs.
macro_rules! layer {
    ($layer:pat $(, $input:expr)* $(,)?) => {
        $crate::passes::pattern::Pattern::Layer(|layer| matches!(layer, $layer), vec![$($input.into()),*])
    };
}
pub(super) use layer;

/// Any tensor.
pub(super) fn any(name: &'static str) -> Pattern {
    Pattern::Any.named(name)
}

/// Any constant.
pub(super) fn constant(name: &'static str) -> Pattern {
    layer!(Layer::Constant(_)).named(name)
}

/// Any constant of one element, whatever its rank.
pub(super) fn scalar(name: &'static str) -> Pattern {
    constant(name).such_that(|x| x.count() == 1)
}

/// Any of the alternatives, which are tried in order.
pub(super) fn one_of(alternatives: impl Into<Vec<Pattern>>) -> Pattern {
    Pattern::OneOf(alternatives.into())
}

impl Pattern {
    /// Binds the tensor to `name`.
    pub(super) fn named(self, name: &'static str) -> Self {
        Self::Named(name, Box::new(self))
    }

    /// Requires the tensor to pass `test`.
    pub(super) fn such_that(self, test: fn(&Tensor) -> bool) -> Self {
        Self::SuchThat(test, Box::new(self))
    }

    /// Requires that nothing else reads the tensor, and that it is no output of the network.
    pub(super) fn single_use(self) -> Self {
        Self::SingleUse(Box::new(self))
    }

    /// This pattern within what `outer` puts around it, or else alone.
    pub(super) fn optionally(self, outer: impl FnOnce(Self) -> Self) -> Self {
        one_of([outer(self.clone()), self])
    }

    /// This pattern as the first input of a chain of layers that pass `test`. The chain may be empty.
    pub(super) fn through(self, test: fn(&Layer) -> bool) -> Self {
        Self::Through(test, Box::new(self))
    }

    /// The first way in which `x` fits.
    pub(super) fn find<'a>(&self, graph: impl Into<Graph<'a>>, x: &Tensor) -> Option<Match> {
        self.find_all(graph, x).into_iter().next()
    }

    /// Every way in which `x` fits, for a caller that has conditions of its own.
    pub(super) fn find_all<'a>(&self, graph: impl Into<Graph<'a>>, x: &Tensor) -> Vec<Match> {
        self.extend(graph.into(), x, &Match::default())
    }

    /// Every way in which `x` fits that agrees with what is `bound` already.
    fn extend<'a>(&self, graph: Graph<'a>, x: &'a Tensor, bound: &Match) -> Vec<Match> {
        match self {
            Self::Any => vec![bound.clone()],
            Self::Number(value) if is_number(x, *value) => vec![bound.clone()],
            Self::Layer(test, inputs)
                if let Some(node) = graph.producer(x)
                    && test(&node.layer)
                    && node.outputs[0] == *x
                    && node.inputs.len() == inputs.len() =>
            {
                let mut matches = vec![bound.clone()];
                for (pattern, input) in inputs.iter().zip(&node.inputs) {
                    matches = matches.iter().flat_map(|bound| pattern.extend(graph, input, bound)).collect();
                }
                matches
            }
            Self::OneOf(alternatives) => {
                alternatives.iter().flat_map(|pattern| pattern.extend(graph, x, bound)).collect()
            }
            Self::Named(name, inner) => {
                inner.extend(graph, x, bound).into_iter().filter_map(|found| found.bind(name, x)).collect()
            }
            Self::SuchThat(test, inner) if test(x) => inner.extend(graph, x, bound),
            Self::SingleUse(inner) if graph.is_single_use(x) => inner.extend(graph, x, bound),
            Self::Through(test, inner) => {
                let before =
                    |x: &&'a Tensor| graph.producer(x).filter(|node| test(&node.layer))?.inputs.first();
                successors(Some(x), before).flat_map(|x| inner.extend(graph, x, bound)).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Lets the inputs of a layer come in the reverse order as well.
    fn commutative(self) -> Self {
        let mut reversed = self.clone();
        if let Self::Layer(_, inputs) = &mut reversed {
            inputs.reverse();
        }
        one_of([self, reversed])
    }
}

fn is_number(x: &Tensor, value: f64) -> bool {
    let only = |weights: &Weights| Some(weights.values().next()?.to_f64());
    let Some(actual) = x.weights().filter(|weights| weights.count() == 1).and_then(only) else {
        return false;
    };
    if !x.dtype().is_float() {
        return actual == value;
    }
    Weights::from_values(x.dtype(), &[], [value]).is_ok_and(|rounded| only(&rounded) == Some(actual))
}

impl From<&'static str> for Pattern {
    fn from(name: &'static str) -> Self {
        any(name)
    }
}

impl<T: Into<Pattern>> Add<T> for Pattern {
    type Output = Self;

    fn add(self, other: T) -> Self {
        layer!(Layer::Binary(Binary::Add), self, other).commutative()
    }
}

impl<T: Into<Pattern>> Sub<T> for Pattern {
    type Output = Self;

    fn sub(self, other: T) -> Self {
        layer!(Layer::Binary(Binary::Sub), self, other)
    }
}

impl<T: Into<Pattern>> Mul<T> for Pattern {
    type Output = Self;

    fn mul(self, other: T) -> Self {
        layer!(Layer::Binary(Binary::Mul), self, other).commutative()
    }
}

impl<T: Into<Pattern>> Div<T> for Pattern {
    type Output = Self;

    fn div(self, other: T) -> Self {
        layer!(Layer::Binary(Binary::Div), self, other)
    }
}

/// A `product` of `x` with a constant `weight`, and then any constant `bias`.
pub(super) fn linear() -> Pattern {
    let product = layer!(Layer::MatMul { .. }, "x", constant("weight")).named("product");
    product.optionally(|product| layer!(Layer::Binary(Binary::Add), product, constant("bias")))
}

/// The tensors that a pattern's names stand for.
#[derive(Clone, Default)]
pub(super) struct Match(Vec<(&'static str, Tensor)>);

impl Match {
    /// The tensor behind a name, unless that is in an alternative or an optional part that was not taken.
    pub(super) fn get(&self, name: &str) -> Option<&Tensor> {
        self.0.iter().find(|(bound, _)| *bound == name).map(|(_, x)| x)
    }

    /// Fails if `name` already stands for another tensor.
    fn bind(mut self, name: &'static str, x: &Tensor) -> Option<Self> {
        match self.get(name) {
            Some(bound) if bound != x => return None,
            Some(_) => {}
            None => self.0.push((name, x.clone())),
        }
        Some(self)
    }
}

impl Index<&str> for Match {
    type Output = Tensor;

    fn index(&self, name: &str) -> &Tensor {
        self.get(name).unwrap_or_else(|| panic!("the pattern does not always bind `{name}`"))
    }
}
