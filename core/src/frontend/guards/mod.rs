//! The sizes that an exported program is right for.
//!
//! Each axis of an input, and each dynamic integer argument, is a variable. A point gives all of them values. The
//! graph is what the model does at the points where every guard holds, and may be anything elsewhere.

mod implied;
mod parser;
mod reader;
mod small_sizes;
mod terms;

pub(super) use reader::{Declaration, Leaf};
use terms::Terms;
pub(crate) use terms::{Function, Term, TermId};

pub(crate) use self::reader::abridged;

/// Export takes every dynamic size to be at least this, and records no comparison that this decides.
pub(crate) const ASSUMED_MINIMUM: i64 = 2;

#[derive(Default)]
pub(crate) struct Guards {
    pub(crate) terms: Terms,
    /// In the order of the inputs, and then of their axes.
    pub(crate) variables: Vec<Variable>,
    all: Vec<Guard>,
}

pub(crate) struct Variable {
    /// A position among the module's stored inputs.
    pub(crate) input: usize,
    /// `None` for an integer argument.
    pub(crate) axis: Option<usize>,
    /// Such as `x.size(0)`.
    pub(crate) name: String,
    /// Its value when the model was exported.
    pub(crate) exported: i64,
    pub(crate) freedom: Freedom,
}

pub(crate) enum Freedom {
    Fixed,
    /// It was dynamic, and is in this guard, which cannot be read.
    Frozen(String),
    Free(Range),
    /// It is a function of the free variables.
    Follows(TermId),
}

#[derive(Clone, Copy)]
pub(crate) struct Range {
    /// The least value that export vouches for.
    pub(crate) min: i64,
    /// The value for a size of 1, if that is below `min` only by export's assumption.
    pub(crate) at_one: Option<i64>,
    pub(crate) max: Option<i64>,
    /// Export may have relied on guards on it which the program does not record.
    pub(crate) may_lack_guards: bool,
}

pub(crate) struct Guard {
    /// A truth value.
    pub(crate) term: TermId,
    /// What is required, to follow "the exported program requires".
    pub(crate) text: String,
}

impl Guards {
    /// Sets the variables of `point` that follow from others.
    pub(crate) fn complete(&self, point: &mut [i64]) {
        for (index, variable) in self.variables.iter().enumerate() {
            if let Freedom::Follows(term) = variable.freedom {
                point[index] = self.terms.evaluator([term]).at(point)[term] as i64;
            }
        }
    }

    /// A function that tells whether every guard holds at a point.
    pub(crate) fn checker(&self) -> impl FnMut(&[i64]) -> bool {
        let mut evaluator = self.terms.evaluator(self.all.iter().map(|guard| guard.term));
        move |point| {
            let values = evaluator.at(point);
            self.all.iter().all(|guard| values[guard.term] == 1.0)
        }
    }

    /// The variables that a guard depends on.
    pub(crate) fn variables_in(&self, guard: &Guard) -> impl Iterator<Item = usize> {
        self.terms.variables(guard.term).into_iter()
    }

    fn exported(&self) -> Vec<i64> {
        self.variables.iter().map(|variable| variable.exported).collect()
    }
}
