//! The requirements on sizes, in a form that a runtime can compute.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::{Dim, Expr, Operator, Requirement};

/// Integer arithmetic on the inputs' sizes, which says whether they meet each requirement.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct SizeChecks {
    steps: Vec<Step>,
    /// For each requirement, the step that is 1 if it is met.
    results: Vec<usize>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
enum Step {
    Constant(i64),
    /// The dynamic size with this `expr`.
    Size(String),
    /// An operation on two earlier steps.
    Apply(Operator, usize, usize),
}

impl SizeChecks {
    pub(super) fn new(requirements: &[Requirement]) -> Self {
        let mut checks = Self::default();
        let mut known = HashMap::new();
        for requirement in requirements {
            let result = checks.step_for(&requirement.holds(), &mut known);
            checks.results.push(result);
        }
        checks
    }

    pub(super) fn is_empty(&self) -> bool {
        self.results.is_empty()
    }

    /// The position of the first requirement that `sizes` do not meet. One that cannot be computed is left to TensorRT.
    pub(super) fn first_unmet(&self, sizes: &HashMap<&str, i64>) -> Option<usize> {
        let mut values = Vec::with_capacity(self.steps.len());
        for step in &self.steps {
            values.push(match step {
                Step::Constant(value) => *value,
                Step::Size(name) => *sizes.get(&**name)?,
                Step::Apply(operator, left, right) => {
                    operator.apply(*values.get(*left)?, *values.get(*right)?)
                }
            });
        }
        self.results.iter().position(|result| values.get(*result) == Some(&0))
    }

    fn step_for(&mut self, dim: &Dim, known: &mut HashMap<Dim, usize>) -> usize {
        if let Some(position) = known.get(dim) {
            return *position;
        }
        let step = match dim.expr() {
            Expr::Constant(value) => Step::Constant(value),
            Expr::Symbol(symbol) => Step::Size(symbol.name.clone()),
            Expr::Apply(operator, left, right) => {
                Step::Apply(operator, self.step_for(&left, known), self.step_for(&right, known))
            }
        };
        let position = self.steps.len();
        self.steps.push(step);
        known.insert(dim.clone(), position);
        position
    }
}
