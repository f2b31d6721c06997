//! Optimization profiles: parts of the inputs' ranges that TensorRT tunes for apart.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Dim;

/// The minimum, optimum and maximum of dynamic sizes, by their names, such as `x.size(0)`. A size that is left
/// out has its whole range.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile(BTreeMap<String, [i64; 3]>);

impl Profile {
    /// Limits a size to `range`, and to any that it was limited to before.
    pub fn limit(&mut self, size: &str, range: [i64; 3]) {
        let [min, opt, max] = self.0.entry(size.to_owned()).or_insert(range);
        (*min, *max) = (range[0].max(*min), range[2].min(*max));
        *opt = (*opt).min(*max).max(*min);
    }

    /// The range of a size, if it is limited.
    pub fn get(&self, size: &str) -> Option<[i64; 3]> {
        self.0.get(size).copied()
    }

    /// The values of `dim` at the minimum, the optimum and the maximum.
    pub fn range_of(&self, dim: &Dim) -> [i64; 3] {
        [0, 1, 2].map(|at| {
            dim.evaluate(&|symbol| self.get(&symbol.name).unwrap_or([symbol.min, symbol.opt, symbol.max])[at])
        })
    }
}
