//! The safe side of `bridge.cpp`.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr;

use tch::Tensor;
use tch2trt_network::Weights;

use super::Data;

/// An error is libtorch's message.
pub(crate) type Result<T> = std::result::Result<T, String>;

#[derive(Clone, Copy)]
#[repr(i32)]
enum Tag {
    None,
    Bool,
    Int,
    Float,
    Str,
    Tensor,
    Device,
    List,
    Tuple,
    Dict,
    Object,
    Other,
    Part,
}

#[repr(C)]
struct Item {
    tag: Tag,
    integer: i64,
    real: f64,
    pointer: *const c_void,
}

#[repr(C)]
struct Sink {
    state: *mut Vec<Token>,
    receive: unsafe extern "C" fn(*mut Vec<Token>, *const Item),
}

#[allow(improper_ctypes, reason = "C++ only hands back the pointers to Rust's types")]
unsafe extern "C" {
    fn t2t_module_load(path: *const c_char, loaded: *mut *mut c_void, sink: Sink) -> bool;
    fn t2t_module_destroy(module: *mut c_void);
    fn t2t_module_function(module: *const c_void, name: *const c_char, sink: Sink) -> bool;
    fn t2t_module_signature(module: *const c_void, name: *const c_char, sink: Sink) -> bool;
    fn t2t_module_call(
        module: *const c_void,
        name: *const c_char,
        arguments: *const Item,
        sink: Sink,
    ) -> bool;
    fn t2t_operator_find(name: *const c_char, overload: *const c_char, sink: Sink) -> bool;
    fn t2t_operator_declare(schema: *const c_char, source: *const c_char, sink: Sink) -> bool;
    fn t2t_operator_retract(schema: *const c_char, sink: Sink) -> bool;
    fn t2t_current_stream(device: i8, sink: Sink) -> bool;
    fn t2t_operator_schema(op: *const c_void, sink: Sink) -> bool;
    fn t2t_operator_call(op: *const c_void, arguments: *const Item, limit: usize, sink: Sink) -> bool;
    fn t2t_tensor_borrow(
        data: *const u8,
        sizes: *const i64,
        rank: usize,
        dtype: i8,
        owner: *mut Weights,
        release: unsafe extern "C" fn(*mut Weights),
        sink: Sink,
    ) -> bool;
    fn t2t_tensor_is_number(tensor: *const c_void) -> bool;
    fn t2t_tensors_share_storage(a: *const c_void, b: *const c_void) -> bool;
    fn t2t_ties_order_by_index(wanted: bool, sink: Sink) -> bool;
    safe fn t2t_tracing_abandon();
}

/// Runs `body` with libtorch ordering equal values by their indices, and says whether that made a difference.
pub(crate) fn with_ties_by_index<T>(body: impl FnOnce() -> T) -> Result<(T, bool)> {
    // SAFETY: the sink outlives the call.
    let order = |wanted| exchange(|sink| unsafe { t2t_ties_order_by_index(wanted, sink) });
    order(true)?;
    let result = body();
    Ok((result, order(false)?.into_bool() == Some(true)))
}

/// A loaded `torch::jit::Module`.
pub(super) struct ModuleHandle(*mut c_void);

impl ModuleHandle {
    pub(super) fn load(path: &Path) -> Result<(Self, Data)> {
        let (path, mut module) = (c_string(path.as_os_str().as_bytes())?, ptr::null_mut());
        // SAFETY: both pointers outlive the call, and on success we own the module.
        let description = exchange(|sink| unsafe { t2t_module_load(path.as_ptr(), &mut module, sink) })?;
        Ok((Self(module), description))
    }

    pub(super) fn function(&self, name: &str) -> Result<Data> {
        let name = c_string(name.as_bytes())?;
        // SAFETY: the module is alive, and the name outlives the call.
        exchange(|sink| unsafe { t2t_module_function(self.0, name.as_ptr(), sink) })
    }

