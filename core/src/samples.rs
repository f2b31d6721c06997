//! Sample arguments as a user gives them.

use crate::host::{Data, Tensor};

/// Values for the arguments of a model's `forward`.
#[derive(Debug, Clone)]
pub enum Samples {
    /// The leading arguments. The others take their defaults.
    InOrder(Vec<Data>),
    /// Tensors by name. A name is an argument's name or position, then list indices and dict keys, joined by dots.
    Named(Vec<(String, Tensor)>),
}

impl Samples {
    /// Whether one tensor stands for two inputs.
    pub(crate) fn has_repeats(&self) -> bool {
        let tensors: Vec<_> = match self {
            Self::InOrder(values) => values.iter().flat_map(Data::tensors).collect(),
            Self::Named(named) => named.iter().map(|(_, x)| x).collect(),
        };
        (0..tensors.len())
            .any(|at| tensors[..at].iter().any(|x| x.overlaps(tensors[at]) && x.is_same_view(tensors[at])))
    }
}
