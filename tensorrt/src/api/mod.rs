//! The safe layer over the shims: networks under construction, loaded engines and the plugin registry.
#![allow(unsafe_code)]

mod definition;
mod execution;
mod fields;
mod glue;
pub(crate) mod registry;
mod validity;

pub(crate) use definition::{Built, Definition, Layer, Loop, Tensor};
pub(crate) use execution::{EngineOptions, Execution, LoadedEngine};
use tch2trt_network::program::{Error, Result};
use tch2trt_network::{DType, MAX_RANK};

use crate::shim::{Owned, Shim, sys};

/// A network's ranks are at most `MAX_RANK`, so nothing is cut off.
pub(crate) fn dims(sizes: &[i64]) -> sys::Dims {
    let d = std::array::from_fn(|axis| sizes.get(axis).copied().unwrap_or(0));
    sys::Dims { nbDims: sizes.len().min(MAX_RANK) as i32, d }
}

/// `None` for the invalid value that TensorRT returns on failure.
fn sizes(dims: &sys::Dims) -> Option<Vec<i64>> {
    dims.d.get(..usize::try_from(dims.nbDims).ok()?).map(<[i64]>::to_vec)
}

const TYPES: [(DType, sys::DataType); 10] = [
    (DType::F32, sys::DataType::kFLOAT),
    (DType::F16, sys::DataType::kHALF),
    (DType::BF16, sys::DataType::kBF16),
    (DType::I64, sys::DataType::kINT64),
    (DType::I32, sys::DataType::kINT32),
    (DType::I8, sys::DataType::kINT8),
    (DType::U8, sys::DataType::kUINT8),
    (DType::Bool, sys::DataType::kBOOL),
    (DType::F8, sys::DataType::kFP8),
    (DType::I4, sys::DataType::kINT4),
];

pub(crate) fn data_type(dtype: DType) -> Result<sys::DataType> {
    let found = TYPES.iter().find(|(ours, _)| *ours == dtype);
    found.map(|(_, theirs)| *theirs).ok_or_else(|| Error::build(format!("it has no type {dtype}")))
}

fn dtype(data_type: sys::DataType) -> Option<DType> {
    TYPES.iter().find(|(_, theirs)| *theirs == data_type).map(|(ours, _)| *ours)
}

/// # Safety
/// Unless `first` is null, it must point to `count` elements that outlive the result.
unsafe fn slice<'a, T>(first: *const T, count: i32) -> &'a [T] {
    if first.is_null() || count <= 0 {
        &[]
    } else {
        // SAFETY: the caller promises `count` elements at `first`.
        unsafe { std::slice::from_raw_parts(first, count as usize) }
    }
}

fn bytes_of(shim: &Shim, memory: &Owned<sys::IHostMemory>) -> Vec<u8> {
    let mut size = 0;
    // SAFETY: the memory is alive, and has `size` bytes.
    unsafe {
        let data = shim.t2t_memory_data(memory.get(), &mut size);
        if size == 0 { Vec::new() } else { std::slice::from_raw_parts(data.cast::<u8>(), size).to_vec() }
    }
}
