//! Which of the model's tensors and numbers are state.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use tch2trt_network::Origin;

use crate::frontend::attributes::is_within;
use crate::walk::values::value::Value;

/// A walk takes all that the model holds for constants, until it sees one change. It then starts again, with an input
/// for each one that changed.
#[derive(Default)]
pub(crate) struct States {
    /// The paths that this walk has inputs for.
    known: HashSet<String>,
    discovered: HashSet<String>,
    /// What stands for each input when the call begins.
    pub(crate) inputs: HashMap<String, Value>,
    /// Where each attribute or container was last changed.
    changes: HashMap<String, Arc<Origin>>,
}

impl States {
    pub(crate) fn is_known(&self, path: &str) -> bool {
        self.known.contains(path)
    }

    /// Notes that the model changes what is at `path`, and says whether this walk took that for a constant.
    pub(crate) fn discover(&mut self, path: &str) -> bool {
        let is_new = !self.is_known(path);
        if is_new {
            self.discovered.insert(path.to_owned());
        }
        is_new
    }

    pub(crate) fn has_discovered(&self) -> bool {
        !self.discovered.is_empty()
    }

    /// What the next walk starts from.
    pub(crate) fn for_next_walk(&self) -> Self {
        Self { known: &self.known | &self.discovered, ..Self::default() }
    }

    pub(crate) fn note_change(&mut self, path: &str, origin: &Arc<Origin>) {
        self.changes.insert(path.to_owned(), origin.clone());
    }

    /// Where the model changed what is at `path`, or else the nearest thing that holds it.
    pub(crate) fn origin_of(&self, path: &str) -> Option<&Origin> {
        let holders = self.changes.iter().filter(|(changed, _)| is_within(path, changed));
        holders.max_by_key(|(changed, _)| changed.len()).map(|(_, origin)| &**origin)
    }
}
