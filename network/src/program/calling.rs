//! What a call of an engine must meet, beyond its tensors' types and shapes, to mean what a call of the model does.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The ways in which the model depends on how it is called. A runtime that takes the model's own arguments follows
/// them, or fails the call.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct CallRules {
    /// The arguments that are fixed at another value than the model's default, and so cannot be left out.
    pub required: Vec<String>,
    /// The arguments with a dict whose order matters.
    pub ordered: Vec<String>,
    /// For each input that the model writes to, the output that holds its new value.
    pub writes: BTreeMap<String, String>,
    /// Whether the model gives another result for inputs that are not contiguous.
    pub contiguous: bool,
    /// Whether it gives another result when one tensor is passed for two inputs.
    pub distinct: bool,
}

impl CallRules {
    pub(super) fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}
