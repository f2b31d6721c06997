//! Named tensors in files, as the command's samples, feeds and results are.

use std::path::Path;

use tch::Tensor;
use tch2trt_core::tensor_files;

use crate::error::Result;
use crate::host::{LIBTORCH, named_from_tch, named_to_tch};

/// Reads a `.safetensors`, `.npz` or `.npy` file, whichever its content shows it to be.
///
/// NumPy's unnamed arrays are named by position: `0`, `1` and so on.
pub fn load(path: impl AsRef<Path>) -> Result<Vec<(String, Tensor)>> {
    Ok(named_to_tch(tensor_files::load(LIBTORCH, path.as_ref())?))
}

/// Writes tensors to a safetensors file, which is replaced only once they are all on disk.
pub fn save(path: impl AsRef<Path>, named: &[(String, Tensor)]) -> Result<()> {
    Ok(tensor_files::save(path.as_ref(), &named_from_tch(named))?)
}
