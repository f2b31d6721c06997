//! The operations of TensorRT's unary and elementwise layers, which arithmetic on sizes uses too.

/// A function of one element. `Not` takes `Bool`; `Abs` and `Sign` take numbers; the rest take floats.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Unary {
    Exp,
    Log,
    Sqrt,
    Recip,
    Abs,
    Neg,
    Sin,
    Cos,
    Tan,
    Sinh,
    Cosh,
    Asin,
    Acos,
    Atan,
    Asinh,
    Acosh,
    Atanh,
    Ceil,
    Floor,
    Erf,
    Not,
    Sign,
    /// Halves go to the even neighbour.
    Round,
    IsInf,
    IsNan,
}

/// A function of two elements. `And`, `Or` and `Xor` take `Bool`; `Pow` takes floats; the rest take numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    /// On integers, rounds towards zero.
    Div,
    FloorDiv,
    Pow,
    Min,
    Max,
    And,
    Or,
    Xor,
    Equal,
    Greater,
    Less,
}

impl Binary {
    /// Whether it compares numbers to give `Bool`.
    pub fn compares(self) -> bool {
        matches!(self, Self::Equal | Self::Greater | Self::Less)
    }

    /// Whether it combines `Bool`s.
    pub fn is_logical(self) -> bool {
        matches!(self, Self::And | Self::Or | Self::Xor)
    }
}
