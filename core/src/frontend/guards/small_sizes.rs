//! Guards at a size of 1.
//!
//! To tell whether a tensor is contiguous, export records conditions such as `batch * length != length`. They say no
//! more than its own assumption that each size is at least 2, and would forbid a batch of 1. So a guard that no size
//! from 2 up can change reads a smaller size as 2. Any other, such as `n % 2 != 1` or `a >= b`, is taken as it stands.

use std::collections::HashMap;

use super::{Freedom, Function, Guards, Term};

/// At the exported point, each size goes through this many values. At the random points, it goes through a few.
const VALUES: [i64; 2] = [300, 8];
const RANDOM_POINTS: usize = 32;

impl Guards {
    /// Relaxes the guards from the position `first` on.
    pub(super) fn relax_for_small_sizes(&mut self, first: usize) {
        let lowest = self.corner(|range| range.at_one.unwrap_or(range.min));
        let least = self.corner(|range| range.min);
        let mut raised = vec![HashMap::new(); self.all.len()];
        let users: Vec<_> = self.all.iter().map(|guard| self.terms.variables(guard.term)).collect();
        for variable in (0..self.variables.len()).filter(|variable| lowest[*variable] < least[*variable]) {
            // An equation fixes a size or relates it to others, which is never a matter of layout alone.
            let mut guards: Vec<_> = (first..self.all.len())
                .filter(|guard| users[*guard].contains(&variable))
                .filter(|guard| {
                    !matches!(self.terms.get(self.all[*guard].term), Term::Binary(Function::Eq, ..))
                })
                .collect();
            self.keep_indifferent(&mut guards, variable, &least);
            let own = self.terms.add(Term::Variable(variable));
            let at_least = self.terms.with_int(Function::Max, own, least[variable]);
            for guard in guards {
                raised[guard].insert(variable, at_least);
            }
        }
        for (guard, raised) in self.all.iter_mut().zip(raised).filter(|(_, raised)| !raised.is_empty()) {
            guard.term = self.terms.replace(guard.term, &raised);
        }
    }

    /// The point at which each free size has the value that `end` picks.
    fn corner(&self, end: fn(&super::Range) -> i64) -> Vec<i64> {
        let value = |variable: &super::Variable| match &variable.freedom {
            Freedom::Free(range) if variable.axis.is_some() => end(range),
            _ => variable.exported,
        };
        let mut point: Vec<_> = self.variables.iter().map(value).collect();
        self.complete(&mut point);
        point
    }

    /// Keeps the `guards` whose truth stays the same as `variable` grows from its least value, wherever the others are.
    fn keep_indifferent(&self, guards: &mut Vec<usize>, variable: usize, least: &[i64]) {
        let mut evaluator = self.terms.evaluator(guards.iter().map(|guard| self.all[*guard].term));
        let mut random = fastrand::Rng::with_seed(0);
        let exported = self.exported();
        let mut point = exported.clone();
        for round in 0..=RANDOM_POINTS {
            point[variable] = least[variable];
            let before = evaluator.at(&point).to_vec();
            let further = (1..VALUES[usize::from(round > 0)]).map(|step| least[variable] + step);
            for value in further.chain([exported[variable].max(least[variable])]) {
                point[variable] = value;
                let after = evaluator.at(&point);
                guards.retain(|guard| after[self.all[*guard].term] == before[self.all[*guard].term]);
            }
            for (index, value) in point.iter_mut().enumerate() {
                let spread = if random.bool() { 6 } else { exported[index].clamp(6, 1 << 20) * 2 };
                *value = least[index].saturating_add(random.i64(0..spread));
            }
        }
    }
}