    pub(super) fn signature(&self, name: &str) -> Result<Data> {
        let name = c_string(name.as_bytes())?;
        // SAFETY: the module is alive, and the name outlives the call.
        exchange(|sink| unsafe { t2t_module_signature(self.0, name.as_ptr(), sink) })
    }

    pub(super) fn call(&self, name: &str, arguments: &[Data]) -> Result<Data> {
        let (name, items) = (c_string(name.as_bytes())?, encode_all(arguments));
        // SAFETY: the module is alive, and `items` is one whole list that borrows from `arguments`.
        exchange(|sink| unsafe { t2t_module_call(self.0, name.as_ptr(), items.as_ptr(), sink) })
    }
}

impl Drop for ModuleHandle {
    fn drop(&mut self) {
        // SAFETY: `load` made it, and nothing else owns it.
        unsafe { t2t_module_destroy(self.0) }
    }
}

/// A `torch::jit::Operator`. libtorch's registry keeps each for the life of the process.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct OperatorHandle(usize);

impl OperatorHandle {
    /// Reads the field in which the bridge sends an operator. Nothing else may be passed.
    pub(super) fn from_bridge(field: &Data) -> Option<Self> {
        if let Data::Int(address) = field { Some(Self(*address as usize)) } else { None }
    }

    pub(super) fn find(name: &str, overload: &str) -> Result<Option<Self>> {
        let (name, overload) = (c_string(name.as_bytes())?, c_string(overload.as_bytes())?);
        // SAFETY: the strings outlive the call.
        Ok(Self::from_bridge(&exchange(|sink| unsafe {
            t2t_operator_find(name.as_ptr(), overload.as_ptr(), sink)
        })?))
    }

    pub(super) fn schema(self) -> Result<Data> {
        // SAFETY: the address came from libtorch's registry.
        exchange(|sink| unsafe { t2t_operator_schema(self.0 as _, sink) })
    }

    pub(super) fn call(self, arguments: &[Data], limit: usize) -> Result<Data> {
        let items = encode_all(arguments);
        // SAFETY: the address came from libtorch's registry, and `items` is one whole list that borrows
        // from `arguments`. The bridge checks their number, and libtorch their types.
        exchange(|sink| unsafe { t2t_operator_call(self.0 as _, items.as_ptr(), limit, sink) })
    }
}

pub(super) fn declare_operator(schema: &str, source: &str) -> Result<()> {
    let (schema, source) = (c_string(schema.as_bytes())?, c_string(source.as_bytes())?);
    // SAFETY: the strings outlive the call.
    exchange(|sink| unsafe { t2t_operator_declare(schema.as_ptr(), source.as_ptr(), sink) }).map(drop)
}

pub(super) fn retract_operator(schema: &str) -> Result<()> {
    let schema = c_string(schema.as_bytes())?;
    // SAFETY: the string outlives the call.
    exchange(|sink| unsafe { t2t_operator_retract(schema.as_ptr(), sink) }).map(drop)
}

/// Loads a library that extends libtorch, for the life of the process.
pub(crate) fn load_library(path: &Path) -> Result<()> {
    // SAFETY: this runs the initialisers of the library that the user named, or of libtorch's own.
    let library = unsafe { libloading::Library::new(path) };
    library
        .map(std::mem::forget)
        .map_err(|error| std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string))
}

/// PyTorch's current `cudaStream_t` on a GPU.
pub(crate) fn current_stream(device: usize) -> Result<usize> {
    // SAFETY: libtorch checks the device.
    let stream = exchange(|sink| unsafe { t2t_current_stream(device as i8, sink) })?;
    stream.into_index().ok_or_else(|| "the bridge sent no stream".into())
}

