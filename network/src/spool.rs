//! Large runs of bytes that are seldom read, such as a plan. They lie in an unnamed temporary file, and not in memory.

use std::collections::HashMap;
use std::io::{self, Write};
use std::ops::Range;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use memmap2::{Mmap, UncheckedAdvice};
use tempfile::{SpooledData, SpooledTempFile};

use crate::Weights;
pub use crate::bytes::Bytes;
use crate::files::failed;
use crate::program::{Error, Result};

/// Up to this many bytes stay in memory.
const SMALL: usize = 32 << 20;
/// PyTorch aligns its own tensors so.
const ALIGNMENT: usize = 64;
/// A thread copies some tens of megabytes in this time.
const RELEASE_PERIOD: Duration = Duration::from_millis(10);

/// Collects bytes.
pub struct Spool(SpooledTempFile);

impl Spool {
    /// One for about this many bytes. It takes any number.
    pub fn new(expected_bytes: usize) -> Self {
        Self(SpooledTempFile::new(if expected_bytes > SMALL { 0 } else { SMALL }))
    }

    /// Adds to the end.
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.0.write_all(bytes).map_err(failure)
    }

    /// All that was written. Only the pages that are read take up memory.
    pub fn finish(self) -> Result<Bytes> {
        Ok(match self.0.into_inner() {
            SpooledData::InMemory(cursor) => cursor.into_inner().into(),
            #[allow(unsafe_code)]
            // SAFETY: the file has no name and this is its only handle, so nothing can change it.
            SpooledData::OnDisk(file) => unsafe { Mmap::map(&file) }.map_err(failure)?.into(),
        })
    }
}

struct Part(Bytes, Range<usize>);

impl AsRef<[u8]> for Part {
    fn as_ref(&self) -> &[u8] {
        &self.0[self.1.clone()]
    }
}

/// A copy of each of `originals`, in one spool. Each is dropped before the next is asked for.
pub fn copies(
    expected_bytes: usize,
    originals: impl Iterator<Item = Result<Weights>>,
) -> Result<Vec<Weights>> {
    let mut spool = Spool::new(expected_bytes);
    let mut parts = Vec::new();
    let mut start = 0;
    for weights in originals {
        let weights = weights?;
        let length = weights.bytes().len();
        let padded = length.next_multiple_of(ALIGNMENT);
        spool.write(weights.bytes())?;
        spool.write(&[0; ALIGNMENT][..padded - length])?;
        parts.push((weights.dtype(), weights.shape().to_vec(), start..start + length));
        start += padded;
    }
    let bytes = spool.finish()?;
    let copy = |(dtype, shape, range): (_, Vec<_>, _)| {
        let weights = Weights::new(dtype, &shape, Part(bytes.clone(), range));
        Ok(weights.map_err(|error| Error::Model(error.to_string()))?.within(bytes.clone()))
    };
    parts.into_iter().map(copy).collect()
}

/// Calls `reader`, which goes through `weights`, and meanwhile gives back the pages that it has read from a file.
///
/// They would otherwise stay in the process, and count against a limit on its size, long after their one use.
pub fn releasing_pages<T>(weights: &[Weights], reader: impl FnOnce() -> T) -> T {
    let mappings = weights.iter().filter_map(|weights| weights.spool()?.mapping());
    let mappings: HashMap<_, _> = mappings.map(|mapping| (mapping.as_ptr().addr(), mapping)).collect();
    if mappings.is_empty() {
        return reader();
    }
    thread::scope(|scope| {
        let (_reading, finished) = mpsc::channel::<()>();
        scope.spawn(move || {
            while finished.recv_timeout(RELEASE_PERIOD) == Err(RecvTimeoutError::Timeout) {
                for mapping in mappings.values() {
                    #[allow(unsafe_code)]
                    // SAFETY: the mapping is of a file that never changes, so the next read finds the same bytes. A
                    // failure only leaves the pages where they are.
                    let _ = unsafe { mapping.unchecked_advise(UncheckedAdvice::DontNeed) };
                }
            }
        });
        reader()
    })
}

fn failure(error: io::Error) -> Error {
    let advice = io::Error::new(error.kind(), format!("{error}; set TMPDIR to a folder with more room"));
    failed("write a temporary file in", &tempfile::env::temp_dir())(advice)
}
