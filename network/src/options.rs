//! Options that are defined once, for the command, Rust and Python.
//!
//! An option is a documented field of a struct that derives [`Options`]. The command makes a flag of each
//! [`Definition`], the Python package a keyword, and the `tch2trt` crate a method of its builder.

use std::ffi::OsString;
use std::fmt::Display;
use std::path::PathBuf;
use std::str::FromStr;

pub use tch2trt_macros::Options;

/// A struct of options.
pub trait Table {
    /// One for each field that users can set.
    const DEFINITIONS: &[Definition];

    /// Sets an option, or says what is wrong with the value. It does nothing if it has no such option.
    fn set(&mut self, keyword: &str, given: &Given) -> Reading<()>;
}

/// What users are told of an option.
#[derive(Debug, Clone, Copy)]
pub struct Definition {
    /// Its name in Python.
    pub keyword: &'static str,
    /// Its name in the command, without the dashes.
    pub flag: &'static str,
    /// What the command's help calls its value.
    pub value: &'static str,
    /// A summary, and any details after an empty line.
    pub doc: &'static str,
    /// What it is about.
    pub group: Group,
    /// How the command takes it.
    pub arity: Arity,
    /// The keyword of an option without which the command takes it for a mistake.
    pub requires: Option<&'static str>,
    /// The keyword of one with which it does.
    pub excludes: Option<&'static str>,
}

/// What an option is about. That decides which subcommands have it, and its heading in their help.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Group {
    Inputs,
    Network,
    Precision,
    Quantization,
    Verification,
    Building,
    Standard,
    Running,
}

/// How the command takes an option.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Arity {
    /// The flag alone, which gives the option this value.
    Switch(bool),
    /// The flag once, with a value.
    One,
    /// The flag once for each value.
    Repeated,
    /// The same, or values between commas.
    List,
}

/// A value as a user gave it.
#[derive(Debug, Clone)]
#[allow(missing_docs)]
pub enum Given {
    None,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(OsString),
    List(Vec<Given>),
    Dict(Vec<(String, Given)>),
}

/// A value, or what was expected in its place.
pub type Reading<T> = Result<T, String>;

impl Given {
    /// The items of a list, or else this one value.
    pub fn items(&self) -> &[Self] {
        if let Self::List(items) = self { items } else { std::slice::from_ref(self) }
    }

    /// A number is taken for a name too, as in the version `10.3`.
    pub fn text(&self) -> Reading<String> {
        match self {
            Self::Text(text) => text.to_str().map(str::to_owned).ok_or("it is not UTF-8".into()),
            Self::Int(number) => Ok(number.to_string()),
            Self::Float(number) => Ok(number.to_string()),
            _ => Err("expected a string".into()),
        }
    }
}

/// Reads anything that has a text form.
pub fn parsed<T: FromStr<Err: Display>>(given: &Given) -> Reading<T> {
    given.text()?.parse().map_err(|error: T::Err| error.to_string())
}

/// Reads `True` or `False`.
pub fn switch(given: &Given) -> Reading<bool> {
    match *given {
        Given::Bool(value) => Ok(value),
        Given::Int(value @ (0 | 1)) => Ok(value == 1),
        _ => Err("expected True or False".into()),
    }
}

/// Reads a file's name, in whatever encoding.
pub fn path(given: &Given) -> Reading<PathBuf> {
    if let Given::Text(name) = given { Ok(name.into()) } else { Err("expected a path".into()) }
}

/// Reads a whole number from `LEAST` to `MOST`.
pub fn whole<T: TryFrom<i64>, const LEAST: i64, const MOST: i64>(given: &Given) -> Reading<T> {
    let number = if let Given::Int(number) = given { Some(*number) } else { parsed(given).ok() };
    let within = number.filter(|number| (LEAST..=MOST).contains(number));
    within
        .and_then(|number| number.try_into().ok())
        .ok_or(format!("expected a whole number from {LEAST} to {MOST}"))
}

/// Reads `0.001` or `0.1%`.
pub fn share(given: &Given) -> Reading<f64> {
    let share = match given {
        Given::Float(share) => Some(*share),
        Given::Int(share) => Some(*share as f64),
        _ => match given.text()?.strip_suffix('%') {
            Some(percent) => percent.parse().map(|percent: f64| percent / 100.0).ok(),
            None => parsed(given).ok(),
        },
    };
    share
        .filter(|share| share.is_finite() && *share >= 0.0)
        .ok_or("expected a number such as 0.001, or 0.1%".into())
}

/// Reads `1048576`, `512M` or `2GiB`.
pub fn bytes(given: &Given) -> Reading<usize> {
    if let Given::Int(_) = given {
        return whole::<_, 0, { i64::MAX }>(given);
    }
    let text = given.text()?;
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let unit = unit.trim().to_uppercase();
    let power = ["", "K", "M", "G"]
        .iter()
        .position(|known| *known == unit.trim_end_matches('B').trim_end_matches('I'));
    let size = number
        .parse::<usize>()
        .ok()
        .zip(power)
        .and_then(|(number, power)| number.checked_mul(1 << (10 * power)));
    size.ok_or("expected a size such as 1048576, 512M or 2G".into())
}
