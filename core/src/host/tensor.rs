//! A host's tensor, and the way between it and a network's types and weights.

use std::any::Any;
use std::fmt;
use std::ops::Range;
use std::rc::Rc;

use tch2trt_network::{DType, Scalar, TensorType, Weights};

use super::{Host, Result};

/// libtorch's names for its element types, in the order of their codes.
const SCALAR_TYPES: [&str; 16] = [
    "Uint8",
    "Int8",
    "Int16",
    "Int",
    "Int64",
    "Half",
    "Float",
    "Double",
    "ComplexHalf",
    "ComplexFloat",
    "ComplexDouble",
    "Bool",
    "QInt8",
    "QUInt8",
    "QInt32",
    "BFloat16",
];

/// What a host keeps for one of its tensors.
pub trait Handle: Any {
    /// The tensor as it is now, since an operator may change it in place.
    fn layout(&self) -> Layout;

    /// The memory of a contiguous tensor on the CPU, without a copy. Nothing writes to it afterwards.
    fn bytes(&self) -> Result<Bytes>;
}

/// A tensor's memory, which stays alive with this.
pub type Bytes = Box<dyn AsRef<[u8]> + Send + Sync>;

/// All of a tensor but its elements.
#[derive(Debug, Clone, Default)]
pub struct Layout {
    /// The code of its `c10::ScalarType`.
    pub scalar_type: i64,
    /// Whether it has sizes, strides and one storage, as a sparse or a nested tensor does not.
    pub is_dense: bool,
    /// Empty for a nested tensor.
    pub sizes: Vec<i64>,
    /// In elements. Empty unless it is dense.
    pub strides: Vec<i64>,
    /// Where its first element is.
    pub address: usize,
    /// The same for all views of one storage, and 0 if it has none.
    pub storage: usize,
    /// The index of the GPU that holds it.
    pub gpu: Option<usize>,
    /// Whether it stands for a Python number, which makes it yield in type promotion.
    pub is_number: bool,
}

/// A tensor of a [`Host`]. Clones are the same tensor.
#[derive(Clone, derive_more::Debug)]
#[debug("Tensor({self})")]
pub struct Tensor {
    host: &'static dyn Host,
    handle: Rc<dyn Handle>,
}

impl Tensor {
    /// Wraps one of `host`'s own tensors.
    pub fn new(host: &'static dyn Host, handle: impl Handle) -> Self {
        Self { host, handle: Rc::new(handle) }
    }

    /// What [`Tensor::new`] was given, if it has that type.
    pub fn handle<T: Handle>(&self) -> Option<&T> {
        (&*self.handle as &dyn Any).downcast_ref()
    }

    /// A tensor of these sizes, with `values` cast to `dtype`.
    pub(crate) fn from_values(
        host: &dyn Host,
        dtype: DType,
        sizes: &[i64],
        values: impl IntoIterator<Item = impl Into<Scalar>>,
    ) -> Result<Self> {
        host.tensor(&Weights::from_values(dtype, sizes, values)?)
    }

    /// An `I64` tensor of rank 0.
    pub(crate) fn integer(host: &dyn Host, value: i64) -> Result<Self> {
        Self::from_values(host, DType::I64, &[], [value])
    }

    /// An `I64` tensor of rank 1.
    pub(crate) fn indices(host: &dyn Host, values: &[i64]) -> Result<Self> {
        Self::from_values(host, DType::I64, &[values.len() as i64], values.iter().copied())
    }

