//! Expressions over a program's sizes. A part that recurs, within one or across several, is held once.

use std::collections::{BTreeSet, HashMap};

/// A position among [`Terms`]. Operands come before what uses them.
pub(crate) type TermId = usize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Term {
    Int(i64),
    /// The bits of an `f64`.
    Float(u64),
    /// A position among the program's variables.
    Variable(usize),
    Unary(Function, TermId),
    Binary(Function, TermId, TermId),
}

/// One of Python's operators or functions on numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Function {
    Add,
    Sub,
    Mul,
    Div,
    FloorDiv,
    Mod,
    Pow,
    Min,
    Max,
    Eq,
    Ne,
    Lt,
    Le,
    /// This and the next two work on truth values and on the bits of integers.
    And,
    Or,
    Xor,
    Not,
    /// One of [`MATH`], by position.
    Math(usize),
}

type Math = (&'static str, fn(f64) -> f64);

/// The functions of one number, by TorchScript's names.
const MATH: [Math; 18] = [
    ("abs", f64::abs),
    ("floor", f64::floor),
    ("ceil", f64::ceil),
    ("Int", f64::trunc),
    ("round", f64::round_ties_even),
    ("Float", |x| x),
    ("sqrt", f64::sqrt),
    ("exp", f64::exp),
    ("log", f64::ln),
    ("log2", f64::log2),
    ("sin", f64::sin),
    ("cos", f64::cos),
    ("tan", f64::tan),
    ("sinh", f64::sinh),
    ("cosh", f64::cosh),
    ("asin", f64::asin),
    ("acos", f64::acos),
    ("atan", f64::atan),
];

impl Function {
    pub(super) fn math(name: &str) -> Option<Self> {
        MATH.iter().position(|(own, _)| *own == name).map(Self::Math)
    }

    /// The name of TorchScript's operator for it, without the namespace.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Add => "add",
            Self::Sub => "sub",
            Self::Mul => "mul",
            Self::Div => "div",
            Self::FloorDiv => "floordiv",
            Self::Mod => "remainder",
            Self::Pow => "pow",
            Self::Min => "min",
            Self::Max => "max",
            Self::Eq => "eq",
            Self::Ne => "ne",
            Self::Lt => "lt",
            Self::Le => "le",
            Self::And => "__and__",
            Self::Or => "__or__",
            Self::Xor => "__xor__",
            Self::Not => "__not__",
            Self::Math(position) => MATH[position].0,
        }
    }

    /// Sizes and their products are small enough for an `f64` to hold exactly.
    fn apply(self, a: f64, b: f64) -> f64 {
        match self {
            Self::Add => a + b,
            Self::Sub => a - b,
            Self::Mul => a * b,
            Self::Div => a / b,
            Self::FloorDiv => (a / b).floor(),
            Self::Mod => a - (a / b).floor() * b,
            Self::Pow => a.powf(b),
            Self::Min => a.min(b),
            Self::Max => a.max(b),
            Self::Eq => (a == b).into(),
            // Unlike `!=`, this is false after a division by zero, where Python raises an error.
            Self::Ne => ((a - b).abs() > 0.0).into(),
            Self::Lt => (a < b).into(),
            Self::Le => (a <= b).into(),
            Self::And => (a as i64 & b as i64) as f64,
            Self::Or => (a as i64 | b as i64) as f64,
            Self::Xor => (a as i64 ^ b as i64) as f64,
            Self::Not => (a == 0.0).into(),
            Self::Math(position) => MATH[position].1(a),
        }
    }
}

impl Term {
    pub(super) fn operands(self) -> impl Iterator<Item = TermId> {
        let both = match self {
            Self::Unary(_, a) => [Some(a), None],
            Self::Binary(_, a, b) => [Some(a), Some(b)],
            _ => [None; 2],
        };
        both.into_iter().flatten()
    }
}

#[derive(Default)]
pub(crate) struct Terms {
    all: Vec<Term>,
    positions: HashMap<Term, TermId>,
}

impl Terms {
    pub(super) fn add(&mut self, term: Term) -> TermId {
        *self.positions.entry(term).or_insert_with(|| {
            self.all.push(term);
            self.all.len() - 1
        })
    }

    /// `function(a, number)`.
    pub(super) fn with_int(&mut self, function: Function, a: TermId, number: i64) -> TermId {
        let number = self.add(Term::Int(number));
        self.add(Term::Binary(function, a, number))
    }

    pub(crate) fn get(&self, id: TermId) -> Term {
        self.all[id]
    }

    /// `roots` and all that they are computed from, operands first.
    pub(crate) fn parts(&self, roots: impl IntoIterator<Item = TermId>) -> Vec<TermId> {
        let mut pending: Vec<_> = roots.into_iter().collect();
        let mut parts = BTreeSet::new();
        while let Some(id) = pending.pop() {
            if parts.insert(id) {
                pending.extend(self.all[id].operands());
            }
        }
        parts.into_iter().collect()
    }

    pub(super) fn variables(&self, root: TermId) -> BTreeSet<usize> {
        let variable = |id: TermId| if let Term::Variable(at) = self.all[id] { Some(at) } else { None };
        self.parts([root]).into_iter().filter_map(variable).collect()
    }

    /// `root` with another term in place of each variable for which `replacement` has one.
    pub(super) fn replace(&mut self, root: TermId, replacement: &HashMap<usize, TermId>) -> TermId {
        let mut new = HashMap::new();
        for id in self.parts([root]) {
            let counterpart = match self.all[id] {
                Term::Variable(at) => replacement.get(&at).copied().unwrap_or(id),
                Term::Unary(function, a) => self.add(Term::Unary(function, new[&a])),
                Term::Binary(function, a, b) => self.add(Term::Binary(function, new[&a], new[&b])),
                Term::Int(_) | Term::Float(_) => id,
            };
            new.insert(id, counterpart);
        }
        new[&root]
    }

    pub(super) fn evaluator(&self, roots: impl IntoIterator<Item = TermId>) -> Evaluator<'_> {
        let parts = self.parts(roots);
        Evaluator { terms: self, values: vec![0.0; parts.last().map_or(0, |last| last + 1)], parts }
    }
}

/// Computes some terms, time after time. A truth value is 1 or 0.
pub(super) struct Evaluator<'a> {
    terms: &'a Terms,
    pub(super) parts: Vec<TermId>,
    values: Vec<f64>,
}

impl Evaluator<'_> {
    /// The values by [`TermId`], when the variables have those of `point`.
    pub(super) fn at(&mut self, point: &[i64]) -> &[f64] {
        for &id in &self.parts {
            self.values[id] = match self.terms.all[id] {
                Term::Int(value) => value as f64,
                Term::Float(bits) => f64::from_bits(bits),
                Term::Variable(at) => point[at] as f64,
                Term::Unary(function, a) => function.apply(self.values[a], 0.0),
                Term::Binary(function, a, b) => function.apply(self.values[a], self.values[b]),
            };
        }
        &self.values
    }
}
