//! Large runs of bytes that are seldom read, such as a plan. They lie in an unnamed temporary file, and not in memory.

use std::io::{self, Write};
use std::sync::Arc;

use memmap2::Mmap;
use tempfile::{SpooledData, SpooledTempFile};

use crate::files::failed;
use crate::program::{Error, Result};

/// Up to this many bytes stay in memory.
const SMALL: usize = 32 << 20;

/// Bytes that nothing changes. Clones share them.
#[derive(Clone)]
pub struct Bytes(Arc<dyn AsRef<[u8]> + Send + Sync>);

impl std::ops::Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        (*self.0).as_ref()
    }
}

impl From<Vec<u8>> for Bytes {
    fn from(bytes: Vec<u8>) -> Self {
        Self(Arc::new(bytes))
    }
}

/// Collects bytes.
pub struct Spool(SpooledTempFile);

impl Default for Spool {
    fn default() -> Self {
        Self(SpooledTempFile::new(SMALL))
    }
}

impl Spool {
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
            SpooledData::OnDisk(file) => Bytes(Arc::new(unsafe { Mmap::map(&file) }.map_err(failure)?)),
        })
    }
}

fn failure(error: io::Error) -> Error {
    let advice = io::Error::new(error.kind(), format!("{error}; set TMPDIR to a folder with more room"));
    failed("write a temporary file in", &tempfile::env::temp_dir())(advice)
}
