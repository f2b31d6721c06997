//! Tensors and numbers as operands of arithmetic, and PyTorch's rule for their common type.

use crate::{DType, Dim, Scalar, Tensor};

/// A tensor or a number.
#[derive(Debug, Clone, derive_more::From)]
#[non_exhaustive]
pub enum Operand {
    /// A tensor.
    #[from]
    Tensor(Tensor),
    /// A number that is known now.
    Scalar(Scalar),
    /// An integer that depends on the inputs' sizes.
    Size(Dim),
    /// Any other number, held in a tensor of rank 0.
    Number(Tensor),
}

impl Operand {
    /// Its value, if it is a known number or a constant of rank 0.
    pub fn scalar(&self) -> Option<Scalar> {
        match self {
            Self::Tensor(tensor) | Self::Number(tensor) => tensor.scalar(),
            Self::Scalar(scalar) => Some(*scalar),
            Self::Size(_) => None,
        }
    }

    /// Whether it is known to be `value`.
    pub fn is(&self, value: f64) -> bool {
        self.scalar().is_some_and(|scalar| scalar.to_f64() == value)
    }

    /// Its element type; for a number, that of the tensor PyTorch would make of it.
    pub fn dtype(&self) -> DType {
        match self {
            Self::Number(tensor) if tensor.dtype().is_float() => DType::F32,
            Self::Tensor(tensor) | Self::Number(tensor) => tensor.dtype(),
            Self::Scalar(scalar) => scalar.dtype(),
            Self::Size(_) => DType::I64,
        }
    }

    /// Its rank, which is 0 for a number.
    pub fn rank(&self) -> usize {
        if let Self::Tensor(tensor) = self { tensor.rank() } else { 0 }
    }
}

/// As `torch.result_type`: tensors of rank 0, and numbers after them, count only when they are of a
/// higher kind (bool, integer, floating-point) than the other operands.
pub fn result_type(operands: &[&Operand]) -> DType {
    let tier = |operand: &Operand| match operand {
        Operand::Tensor(tensor) => usize::from(tensor.rank() == 0),
        _ => 2,
    };
    let of_tier =
        |wanted| operands.iter().filter(|x| tier(x) == wanted).map(|x| x.dtype()).reduce(DType::promote);
    let combine =
        |strong: DType, weak: DType| if weak.category() > strong.category() { weak } else { strong };
    (0..3).filter_map(of_tier).reduce(combine).unwrap_or(DType::F32)
}

impl From<&Tensor> for Operand {
    fn from(tensor: &Tensor) -> Self {
        Self::Tensor(tensor.clone())
    }
}

impl From<&Operand> for Operand {
    fn from(operand: &Operand) -> Self {
        operand.clone()
    }
}

impl From<Dim> for Operand {
    fn from(dim: Dim) -> Self {
        dim.constant().map_or(Self::Size(dim), Self::from)
    }
}

impl From<&Dim> for Operand {
    fn from(dim: &Dim) -> Self {
        dim.clone().into()
    }
}

impl<T: Into<Scalar>> From<T> for Operand {
    fn from(scalar: T) -> Self {
        Self::Scalar(scalar.into())
    }
}
