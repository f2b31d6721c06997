//! A plugin's fields, to and from `PluginFieldCollection`.

use std::ffi::{CStr, CString, c_void};

use tch2trt_network::plugin::{Field, Fields};
use tch2trt_network::program::{Error, Result};

use crate::shim::sys::PluginFieldType as Type;
use crate::shim::{c_string, sys};

/// Fields as TensorRT reads them, with the memory that they point into.
pub(super) struct RawFields {
    pub(super) collection: Box<sys::PluginFieldCollection>,
    _entries: Vec<sys::PluginField>,
    _values: Vec<(CString, Field)>,
}

impl RawFields {
    pub(super) fn new(fields: &Fields) -> Self {
        // Readers of text expect its terminator.
        let own = |value: &Field| {
            if let Field::Text(text) = value { Field::Text(format!("{text}\0")) } else { value.clone() }
        };
        let values: Vec<_> = fields.iter().map(|(name, value)| (c_string(name), own(value))).collect();
        let entry = |(name, value): &(CString, Field)| {
            fn parts<T>(values: &[T], type_: Type) -> (*const c_void, usize, Type) {
                (
                    if values.is_empty() { std::ptr::null() } else { values.as_ptr().cast() },
                    values.len(),
                    type_,
                )
            }
            let (data, length, type_) = match value {
                Field::I32(values) => parts(values, Type::kINT32),
                Field::I64(values) => parts(values, Type::kINT64),
                Field::F32(values) => parts(values, Type::kFLOAT32),
                Field::F64(values) => parts(values, Type::kFLOAT64),
                Field::Text(text) => parts(text.as_bytes(), Type::kCHAR),
                Field::Bytes(bytes) => parts(bytes, Type::kUNKNOWN),
            };
            sys::PluginField { name: name.as_ptr(), data, type_, length: length as i32 }
        };
        let entries: Vec<_> = values.iter().map(entry).collect();
        let collection =
            sys::PluginFieldCollection { nbFields: entries.len() as i32, fields: entries.as_ptr() };
        Self { collection: collection.into(), _entries: entries, _values: values }
    }
}

/// # Safety
/// `collection` must be null, or valid as TensorRT defines it.
pub(super) unsafe fn read(collection: *const sys::PluginFieldCollection) -> Result<Fields> {
    /// A plan need not align what it stores.
    unsafe fn values<T>(field: &sys::PluginField) -> Vec<T> {
        // SAFETY: the field has `length` elements of this type.
        (0..field.length.max(0) as usize)
            .map(|index| unsafe { field.data.cast::<T>().add(index).read_unaligned() })
            .collect()
    }
    let mut fields = Fields::default();
    // SAFETY: the caller's promise covers the entries, their names and their data.
    unsafe {
        let entries = collection.as_ref().map_or(&[][..], |all| super::slice(all.fields, all.nbFields));
        // The ONNX parser lists a creator's every field, with no data for those that the model leaves out.
        for field in entries.iter().filter(|field| !field.name.is_null() && !field.data.is_null()) {
            let name = CStr::from_ptr(field.name).to_string_lossy();
            let value = match field.type_ {
                Type::kINT32 => Field::I32(values(field)),
                Type::kINT64 => Field::I64(values(field)),
                Type::kFLOAT32 => Field::F32(values(field)),
                Type::kFLOAT64 => Field::F64(values(field)),
                Type::kCHAR => {
                    Field::Text(String::from_utf8_lossy(&values(field)).trim_end_matches('\0').to_owned())
                }
                Type::kUNKNOWN | Type::kINT8 => Field::Bytes(values(field)),
                _ => {
                    return Err(Error::Plugin(format!(
                        "the field `{name}` has a type that plugins in Rust cannot read"
                    )));
                }
            };
            fields.insert(&name, value);
        }
    }
    Ok(fields)
}
