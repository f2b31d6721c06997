//! Finds the one part that several sizes are all functions of, and puts another size in its place.

use std::collections::{BTreeSet, HashMap};

use super::application::Application;
use super::{Atom, Dim};

/// The outermost part through which alone all of `sizes` depend on the inputs.
pub(super) fn common_part<'a>(sizes: impl Iterator<Item = &'a Dim>) -> Option<Dim> {
    let mut parts: BTreeSet<&Atom> = sizes.flat_map(Dim::atoms).collect();
    while parts.len() > 1 {
        // Atoms are ordered by depth, so nothing else in the set contains the last.
        let deepest = parts.pop_last()?.application()?;
        parts.extend(deepest.left.atoms().chain(deepest.right.atoms()));
    }
    parts.pop_last().cloned().map(Dim::atom)
}

impl Dim {
    /// This size with `new` wherever it has `part`, which is the whole of it or comes from [`common_part`].
    pub(crate) fn replacing(&self, part: &Dim, new: &Dim) -> Dim {
        if self == part {
            return new.clone();
        }
        self.rebuilt(&mut part.atoms().map(|atom| (atom.clone(), new.clone())).collect())
    }

    fn rebuilt(&self, replacements: &mut HashMap<Atom, Dim>) -> Dim {
        let term = |(monomial, coefficient): &(super::Monomial, i64)| {
            monomial.0.iter().map(|atom| atom.rebuilt(replacements)).product::<Dim>() * *coefficient
        };
        self.terms.iter().map(term).sum()
    }
}

impl Atom {
    fn rebuilt(&self, replacements: &mut HashMap<Atom, Dim>) -> Dim {
        if let Some(known) = replacements.get(self) {
            return known.clone();
        }
        let Some(inner) = self.application() else { return Dim::atom(self.clone()) };
        let left = inner.left.rebuilt(replacements);
        let right = inner.right.rebuilt(replacements);
        let result = Application::dim(inner.operator, &left, &right);
        replacements.insert(self.clone(), result.clone());
        result
    }
}
