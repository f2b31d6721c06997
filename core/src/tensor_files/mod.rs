//! Named tensors in files, as the command's samples, feeds and results are.

mod numpy;
mod safetensors;

use std::path::{Path, PathBuf};

pub(crate) use safetensors::names_in;
pub use safetensors::{check_destination, save};
use tch2trt_network::{DType, Weights};

use crate::host::{Host, Tensor};
use crate::{Error, Result, limits};

/// Reads a `.safetensors`, `.npz` or `.npy` file, whichever its content shows it to be.
///
/// NumPy's unnamed arrays are named by position: `0`, `1` and so on.
pub fn load(host: &dyn Host, path: &Path) -> Result<Vec<(String, Tensor)>> {
    let failed = |reason: String| Error::Inputs(format!("cannot read {}: {reason}", path.display()));
    limits::check_sample_bytes(
        path.display(),
        path.metadata().map_err(|error| failed(error.to_string()))?.len(),
    )?;
    let read = |bytes: Vec<u8>| match &bytes[..] {
        [b'P', b'K', 3, 4, ..] => numpy::read_archive(host, &bytes),
        [0x93, b'N', b'U', b'M', ..] => Ok(vec![("0".into(), numpy::read_array(host, &bytes)?)]),
        _ => safetensors::read(host, &bytes),
    };
    let mut bytes = Vec::new();
    let file = std::fs::File::open(path).map_err(|error| failed(error.to_string()))?;
    // A pipe or a device has no length to check first.
    std::io::Read::read_to_end(&mut std::io::Read::take(file, limits::SAMPLE_BYTES), &mut bytes)
        .map_err(|error| failed(error.to_string()))?;
    read(bytes).map_err(|error| if let Error::Inputs(reason) = error { failed(reason) } else { error })
}

/// Reads several files. One that holds only the tensor `0`, as a .npy file does, gives
/// the argument at the file's own position.
pub fn load_all(host: &dyn Host, files: &[PathBuf]) -> Result<Vec<(String, Tensor)>> {
    let mut all = Vec::new();
    for (position, file) in files.iter().enumerate() {
        let mut tensors = load(host, file)?;
        if let [(name, _)] = &mut tensors[..]
            && name == "0"
        {
            *name = position.to_string();
        }
        all.extend(tensors);
    }
    Ok(all)
}

/// A tensor with memory of its own, which the caller may write to.
fn tensor(host: &dyn Host, dtype: DType, shape: &[i64], bytes: Vec<u8>) -> Result<Tensor> {
    let weights = Weights::new(dtype, shape, bytes).map_err(|error| Error::Inputs(error.to_string()))?;
    Ok(host.tensor(&weights)?.copy()?)
}
