//! Operators on lists and dicts, whose elements may be anything.

use std::rc::Rc;

use tch2trt_network::Dim;

use super::pairs::is_same_object;
use super::value::{Container, List, Value};
use crate::host::Data;
use crate::limits;
use crate::walk::stop::{Result, Stop};

/// The operator's result, or `None` if it is not one of these.
pub(crate) fn apply(name: &str, inputs: &[Value]) -> Result<Option<Value>> {
    Ok(match (name, inputs) {
        ("aten::__is__", [a, b]) => identical(a, b).map(Value::bool),
        ("aten::__isnot__", [a, b]) => identical(a, b).map(|same| Value::bool(!same)),
        ("aten::eq", [a @ (Value::List(_) | Value::Tuple(_)), b]) => equal(a, b).map(Value::Bool),
        ("aten::ne", [a @ (Value::List(_) | Value::Tuple(_)), b]) => {
            equal(a, b).map(|same| Value::Bool(-same + 1))
        }
        ("aten::dict", []) => Some(Value::dict(Vec::new())),
        // Such text is only ever seen in messages, and in the keys of caches.
        ("aten::format" | "aten::str", _) if inputs.iter().any(|input| input.known().is_none()) => {
            Some(text(inputs))
        }
        ("aten::mul", [times, Value::List(list)]) => on_list(name, list, std::slice::from_ref(times))?,
        (_, [Value::List(list), rest @ ..]) => on_list(name, list, rest)?,
        (_, [Value::Dict(dict), rest @ ..]) => on_dict(name, dict, rest)?,
        _ => None,
    })
}

fn on_list(name: &str, list: &List, rest: &[Value]) -> Result<Option<Value>> {
    let length = list.len();
    let itself = Value::List(list.clone());
    check_length(match (name, rest) {
        ("aten::mul", [times]) => length.saturating_mul(constant(times)?.max(0) as usize),
        _ => length,
    })?;
    Ok(Some(match (name, rest) {
        ("aten::len", []) => Value::of_int(length as i64),
        ("aten::__getitem__" | "aten::select", [at]) => {
            list.get(index(at, length)?).unwrap_or(Value::Unknown)
        }
        ("aten::list" | "aten::copy", []) => Value::list(list.items()),
        ("aten::add", [Value::List(other)]) => Value::list([list.items(), other.items()].concat()),
        ("aten::mul", [times]) => Value::list(
            (0..constant(times)?.min(limits::LIST_LENGTH as i64)).flat_map(|_| list.items()).collect(),
        ),
        ("aten::slice", [start, end, step]) => {
            Value::list(slice(&list.items(), start, end, constant(step)?)?)
        }
        ("aten::__contains__", [wanted]) => {
            let misses =
                list.items().iter().map(|item| Some(-equal(item, wanted)? + 1)).product::<Option<Dim>>();
            return Ok(misses.map(|none| Value::Bool(none.equal_to(0))));
        }
        ("aten::dict", []) => {
            let pair = |item: Value| if let Value::Tuple(pair) = item { pair } else { Rc::from([]) };
            dict_of(list.items().into_iter().map(pair))?
        }
        ("aten::append", [item]) => {
            list.change(|items| items.push(item.clone()));
            itself
        }
        ("aten::extend" | "aten::add_", [Value::List(other)]) => {
            let more = other.items();
            list.change(|items| items.extend(more));
            itself
        }
        ("aten::insert", [at, item]) => {
            let at = constant(at)?;
            let at = (if at < 0 { at + length as i64 } else { at }).clamp(0, length as i64);
            list.change(|items| items.insert(at as usize, item.clone()));
            itself
        }
        ("aten::_set_item", [at, item]) => {
            let at = index(at, length)?;
            list.change(|items| items[at] = item.clone());
            itself
        }
        ("aten::pop" | "aten::Delete", [at]) => {
            let at = index(at, length)?;
            list.change(|items| items.remove(at))
        }
        ("aten::reverse", []) => {
            list.change(|items| items.reverse());
            itself
        }
        ("aten::clear", []) => {
            list.change(Vec::clear);
            itself
        }
        _ => return Ok(None),
    }))
}

