//! Picks the tensors out of what `torch.save` wrote, and executes none of it.
//!
//! A pickle is a program for a stack machine. Here a call, whatever it names, only keeps its arguments.

use std::io::Cursor;

use tch2trt_network::DType;

use super::archive;
use crate::host::{Host, Tensor};
use crate::zip_file::{Zip, ZipFault};

/// Values refer to each other by index, as a pickle may share them.
enum Value {
    Int(i64),
    /// A string, or the name of a class or function.
    Text(String),
    /// The elements of a container, or a function followed by its arguments.
    Items(Vec<usize>),
}

const STORAGES: [(&str, DType); 9] = [
    ("Float", DType::F32),
    ("Double", DType::F64),
    ("Half", DType::F16),
    ("BFloat16", DType::BF16),
    ("Long", DType::I64),
    ("Int", DType::I32),
    ("Char", DType::I8),
    ("Byte", DType::U8),
    ("Bool", DType::Bool),
];

/// The tensors in order, or `None` if the file is sound but not understood.
pub(super) fn tensors(host: &dyn Host, saved: &[u8]) -> Result<Option<Vec<Tensor>>, ZipFault> {
    // The format from before PyTorch 1.6 is a bare pickle.
    if saved.starts_with(&[0x80, 2]) {
        return Ok(None);
    }
    let mut zip = Zip::open(Cursor::new(saved))?;
    let mut fault = None;
    let tensors = find_tensors(host, |name| {
        let content = zip.read(&format!("archive/{name}"), archive::most_unpacked(saved.len() as u64));
        content.map_err(|error| fault = Some(error)).ok()
    });
    match fault {
        // Only a file that was saved from memory, as `torch.export.save` does, calls its folder `archive`.
        Some(fault) if zip.entries().iter().any(|entry| entry.name.starts_with("archive/")) => Err(fault),
        _ => zip.check_unread().map(|()| tensors),
    }
}

fn find_tensors(host: &dyn Host, mut read: impl FnMut(&str) -> Option<Vec<u8>>) -> Option<Vec<Tensor>> {
    let (values, root) = parse(&read("data.pkl")?)?;
    let text = |at: &usize| if let Value::Text(text) = &values[*at] { Some(&**text) } else { None };
    let int = |at: &usize| if let Value::Int(value) = values[*at] { Some(value) } else { None };
    let items = |at: &usize| if let Value::Items(items) = &values[*at] { &items[..] } else { &[] };
    let ints = |at: &usize| items(at).iter().map(int).collect::<Option<Vec<_>>>();

    let (mut tensors, mut pending) = (Vec::new(), vec![root]);
    // The count ends a search of a value that holds itself.
    for _ in 0..crate::limits::LIST_LENGTH {
        let Some(at) = pending.pop() else { return Some(tensors) };
        let rebuilt = match items(&at) {
            [function, arguments] if text(function) == Some("_rebuild_tensor_v2") => Some(items(arguments)),
            // A tensor that has attributes, as export gives one with `Dim.DYNAMIC`, is rebuilt in two steps.
            [function, _class, arguments, _attributes] if text(function) == Some("_rebuild_tensor_v2") => {
                Some(items(arguments))
            }
            _ => None,
        };
        match rebuilt {
            Some(arguments) => {
                let [storage, offset, sizes, strides, ..] = arguments else { return None };
                let [_, class, key, ..] = items(storage) else { return None };
                let (_, dtype) = STORAGES.iter().find(|(name, _)| {
                    text(class).and_then(|class| class.strip_suffix("Storage")) == Some(name)
                })?;
                let storage = archive::storage(host, read(&format!("data/{}", text(key)?))?).ok()?;
                tensors.push(
                    archive::view(&storage, dtype.to_torch(), [ints(sizes)?, ints(strides)?], int(offset)?)
                        .ok()?,
                );
            }
            None if pending.len() < crate::limits::LIST_LENGTH => pending.extend(items(&at).iter().rev()),
            None => return None,
        }
    }
    None
}

/// Reads protocol 2, and returns all the values and the index of the outermost.
fn parse(mut code: &[u8]) -> Option<(Vec<Value>, usize)> {
    let (mut values, mut stack, mut marks) = (Vec::new(), Vec::<usize>::new(), Vec::new());
    let mut memo = std::collections::HashMap::new();
    let number = |code: &mut &[u8], bytes: usize| {
        Some(code.split_off(..bytes)?.iter().rev().fold(0_i64, |value, byte| value << 8 | i64::from(*byte)))
    };
    let line = |code: &mut &[u8]| {
        let line = code.split_off(..=code.iter().position(|byte| *byte == b'\n')?)?;
        Some(String::from_utf8_lossy(line).trim_end().to_owned())
    };
    loop {
        let opcode = *code.split_off_first()?;
        let width = if matches!(opcode, b'q' | b'h') { 1 } else { 4 };
        let operands = match opcode {
            b't' | b'e' | b'u' => stack.len().checked_sub(marks.pop()?)?,
            0x85 | b'a' | b'b' => 1,
            0x86 | b's' | b'R' | 0x81 => 2,
            0x87 => 3,
            _ => 0,
        };
        let operands = stack.split_off(stack.len().checked_sub(operands)?);
        let value =
            match opcode {
                b'.' => return Some((values, stack.pop()?)),
                b'K' => Value::Int(number(&mut code, 1)?),
                b'M' => Value::Int(number(&mut code, 2)?),
                b'J' => Value::Int((number(&mut code, 4)? as i32).into()),
                b'G' => Value::Int(number(&mut code, 8)?),
                0x8a => Value::Int(number(&mut code, 1).and_then(|bytes| number(&mut code, bytes as usize))?),
                b'X' => Value::Text(number(&mut code, 4).and_then(|bytes| {
                    Some(String::from_utf8_lossy(code.split_off(..bytes as usize)?).into())
                })?),
                b'c' => Value::Text(line(&mut code).and(line(&mut code))?),
                // None, the bools, the empty containers, tuples, and calls.
                b'N' | 0x88 | 0x89 | b')' | b']' | b'}' | b't' | 0x85..=0x87 | b'R' | 0x81 => {
                    Value::Items(operands)
                }
                _ => {
                    match opcode {
                        // The protocol's number, and a reference to a storage, which is the tuple that describes it.
                        0x80 => drop(number(&mut code, 1)?),
                        b'Q' => {}
                        b'(' => marks.push(stack.len()),
                        b'q' | b'r' => drop(memo.insert(number(&mut code, width)?, *stack.last()?)),
                        b'h' | b'j' => stack.push(*memo.get(&number(&mut code, width)?)?),
                        // Appending, setting items, and setting an object's state.
                        b'a' | b'e' | b's' | b'u' | b'b' => match &mut values[*stack.last()?] {
                            Value::Items(items) => items.extend(operands),
                            _ => return None,
                        },
                        _ => return None,
                    }
                    continue;
                }
            };
        stack.push(values.len());
        values.push(value);
    }
}
