//! How values cross `bridge.cpp`: as a sequence of items in prefix order.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr;

use tch::Tensor;
use tch2trt_core::host::{Data, Result};

use super::tensor::{TchTensor, from_tch};

#[derive(Clone, Copy)]
#[repr(i32)]
enum Tag {
    None,
    Bool,
    Int,
    Float,
    Complex,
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
pub(super) struct Item {
    tag: Tag,
    integer: i64,
    real: f64,
    pointer: *const c_void,
}

#[repr(C)]
pub(super) struct Sink {
    state: *mut Vec<Token>,
    receive: unsafe extern "C" fn(*mut Vec<Token>, *const Item),
}

enum Token {
    Whole(Data),
    Open(Tag, usize),
}

/// Calls into the bridge, and assembles what it sends.
pub(super) fn exchange(call: impl FnOnce(Sink) -> bool) -> Result<Data> {
    let mut tokens = Vec::new();
    let succeeded = call(Sink { state: &mut tokens, receive });
    match tokens.last() {
        Some(Token::Whole(Data::Str(message))) if !succeeded => Err(message.trim().into()),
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
            Tag::Complex => Token::Whole(Data::Complex(real, f64::from_bits(integer as u64))),
            Tag::Str => Token::Whole(Data::Str(text())),
            Tag::Tensor => {
                Token::Whole(Data::Tensor(from_tch(Tensor::clone_from_ptr(pointer.cast_mut().cast()))))
            }
            Tag::Device => Token::Whole(Data::Device),
            Tag::Other | Tag::Part => Token::Whole(Data::Other(text())),
            Tag::List | Tag::Tuple | Tag::Dict | Tag::Object => Token::Open(tag, integer as usize),
        });
    }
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
            let name = |data| if let Data::Str(name) = data { Some(name) } else { None };
            let class = name(next()?)?;
            Data::Object(class, (0..count).map(|_| name(next()?).zip(next())).collect::<Option<_>>()?)
        }
    })
}

/// One list, which borrows from `values`.
pub(super) fn encode_all(values: &[Data]) -> Vec<Item> {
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
        Data::Complex(real, imaginary) => {
            Item { real: *real, ..item(Tag::Complex, imaginary.to_bits() as i64) }
        }
        Data::Str(value) => text(Tag::Str, value),
        Data::Tensor(tensor) => match tensor.handle() {
            Some(TchTensor(own)) => Item { pointer: own.as_ptr().cast(), ..item(Tag::Tensor, 0) },
            None => item(Tag::Other, 0),
        },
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
