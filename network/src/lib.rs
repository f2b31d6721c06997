//! The network that sits between PyTorch and TensorRT, and the API that converters fill it through.
//!
//! A [`Network`] is plain data that mirrors TensorRT's layers. It is valid by construction:
//!
//! - Layers are in order: a layer reads only network inputs and the outputs of earlier layers.
//! - Every [`Tensor`] has a [`DType`] and a rank of at most 8, and each [`Dim`] is a number or an
//!   expression over the inputs' sizes. A size is never taken from the samples.
//! - Layers are strongly typed and never promote or align ranks; [`Network::add`] rejects what TensorRT
//!   would. [`Context`](converter::Context) adds PyTorch's promotion and broadcasting on top.
//! - A size may also involve a count that depends on the data. TensorRT cannot build that: a pass first pads
//!   such tensors to a capacity.
//! - Nothing is mutated, and no two tensors alias. What a model changes is a [`State`]: an input and an output.
//! - What the layers assume about sizes and cannot prove is a [`Requirement`], which the engine checks.
//!
//! Imports run one way. From the bottom up, the modules are: errors and element types; sizes and weights; tensors;
//! plugins and layers; the network; its analyses, the target and the converter API; if-conversion and formulas;
//! doubles; the [`Program`](program::Program); and files and options.

mod batching;
mod bytes;
pub mod converter;
mod dim;
#[doc(hidden)]
pub mod double;
mod dtype;
mod dump;
mod elementwise;
mod error;
#[doc(hidden)]
pub mod files;
#[doc(hidden)]
pub mod formula;
#[doc(hidden)]
pub mod if_conversion;
pub mod layer;
mod network;
#[doc(hidden)]
pub mod options;
pub mod plugin;
pub mod program;
#[doc(hidden)]
pub mod spool;
mod steps;
mod target;
mod tensor;
mod weights;

pub use dim::{Dim, Expr, Operator, Point, Real, Symbol};
pub use dtype::{DType, Scalar};
pub use error::{Error, Result};
pub use layer::Layer;
pub use network::{Network, Node, Origin, Port, Relation, Requirement, State};
pub use steps::Step;
pub use target::{FIRST_GPU_WITH_FP8, Fault, Flavor, Target, UnknownTarget};
pub use tensor::{MAX_RANK, Tensor, TensorId, TensorType};
pub use weights::Weights;

/// What `#[tensorrt_converter]` expands to. Not part of the API.
#[doc(hidden)]
pub mod __private {
    pub use inventory::submit;

    pub use crate::converter::registry::converter;
}
