//! Reads a pickle as data, and executes none of it.
//!
//! A pickle is a program for a stack machine. Here a call, whatever it names, only keeps its arguments.

use std::collections::HashMap;

/// Values refer to each other by index, as a pickle may share them.
pub(super) type Id = usize;

enum Value {
    Int(i64),
    Text(String),
    /// A class or a function, such as `torch.FloatStorage`.
    Global(String),
    /// The elements of a container, where a dict has each key and then its value.
    Container(Vec<Id>),
    /// What a function or a class would have returned, with what was then put into it and the state it was given.
    Object {
        callee: Id,
        arguments: Id,
        items: Vec<Id>,
        state: Option<Id>,
    },
    /// `None`, a bool, a float or a run of bytes.
    Other,
}

pub(super) struct Pickle {
    values: Vec<Value>,
    /// The value that holds all the others.
    pub(super) root: Id,
}

impl Pickle {
    /// Reads protocols 2 to 5. It returns `None` for anything else.
    pub(super) fn parse(code: &[u8]) -> Option<Self> {
        let mut machine = Machine { code, ..Machine::default() };
        loop {
            match *machine.code.split_off_first()? {
                opcode::STOP => return Some(Self { root: machine.stack.pop()?, values: machine.values }),
                opcode => machine.step(opcode)?,
            }
        }
    }

    pub(super) fn int(&self, id: Id) -> Option<i64> {
        if let Value::Int(value) = self.values[id] { Some(value) } else { None }
    }

    pub(super) fn ints(&self, id: Id) -> Option<Vec<i64>> {
        self.items(id)?.iter().map(|item| self.int(*item)).collect()
    }

    pub(super) fn text(&self, id: Id) -> Option<&str> {
        if let Value::Text(text) = &self.values[id] { Some(text) } else { None }
    }

    pub(super) fn global(&self, id: Id) -> Option<&str> {
        if let Value::Global(name) = &self.values[id] { Some(name) } else { None }
    }

    /// The elements of a container, or of an object that is filled as one is, such as an `OrderedDict`.
    pub(super) fn items(&self, id: Id) -> Option<&[Id]> {
        match &self.values[id] {
            Value::Container(items) | Value::Object { items, .. } => Some(items),
            _ => None,
        }
    }

    /// The name of the function that would make an object, and its arguments.
    pub(super) fn call(&self, id: Id) -> Option<(&str, &[Id])> {
        let Value::Object { callee, arguments, .. } = self.values[id] else { return None };
        Some((self.global(callee)?, self.items(arguments)?))
    }

    /// All that a value holds directly, in order.
    pub(super) fn children(&self, id: Id) -> Vec<Id> {
        match &self.values[id] {
            Value::Container(items) => items.clone(),
            Value::Object { arguments, items, state, .. } => {
                [arguments].into_iter().chain(items).chain(state).copied().collect()
            }
            _ => Vec::new(),
        }
    }
}

