//! An operator's arguments, read by their names in its schema.

use std::cell::Cell;
use std::fmt;

use super::Operand;
use super::complex::Complex;
use crate::{DType, Dim, Error, Result, Scalar, Tensor, unsupported};

/// These say where and how a result is stored, never what it holds.
const PLACEMENT: [&str; 5] = ["device", "pin_memory", "non_blocking", "memory_format", "requires_grad"];

/// The value of one argument.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Arg {
    None,
    Bool(bool),
    Int(Dim),
    Float(f64),
    /// A number held in a tensor of rank 0: it is known only at run time, or a trace stored it so.
    Number(Tensor),
    Str(String),
    Tensor(Tensor),
    List(Vec<Arg>),
    /// A complex tensor, or a complex number as one of rank 0.
    Complex(Complex),
    /// Something that no layer can use, such as a device. The text describes it.
    Other(String),
}

impl fmt::Display for Arg {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => f.write_str("None"),
            Self::Bool(value) => f.write_str(if *value { "True" } else { "False" }),
            Self::Int(value) => write!(f, "{value}"),
            Self::Float(value) => write!(f, "{value:?}"),
            Self::Number(tensor) => match tensor.scalar() {
                Some(value) => write!(f, "{}", value.to_f64()),
                None => f.write_str("a number known only at run time"),
            },
            Self::Str(text) => write!(f, "{text:?}"),
            Self::Tensor(tensor) => write!(f, "{}", tensor.ty()),
            Self::Complex(complex) => write!(f, "complex, with parts of {}", complex.real.ty()),
            Self::List(items) => {
                write!(f, "[{}]", items.iter().map(Arg::to_string).collect::<Vec<_>>().join(", "))
            }
            Self::Other(text) => f.write_str(text),
        }
    }
}

#[derive(Debug, Clone)]
struct Entry {
    name: String,
    value: Arg,
    accounted_for: Cell<bool>,
}

/// The arguments of one call, by name or by position (`"0"`). A function or a method also has the attributes of its
/// objects and the items of its dicts, as `self.eps` or `features.pool`.
///
/// An argument that differs from its default and that the converter never reads makes the operator
/// unsupported, so a mode cannot be dropped silently. So does reading a run-time value as a constant.
#[derive(Debug, Clone)]
pub struct Args {
    op: String,
    entries: Vec<Entry>,
}

impl Args {
    /// A call of `op`, with no arguments yet.
    #[doc(hidden)]
    pub fn new(op: impl Into<String>) -> Self {
        Self { op: op.into(), entries: Vec::new() }
    }

    /// Adds an argument. `is_default` says that it has the schema's default value.
    #[doc(hidden)]
    pub fn push(&mut self, name: &str, value: Arg, is_default: bool) {
        let strided = name == "layout" && value == Arg::Int(0.into());
        let harmless = is_default || value == Arg::None || strided || PLACEMENT.contains(&name);
        self.entries.push(Entry { name: name.to_owned(), value, accounted_for: harmless.into() });
    }

    /// The operator's name, without its overload. An in-place operator goes by its functional name.
    pub fn op(&self) -> &str {
        &self.op
    }

    /// Whether this overload has the argument, and it is not `None`. This does not count as reading it.
    pub fn has(&self, name: &str) -> bool {
        self.entry(name).is_some_and(|entry| entry.value != Arg::None)
    }

    /// Declares that these arguments, if present, cannot change the result.
    pub fn ignore(&self, names: &[&str]) {
        self.entries
            .iter()
            .filter(|entry| names.contains(&&*entry.name))
            .for_each(|e| e.accounted_for.set(true));
    }

    /// The argument as it is.
    pub fn get(&self, name: &str) -> Result<&Arg> {
        let Some(entry) = self.entry(name) else {
            let names: Vec<_> = self.entries.iter().map(|entry| &*entry.name).collect();
            unsupported!("its converter wants `{name}`, and this overload takes ({})", names.join(", "));
        };
        entry.accounted_for.set(true);
        Ok(&entry.value)
    }

    /// Reads an argument that may be `None`, or missing from this overload: `args.optional("bias", Args::tensor)`.
    pub fn optional<'a, T>(&'a self, name: &str, read: fn(&'a Self, &str) -> Result<T>) -> Result<Option<T>> {
        self.has(name).then(|| read(self, name)).transpose()
    }

    /// A tensor.
    pub fn tensor(&self, name: &str) -> Result<&Tensor> {
        self.read(name, "a tensor", tensor)
    }

    /// A complex tensor or number.
    pub fn complex(&self, name: &str) -> Result<&Complex> {
        self.read(name, "complex", |arg| if let Arg::Complex(complex) = arg { Some(complex) } else { None })
    }

    /// A list of tensors.
    pub fn tensors(&self, name: &str) -> Result<Vec<&Tensor>> {
        self.list(name, "tensors", tensor)
    }

    /// A list of tensors and `None`s, as indexing takes.
    pub fn optional_tensors(&self, name: &str) -> Result<Vec<Option<&Tensor>>> {
        self.list(name, "tensors", |arg| if *arg == Arg::None { Some(None) } else { tensor(arg).map(Some) })
    }