/// `weights` as a tensor that shares their bytes, unless those are misaligned. Nothing may write to it.
pub(crate) fn borrow(weights: &Weights) -> Option<Tensor> {
    unsafe extern "C" fn release(owner: *mut Weights) {
        // SAFETY: this is the box from below, and the bridge releases it once.
        drop(unsafe { Box::from_raw(owner) });
    }
    let (data, shape, dtype) = (weights.bytes().as_ptr(), weights.shape(), weights.dtype());
    if weights.count() == 0 || data.align_offset(dtype.size()) != 0 {
        return None;
    }
    let (owner, dtype) = (Box::into_raw(Box::new(weights.clone())), dtype.to_torch() as i8);
    // SAFETY: the bytes have this shape and type, and `owner` keeps them until libtorch releases it.
    match exchange(|sink| unsafe {
        t2t_tensor_borrow(data, shape.as_ptr(), shape.len(), dtype, owner, release, sink)
    }) {
        Ok(Data::Tensor(tensor)) => Some(tensor),
        _ => None,
    }
}

/// Whether the tensor stands for a Python number, which makes it yield in type promotion.
pub(crate) fn is_number(tensor: &Tensor) -> bool {
    // SAFETY: tch's pointer is to a live `at::Tensor`.
    unsafe { t2t_tensor_is_number(tensor.as_ptr().cast()) }
}

pub(crate) fn share_storage(a: &Tensor, b: &Tensor) -> bool {
    // SAFETY: tch's pointers are to live `at::Tensor`s.
    unsafe { t2t_tensors_share_storage(a.as_ptr().cast(), b.as_ptr().cast()) }
}

/// Ends this thread's tracing, which tch leaves on when the traced code fails.
pub(crate) fn abandon_tracing() {
    t2t_tracing_abandon();
}

/// The elements of a tensor, left where libtorch has them.
pub(crate) struct TensorBytes {
    _owner: Tensor,
    data: *const u8,
    length: usize,
}

impl TensorBytes {
    /// Nothing may write to `tensor`'s storage afterwards.
    pub(crate) fn new(tensor: &Tensor) -> std::result::Result<Self, tch::TchError> {
        let owner = tensor.f_to_device(tch::Device::Cpu)?.f_resolve_neg()?.f_contiguous()?;
        let length = owner.numel() * owner.f_kind()?.elt_size_in_bytes();
        let data = if length == 0 { ptr::dangling() } else { owner.data_ptr().cast_const().cast() };
        Ok(Self { _owner: owner, data, length })
    }
}

impl AsRef<[u8]> for TensorBytes {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the owner is a dense CPU tensor of this length, and the walk never writes to a constant.
        unsafe { std::slice::from_raw_parts(self.data, self.length) }
    }
}

// SAFETY: the bytes are only read, and libtorch counts references atomically.
unsafe impl Send for TensorBytes {}
// SAFETY: as above.
unsafe impl Sync for TensorBytes {}

enum Token {
    Whole(Data),
    Open(Tag, usize),
}

/// Calls into the bridge, and assembles what it sends.
fn exchange(call: impl FnOnce(Sink) -> bool) -> Result<Data> {
    let mut tokens = Vec::new();
    let succeeded = call(Sink { state: &mut tokens, receive });
    match tokens.last() {
        Some(Token::Whole(Data::Str(message))) if !succeeded => Err(message.trim().to_owned()),
        _ => assemble(&mut tokens.into_iter()).ok_or_else(|| "the bridge sent half a value".into()),
    }
}

unsafe extern "C" fn receive(tokens: *mut Vec<Token>, item: *const Item) {
    // SAFETY: `tokens` is the vector in `exchange`. The item, and the text or tensor that its tag says it
    // points to, live through this call.
    unsafe {
        let Item { tag, integer, real, pointer } = *item;
        let text = || match integer {
            0 => String::new(),
            _ => String::from_utf8_lossy(std::slice::from_raw_parts(pointer.cast(), integer as usize))
                .into_owned(),
        };
        (*tokens).push(match tag {
            Tag::None => Token::Whole(Data::None),
            Tag::Bool => Token::Whole(Data::Bool(integer != 0)),
            Tag::Int => Token::Whole(Data::Int(integer)),
            Tag::Float => Token::Whole(Data::Float(real)),
            Tag::Str => Token::Whole(Data::Str(text())),
            Tag::Tensor => Token::Whole(Data::Tensor(Tensor::clone_from_ptr(pointer.cast_mut().cast()))),
            Tag::Device => Token::Whole(Data::Device),
            Tag::Other | Tag::Part => Token::Whole(Data::Other(text())),
            Tag::List | Tag::Tuple | Tag::Dict | Tag::Object => Token::Open(tag, integer as usize),
        });
    }
}

