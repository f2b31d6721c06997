//! Which guards an engine has to check. A transformer for pictures has hundreds, and a few imply the rest.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::{Guard, Guards};

/// The values of one variable that are tried, and the operations that may go into trying one set of variables.
const MOST_VALUES: i64 = 1 << 16;
const MOST_WORK: usize = 30_000_000;

impl Guards {
    /// Guards that all hold just where all the guards do, while each variable is within its `ranges`.
    pub(crate) fn needed(&self, ranges: &[(i64, i64)]) -> Vec<&Guard> {
        let mut groups = BTreeMap::<BTreeSet<usize>, Vec<usize>>::new();
        for (position, guard) in self.all.iter().enumerate() {
            let mut variables = self.terms.variables(guard.term);
            variables.retain(|variable| ranges[*variable].0 < ranges[*variable].1);
            groups.entry(variables).or_default().push(position);
        }
        let listed = |&(low, high): &(i64, i64)| {
            (high.saturating_sub(low) < MOST_VALUES).then(|| (low..=high).collect())
        };
        let mut search = Search {
            guards: self,
            values: ranges.iter().map(listed).collect(),
            point: ranges.iter().map(|(low, _)| *low).collect(),
            needed: BTreeSet::new(),
        };
        let (joint, single): (Vec<_>, Vec<_>) = groups.iter().partition(|(variables, _)| variables.len() > 1);
        for (variables, guards) in single {
            let passed = search.try_all(variables, guards);
            if let Some((variable, passed)) = variables.first().zip(passed) {
                search.values[*variable] = Some(passed);
            }
        }
        search.drop_equivalent_values(joint.iter().flat_map(|(_, guards)| guards.iter().copied()));
        for (variables, _) in &joint {
            let mut within: Vec<_> = joint.iter().filter(|(own, _)| own.is_subset(variables)).collect();
            within.sort_by_key(|(own, _)| own.len());
            let guards: Vec<_> = within.iter().flat_map(|(_, guards)| guards.iter().copied()).collect();
            if search.try_all(variables, &guards).is_none() {
                search.needed.extend(&groups[*variables]);
            }
        }
        search.needed.into_iter().map(|position| &self.all[position]).collect()
    }
}

struct Search<'a> {
    guards: &'a Guards,
    /// The values of each variable that remain to be tried, unless there are too many.
    values: Vec<Option<Vec<i64>>>,
    point: Vec<i64>,
    needed: BTreeSet<usize>,
}

impl Search<'_> {
    /// Goes through the combinations of `variables`, and notes the first of `guards` that fails at each. It returns
    /// the first variable's value wherever none fails, or `None` if there are too many combinations.
    fn try_all(&mut self, variables: &BTreeSet<usize>, guards: &[usize]) -> Option<Vec<i64>> {
        let term = |position: usize| self.guards.all[position].term;
        let mut evaluator = self.guards.terms.evaluator(guards.iter().copied().map(term));
        let lists = variables.iter().map(|variable| self.values[*variable].as_deref());
        let lists = lists.collect::<Option<Vec<_>>>();
        let count = lists.iter().flatten().map(|list| list.len()).fold(1, usize::saturating_mul);
        let Some(lists) = lists.filter(|_| count.saturating_mul(evaluator.parts.len()) <= MOST_WORK) else {
            if variables.len() == 1 {
                self.needed.extend(guards);
            }
            return None;
        };
        let mut passed = Vec::new();
        for mut combination in 0..count {
            for (variable, list) in variables.iter().zip(&lists) {
                self.point[*variable] = list[combination % list.len()];
                combination /= list.len();
            }
            let values = evaluator.at(&self.point);
            match guards.iter().find(|position| values[term(**position)] != 1.0) {
                Some(failed) => drop(self.needed.insert(*failed)),
                None => passed.extend(variables.first().map(|first| self.point[*first])),
            }
        }
        Some(passed)
    }

    /// Keeps one of each set of values that `guards` cannot tell apart, as when they see only `height // 16`.
    fn drop_equivalent_values(&mut self, guards: impl Iterator<Item = usize>) {
        let terms = &self.guards.terms;
        let mut supports = BTreeMap::<_, BTreeSet<usize>>::new();
        let mut seen_of = vec![BTreeSet::new(); self.values.len()];
        for id in terms.parts(guards.map(|position| self.guards.all[position].term)) {
            let term = terms.get(id);
            let mut support: BTreeSet<_> =
                term.operands().flat_map(|operand| &supports[&operand]).copied().collect();
            if let super::Term::Variable(variable) = term {
                support.insert(variable);
            }
            for operand in term.operands().filter(|operand| support.len() > 1 && supports[operand].len() == 1)
            {
                seen_of[*supports[&operand].first().unwrap_or(&0)].insert(operand);
            }
            supports.insert(id, support);
        }
        for (variable, seen) in seen_of.iter().enumerate().filter(|(_, seen)| !seen.is_empty()) {
            let Some(values) = &mut self.values[variable] else { continue };
            let mut evaluator = terms.evaluator(seen.iter().copied());
            let mut signatures = HashSet::new();
            values.retain(|value| {
                self.point[variable] = *value;
                let computed = evaluator.at(&self.point);
                signatures.insert(seen.iter().map(|id| computed[*id].to_bits()).collect::<Vec<_>>())
            });
        }
    }
}
