//! The conditions on sizes under which the walk has got where it is, and what a recorded program has not covered.

use std::collections::{HashMap, HashSet};

use tch2trt_network::{Dim, Network, Requirement};

use super::witnesses::{Search, search};
use crate::frontend::Block;

/// An assumption of a recorded program that fails for some inputs.
#[derive(Debug, Clone)]
pub struct Unproved {
    /// Its position among the program's.
    pub number: usize,
    /// What the model has read, such as `x.size(1)`.
    pub subject: String,
    /// The least and the greatest that it can be, if it is an integer that has bounds.
    pub bounds: Option<(i64, i64)>,
    /// Whether it depends on the values of the inputs, and not on their sizes alone.
    pub is_on_data: bool,
    /// The inputs' shapes in a few calls that reach it, and that fail it if sizes decide that.
    pub witnesses: Vec<Vec<Vec<i64>>>,
}

#[derive(Default)]
pub(crate) struct Paths {
    /// Those of the branches that the walk is in. Each is 1 there.
    conditions: Vec<Dim>,
    /// Each with the conditions under which it fails, and the number of requirements before it.
    unproved: Vec<(Unproved, Vec<Dim>, usize)>,
    searches: HashMap<Vec<Dim>, Search>,
    /// The branches that are valid only at the sizes at which they are taken.
    guarded: HashSet<*const Block>,
    has_discovered: bool,
}

impl Paths {
    pub(crate) fn enter(&mut self, condition: Dim) {
        self.conditions.push(condition);
    }

    pub(crate) fn leave(&mut self) {
        self.conditions.pop();
    }

    /// It is 1 where the sizes lead here and `condition` is 1.
    pub(crate) fn and(&self, condition: &Dim) -> Dim {
        let on_sizes = self.conditions.iter().filter(|own| !own.depends_on_data());
        on_sizes.fold(condition.clone(), |all, own| all.at_most(own))
    }

    /// Looks for sizes that lead here, and at which `condition` is 1.
    pub(crate) fn search(&mut self, condition: &Dim, requirements: &[Requirement]) -> Search {
        if condition.bounds().1 < 1 {
            return Search::Impossible;
        }
        let conditions = [&self.conditions[..], std::slice::from_ref(condition)].concat();
        self.searches.entry(conditions).or_insert_with_key(|all| search(all, requirements)).clone()
    }

    pub(crate) fn note_unproved(&mut self, unproved: Unproved, failure: Dim, network: &Network) {
        let conditions = [&self.conditions[..], &[failure]].concat();
        self.unproved.push((unproved, conditions, network.requirements().len()));
    }

    /// Those of the network's that hold on every path. Later ones may hold only on the paths that were recorded.
    pub(crate) fn certain_requirements<'a>(&self, network: &'a Network) -> &'a [Requirement] {
        let all = network.requirements();
        self.unproved.first().map_or(all, |(.., count)| &all[..*count])
    }

    /// What is unproved, with witnesses that meet all of the network's requirements if there are any.
    pub(crate) fn unproved(&self, network: &Network, shapes: &[&[Dim]]) -> Vec<Unproved> {
        let all = network.requirements();
        let with_witnesses = |(unproved, conditions, count): &(Unproved, Vec<Dim>, usize)| {
            let found = [all, &all[..*count], &[]].into_iter().find_map(|required| {
                if let Search::Found(found) = search(conditions, required) { Some(found) } else { None }
            });
            let witnesses = found.unwrap_or_else(|| vec![Default::default()]).into_iter().map(|witness| {
                shapes.iter().map(|shape| shape.iter().map(|size| witness.value(size)).collect()).collect()
            });
            Unproved { witnesses: witnesses.collect(), ..unproved.clone() }
        };
        self.unproved.iter().map(with_witnesses).collect()
    }

    pub(crate) fn is_guarded(&self, branch: &Block) -> bool {
        self.guarded.contains(&std::ptr::from_ref(branch))
    }

    /// Notes a branch that the next walk must guard.
    pub(crate) fn guard(&mut self, branch: &Block) {
        self.has_discovered |= self.guarded.insert(branch);
    }

    /// Whether the walk must start again.
    pub(crate) fn has_discovered(&self) -> bool {
        self.has_discovered
    }

    pub(crate) fn for_next_walk(&self) -> Self {
        Self { guarded: self.guarded.clone(), ..Self::default() }
    }
}
