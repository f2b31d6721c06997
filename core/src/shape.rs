//! The shapes that an input may have, and their text form.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use tch2trt_network::DType;
use tch2trt_network::options::{Given, Reading, parsed, whole};

use crate::{Error, Result};

/// The sizes that one axis may have. A number or an inclusive range converts into this.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Axis {
    pub(crate) min: i64,
    pub(crate) opt: Option<i64>,
    pub(crate) max: i64,
}

impl Axis {
    /// From `min` to `max`, tuned for `opt`. A plain range is tuned for the sample's size, or else for `max`.
    pub fn tuned(min: i64, opt: i64, max: i64) -> Self {
        Self { min, opt: Some(opt), max }
    }

    fn of_sizes(sizes: &[i64]) -> Option<Self> {
        match *sizes {
            [size] => Some(size.into()),
            [min, max] => Some((min..=max).into()),
            [min, opt, max] => Some(Self::tuned(min, opt, max)),
            _ => None,
        }
    }

    /// The least size, the one that it is tuned for if that was given, and the greatest.
    #[doc(hidden)]
    pub fn sizes(self) -> (i64, Option<i64>, i64) {
        (self.min, self.opt, self.max)
    }
}

impl From<i64> for Axis {
    fn from(size: i64) -> Self {
        (size..=size).into()
    }
}

impl From<RangeInclusive<i64>> for Axis {
    fn from(range: RangeInclusive<i64>) -> Self {
        Self { min: *range.start(), opt: None, max: *range.end() }
    }
}

/// The shapes that one input may have.
///
/// Its text form is `[NAME=]DIMS[:DTYPE]`, as in `1x3x224x224`, `0=1..8x2..128:i64` or
/// `images.0=3x256..512..800x640`. Commas, spaces and brackets work too, and empty `DIMS` mean rank 0.
/// Shapes without a name go to the inputs in order.
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
#[non_exhaustive]
pub struct Shape {
    /// The input that it is for.
    pub name: Option<String>,
    /// The sizes of each axis.
    pub axes: Vec<Axis>,
    /// The type of a generated sample.
    pub dtype: Option<DType>,
}

impl Shape {
    /// A shape for the next input in order.
    pub fn new(axes: impl IntoIterator<Item = impl Into<Axis>>) -> Self {
        Self { name: None, axes: axes.into_iter().map(Into::into).collect(), dtype: None }
    }

    /// Says which input it is for, by the name that its sample would have.
    pub fn of(mut self, input: impl Into<String>) -> Self {
        self.name = Some(input.into());
        self
    }

    /// The type of a generated sample. The default is that of the model's weights.
    pub fn dtype(mut self, dtype: DType) -> Self {
        self.dtype = Some(dtype);
        self
    }

    /// Reads the shapes of several inputs: texts joined by semicolons, a dict by name, or a list in which `None` skips one.
    pub(crate) fn read_all(given: &Given) -> Reading<Vec<Self>> {
        let named = |name: String, shape: &Given| Ok(Self::read(shape)?.of(name));
        let is_skipped = |shape: &Given| matches!(shape, Given::None);
        match given {
            Given::Dict(entries) => entries.iter().map(|(name, shape)| named(name.clone(), shape)).collect(),
            Given::List(shapes) if shapes.iter().any(is_skipped) => {
                let present = shapes.iter().enumerate().filter(|(_, shape)| !is_skipped(shape));
                present.map(|(position, shape)| named(position.to_string(), shape)).collect()
            }
            Given::List(shapes) => shapes.iter().map(Self::read).collect(),
            text => text.text()?.split(';').map(|shape| Self::read(&Given::Text(shape.into()))).collect(),
        }
    }

    /// Reads the text form, or a list with a size, `(min, max)` or `(min, opt, max)` for each axis.
    fn read(given: &Given) -> Reading<Self> {
        let Given::List(axes) = given else { return parsed(given) };
        let axis = |axis: &Given| {
            let sizes = axis.items().iter().map(whole::<_, 0, { i64::MAX }>).collect::<Reading<Vec<_>>>()?;
            Axis::of_sizes(&sizes).ok_or("an axis is a size, (min, max) or (min, opt, max)".to_owned())
        };
        let shape = Self::new(axes.iter().map(axis).collect::<Reading<Vec<_>>>()?);
        shape.validate().map(|()| shape).map_err(|error| error.to_string())
    }

    /// The sizes for a sample that is made from the shape.
    #[doc(hidden)]
    pub fn sample_sizes(&self) -> Vec<i64> {
        self.axes.iter().map(|axis| axis.opt.unwrap_or(axis.max)).collect()
    }

