//! Checking the files that are to be written.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use tch2trt_core::{Error, Result};
use tch2trt_network::files::{check_writable, destination, is_onnx_name};
use tch2trt_tensorrt::Engine;

/// Fails if `path` cannot be written, or holds anything but an earlier output in the format that its name chooses.
pub fn check_output(path: &Path) -> Result<()> {
    if is_onnx_name(path) { tch2trt_onnx::check_destination(path) } else { Engine::check_destination(path) }
}

/// Fails if one of `written` cannot be written, or is one of `read` or another of them.
pub fn check_destinations<'a>(
    written: impl IntoIterator<Item = &'a Path>,
    read: impl IntoIterator<Item = &'a Path>,
) -> Result<()> {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    let inputs: Vec<_> = read.into_iter().filter_map(identity).collect();
    let mut outputs = Vec::new();
    for path in written {
        if identity(path).is_some_and(|own| inputs.contains(&own)) {
            return Err(Error::Inputs(format!("{} is an input; write to another file", path.display())));
        }
        if outputs.contains(&destination(path)) {
            return Err(Error::Inputs(format!("{} would be written twice", path.display())));
        }
        outputs.push(destination(path));
        check_writable(path)?;
    }
    Ok(())
}
