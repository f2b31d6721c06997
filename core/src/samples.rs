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
