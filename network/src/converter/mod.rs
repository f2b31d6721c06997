//! What a converter is written with.
//!
//! A converter reads one operator's [`Args`] and adds the layers that compute it through a [`Context`].
//! It sees only functional operators with at least one input that is not known in advance: constants,
//! in-place writes and control flow are dealt with before it is called.

mod args;
mod complex;
mod context;
mod operand;
pub(crate) mod registry;

pub use args::{Arg, Args};
pub use complex::Complex;
pub use context::Context;
pub use operand::{Operand, result_type};
pub use registry::{Converter, Outputs, Registry};

pub use crate::error::RegistryError;
pub use tch2trt_macros::tensorrt_converter;

pub use crate::layer::{
    Activation, Along, Binary, Coordinates, Interpolation, Layer, Outside, Pooling, Reduce, Unary, Window,
};
pub use crate::plugin::{Field, PluginCall};
pub use crate::{
    DType, Dim, Error, Real, Result, Scalar, Tensor, TensorType, Weights, decline, ensure, unsupported,
};
