//! The files that a command reads and writes.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use tch2trt_core::{Error, Result};
use tch2trt_tensorrt::files::check_writable;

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
