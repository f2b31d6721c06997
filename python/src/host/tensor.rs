//! A `torch.Tensor` as the compiler's.
#![allow(unsafe_code)]

use pyo3::prelude::*;
use tch2trt_core::host::{Bytes, Handle, Layout, Result};
use tch2trt_network::DType;

use super::module;
use crate::entry::insist;

pub(super) struct TorchTensor(pub(super) Py<PyAny>);

impl Handle for TorchTensor {
    fn layout(&self) -> Layout {
        let layout = insist(|py| {
            let (scalar_type, is_dense, sizes, strides, address, storage, gpu) =
                module(py)?.call_method1(pyo3::intern!(py, "layout"), (&self.0,))?.extract()?;
            // Python gives a number where libtorch has a tensor that stands for one.
            Ok(Layout { scalar_type, is_dense, sizes, strides, address, storage, gpu, is_number: false })
        });
        layout.unwrap_or_default()
    }

    fn bytes(&self) -> Result<Bytes> {
        let Layout { scalar_type, sizes, address, .. } = self.layout();
        let dtype = DType::from_torch(scalar_type).ok_or("no network has the tensor's type")?;
        let length = sizes.iter().product::<i64>() as usize * dtype.size();
        if address == 0 && length > 0 {
            return Err(
                "the tensor has no memory of its own, as on the `meta` device or in a subclass".into()
            );
        }
        Ok(Box::new(TensorBytes { _owner: Python::attach(|py| self.0.clone_ref(py)), address, length }))
    }
}

/// The elements of a tensor, left where PyTorch has them.
struct TensorBytes {
    _owner: Py<PyAny>,
    address: usize,
    length: usize,
}

impl AsRef<[u8]> for TensorBytes {
    fn as_ref(&self) -> &[u8] {
        if self.length == 0 {
            return &[];
        }
        // SAFETY: the owner is a contiguous CPU tensor of this length. The package hands the compiler copies of a
        // model's tensors, so nothing writes to it or resizes it.
        unsafe { std::slice::from_raw_parts(self.address as *const u8, self.length) }
    }
}
