//! Element types, and single values of them.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// The type of a tensor's elements.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs)]
pub enum DType {
    Bool,
    U8,
    I8,
    I32,
    I64,
    F16,
    BF16,
    F32,
    /// TensorRT has no such type. Only a constant can have it, and only to be cast.
    F64,
    /// The 8-bit float E4M3. Only quantization makes it, and only dequantization reads it.
    F8,
    /// As [`DType::F8`], an integer from -8 to 7. [`Weights`](crate::Weights) hold each in a byte of its own.
    I4,
}

const NAMES: [(DType, &str); 11] = [
    (DType::F32, "f32"),
    (DType::F16, "f16"),
    (DType::BF16, "bf16"),
    (DType::I64, "i64"),
    (DType::I32, "i32"),
    (DType::I8, "i8"),
    (DType::U8, "u8"),
    (DType::Bool, "bool"),
    (DType::F64, "f64"),
    (DType::F8, "f8"),
    (DType::I4, "i4"),
];

impl DType {
    /// Bytes per element.
    pub fn size(self) -> usize {
        match self {
            Self::Bool | Self::U8 | Self::I8 | Self::F8 | Self::I4 => 1,
            Self::F16 | Self::BF16 => 2,
            Self::I32 | Self::F32 => 4,
            Self::I64 | Self::F64 => 8,
        }
    }

    /// Whether this is a floating-point type.
    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    /// Whether this is an integer type. `Bool` is not.
    pub fn is_integer(self) -> bool {
        matches!(self, Self::U8 | Self::I8 | Self::I32 | Self::I64)
    }

    /// Whether nothing but a dequantization can read it.
    pub(crate) fn is_opaque(self) -> bool {
        matches!(self, Self::F8 | Self::I4)
    }

    /// The type in which PyTorch combines tensors of these two types.
    pub fn promote(self, other: Self) -> Self {
        match (self, other) {
            (Self::U8, Self::I8) | (Self::I8, Self::U8) => Self::I32,
            (Self::F16, Self::BF16) | (Self::BF16, Self::F16) => Self::F32,
            _ => std::cmp::max_by_key(self, other, |dtype| (dtype.category(), dtype.size())),
        }
    }

    /// This type if it is floating-point, and otherwise `F32`: the type of `exp(x)` or `x / y`.
    pub fn or_float(self) -> Self {
        if self.is_float() { self } else { Self::F32 }
    }

    /// The type that `torch.ScalarType` numbers `code`, if a network can hold it.
    pub fn from_torch(code: i64) -> Option<Self> {
        NAMES.iter().map(|(dtype, _)| *dtype).find(|dtype| dtype.to_torch() == code)
    }

    /// This type's number in `torch.ScalarType`. `F8` is held as its bytes, and `I4` as `I8`.
    pub fn to_torch(self) -> i64 {
        match self {
            Self::U8 | Self::F8 => 0,
            Self::I8 | Self::I4 => 1,
            Self::I32 => 3,
            Self::I64 => 4,
            Self::F16 => 5,
            Self::F32 => 6,
            Self::F64 => 7,
            Self::Bool => 11,
            Self::BF16 => 15,
        }
    }

    /// PyTorch's order of kinds: bool, integer, floating-point.
    pub(crate) fn category(self) -> u8 {
        u8::from(self.is_integer()) + 2 * u8::from(self.is_float())
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(NAMES.iter().find(|(dtype, _)| dtype == self).map_or("", |(_, name)| name))
    }
}

/// Reads our own names and PyTorch's, in any case: `f16`, `fp16`, `float16`, `torch.float16` or `half`.
impl FromStr for DType {
    type Err = crate::Error;

    fn from_str(text: &str) -> crate::Result<Self> {
        let lower = text.to_lowercase();
        let short = match lower.trim_start_matches("torch.").trim_start_matches("np.") {
            "half" => "f16".into(),
            "float" | "single" => "f32".into(),
            "double" => "f64".into(),
            "int" => "i32".into(),
            "long" => "i64".into(),
            "byte" => "u8".into(),
            other => other.replace("float", "f").replace("fp", "f").replace("uint", "u").replace("int", "i"),
        };
        NAMES
            .iter()
            .find(|(dtype, name)| *name == short && !dtype.is_opaque())
            .map(|(dtype, _)| *dtype)
            .ok_or_else(|| {
                let known = "f32, f16, bf16, i64, i32, i8, u8 or bool";
                crate::Error::Invalid(format!("`{text}` is not a type; use {known}"))
            })
    }
}

/// A number as Python has them.
#[derive(Debug, Clone, Copy, PartialEq, derive_more::From)]
#[allow(missing_docs)]
pub enum Scalar {
    Bool(bool),
    Int(i64),
    Float(f64),
}

impl Scalar {
    /// The value as a float.
    pub fn to_f64(self) -> f64 {
        match self {
            Self::Float(value) => value,
            other => other.to_i64() as f64,
        }
    }

    /// The value as an integer, rounded towards zero.
    pub fn to_i64(self) -> i64 {
        match self {
            Self::Bool(value) => value.into(),
            Self::Int(value) => value,
            Self::Float(value) => value as i64,
        }
    }

    /// The type of the tensor that PyTorch makes from this value.
    pub fn dtype(self) -> DType {
        match self {
            Self::Bool(_) => DType::Bool,
            Self::Int(_) => DType::I64,
            Self::Float(_) => DType::F32,
        }
    }
}
