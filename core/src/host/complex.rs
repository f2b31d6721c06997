//! A host's complex tensors, and the real ones that stand for them in a network.

use tch2trt_network::DType;

use super::{Result, Tensor};

/// libtorch's code for each complex type, with the type of its parts.
const COMPLEX_TYPES: [(i64, DType); 3] = [(8, DType::F16), (9, DType::F32), (10, DType::F64)];

/// The type of the parts, if libtorch's `scalar_type` is complex.
pub(crate) fn part_type(scalar_type: i64) -> Option<DType> {
    COMPLEX_TYPES.iter().find(|(code, _)| *code == scalar_type).map(|(_, part)| *part)
}

/// libtorch's code for the complex type that has such parts.
pub(crate) fn complex_type(part: DType) -> Option<i64> {
    COMPLEX_TYPES.iter().find(|(_, own)| *own == part).map(|(code, _)| *code)
}

impl Tensor {
    pub(crate) fn is_complex(&self) -> bool {
        part_type(self.layout().scalar_type).is_some()
    }

    /// A complex tensor with a last axis for its two parts. A real one is left as it is.
    pub(crate) fn as_pairs(&self) -> Result<Self> {
        if self.is_complex() { self.resolve_conj()?.view_as_real() } else { Ok(self.clone()) }
    }

    /// The real tensor, no wider than `F32`, that stands for it in a network.
    pub(crate) fn as_network_holds(&self) -> Result<Self> {
        let pairs = self.as_pairs()?;
        if pairs.dtype() == Some(DType::F64) { pairs.to_dtype(DType::F32) } else { Ok(pairs) }
    }
}
