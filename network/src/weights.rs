//! Constant tensors.

use std::sync::Arc;

use half::{bf16, f16};

use crate::bytes::Bytes;
use crate::{DType, Result, Scalar, ensure};

/// A constant tensor: dense, row-major and in native byte order. Clones share the bytes.
#[derive(Clone, derive_more::Debug)]
#[debug("{dtype}{shape:?}")]
pub struct Weights {
    dtype: DType,
    shape: Vec<i64>,
    bytes: Arc<dyn AsRef<[u8]> + Send + Sync>,
    name: Option<Arc<str>>,
    /// The spool that the bytes lie in, if they do.
    spool: Option<Bytes>,
}

impl Weights {
    /// Wraps bytes without copying them, so a model's weights can stay in libtorch's storage.
    pub fn new(dtype: DType, shape: &[i64], bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Self> {
        let length = bytes.as_ref().len();
        ensure!(Some(length) == byte_count(dtype, shape), "{length} bytes do not make {dtype}{shape:?}");
        Ok(Self { dtype, shape: shape.to_vec(), bytes: Arc::new(bytes), name: None, spool: None })
    }

    /// Converts `values` to `dtype`, as a cast in PyTorch would.
    pub fn from_values<T: Into<Scalar>>(
        dtype: DType,
        shape: &[i64],
        values: impl IntoIterator<Item = T>,
    ) -> Result<Self> {
        Self::vector(dtype, values).reshaped(shape)
    }

    /// As [`Weights::from_values`], with one axis.
    pub fn vector<T: Into<Scalar>>(dtype: DType, values: impl IntoIterator<Item = T>) -> Self {
        let mut bytes = Vec::new();
        for value in values {
            let value = value.into();
            let int = value.to_i64();
            let float = value.to_f64();
            match dtype {
                DType::Bool => bytes.push((float != 0.0).into()),
                DType::U8 | DType::I8 | DType::F8 | DType::I4 => bytes.push(int as u8),
                DType::I32 => bytes.extend((int as i32).to_ne_bytes()),
                DType::I64 => bytes.extend(int.to_ne_bytes()),
                DType::F16 => bytes.extend(f16::from_f64(float).to_ne_bytes()),
                DType::BF16 => bytes.extend(bf16::from_f64(float).to_ne_bytes()),
                DType::F32 => bytes.extend((float as f32).to_ne_bytes()),
                DType::F64 => bytes.extend(float.to_ne_bytes()),
            }
        }
        Self {
            dtype,
            shape: vec![(bytes.len() / dtype.size()) as i64],
            bytes: Arc::new(bytes),
            name: None,
            spool: None,
        }
    }

    /// The path of the model's parameter or buffer that has these values in this order, if one does.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// The same values, with that name or with none.
    #[doc(hidden)]
    #[must_use]
    pub fn named(self, name: Option<&str>) -> Self {
        Self { name: name.map(Arc::from), ..self }
    }

    pub(crate) fn within(self, spool: Bytes) -> Self {
        Self { spool: Some(spool), ..self }
    }

    pub(crate) fn spool(&self) -> Option<&Bytes> {
        self.spool.as_ref()
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[i64] {
        &self.shape
    }

    /// The number of elements.
    pub fn count(&self) -> usize {
        self.bytes().len() / self.dtype.size()
    }

    /// The raw elements.
    pub fn bytes(&self) -> &[u8] {
        (*self.bytes).as_ref()
    }

    /// The bytes as TensorRT and ONNX hold them, where two of `I4` share a byte and the first has its low half.
    #[doc(hidden)]
    pub fn packed(&self) -> Self {
        let pack = |pair: &[u8]| i64::from(pair[0] & 0xF | pair.get(1).map_or(0, |second| second << 4));
        if self.dtype == DType::I4 {
            Self::vector(DType::U8, self.bytes().chunks(2).map(pack))
        } else {
            self.clone()
        }
    }

    /// The elements, in row-major order. An `F8` is given as its byte.
    pub fn values(&self) -> impl Iterator<Item = Scalar> + '_ {
        self.bytes().chunks_exact(self.dtype.size()).map(|bytes| match self.dtype {
            DType::Bool => Scalar::Bool(bytes[0] != 0),
            DType::U8 | DType::F8 => Scalar::Int(bytes[0].into()),
            DType::I8 | DType::I4 => Scalar::Int((bytes[0] as i8).into()),
            DType::I32 => Scalar::Int(i32::from_ne_bytes(array(bytes)).into()),
            DType::I64 => Scalar::Int(i64::from_ne_bytes(array(bytes))),
            DType::F16 => Scalar::Float(f16::from_ne_bytes(array(bytes)).into()),
            DType::BF16 => Scalar::Float(bf16::from_ne_bytes(array(bytes)).into()),
            DType::F32 => Scalar::Float(f32::from_ne_bytes(array(bytes)).into()),
            DType::F64 => Scalar::Float(f64::from_ne_bytes(array(bytes))),
        })
    }

    /// A copy of the first `length` elements along `axis`.
    pub fn cropped(&self, axis: usize, length: i64) -> Result<Self> {
        let fits = self.shape.get(axis).is_some_and(|size| (0..=*size).contains(&length));
        ensure!(fits, "cannot take {length} elements along axis {axis} of {self:?}");
        let mut shape = self.shape.clone();
        let slice = byte_count(self.dtype, &self.shape[axis + 1..]).unwrap_or(0);
        let rows = self.bytes().chunks_exact((slice * shape[axis] as usize).max(1));
        shape[axis] = length;
        Self::new(
            self.dtype,
            &shape,
            rows.flat_map(|row| &row[..slice * length as usize]).copied().collect::<Vec<_>>(),
        )
    }

    /// The same bytes as elements of another type of the same size.
    #[doc(hidden)]
    pub fn retyped(&self, dtype: DType) -> Result<Self> {
        ensure!(dtype.size() == self.dtype.size(), "cannot take {self:?} as {dtype}");
        Ok(Self { dtype, ..self.clone() })
    }

    /// The same bytes under another shape.
    pub fn reshaped(&self, shape: &[i64]) -> Result<Self> {
        let fits = Some(self.bytes().len()) == byte_count(self.dtype, shape);
        ensure!(fits, "cannot reshape {:?} to {shape:?}", self.shape);
        Ok(Self { shape: shape.to_vec(), ..self.clone() })
    }
}

impl AsRef<[u8]> for Weights {
    fn as_ref(&self) -> &[u8] {
        self.bytes()
    }
}

fn byte_count(dtype: DType, shape: &[i64]) -> Option<usize> {
    shape.iter().try_fold(dtype.size(), |bytes, &size| bytes.checked_mul(size.try_into().ok()?))
}

fn array<const N: usize>(bytes: &[u8]) -> [u8; N] {
    std::array::from_fn(|index| bytes[index])
}
