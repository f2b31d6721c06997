//! The files that a command reads and writes.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use tch2trt_core::host::{Host, Tensor};
use tch2trt_core::{Error, Result};
use tch2trt_tensorrt::files::check_writable;

/// A file that holds only the tensor `0`, as a .npy file does, gives the argument at the file's own position.
pub fn read_tensors(host: &dyn Host, files: &[PathBuf]) -> Result<Vec<(String, Tensor)>> {
    let mut all = Vec::new();
    for (position, file) in files.iter().enumerate() {
        let mut tensors = tch2trt_core::tensor_files::load(host, file)?;
        if let [(name, _)] = &mut tensors[..]
            && name == "0"
        {
            *name = position.to_string();
        }
        all.extend(tensors);
    }
    Ok(all)
}

/// Fails before any long work if `path` cannot be written, or is one of the command's own inputs.
pub fn check_destination<'a>(path: &Path, mut read: impl Iterator<Item = &'a PathBuf>) -> Result<()> {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    if identity(path).is_some_and(|own| read.any(|input| identity(input) == Some(own))) {
        return Err(Error::Inputs(format!(
            "{} is an input of this command; write to another file",
            path.display()
        )));
    }
    Ok(check_writable(path)?)
}