/// These are the model's own, or about libtorch's deprecations, and say nothing of the conversion.
#[unsafe(no_mangle)]
unsafe extern "C" fn t2t_torch_warned(message: *const c_char) {
    // SAFETY: the bridge passes a string that lives through the call.
    let message = unsafe { CStr::from_ptr(message) }.to_string_lossy();
    // The program's logger may panic, and that must not reach C++.
    let _ = std::panic::catch_unwind(|| log::debug!("libtorch warns: {message}"));
}

fn assemble(tokens: &mut impl Iterator<Item = Token>) -> Option<Data> {
    let (tag, count) = match tokens.next()? {
        Token::Whole(data) => return Some(data),
        Token::Open(tag, count) => (tag, count),
    };
    let mut next = || assemble(tokens);
    Some(match tag {
        Tag::List => Data::List((0..count).map(|_| next()).collect::<Option<_>>()?),
        Tag::Tuple => Data::Tuple((0..count).map(|_| next()).collect::<Option<_>>()?),
        Tag::Dict => Data::Dict((0..count).map(|_| next().zip(next())).collect::<Option<_>>()?),
        _ => {
            let class = next()?.into_string()?;
            Data::Object(class, (0..count).map(|_| next()?.into_string().zip(next())).collect::<Option<_>>()?)
        }
    })
}

fn encode_all(values: &[Data]) -> Vec<Item> {
    let mut items = vec![item(Tag::List, values.len() as i64)];
    values.iter().for_each(|value| encode(value, &mut items));
    items
}

fn encode(data: &Data, items: &mut Vec<Item>) {
    items.push(match data {
        Data::None => item(Tag::None, 0),
        Data::Bool(value) => item(Tag::Bool, (*value).into()),
        Data::Int(value) => item(Tag::Int, *value),
        Data::Float(real) => Item { real: *real, ..item(Tag::Float, 0) },
        Data::Str(value) => text(Tag::Str, value),
        Data::Tensor(tensor) => Item { pointer: tensor.as_ptr().cast(), ..item(Tag::Tensor, 0) },
        Data::Device => item(Tag::Device, 0),
        Data::List(values) => item(Tag::List, values.len() as i64),
        Data::Tuple(values) => item(Tag::Tuple, values.len() as i64),
        Data::Dict(entries) => item(Tag::Dict, entries.len() as i64),
        Data::Object(_, attributes) => item(Tag::Object, attributes.len() as i64),
        Data::Part(path) => text(Tag::Part, path),
        Data::Other(_) => item(Tag::Other, 0),
    });
    match data {
        Data::List(values) | Data::Tuple(values) => values.iter().for_each(|value| encode(value, items)),
        Data::Dict(entries) => {
            entries.iter().flat_map(|(key, value)| [key, value]).for_each(|d| encode(d, items))
        }
        Data::Object(_, attributes) => {
            for (name, value) in attributes {
                items.push(text(Tag::Str, name));
                encode(value, items);
            }
        }
        _ => {}
    }
}

fn text(tag: Tag, text: &str) -> Item {
    Item { pointer: text.as_ptr().cast(), ..item(tag, text.len() as i64) }
}

fn item(tag: Tag, integer: i64) -> Item {
    Item { tag, integer, real: 0.0, pointer: ptr::null() }
}

fn c_string(bytes: &[u8]) -> Result<CString> {
    CString::new(bytes).map_err(|_| "a name holds a NUL character".into())
}
