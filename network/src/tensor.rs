//! Handles to the tensors of a network.

use std::sync::Arc;

use crate::{DType, Dim, Result, Scalar, Weights, ensure};

/// The highest rank that TensorRT takes.
pub const MAX_RANK: usize = 8;

/// Identifies a tensor within its network.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TensorId(pub(crate) usize);

/// An element type and a shape.
#[derive(Debug, Clone, PartialEq, Eq, derive_more::Display)]
#[display("{dtype}{shape:?}")]
pub struct TensorType {
    /// The element type.
    pub dtype: DType,
    /// The size of each axis.
    pub shape: Vec<Dim>,
}

/// A tensor of a network. It is cheap to clone and knows its own type.
#[derive(Clone, derive_more::Debug)]
#[debug("%{}: {}", _0.id.0, _0.ty)]
pub struct Tensor(Arc<Info>);

struct Info {
    id: TensorId,
    ty: TensorType,
    weights: Option<Weights>,
}

impl Tensor {
    pub(crate) fn new(id: TensorId, ty: TensorType, weights: Option<Weights>) -> Self {
        Self(Arc::new(Info { id, ty, weights }))
    }

    /// Its identity within its network.
    pub fn id(&self) -> TensorId {
        self.0.id
    }

    /// Its element type and shape.
    pub fn ty(&self) -> &TensorType {
        &self.0.ty
    }

    /// Its element type.
    pub fn dtype(&self) -> DType {
        self.0.ty.dtype
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[Dim] {
        &self.0.ty.shape
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.shape().len()
    }

    /// The size of one axis. A tensor has size 1 along axes beyond its rank.
    pub fn size(&self, axis: usize) -> Dim {
        self.shape().get(axis).cloned().unwrap_or_else(|| 1.into())
    }

    /// The number of elements.
    pub fn count(&self) -> Dim {
        self.shape().iter().product()
    }

    /// Resolves one of PyTorch's `dim` values, where a negative one counts from the end.
    /// As in PyTorch, a tensor of rank 0 accepts 0 and -1.
    pub fn axis(&self, dim: i64) -> Result<usize> {
        let rank = self.rank().max(1) as i64;
        ensure!((-rank..rank).contains(&dim), "dimension {dim} is out of range for {}", self.ty());
        Ok(dim.rem_euclid(rank) as usize)
    }

    /// Its value, if it is a constant.
    pub fn weights(&self) -> Option<&Weights> {
        self.0.weights.as_ref()
    }

    /// Its value, if it is a constant of rank 0.
    pub fn scalar(&self) -> Option<Scalar> {
        self.weights().filter(|_| self.rank() == 0)?.values().next()
    }
}

impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Tensor {}