    /// `shapes`, tuned for small sizes wherever they leave that open, or `None` if their largest are cheap to run.
    #[doc(hidden)]
    pub fn for_small_samples(shapes: &[Self]) -> Option<Vec<Self>> {
        /// The most elements of a cheap sample. One of rank 2 or less may be tokens, each of which is a whole row.
        const CHEAP: [i64; 2] = [1 << 10, 1 << 18];
        /// A small sample has at least this size on its first axis, and on the others.
        const SMALL: [i64; 2] = [2, 16];
        let is_cheap = |shape: &Self| {
            shape.sample_sizes().into_iter().fold(1, i64::saturating_mul)
                <= CHEAP[usize::from(shape.axes.len() > 2)]
        };
        let small = |(index, axis): (usize, &Axis)| {
            // A model that needs multiples of some number has a minimum that is one.
            let step = axis.min.max(1);
            let size = (SMALL[index.min(1)] + step - 1) / step * step;
            Axis::tuned(axis.min, axis.opt.unwrap_or(size.min(axis.max)), axis.max)
        };
        let shrunk =
            |shape: &Self| Self { axes: shape.axes.iter().enumerate().map(small).collect(), ..shape.clone() };
        let shrunk: Vec<_> = shapes.iter().map(shrunk).collect();
        let is_smaller =
            shrunk.iter().zip(shapes).any(|(small, own)| small.sample_sizes() != own.sample_sizes());
        (is_smaller && !shapes.iter().all(is_cheap)).then_some(shrunk)
    }

    /// The same, tuned for its largest sizes wherever it leaves that open.
    pub(crate) fn tuned_for_largest(&self) -> Self {
        let tuned = |axis: &Axis| Axis::tuned(axis.min, axis.opt.unwrap_or(axis.max), axis.max);
        Self { axes: self.axes.iter().map(tuned).collect(), ..self.clone() }
    }

    pub(crate) fn validate(&self) -> Result<()> {
        let ordered =
            |axis: &Axis| [0, axis.min, axis.opt.unwrap_or(axis.min), axis.max, i32::MAX.into()].is_sorted();
        if self.axes.iter().all(ordered) {
            return Ok(());
        }
        let backwards = self.axes.iter().find(|axis| axis.min > axis.max);
        if let Some(Axis { min, max, .. }) = backwards {
            return Err(Error::Inputs(format!(
                "in the shape `{self}`, the range {min}..{max} is backwards; write {max}..{min}"
            )));
        }
        Err(Error::Inputs(format!("in the shape `{self}`, each axis needs 0 <= min <= opt <= max < 2^31")))
    }
}

impl FromStr for Shape {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, rest) =
            text.rsplit_once('=').map_or((None, text), |(name, rest)| (Some(name.trim()), rest));
        let (dims, dtype) =
            rest.split_once(':').map_or((rest, None), |(dims, dtype)| (dims, Some(dtype.trim())));
        let is_word = |text: &str| text.starts_with(|c: char| c.is_alphabetic() || c == '_');
        // As `trtexec` takes one.
        if let (None, Some(shape)) =
            (name, dtype.filter(|shape| shape.starts_with(|c: char| c.is_ascii_digit())))
            && is_word(dims)
        {
            return Err(Error::Inputs(format!(
                "a name takes `=`, and `:` is for the type; write `{dims}={shape}`"
            )));
        }
        let axis = |axis: &str| {
            let sizes = axis.split("..").map(|size| size.trim().parse().ok().filter(|size| *size >= 0));
            sizes.collect::<Option<Vec<_>>>().and_then(|sizes| Axis::of_sizes(&sizes)).ok_or_else(|| {
                Error::Inputs(format!(
                    "`{axis}` is not a size, `min..max` or `min..opt..max`; a shape reads like 1..8x3x224x224"
                ))
            })
        };
        // As Python prints one: `torch.Size([1, 3])` or `(3,)`.
        let dims = dims
            .trim()
            .trim_start_matches("torch.Size")
            .trim_matches(['[', ']', '(', ')', ' '])
            .trim_end_matches(',');
        let marks = ['x', 'X', '×', '*', ','];
        let only_spaces = !dims.contains(marks) && !dims.contains(" ..") && !dims.contains(".. ");
        let axes = dims
            .split(|c: char| marks.contains(&c) || (only_spaces && c.is_whitespace()))
            .filter(|axis| !(only_spaces && axis.is_empty()))
            .map(axis)
            .collect::<Result<_>>()?;
        let dtype = dtype
            .map(str::parse)
            .transpose()
            .map_err(|error: tch2trt_network::Error| Error::Inputs(error.to_string()))?;
        let shape = Self { name: name.map(str::to_owned), axes, dtype };
        shape.validate().map(|()| shape)
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let axis = |axis: &Axis| match *axis {
            Axis { min, opt: Some(opt), max } => format!("{min}..{opt}..{max}"),
            Axis { min, max, .. } if min == max => min.to_string(),
            Axis { min, max, .. } => format!("{min}..{max}"),
        };
        let name = self.name.as_ref().map(|name| format!("{name}=")).unwrap_or_default();
        let dtype = self.dtype.map(|dtype| format!(":{dtype}")).unwrap_or_default();
        write!(f, "{name}{}{dtype}", self.axes.iter().map(axis).collect::<Vec<_>>().join("x"))
    }
}