    pub(crate) fn host(&self) -> &'static dyn Host {
        self.host
    }

    /// Where its elements lie.
    pub fn layout(&self) -> Layout {
        self.handle.layout()
    }

    /// The size of each axis.
    pub fn size(&self) -> Vec<i64> {
        self.layout().sizes
    }

    pub(crate) fn dim(&self) -> usize {
        self.size().len()
    }

    pub(crate) fn numel(&self) -> usize {
        self.size().iter().product::<i64>() as usize
    }

    /// `None` if no network has its element type.
    pub(crate) fn dtype(&self) -> Option<DType> {
        DType::from_torch(self.layout().scalar_type)
    }

    pub(crate) fn is_floating_point(&self) -> bool {
        self.dtype().is_some_and(DType::is_float)
    }

    pub(crate) fn is_number(&self) -> bool {
        self.layout().is_number
    }

    pub(crate) fn is_contiguous(&self) -> bool {
        let Layout { is_dense, sizes, strides, .. } = self.layout();
        let mut elements = 1;
        for (size, stride) in sizes.iter().zip(strides).rev() {
            if *size != 1 && stride != elements {
                return sizes.contains(&0);
            }
            elements *= size;
        }
        is_dense
    }

    pub(crate) fn shares_storage_with(&self, other: &Self) -> bool {
        let storage = self.layout().storage;
        storage != 0 && storage == other.layout().storage
    }

    /// Whether a write to this tensor may change `other`.
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        let [own, others] = [self, other].map(Self::addresses);
        self.shares_storage_with(other) && own.start < others.end && others.start < own.end
    }

    /// From its first element to the end of its last.
    pub(crate) fn addresses(&self) -> Range<usize> {
        let Layout { sizes, strides, address, .. } = self.layout();
        let last: i64 = sizes.iter().zip(strides).map(|(size, stride)| (size - 1) * stride).sum();
        address..address + (last + 1).max(0) as usize * self.dtype().map_or(size_of::<u128>(), DType::size)
    }

    /// Whether the two have the same elements of the same memory.
    pub(crate) fn is_same_view(&self, other: &Self) -> bool {
        let view = |Layout { address, sizes, strides, .. }| (address, sizes, strides);
        view(self.layout()) == view(other.layout())
    }

    /// `None` if no network can hold the tensor.
    pub(crate) fn ty(&self) -> Option<TensorType> {
        let layout = self.layout();
        let dtype = DType::from_torch(layout.scalar_type).filter(|_| layout.is_dense)?;
        Some(TensorType { dtype, shape: layout.sizes.into_iter().map(Into::into).collect() })
    }

    /// The tensor with size 1 on each axis that only repeats its memory.
    pub(crate) fn without_broadcast(&self) -> Result<Self> {
        let Layout { sizes, strides, .. } = self.layout();
        let mut stored = self.clone();
        for (axis, (size, stride)) in sizes.into_iter().zip(strides).enumerate() {
            if size > 1 && stride == 0 {
                stored = stored.narrow(axis as i64, 0, 1)?;
            }
        }
        Ok(stored)
    }

    /// Shares the tensor's storage if it is contiguous. Nothing may write to it afterwards.
    pub fn to_weights(&self) -> tch2trt_network::Result<Weights> {
        use tch2trt_network::Error;
        let ty = self.ty().ok_or_else(|| Error::Unsupported(format!("TensorRT cannot hold {self}")))?;
        let bytes = || self.to_cpu()?.resolve_neg()?.contiguous()?.handle.bytes();
        let bytes = bytes().map_err(|error| Error::Invalid(error.to_string()))?;
        Weights::new(ty.dtype, &self.size(), Shared(bytes))
    }

    /// The elements, in row-major order.
    pub(crate) fn values(&self) -> Result<Vec<Scalar>> {
        Ok(self.to_weights()?.values().collect())
    }

    pub(crate) fn to_f64s(&self) -> Result<Vec<f64>> {
        Ok(self.values()?.into_iter().map(Scalar::to_f64).collect())
    }

    pub(crate) fn to_i64s(&self) -> Result<Vec<i64>> {
        Ok(self.values()?.into_iter().map(Scalar::to_i64).collect())
    }
}

struct Shared(Bytes);

impl AsRef<[u8]> for Shared {
    fn as_ref(&self) -> &[u8] {
        (*self.0).as_ref()
    }
}

/// Its type and sizes, such as `f32[1, 3]`.
impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Layout { scalar_type, sizes, .. } = self.layout();
        let name = SCALAR_TYPES.get(scalar_type as usize).unwrap_or(&"an unknown type");
        match (self.ty(), self.dtype()) {
            (Some(ty), _) => ty.fmt(f),
            (None, None) => write!(f, "{name}{sizes:?}"),
            (None, Some(_)) => f.write_str("a tensor that is not dense"),
        }
    }
}