fn on_dict(name: &str, dict: &Rc<Container<(Value, Value)>>, rest: &[Value]) -> Result<Option<Value>> {
    let entries = dict.items();
    let at = rest
        .first()
        .filter(|key| !matches!(key, Value::Dict(_)))
        .map(|key| find(&entries, key))
        .transpose()?
        .flatten();
    let found = at.map(|at| entries[at].1.clone());
    match (name, rest) {
        ("aten::keys" | "aten::values" | "aten::items" | "aten::copy" | "aten::dict", _) => {
            dict.is_listed.set(true)
        }
        ("aten::update", [Value::Dict(other)]) => other.is_listed.set(true),
        ("aten::__contains__" | "aten::get" | "aten::setdefault", _) if found.is_none() => {
            dict.has_missed.set(true)
        }
        _ => {}
    }
    let missing =
        || Stop::Invalid(format!("the dict has no key {}", rest.first().map(shown).unwrap_or_default()));
    Ok(Some(match (name, rest) {
        ("aten::len", []) => Value::of_int(entries.len() as i64),
        ("aten::keys", []) => Value::list(entries.into_iter().map(|(key, _)| key).collect()),
        ("aten::values", []) => Value::list(entries.into_iter().map(|(_, item)| item).collect()),
        ("aten::items", []) => {
            Value::list(entries.into_iter().map(|(k, v)| Value::Tuple([k, v].into())).collect())
        }
        ("aten::copy" | "aten::dict", []) => Value::dict(entries),
        ("aten::__contains__", [_]) => Value::bool(found.is_some()),
        ("aten::__getitem__", [_]) => found.ok_or_else(missing)?,
        ("aten::get", [_, default @ ..]) => found.or(default.first().cloned()).unwrap_or(Value::None),
        ("aten::_set_item", [key, item]) => set(dict, key, item)?,
        ("aten::setdefault", [key, item]) => found.map_or_else(|| set(dict, key, item), Ok)?,
        ("aten::pop" | "aten::Delete", [_, default @ ..]) => match at {
            Some(at) => dict.change(|entries| entries.remove(at).1),
            None => default.first().cloned().ok_or_else(missing)?,
        },
        ("aten::update", [Value::Dict(other)]) => {
            other.items().iter().try_fold(Value::None, |_, (key, item)| set(dict, key, item))?
        }
        ("aten::clear", []) => {
            dict.change(Vec::clear);
            Value::None
        }
        _ => return Ok(None),
    }))
}

pub(crate) fn check_length(length: usize) -> Result<()> {
    if length <= limits::LIST_LENGTH {
        return Ok(());
    }
    Err(Stop::Failed(
        limits::exceeded(
            format!("the model makes a list or a string of length {length}"),
            limits::LIST_LENGTH,
        )
        .into(),
    ))
}

/// A dict of `[key, value]` pairs, in which a later key replaces an earlier.
pub(crate) fn dict_of(pairs: impl Iterator<Item = impl AsRef<[Value]>>) -> Result<Value> {
    let value = Value::dict(Vec::new());
    for pair in pairs {
        if let (Value::Dict(dict), [key, item]) = (&value, pair.as_ref()) {
            set(dict, key, item)?;
        }
    }
    Ok(value)
}

fn set(dict: &Container<(Value, Value)>, key: &Value, item: &Value) -> Result<Value> {
    let at = find(&dict.items(), key)?;
    dict.change(|entries| match at {
        Some(at) => entries[at].1 = item.clone(),
        None => entries.push((key.clone(), item.clone())),
    });
    Ok(item.clone())
}

