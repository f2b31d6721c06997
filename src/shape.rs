//! The shapes that an input may have.

use std::fmt;
use std::str::FromStr;

use tch2trt_core::Axis;
use tch2trt_network::DType;

use crate::error::{Error, Result};

/// The shapes that one input may have.
///
/// Its text form is `[NAME=]DIMS[:DTYPE]`, as in `1x3x224x224`, `0=1..8x2..128:i64` or
/// `images.0=3x256..512..800x640`. Commas, spaces and brackets work too, and empty `DIMS` mean rank 0.
/// Shapes without a name go to the inputs in order.
#[derive(Clone, PartialEq, Eq)]
#[must_use]
pub struct Shape(pub(crate) tch2trt_core::Shape);

impl Shape {
    /// A shape for the next input in order.
    pub fn new(axes: impl IntoIterator<Item = impl Into<Axis>>) -> Self {
        Self(tch2trt_core::Shape::new(axes))
    }

    /// Says which input it is for, named as in [`Samples::named`](crate::Samples::named).
    pub fn of(self, input: impl Into<String>) -> Self {
        Self(self.0.of(input))
    }

    /// The type of a generated sample. The default is that of the model's weights.
    pub fn dtype(self, dtype: DType) -> Self {
        Self(self.0.dtype(dtype))
    }
}

impl FromStr for Shape {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Ok(Self(text.parse()?))
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