/// These have the names that Python's `pickletools` gives them.
mod opcode {
    pub(super) const MARK: u8 = b'(';
    pub(super) const EMPTY_TUPLE: u8 = b')';
    pub(super) const STOP: u8 = b'.';
    pub(super) const BINBYTES: u8 = b'B';
    pub(super) const SHORT_BINBYTES: u8 = b'C';
    pub(super) const BINFLOAT: u8 = b'G';
    pub(super) const BININT: u8 = b'J';
    pub(super) const BININT1: u8 = b'K';
    pub(super) const BININT2: u8 = b'M';
    pub(super) const NONE: u8 = b'N';
    pub(super) const BINPERSID: u8 = b'Q';
    pub(super) const REDUCE: u8 = b'R';
    pub(super) const BINUNICODE: u8 = b'X';
    pub(super) const EMPTY_LIST: u8 = b']';
    pub(super) const APPEND: u8 = b'a';
    pub(super) const BUILD: u8 = b'b';
    pub(super) const GLOBAL: u8 = b'c';
    pub(super) const APPENDS: u8 = b'e';
    pub(super) const BINGET: u8 = b'h';
    pub(super) const LONG_BINGET: u8 = b'j';
    pub(super) const BINPUT: u8 = b'q';
    pub(super) const LONG_BINPUT: u8 = b'r';
    pub(super) const SETITEM: u8 = b's';
    pub(super) const TUPLE: u8 = b't';
    pub(super) const SETITEMS: u8 = b'u';
    pub(super) const EMPTY_DICT: u8 = b'}';
    pub(super) const PROTO: u8 = 0x80;
    pub(super) const NEWOBJ: u8 = 0x81;
    pub(super) const TUPLE1: u8 = 0x85;
    pub(super) const TUPLE3: u8 = 0x87;
    pub(super) const NEWTRUE: u8 = 0x88;
    pub(super) const NEWFALSE: u8 = 0x89;
    pub(super) const LONG1: u8 = 0x8a;
    pub(super) const SHORT_BINUNICODE: u8 = 0x8c;
    pub(super) const EMPTY_SET: u8 = 0x8f;
    pub(super) const ADDITEMS: u8 = 0x90;
    pub(super) const FROZENSET: u8 = 0x91;
    pub(super) const STACK_GLOBAL: u8 = 0x93;
    pub(super) const MEMOIZE: u8 = 0x94;
    pub(super) const FRAME: u8 = 0x95;
}

#[derive(Default)]
struct Machine<'a> {
    /// What remains to be read.
    code: &'a [u8],
    values: Vec<Value>,
    stack: Vec<Id>,
    /// The height of the stack at each `MARK` that is still open.
    marks: Vec<usize>,
    memo: HashMap<u64, Id>,
}

impl<'a> Machine<'a> {
    fn step(&mut self, opcode: u8) -> Option<()> {
        use opcode::*;
        match opcode {
            PROTO => _ = self.number(1)?,
            FRAME => _ = self.number(8)?,
            // A reference to a storage stays the tuple that describes it.
            BINPERSID => {}
            MARK => self.marks.push(self.stack.len()),
            BINPUT | LONG_BINPUT => {
                let key = self.number(if opcode == BINPUT { 1 } else { 4 })?;
                self.memo.insert(key, *self.stack.last()?);
            }
            MEMOIZE => _ = self.memo.insert(self.memo.len() as u64, *self.stack.last()?),
            BINGET | LONG_BINGET => {
                let key = self.number(if opcode == BINGET { 1 } else { 4 })?;
                self.stack.push(*self.memo.get(&key)?);
            }
            APPEND | SETITEM | APPENDS | SETITEMS | ADDITEMS => {
                let added = match opcode {
                    APPEND => self.pop(1)?,
                    SETITEM => self.pop(2)?,
                    _ => self.pop_to_mark()?,
                };
                let (Value::Container(items) | Value::Object { items, .. }) = self.top()? else {
                    return None;
                };
                items.extend(added);
            }
            BUILD => {
                let given = self.stack.pop()?;
                let Value::Object { state, .. } = self.top()? else { return None };
                *state = Some(given);
            }
            _ => {
                let value = self.new_value(opcode)?;
                self.stack.push(self.values.len());
                self.values.push(value);
            }
        }
        Some(())
    }

