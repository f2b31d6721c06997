//! The C shims over TensorRT's C++ interfaces: one for each set of headers that this crate was compiled against.
//!
//! The shims have the same functions and types, but each calls through the vtables of its own release. So an object
//! must only ever meet the shim of the [`Library`](crate::library::Library) that made it.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::path::Path;
use std::ptr::NonNull;

pub(crate) use sys::{SHIMS, Shim};

/// The generated bindings.
#[allow(non_camel_case_types, non_snake_case, non_upper_case_globals, dead_code, clippy::all)]
#[allow(missing_docs, clippy::undocumented_unsafe_blocks)]
pub mod sys {
    /// Turns bindgen's declarations of the functions into a table of them, with a method that calls each.
    macro_rules! table {
        ($(pub fn $name:ident($($argument:ident: $type:ty),* $(,)?) $(-> $result:ty)?;)*) => {
            /// This is `t2t_table` in `shim/table.cpp`.
            #[repr(C)]
            #[derive(Clone)]
            pub struct Shim {
                pub is_rtx: bool,
                /// The headers' `NV_TENSORRT_VERSION`.
                pub version: i32,
                $(pub $name: unsafe extern "C" fn($($type),*) $(-> $result)?,)*
            }

            impl Shim {
                $(pub unsafe fn $name(&self, $($argument: $type),*) $(-> $result)? {
                    unsafe { (self.$name)($($argument),*) }
                })*
            }
        };
    }

    include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
}

/// Owns one of TensorRT's objects.
pub(crate) struct Owned<T> {
    pointer: NonNull<T>,
    destroy: unsafe extern "C" fn(*mut T),
}

impl<T> Owned<T> {
    /// # Safety
    /// `pointer` must be null or an object that nothing else owns, and that `destroy` destroys.
    pub(crate) unsafe fn new(pointer: *mut T, destroy: unsafe extern "C" fn(*mut T)) -> Option<Self> {
        NonNull::new(pointer).map(|pointer| Self { pointer, destroy })
    }

    pub(crate) fn get(&self) -> *mut T {
        self.pointer.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: `new` took sole ownership.
        unsafe { (self.destroy)(self.get()) }
    }
}

pub(crate) fn c_path(path: &Path) -> CString {
    CString::new(path.as_os_str().as_encoded_bytes()).unwrap_or_default()
}

pub(crate) fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', " ")).unwrap_or_default()
}
