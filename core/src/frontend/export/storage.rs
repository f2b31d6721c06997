//! Tensors as views of stored bytes.

use std::collections::HashMap;

use tch2trt_network::{DType, Weights};

use crate::host::{self, Host, Tensor};

/// How a tensor lies in its storage. The strides and the offset count elements.
pub(super) struct View {
    /// libtorch's code for the type of the elements.
    pub(super) scalar_type: i64,
    pub(super) sizes: Vec<i64>,
    pub(super) strides: Vec<i64>,
    pub(super) offset: i64,
}

/// The storages that have been read, by the names of their entries. Tied tensors share one.
pub(super) struct Storages {
    host: &'static dyn Host,
    by_entry: HashMap<String, Tensor>,
}

impl Storages {
    pub(super) fn new(host: &'static dyn Host) -> Self {
        Self { host, by_entry: HashMap::new() }
    }

    /// A tensor in the storage of `entry`, whose bytes `read` gives. They are read once, and never copied.
    ///
    /// The outer error is that of `read`. The inner one says that the view does not fit the storage.
    pub(super) fn tensor<E>(
        &mut self,
        entry: &str,
        view: &View,
        read: impl FnOnce() -> Result<Vec<u8>, E>,
    ) -> Result<host::Result<Tensor>, E> {
        if !self.by_entry.contains_key(entry) {
            match self.storage(read()?) {
                Ok(storage) => self.by_entry.insert(entry.to_owned(), storage),
                Err(error) => return Ok(Err(error)),
            };
        }
        if view.sizes.contains(&0) {
            return Ok(Tensor::zeros(self.host, &view.sizes, view.scalar_type));
        }
        let elements = self.by_entry[entry].view_as_type(view.scalar_type);
        Ok(elements.and_then(|elements| elements.as_strided(&view.sizes, &view.strides, view.offset)))
    }

    fn storage(&self, bytes: Vec<u8>) -> host::Result<Tensor> {
        self.host.tensor(&Weights::new(DType::U8, &[bytes.len() as i64], bytes)?)
    }
}