    fn new_value(&mut self, opcode: u8) -> Option<Value> {
        use opcode::*;
        Some(match opcode {
            NONE | NEWTRUE | NEWFALSE => Value::Other,
            BINFLOAT => self.number(8).map(|_| Value::Other)?,
            SHORT_BINBYTES => self.counted(1).map(|_| Value::Other)?,
            BINBYTES => self.counted(4).map(|_| Value::Other)?,
            BININT1 => Value::Int(self.number(1)? as i64),
            BININT2 => Value::Int(self.number(2)? as i64),
            BININT => Value::Int((self.number(4)? as i32).into()),
            LONG1 => signed(self.counted(1)?).map_or(Value::Other, Value::Int),
            SHORT_BINUNICODE => Value::Text(String::from_utf8_lossy(self.counted(1)?).into()),
            BINUNICODE => Value::Text(String::from_utf8_lossy(self.counted(4)?).into()),
            GLOBAL => Value::Global(format!("{}.{}", self.line()?, self.line()?)),
            STACK_GLOBAL => {
                let parts = self.pop(2)?;
                match [&self.values[parts[0]], &self.values[parts[1]]] {
                    // A short pickle could otherwise copy one long string many times.
                    [Value::Text(module), Value::Text(name)] if module.len() + name.len() < 1024 => {
                        Value::Global(format!("{module}.{name}"))
                    }
                    _ => return None,
                }
            }
            EMPTY_TUPLE | EMPTY_LIST | EMPTY_DICT | EMPTY_SET => Value::Container(Vec::new()),
            TUPLE1..=TUPLE3 => Value::Container(self.pop(usize::from(opcode - TUPLE1) + 1)?),
            TUPLE | FROZENSET => Value::Container(self.pop_to_mark()?),
            REDUCE | NEWOBJ => {
                let arguments = self.stack.pop()?;
                let callee = self.stack.pop()?;
                Value::Object { callee, arguments, items: Vec::new(), state: None }
            }
            _ => return None,
        })
    }

    fn top(&mut self) -> Option<&mut Value> {
        Some(&mut self.values[*self.stack.last()?])
    }

    fn pop(&mut self, count: usize) -> Option<Vec<Id>> {
        Some(self.stack.split_off(self.stack.len().checked_sub(count)?))
    }

    fn pop_to_mark(&mut self) -> Option<Vec<Id>> {
        let height = self.marks.pop()?;
        self.pop(self.stack.len().checked_sub(height)?)
    }

    /// Reads an unsigned number of `width` bytes, of which the lowest comes first.
    fn number(&mut self, width: usize) -> Option<u64> {
        Some(self.code.split_off(..width)?.iter().rev().fold(0, |value, byte| value << 8 | u64::from(*byte)))
    }

    /// Reads a count of `width` bytes, and then that many bytes.
    fn counted(&mut self, width: usize) -> Option<&'a [u8]> {
        let count = self.number(width)?;
        self.code.split_off(..usize::try_from(count).ok()?)
    }

    fn line(&mut self) -> Option<&'a str> {
        let end = self.code.iter().position(|byte| *byte == b'\n')?;
        str::from_utf8(&self.code.split_off(..=end)?[..end]).ok()
    }
}

/// The number in two's complement whose lowest byte comes first, if it fits.
fn signed(bytes: &[u8]) -> Option<i64> {
    let is_negative = bytes.last().is_some_and(|byte| *byte >= 0x80);
    let mut extended = [if is_negative { 0xff } else { 0 }; 8];
    extended.get_mut(..bytes.len())?.copy_from_slice(bytes);
    Some(i64::from_le_bytes(extended))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `OrderedDict(a=(1, 300, -2**40))` in protocols 2 and 4.
    const SAVED: [&[u8]; 2] = [
        b"\x80\x02ccollections\nOrderedDict\nq\x00)Rq\x01X\x01\x00\x00\x00aq\x02K\x01M,\x01\
          \x8a\x06\x00\x00\x00\x00\x00\xff\x87q\x03s.",
        b"\x80\x04\x956\x00\x00\x00\x00\x00\x00\x00\x8c\x0bcollections\x94\x8c\x0bOrderedDict\x94\x93\x94)R\x94\
          \x8c\x01a\x94K\x01M,\x01\x8a\x06\x00\x00\x00\x00\x00\xff\x87\x94s.",
    ];

    #[test]
    fn each_protocol_gives_the_same_values() {
        for code in SAVED {
            let pickle = Pickle::parse(code).unwrap();
            assert_eq!(pickle.call(pickle.root), Some(("collections.OrderedDict", &[][..])));
            let &[key, value] = pickle.items(pickle.root).unwrap() else { panic!("it has one entry") };
            assert_eq!(pickle.text(key), Some("a"));
            assert_eq!(pickle.ints(value), Some(vec![1, 300, -(1 << 40)]));
        }
    }

    #[test]
    fn a_pickle_that_is_cut_short_is_not_read() {
        for code in SAVED {
            assert!((0..code.len()).all(|length| Pickle::parse(&code[..length]).is_none()));
        }
    }
}
