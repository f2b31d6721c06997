//! The files that a command reads and writes.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use tch2trt_core::{Conversion, Error, Result};
use tch2trt_tensorrt::Engine;
use tch2trt_tensorrt::files::{check_writable, destination};

/// The files that a conversion is to write.
#[derive(Default)]
#[allow(missing_docs)]
pub struct Outputs<'a> {
    pub engine: Option<&'a Path>,
    pub network: Option<&'a Path>,
    pub scales: Option<&'a Path>,
    pub timing_cache: Option<&'a Path>,
}

impl Outputs<'_> {
    /// Fails before any long work if one of them cannot be written, or would replace one of `read`, another of them,
    /// or a file that we did not write.
    pub fn check(&self, read: &[&PathBuf]) -> Result<()> {
        let manifest = self.engine.map(Engine::manifest_path);
        let all = [self.engine, manifest.as_deref(), self.network, self.scales, self.timing_cache];
        check_destinations(&all.into_iter().flatten().collect::<Vec<_>>(), read)?;
        self.engine.map_or(Ok(()), Engine::check_destination)?;
        self.network.map_or(Ok(()), Conversion::check_dump_destination)?;
        self.scales.map_or(Ok(()), Conversion::check_scales_destination)
    }
}

/// Fails if one of `written` cannot be written, or is one of `read` or another of them.
pub(crate) fn check_destinations(written: &[&Path], read: &[&PathBuf]) -> Result<()> {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    for (position, path) in written.iter().enumerate() {
        if identity(path).is_some_and(|own| read.iter().any(|input| identity(input) == Some(own))) {
            return Err(Error::Inputs(format!("{} is an input; write to another file", path.display())));
        }
        if written[..position].iter().any(|earlier| destination(earlier) == destination(path)) {
            return Err(Error::Inputs(format!("{} would be written twice", path.display())));
        }
        check_writable(path)?;
    }
    Ok(())
}
