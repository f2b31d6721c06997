//! Writing files so that a reader sees the old content or the new, and so that no file of the user's is lost.

use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use tempfile::{NamedTempFile, TempPath};

use crate::program::{Error, Result};

/// How long to wait for a folder's lock. Another program may hold it for good, as `flock FOLDER COMMAND` does.
const LOCK_PATIENCE: Duration = Duration::from_secs(5);

/// What writes the content of one file.
pub type Content<'a> = Box<dyn FnOnce(&mut dyn Write) -> io::Result<()> + 'a>;

/// As [`write_streams`], for contents that are in memory.
pub fn write_atomically(files: &[(&Path, &[u8])]) -> Result<()> {
    let content = |&(path, bytes): &(&Path, _)| -> (_, Content) {
        (path.to_owned(), Box::new(move |file| file.write_all(bytes)))
    };
    write_streams(files.iter().map(content).collect())
}

/// Replaces all of `files` or none. Each is written in full beside its destination, and then they are renamed in order.
pub fn write_streams(files: Vec<(PathBuf, Content)>) -> Result<()> {
    let mut staged = Vec::new();
    for (path, write) in files {
        let (mut file, target) = stage(&path).map_err(failed("write", &path))?;
        write(&mut file).and_then(|()| file.as_file().sync_all()).map_err(failed("write", &path))?;
        staged.push((file, target));
    }
    let _lock = staged.last().and_then(|(_, target)| lock_folder(target, File::try_lock));
    let mut replaced = Vec::new();
    for (file, target) in staged {
        let previous = Previous::keep(&target);
        if let Err(error) = file.persist(&target) {
            replaced.into_iter().for_each(Previous::put_back);
            return Err(failed("write", &target)(error.error));
        }
        replaced.push(previous);
    }
    Ok(())
}

/// Fails now if [`write_atomically`] could not write `path` later. It leaves nothing behind.
pub fn check_writable(path: &Path) -> Result<()> {
    stage(path).map(drop).map_err(failed("write", path))
}

/// As [`check_writable`], and also fails if `path` holds anything but an earlier output of the same `kind`.
pub fn check_replaceable(path: &Path, kind: &str, is_ours: impl FnOnce() -> bool) -> Result<()> {
    check_writable(path)?;
    if fs::metadata(path).is_ok_and(|file| file.len() > 0) && !is_ours() {
        let reason = format!("it is not {kind} that tch2trt wrote; remove it, or write to another file");
        return Err(failed("replace", path)(io::Error::new(io::ErrorKind::AlreadyExists, reason)));
    }
    Ok(())
}

/// Whether the name ends in `.onnx`, which is what chooses that format.
pub fn is_onnx_name(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("onnx"))
}

/// The first `length` bytes of a file, or as many as can be read.
pub fn head(path: &Path, length: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    let _ = File::open(path).and_then(|file| file.take(length).read_to_end(&mut bytes));
    bytes
}

/// The file that a write to `path` reaches. It need not exist yet, even at the end of a link.
pub fn destination(path: &Path) -> PathBuf {
    const MOST_LINKS: usize = 40;
    let follow = |link: &PathBuf| Some(folder_of(link).join(fs::read_link(link).ok()?));
    let chain = std::iter::successors(Some(path.to_owned()), follow);
    let end = chain.take(MOST_LINKS).last().unwrap_or_default();
    match (fs::canonicalize(folder_of(&end)), end.file_name()) {
        (Ok(folder), Some(name)) => folder.join(name),
        _ => end,
    }
}

/// Keeps [`write_atomically`] from renaming files beside `path` until the result is dropped.
pub fn lock_for_reading(path: &Path) -> Option<File> {
    lock_folder(&destination(path), File::try_lock_shared)
}

/// `None` if the file system has no locks.
fn lock_folder(target: &Path, try_lock: fn(&File) -> Result<(), TryLockError>) -> Option<File> {
    let folder = File::open(folder_of(target)).ok()?;
    let started = Instant::now();
    while matches!(try_lock(&folder), Err(TryLockError::WouldBlock)) && started.elapsed() < LOCK_PATIENCE {
        std::thread::sleep(Duration::from_millis(1));
    }
    Some(folder)
}

/// What was at a destination before it was replaced.
struct Previous {
    target: PathBuf,
    content: io::Result<TempPath>,
}

impl Previous {
    fn keep(target: &Path) -> Self {
        let link = temporary().make_in(folder_of(target), |link| fs::hard_link(target, link));
        Self { target: target.to_owned(), content: link.map(NamedTempFile::into_temp_path) }
    }

    /// The failure that calls for this is the one to report, so its own are dropped.
    fn put_back(self) {
        match self.content {
            Ok(content) => drop(content.persist(&self.target)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => drop(fs::remove_file(&self.target)),
            Err(_) => {}
        }
    }
}

/// An empty file on the destination's file system, and the destination, with links followed.
fn stage(path: &Path) -> io::Result<(NamedTempFile, PathBuf)> {
    let target = destination(path);
    let folder = folder_of(&target);
    if !folder.is_dir() {
        let reason = format!("there is no folder {}", folder.display());
        return Err(io::Error::new(io::ErrorKind::NotFound, reason));
    }
    let existing = match fs::metadata(&target) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        found => Some(found?),
    };
    let names_folder = path.file_name().is_none() || path.as_os_str().as_encoded_bytes().ends_with(b"/");
    if names_folder || existing.as_ref().is_some_and(|file| !file.is_file()) {
        return Err(io::Error::other("it is not a regular file"));
    }
    let permissions = existing.map_or(Permissions::from_mode(0o666), |file| file.permissions());
    Ok((temporary().permissions(permissions).tempfile_in(folder)?, target))
}

fn temporary() -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(".tch2trt");
    builder
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Makes the error for a failure to `read` or `write` a file.
pub fn failed(action: &'static str, path: &Path) -> impl Fn(io::Error) -> Error + use<> {
    let path = path.to_owned();
    move |cause| Error::File { action, path: path.clone(), cause }
}
