//! Operators that libtorch does not come with.

use std::path::Path;

use crate::error::Result;
use crate::host::LIBTORCH;

/// Loads a library of custom operators, as `torch.ops.load_library` does. Do this before loading a model that
/// uses them. The library stays loaded, and its code runs in this process.
pub fn load_operator_library(path: impl AsRef<Path>) -> Result<()> {
    Ok(tch2trt_core::load_operator_library(LIBTORCH, path.as_ref())?)
}

/// Declares a custom operator by its schema, such as `mine::swish(Tensor x, float beta) -> Tensor`, so that a
/// model that uses it can be loaded and its converter can read arguments by name.
///
/// PyTorch cannot run such a model, so it cannot be verified. [`load_operator_library`] allows that.
pub fn declare_operator(schema: &str) -> Result<()> {
    Ok(tch2trt_core::declare_operator(LIBTORCH, schema)?)
}
