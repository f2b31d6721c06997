//! A TorchScript module in libtorch.

use std::ffi::{c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr;

use tch2trt_core::host::{Data, Result, Script};

use super::c_string;
use super::values::{Item, Sink, encode_all, exchange};

#[allow(improper_ctypes, reason = "C++ only hands back the pointers to Rust's types")]
unsafe extern "C" {
    fn t2t_module_load(path: *const c_char, gpu: i8, loaded: *mut *mut c_void, sink: Sink) -> bool;
    fn t2t_module_destroy(module: *mut c_void);
    fn t2t_module_root(module: *const c_void, sink: Sink) -> bool;
    fn t2t_module_hooks(module: *const c_void, sink: Sink) -> bool;
    fn t2t_module_function(module: *const c_void, name: *const c_char, sink: Sink) -> bool;
    fn t2t_module_signature(module: *const c_void, name: *const c_char, sink: Sink) -> bool;
    fn t2t_module_set(module: *const c_void, name: *const c_char, items: *const Item, sink: Sink) -> bool;
    fn t2t_module_call(
        module: *const c_void,
        name: *const c_char,
        arguments: *const Item,
        optimize: bool,
        sink: Sink,
    ) -> bool;
}

/// A loaded `torch::jit::Module`.
pub(super) struct Module {
    pointer: *mut c_void,
    was_training: bool,
    is_on_gpu: bool,
}

impl Module {
    pub(super) fn load(path: &Path, gpu: Option<usize>) -> Result<Self> {
        let path = c_string(path.as_os_str().as_bytes())?;
        let index = gpu.map_or(-1, |index| index as i8);
        let mut pointer = ptr::null_mut();
        // SAFETY: both pointers outlive the call, and on success we own the module.
        let training = exchange(|sink| unsafe { t2t_module_load(path.as_ptr(), index, &mut pointer, sink) })?;
        Ok(Self { pointer, was_training: matches!(training, Data::Bool(true)), is_on_gpu: gpu.is_some() })
    }
}

impl Script for Module {
    fn root(&self) -> Result<Data> {
        // SAFETY: the module is alive.
        exchange(|sink| unsafe { t2t_module_root(self.pointer, sink) })
    }

    fn was_training(&self) -> bool {
        self.was_training
    }

    fn hooks(&self) -> Result<Data> {
        // SAFETY: the module is alive.
        exchange(|sink| unsafe { t2t_module_hooks(self.pointer, sink) })
    }

    fn signature(&self, function: &str) -> Result<Data> {
        let name = c_string(function)?;
        // SAFETY: the module is alive, and the name outlives the call.
        exchange(|sink| unsafe { t2t_module_signature(self.pointer, name.as_ptr(), sink) })
    }

    fn body(&self, function: &str) -> Result<Data> {
        let name = c_string(function)?;
        // SAFETY: the module is alive, and the name outlives the call.
        exchange(|sink| unsafe { t2t_module_function(self.pointer, name.as_ptr(), sink) })
    }

    fn call(&self, function: &str, arguments: &[Data]) -> Result<Data> {
        let name = c_string(function)?;
        let items = encode_all(arguments);
        // SAFETY: the module is alive, and `items` is one whole list that borrows from `arguments`.
        exchange(|sink| unsafe {
            t2t_module_call(self.pointer, name.as_ptr(), items.as_ptr(), self.is_on_gpu, sink)
        })
    }

    fn set_attribute(&self, owner: &str, name: &str, value: &Data) -> Result<()> {
        let name = c_string(name)?;
        let pair = [Data::Part(owner.to_owned()), value.clone()];
        let items = encode_all(&pair);
        // SAFETY: the module is alive, and `items` is one whole list that borrows from `pair`.
        exchange(|sink| unsafe { t2t_module_set(self.pointer, name.as_ptr(), items.as_ptr(), sink) })
            .map(drop)
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: `load` made it, and nothing else owns it.
        unsafe { t2t_module_destroy(self.pointer) }
    }
}
