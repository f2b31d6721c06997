//! GPU memory that is kept between runs, and only ever grows.

use std::sync::Arc;

use cudarc::driver::{CudaSlice, CudaStream, CudaView, DevicePtr};
use tch2trt_network::Weights;
use tch2trt_network::program::{Error, Result};

use super::launch::Description;

/// Used on one stream only, in whose order it is also allocated and freed.
#[derive(Default)]
pub(crate) struct Buffer(Option<CudaSlice<u8>>);

impl Buffer {
    pub(crate) fn several(count: usize) -> Vec<Self> {
        std::iter::repeat_with(Self::default).take(count).collect()
    }

    /// The address of at least `bytes` bytes. It is never null, which TensorRT refuses even for an empty tensor.
    pub(crate) fn reserve(&mut self, stream: &Arc<CudaStream>, bytes: usize) -> Result<u64> {
        let memory = match self.0.take().filter(|memory| memory.len() >= bytes) {
            Some(memory) => memory,
            None => stream.alloc_zeros(bytes.max(1))?,
        };
        Ok(self.0.insert(memory).device_ptr(stream).0)
    }

    pub(crate) fn upload(&mut self, stream: &Arc<CudaStream>, tensor: &Weights) -> Result<u64> {
        let address = self.reserve(stream, tensor.bytes().len())?;
        if let Some(memory) = self.0.as_mut().filter(|_| tensor.count() > 0) {
            stream.memcpy_htod(tensor.bytes(), memory)?;
        }
        Ok(address)
    }

    /// Makes it `bytes` zeros.
    pub(crate) fn clear(&mut self, stream: &Arc<CudaStream>, bytes: usize) -> Result<u64> {
        let address = self.reserve(stream, bytes)?;
        self.0.iter_mut().try_for_each(|memory| stream.memset_zeros(memory))?;
        Ok(address)
    }

    /// Takes the content of `source`, which is as large.
    pub(crate) fn copy_from(&mut self, stream: &Arc<CudaStream>, source: &Self) -> Result<()> {
        if let (Some(target), Some(source)) = (&mut self.0, &source.0) {
            stream.memcpy_dtod(source, target)?;
        }
        Ok(())
    }

    pub(crate) fn view(&self, tensor: &Description) -> Result<CudaView<'_, u8>> {
        let view = self.0.as_ref().and_then(|memory| memory.try_slice(..tensor.bytes()));
        view.ok_or_else(|| Error::Runtime("an output has no memory".into()))
    }

    /// Waits for the stream.
    pub(crate) fn download(&self, stream: &Arc<CudaStream>, tensor: &Description) -> Result<Weights> {
        let mut bytes = vec![0; tensor.bytes()];
        if !bytes.is_empty() {
            stream.memcpy_dtoh(&self.view(tensor)?, &mut bytes)?;
        }
        stream.synchronize()?;
        Weights::new(tensor.dtype, &tensor.shape, bytes).map_err(|error| Error::Runtime(error.to_string()))
    }
}