    /// A tensor or a number, whichever this overload takes.
    pub fn operand(&self, name: &str) -> Result<Operand> {
        self.read(name, "a tensor or a number", |arg| match arg {
            Arg::Tensor(tensor) => Some(tensor.into()),
            Arg::Int(dim) => Some(dim.into()),
            Arg::Number(tensor) => Some(Operand::Number(tensor.clone())),
            other => scalar(other).map(Operand::Scalar),
        })
    }

    /// An integer that may depend on the inputs' sizes.
    pub fn dim(&self, name: &str) -> Result<Dim> {
        self.read(name, "an integer", dim)
    }

    /// A list of integers that may depend on the inputs' sizes. A single one makes a list of one.
    pub fn dims(&self, name: &str) -> Result<Vec<Dim>> {
        self.list(name, "integers", dim)
    }

    /// A constant integer.
    pub fn int(&self, name: &str) -> Result<i64> {
        self.read(name, "a constant integer", |arg| dim(arg)?.constant())
    }

    /// A list of constant integers. A single one makes a list of one.
    pub fn ints(&self, name: &str) -> Result<Vec<i64>> {
        self.list(name, "constant integers", |arg| dim(arg)?.constant())
    }

    /// A constant integer for each of `axes` axes. A single one counts for them all.
    pub fn ints_per_axis(&self, name: &str, axes: usize) -> Result<Vec<i64>> {
        match self.ints(name)?[..] {
            [value] => Ok(vec![value; axes]),
            ref values if values.len() == axes => Ok(values.to_vec()),
            ref values => Err(Error::Invalid(format!("`{name}` is {values:?}, for {axes} axes"))),
        }
    }

    /// A constant number, as a float.
    pub fn float(&self, name: &str) -> Result<f64> {
        self.read(name, "a constant number", |arg| scalar(arg).map(Scalar::to_f64))
    }

    /// A list of constant numbers, as floats.
    pub fn floats(&self, name: &str) -> Result<Vec<f64>> {
        self.list(name, "constant numbers", |arg| scalar(arg).map(Scalar::to_f64))
    }

    /// A constant bool.
    pub fn bool(&self, name: &str) -> Result<bool> {
        self.read(name, "a constant bool", |arg| scalar(arg).map(|value| value.to_f64() != 0.0))
    }

    /// A string.
    pub fn str(&self, name: &str) -> Result<&str> {
        self.read(name, "a string", |arg| if let Arg::Str(text) = arg { Some(&**text) } else { None })
    }

    /// An element type.
    pub fn dtype(&self, name: &str) -> Result<DType> {
        self.read(name, "a type that TensorRT has", |arg| DType::from_torch(dim(arg)?.constant()?))
    }

    /// An axis of `x`, where a negative value counts from the end.
    pub fn axis(&self, name: &str, x: &Tensor) -> Result<usize> {
        x.axis(self.int(name)?)
    }

    /// Axes of `x`, in the order given. `None`, an empty list or no such argument means all of them.
    pub fn axes(&self, name: &str, x: &Tensor) -> Result<Vec<usize>> {
        match self.optional(name, Self::ints)? {
            Some(dims) if !dims.is_empty() && x.rank() > 0 => {
                dims.into_iter().map(|dim| x.axis(dim)).collect()
            }
            _ => Ok((0..x.rank()).collect()),
        }
    }

    fn entry(&self, name: &str) -> Option<&Entry> {
        self.entries
            .iter()
            .find(|entry| entry.name == name)
            .or_else(|| self.entries.get(name.parse::<usize>().ok()?))
    }

    pub(super) fn check_all_read(&self) -> Result<()> {
        match self.entries.iter().find(|entry| !entry.accounted_for.get()) {
            Some(entry) => unsupported!("`{}` = {} is not handled", entry.name, entry.value),
            None => Ok(()),
        }
    }

    fn read<'a, T>(&'a self, name: &str, wanted: &str, convert: impl Fn(&'a Arg) -> Option<T>) -> Result<T> {
        let arg = self.get(name)?;
        convert(arg).ok_or_else(|| Error::Unsupported(format!("`{name}` must be {wanted}, and is {arg}")))
    }

    fn list<'a, T>(
        &'a self,
        name: &str,
        wanted: &str,
        convert: impl Fn(&'a Arg) -> Option<T>,
    ) -> Result<Vec<T>> {
        self.read(name, &format!("a list of {wanted}"), |arg| match arg {
            Arg::List(items) => items.iter().map(&convert).collect(),
            single => Some(vec![convert(single)?]),
        })
    }
}

fn tensor(arg: &Arg) -> Option<&Tensor> {
    if let Arg::Tensor(tensor) | Arg::Number(tensor) = arg { Some(tensor) } else { None }
}

fn dim(arg: &Arg) -> Option<Dim> {
    match (arg, scalar(arg)) {
        (Arg::Int(dim), _) => Some(dim.clone()),
        (_, Some(Scalar::Int(value))) => Some(value.into()),
        _ => None,
    }
}

fn scalar(arg: &Arg) -> Option<Scalar> {
    match arg {
        Arg::Bool(value) => Some((*value).into()),
        Arg::Int(dim) => dim.constant().map(Scalar::Int),
        Arg::Float(value) => Some((*value).into()),
        Arg::Tensor(tensor) | Arg::Number(tensor) => tensor.scalar(),
        _ => None,
    }
}
