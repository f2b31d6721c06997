//! The memory layout that a sample would have at other sizes.

use tch2trt_network::DType;

use crate::host::{self, Tensor};

/// A tensor of these sizes with no gaps, whose axes lie in memory in the order of `sample`'s.
pub(crate) fn laid_out_like(sample: &Tensor, sizes: &[i64]) -> Result<Tensor, host::Error> {
    let own = sample.layout().strides;
    let mut strides = vec![0; sizes.len()];
    let mut order = Vec::from_iter((0..sizes.len()).rev());
    order.sort_by_key(|&axis| own.get(axis).copied());
    let mut stride = 1;
    for axis in order {
        strides[axis] = stride;
        stride *= sizes[axis];
    }
    Tensor::empty_strided(sample.host(), sizes, &strides, DType::Bool)
}
