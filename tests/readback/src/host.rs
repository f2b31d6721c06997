//! Values that TensorRT computes while it infers shapes.
#![allow(unsafe_code)]

use std::ffi::c_void;

/// TensorRT computes no larger tensor on the host.
const MAX_ELEMENTS: usize = 64;

unsafe extern "C" {
    fn compute_on_host(network: *mut c_void, values: *mut i64, capacity: usize) -> isize;
}

/// The elements of the first output, if TensorRT can compute them with no GPU. This adds layers to `network`.
///
/// # Safety
/// `network` must be a live `INetworkDefinition` whose first output is a vector of `I64`.
pub unsafe fn host_values(network: *mut c_void) -> Option<Vec<i64>> {
    let mut values = [0; MAX_ELEMENTS];
    // SAFETY: the caller's promise, and it writes no more than the capacity.
    let count = unsafe { compute_on_host(network, values.as_mut_ptr(), values.len()) };
    Some(values[..usize::try_from(count).ok()?].to_vec())
}
