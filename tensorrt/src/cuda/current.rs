//! The thread's current CUDA context, which is also PyTorch's current GPU.

use std::sync::Arc;

use cudarc::driver::{CudaContext, result};
use tch2trt_network::program::{Error, Result};

use super::gpu_count;

/// A stay in one of our contexts. When it is dropped, the thread's earlier context is current again.
///
/// cudarc changes the current context in nearly every call and every drop, so each of those must lie within a visit.
pub(crate) struct Visit {
    earlier: usize,
}

impl Visit {
    /// Makes `cuda` current.
    pub(crate) fn to(cuda: &CudaContext) -> Result<Self> {
        let visit = Self::begin()?;
        cuda.bind_to_thread()?;
        Ok(visit)
    }

    /// Makes the primary context of a GPU current. `None` is the thread's current GPU, or else the first.
    pub(crate) fn to_device(device: Option<usize>) -> Result<(Self, Arc<CudaContext>)> {
        let count = gpu_count()?;
        let visit = Self::begin()?;
        let mut current = 0;
        if visit.earlier != 0 {
            // SAFETY: the driver is initialised, and the thread has a context.
            unsafe { cudarc::driver::sys::cuCtxGetDevice(&mut current) }.result()?;
        }
        let device = device.unwrap_or(current as usize);
        if device >= count {
            return Err(Error::NoGpu(format!("GPU {device} was asked for, and this machine has {count}")));
        }
        Ok((visit, CudaContext::new(device)?))
    }

    fn begin() -> Result<Self> {
        Ok(Self { earlier: result::ctx::get_current()?.map_or(0, |context| context as usize) })
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        // SAFETY: the driver gave this context, or null for none.
        let _ = unsafe { result::ctx::set_current(self.earlier as _) };
    }
}
