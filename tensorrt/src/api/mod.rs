//! The safe layer over the shim. All of this crate's `unsafe` is in here.
#![allow(unsafe_code)]

mod definition;
mod library;
mod logger;

pub(crate) use definition::{Definition, Layer, Tensor};
pub(crate) use library::Library;

use tch2trt_network::{DType, MAX_RANK};

use crate::{Error, Result};

/// The generated bindings.
#[allow(non_camel_case_types, non_snake_case, non_upper_case_globals, dead_code, clippy::all)]
#[allow(clippy::undocumented_unsafe_blocks)]
pub(crate) mod sys {
    include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
}

/// Owns one of TensorRT's objects.
struct Owned<T> {
    pointer: std::ptr::NonNull<T>,
    destroy: unsafe extern "C" fn(*mut T),
}

impl<T> Owned<T> {
    /// # Safety
    /// `pointer` must be null or an object that nothing else owns, and that `destroy` destroys.
    unsafe fn new(pointer: *mut T, destroy: unsafe extern "C" fn(*mut T)) -> Option<Self> {
        std::ptr::NonNull::new(pointer).map(|pointer| Self { pointer, destroy })
    }

    fn get(&self) -> *mut T {
        self.pointer.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: `new` took sole ownership.
        unsafe { (self.destroy)(self.get()) }
    }
}

/// A network's ranks are at most `MAX_RANK`, so nothing is cut off.
pub(crate) fn dims(sizes: &[i64]) -> sys::Dims {
    let d = std::array::from_fn(|axis| sizes.get(axis).copied().unwrap_or(0));
    sys::Dims { nbDims: sizes.len().min(MAX_RANK) as i32, d }
}

/// `None` for the invalid value that TensorRT returns on failure.
fn sizes(dims: &sys::Dims) -> Option<Vec<i64>> {
    dims.d.get(..usize::try_from(dims.nbDims).ok()?).map(<[i64]>::to_vec)
}

const TYPES: [(DType, sys::DataType); 8] = [
    (DType::F32, sys::DataType::kFLOAT),
    (DType::F16, sys::DataType::kHALF),
    (DType::BF16, sys::DataType::kBF16),
    (DType::I64, sys::DataType::kINT64),
    (DType::I32, sys::DataType::kINT32),
    (DType::I8, sys::DataType::kINT8),
    (DType::U8, sys::DataType::kUINT8),
    (DType::Bool, sys::DataType::kBOOL),
];

pub(crate) fn data_type(dtype: DType) -> Result<sys::DataType> {
    let found = TYPES.iter().find(|(ours, _)| *ours == dtype);
    found.map(|(_, theirs)| *theirs).ok_or_else(|| Error::build(format!("it has no type {dtype}")))
}

fn dtype(data_type: sys::DataType) -> Option<DType> {
    TYPES.iter().find(|(_, theirs)| *theirs == data_type).map(|(ours, _)| *ours)
}

fn c_string(text: &str) -> std::ffi::CString {
    std::ffi::CString::new(text.replace('\0', " ")).unwrap_or_default()
}
