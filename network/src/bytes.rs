//! Bytes in memory, or in a mapped file.

use std::sync::Arc;

use memmap2::Mmap;

/// Bytes that nothing changes. Clones share them.
#[derive(Clone)]
pub struct Bytes(Arc<Store>);

enum Store {
    Memory(Vec<u8>),
    File(Mmap),
}

impl Bytes {
    pub(crate) fn mapping(&self) -> Option<&Mmap> {
        match &*self.0 {
            Store::Memory(_) => None,
            Store::File(mapping) => Some(mapping),
        }
    }
}

impl std::ops::Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &*self.0 {
            Store::Memory(bytes) => bytes,
            Store::File(mapping) => mapping,
        }
    }
}

impl From<Vec<u8>> for Bytes {
    fn from(bytes: Vec<u8>) -> Self {
        Self(Arc::new(Store::Memory(bytes)))
    }
}

impl From<Mmap> for Bytes {
    fn from(mapping: Mmap) -> Self {
        Self(Arc::new(Store::File(mapping)))
    }
}