fn find(entries: &[(Value, Value)], wanted: &Value) -> Result<Option<usize>> {
    for (at, (key, _)) in entries.iter().enumerate() {
        match equal(key, wanted).and_then(|same| same.constant()) {
            Some(0) => {}
            Some(_) => return Ok(Some(at)),
            None => return Err(not_constant(wanted, "a dict's key")),
        }
    }
    Ok(None)
}

/// A Python index into `length` elements.
pub(crate) fn index(at: &Value, length: usize) -> Result<usize> {
    let at = constant(at)?;
    let length = length as i64;
    if (-length..length).contains(&at) {
        Ok(at.rem_euclid(length) as usize)
    } else {
        Err(Stop::Invalid(format!("index {at} is out of range for {length} elements")))
    }
}

fn slice(items: &[Value], start: &Value, end: &Value, step: i64) -> Result<Vec<Value>> {
    let length = items.len() as i64;
    let (first, last) = if step > 0 { (0, length) } else { (length - 1, -1) };
    let bound = |value: &Value, open: i64| match value {
        Value::None => Ok(open),
        other => constant(other)
            .map(|at| (if at < 0 { at + length } else { at }).clamp(first.min(last), first.max(last))),
    };
    let start = bound(start, first)?;
    let end = bound(end, last)?;
    let positions = std::iter::successors(Some(start), |at| at.checked_add(step));
    Ok(positions
        .take_while(|at| (end - at).signum() == step.signum() && step != 0)
        .map(|at| items[at as usize].clone())
        .collect())
}

fn constant(value: &Value) -> Result<i64> {
    value.int().ok_or_else(|| not_constant(value, "a list's index or length"))
}

fn not_constant(value: &Value, what: &str) -> Stop {
    match value {
        Value::Unknown => Stop::Invalid(format!("{what} is unknown")),
        _ => Stop::unsupported(format!("{what} is known only at run time")),
    }
}

/// Python's `==`, as 1 or 0, for values that hold no tensors.
fn equal(a: &Value, b: &Value) -> Option<Dim> {
    let each = |a: &[Value], b: &[Value]| {
        if a.len() == b.len() { a.iter().zip(b).map(|(a, b)| equal(a, b)).product() } else { Some(0.into()) }
    };
    match (a, b) {
        (Value::Int(a), Value::Int(b)) | (Value::Bool(a), Value::Bool(b)) => Some(a.equal_to(b)),
        (Value::Float(a), Value::Float(b)) => Some(i64::from(a.constant()? == b.constant()?).into()),
        (Value::Str(a), Value::Str(b)) => Some(i64::from(a == b).into()),
        (Value::List(a), Value::List(b)) => each(&a.items(), &b.items()),
        (Value::Tuple(a), Value::Tuple(b)) => each(a, b),
        _ => None,
    }
}

/// Python's `is`.
fn identical(a: &Value, b: &Value) -> Option<bool> {
    match (a, b) {
        (Value::Unknown, _) | (_, Value::Unknown) => None,
        (Value::None, other) | (other, Value::None) => Some(matches!(other, Value::None)),
        _ => is_same_object(a, b),
    }
}

/// `str(value)` or `template.format(...)`, with expressions in place of sizes.
fn text(inputs: &[Value]) -> Value {
    Value::Str(match inputs {
        [Value::Str(template), values @ ..] => values
            .iter()
            .fold(template.to_string(), |text, value| text.replacen("{}", &shown(value), 1))
            .into(),
        _ => inputs.iter().map(shown).collect::<String>().into(),
    })
}

fn shown(value: &Value) -> String {
    match (value, value.known()) {
        (Value::Int(dim), _) => dim.to_string(),
        (Value::List(list), _) => {
            format!("[{}]", list.items().iter().map(shown).collect::<Vec<_>>().join(", "))
        }
        (Value::Tensor(tensor), _) => tensor.describe(),
        (_, Some(Data::Str(text))) => text,
        (_, Some(Data::Float(number))) => number.to_string(),
        _ => value.describe(),
    }
}
