//! Writing files so that a reader sees the old content or the new, and never a part.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::error::{Error, Result};

/// Writes every file in full beside its destination, and only then renames each into place.
pub fn write_atomically(files: &[(&Path, &[u8])]) -> Result<()> {
    let mut staged = Vec::new();
    for (path, bytes) in files {
        let (mut file, target) = stage(path).map_err(failed("write", path))?;
        file.write_all(bytes).and_then(|()| file.as_file().sync_all()).map_err(failed("write", path))?;
        staged.push((file, target));
    }
    for (file, target) in staged {
        file.persist(&target).map_err(|error| failed("write", &target)(error.error))?;
    }
    Ok(())
}

/// Fails now if [`write_atomically`] could not write `path` later. It leaves nothing behind.
pub fn check_writable(path: &Path) -> Result<()> {
    stage(path).map(drop).map_err(failed("write", path))
}

/// An empty file on the destination's file system, and the destination, with links followed.
fn stage(path: &Path) -> io::Result<(NamedTempFile, PathBuf)> {
    let target = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    let existing = fs::metadata(&target).ok();
    if existing.as_ref().is_some_and(|file| !file.is_file())
        || path.as_os_str().as_encoded_bytes().ends_with(b"/")
    {
        return Err(io::Error::other("it is not a regular file"));
    }
    let folder = target.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    if !folder.is_dir() {
        return Err(io::Error::new(
            io::ErrorKind::NotFound,
            format!("there is no folder {}", folder.display()),
        ));
    }
    let permissions = existing.map_or(Permissions::from_mode(0o666), |file| file.permissions());
    Ok((tempfile::Builder::new().prefix(".tch2trt").permissions(permissions).tempfile_in(folder)?, target))
}

pub(crate) fn failed(action: &'static str, path: &Path) -> impl Fn(io::Error) -> Error + use<> {
    let path = path.to_owned();
    move |cause| Error::File { action, path: path.clone(), cause }
}
