//! tch's tensors as the compiler's.

use std::ffi::c_void;
use std::{ptr, slice};

use tch::{Kind, TchError};
use tch2trt_core::host::{Bytes, Data, Handle, Layout, Result, Tensor};
use tch2trt_network::{DType, Weights};

use super::LIBTORCH;
use super::values::{Sink, exchange};

#[repr(C)]
struct RawLayout {
    sizes: *const i64,
    strides: *const i64,
    rank: usize,
    address: *const c_void,
    storage: *const c_void,
    scalar_type: i8,
    gpu: i8,
    is_number: bool,
}

#[allow(improper_ctypes, reason = "C++ only hands back the pointers to Rust's types")]
unsafe extern "C" {
    fn t2t_tensor_layout(tensor: *const c_void) -> RawLayout;
    fn t2t_tensor_borrow(
        data: *const u8,
        sizes: *const i64,
        rank: usize,
        dtype: i8,
        owner: *mut Weights,
        release: unsafe extern "C" fn(*mut Weights),
        sink: Sink,
    ) -> bool;
}

pub(super) struct TchTensor(pub(super) tch::Tensor);

/// The same tensor, as the compiler's.
pub fn from_tch(tensor: tch::Tensor) -> Tensor {
    Tensor::new(LIBTORCH, TchTensor(tensor))
}

/// The same tensor, as tch's.
pub fn to_tch(tensor: &Tensor) -> tch::Tensor {
    let TchTensor(own) = tensor.handle().expect("this crate gives the compiler no other host");
    own.shallow_clone()
}

pub(crate) fn named_from_tch(named: &[(String, tch::Tensor)]) -> Vec<(String, Tensor)> {
    named.iter().map(|(name, x)| (name.clone(), from_tch(x.shallow_clone()))).collect()
}

pub(crate) fn named_to_tch(named: Vec<(String, Tensor)>) -> Vec<(String, tch::Tensor)> {
    named.into_iter().map(|(name, x)| (name, to_tch(&x))).collect()
}

/// The error without libtorch's C++ backtrace.
pub(crate) fn message(error: &TchError) -> String {
    match error {
        TchError::Torch(text) => text.split("\nException raised from").next().unwrap_or_default().to_owned(),
        other => other.to_string(),
    }
}

fn kind(dtype: DType) -> Kind {
    match dtype {
        DType::F16 => Kind::Half,
        DType::BF16 => Kind::BFloat16,
        DType::F64 => Kind::Double,
        DType::I64 => Kind::Int64,
        DType::I32 => Kind::Int,
        DType::I8 | DType::I4 => Kind::Int8,
        DType::U8 | DType::F8 => Kind::Uint8,
        DType::Bool => Kind::Bool,
        _ => Kind::Float,
    }
}

/// Shares the bytes, unless they are misaligned.
pub(super) fn from_weights(weights: &Weights) -> Result<Tensor> {
    unsafe extern "C" fn release(owner: *mut Weights) {
        // SAFETY: this is the box from below, and the bridge releases it once.
        drop(unsafe { Box::from_raw(owner) });
    }
    let data = weights.bytes().as_ptr();
    let shape = weights.shape();
    let dtype = weights.dtype().to_torch() as i8;
    if weights.count() == 0 || data.align_offset(weights.dtype().size()) != 0 {
        let copy = tch::Tensor::f_from_data_size(weights.bytes(), shape, kind(weights.dtype()));
        return Ok(from_tch(copy.map_err(|error| message(&error))?));
    }
    let owner = Box::into_raw(Box::new(weights.clone()));
    // SAFETY: the bytes have this shape and type, and `owner` keeps them until libtorch releases it.
    match exchange(|sink| unsafe {
        t2t_tensor_borrow(data, shape.as_ptr(), shape.len(), dtype, owner, release, sink)
    })? {
        Data::Tensor(tensor) => Ok(tensor),
        _ => Err("the bridge sent no tensor".into()),
    }
}

impl Handle for TchTensor {
    fn layout(&self) -> Layout {
        // SAFETY: tch's pointer is to a live `at::Tensor`.
        let raw = unsafe { t2t_tensor_layout(self.0.as_ptr().cast()) };
        let list = |first: *const i64| {
            if first.is_null() {
                Vec::new()
            } else {
                // SAFETY: unless it is null, it points to `rank` numbers in the tensor.
                unsafe { slice::from_raw_parts(first, raw.rank) }.to_vec()
            }
        };
        Layout {
            scalar_type: raw.scalar_type.into(),
            is_dense: !raw.strides.is_null(),
            sizes: list(raw.sizes),
            strides: list(raw.strides),
            address: raw.address as usize,
            storage: raw.storage as usize,
            gpu: raw.gpu.try_into().ok(),
            is_number: raw.is_number,
        }
    }

    fn bytes(&self) -> Result<Bytes> {
        let owner = self.0.shallow_clone();
        let length = owner.numel() * owner.f_kind().map_err(|error| message(&error))?.elt_size_in_bytes();
        let data = if length == 0 { ptr::dangling() } else { owner.data_ptr().cast_const().cast() };
        Ok(Box::new(TensorBytes { _owner: owner, data, length }))
    }
}

/// The elements of a tensor, left where libtorch has them.
struct TensorBytes {
    _owner: tch::Tensor,
    data: *const u8,
    length: usize,
}

impl AsRef<[u8]> for TensorBytes {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the owner is a dense CPU tensor of this length, and the walk never writes to a constant.
        unsafe { slice::from_raw_parts(self.data, self.length) }
    }
}

// SAFETY: the bytes are only read, and libtorch counts references atomically.
unsafe impl Send for TensorBytes {}
// SAFETY: as above.
unsafe impl Sync for TensorBytes {}
