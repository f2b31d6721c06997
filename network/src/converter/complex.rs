//! Complex tensors, which TensorRT does not have.

use crate::Tensor;

/// A complex tensor as its two parts, which have one floating-point type and one shape.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Complex {
    /// The real part.
    pub real: Tensor,
    /// The imaginary part.
    pub imaginary: Tensor,
}

impl Complex {
    /// The result of applying `change` to each part.
    pub fn map(&self, mut change: impl FnMut(&Tensor) -> crate::Result<Tensor>) -> crate::Result<Self> {
        Ok(Self { real: change(&self.real)?, imaginary: change(&self.imaginary)? })
    }
}
