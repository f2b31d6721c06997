//! The types and shapes of inputs and outputs, and the checks of a call's tensors against them.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::{Error, Noise, Profile, Result};
use crate::{DType, Dim, Point, Port, Weights};

/// One input or output tensor. It prints as its type and shape, as in `f32[1..8, 3, 224, 224]`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, derive_more::Display)]
#[allow(missing_docs)]
#[display("{dtype}[{}]", shape.iter().map(Size::to_string).collect::<Vec<_>>().join(", "))]
pub struct TensorSpec {
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<Size>,
}

impl TensorSpec {
    /// One for each port.
    pub fn all(ports: &[Port]) -> Vec<Self> {
        ports.iter().map(Self::from).collect()
    }
}

impl From<&Port> for TensorSpec {
    fn from(port: &Port) -> Self {
        let size = |dim: &Dim| match (dim.constant(), dim.bounds()) {
            (Some(size), _) => Size::Fixed(size),
            (None, (min, max)) => {
                Size::Dynamic { expr: dim.to_string(), min: min.max(0), opt: dim.at(Point::Opt), max }
            }
        };
        let shape = port.tensor.shape().iter().map(size).collect();
        Self { name: port.name.clone(), dtype: port.tensor.dtype(), shape }
    }
}

/// The size of one axis.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, derive_more::Display)]
#[serde(untagged)]
pub enum Size {
    /// Always this.
    Fixed(i64),
    /// It depends on the inputs.
    #[display("{min}..{max}")]
    Dynamic {
        /// How, as in `x.size(0)`. Axes with the same text have the same size.
        expr: String,
        /// A lower bound; for an input, the smallest size that the engine takes.
        min: i64,
        /// The size that TensorRT tuned for.
        opt: i64,
        /// An upper bound; for an input, the largest size that the engine takes.
        max: i64,
    },
}

impl Size {
    /// The minimum, the optimum and the maximum of an input's size in `profile`.
    pub fn range_in(&self, profile: &Profile) -> [i64; 3] {
        match self {
            Self::Fixed(size) => [*size; 3],
            Self::Dynamic { expr, min, opt, max } => profile.get(expr).unwrap_or([*min, *opt, *max]),
        }
    }
}

/// A tensor's type and shape in one run.
#[derive(Debug, Clone, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Description {
    pub dtype: DType,
    pub shape: Vec<i64>,
}

impl Description {
    /// A tensor of this type and shape.
    pub fn new(dtype: DType, shape: &[i64]) -> Self {
        Self { dtype, shape: shape.to_vec() }
    }

    /// The number of elements.
    pub fn count(&self) -> usize {
        self.shape.iter().fold(1, |count, &size| count.saturating_mul(size.max(0) as usize))
    }

    /// The number of bytes.
    pub fn bytes(&self) -> usize {
        self.count().saturating_mul(self.dtype.size())
    }
}

impl From<&Weights> for Description {
    fn from(weights: &Weights) -> Self {
        Self::new(weights.dtype(), weights.shape())
    }
}

/// Checks named tensors against an engine's inputs, and returns the position in `given` of each input.
pub fn check_inputs(inputs: &[TensorSpec], given: &[(&str, Description)]) -> Result<Vec<usize>> {
    for (index, (name, _)) in given.iter().enumerate() {
        if inputs.iter().all(|input| input.name != *name) {
            let names: Vec<_> = inputs.iter().map(|input| format!("`{}`", input.name)).collect();
            return Err(Error::Inputs(format!(
                "`{name}` matches none of the engine's inputs, which are {}",
                names.join(", ")
            )));
        } else if given[..index].iter().any(|(earlier, _)| earlier == name) {
            return Err(Error::Inputs(format!("`{name}` is given twice")));
        }
    }
    let mut symbols = HashMap::new();
    let position = |input: &TensorSpec| {
        let name = &input.name;
        let position = given.iter().position(|(given, _)| given == name);
        let position = position.ok_or_else(|| Error::Inputs(format!("the input `{name}` is missing")))?;
        let Description { dtype, shape } = &given[position].1;
        let within = input.shape.iter().zip(shape).all(|(wanted, size)| match wanted {
            Size::Fixed(fixed) => fixed == size,
            Size::Dynamic { min, max, .. } => (min..=max).contains(&size),
        });
        if *dtype != input.dtype || shape.len() != input.shape.len() || !within {
            return Err(Error::Inputs(format!("`{name}` is {dtype}{shape:?}, and must be {input}")));
        }
        for (axis, (wanted, size)) in input.shape.iter().zip(shape).enumerate() {
            if let Size::Dynamic { expr, .. } = wanted
                && let Some(earlier) = symbols.insert(expr.clone(), size).filter(|earlier| *earlier != size)
            {
                return Err(Error::Inputs(format!(
                    "{name}.size({axis}) is {size}, and must equal {expr}, which is {earlier}"
                )));
            }
        }
        Ok(position)
    };
    inputs.iter().map(position).collect()
}

/// Each of `noise` that is not among `given`, with the type and the shape that it must have beside them.
pub fn missing_noise<'a>(
    noise: &'a [Noise],
    inputs: &[TensorSpec],
    given: &[(&str, Description)],
) -> Vec<(&'a Noise, Description)> {
    let given_as = |name: &str| given.iter().find(|(own, _)| *own == name).map(|(_, tensor)| tensor);
    let size_of = |wanted: &Size| match wanted {
        Size::Fixed(size) => *size,
        // A size that is missing or out of range is for `check_inputs` to report.
        Size::Dynamic { min, max, .. } => {
            let mut sizes = inputs
                .iter()
                .filter_map(|input| Some(input.shape.iter().zip(&given_as(&input.name)?.shape)))
                .flatten();
            sizes.find(|(own, _)| *own == wanted).map_or(*min, |(_, size)| *size.clamp(min, max))
        }
    };
    let describe = |noise: &'a Noise| {
        let input = inputs.iter().find(|input| input.name == noise.input)?;
        Some((noise, Description::new(input.dtype, &input.shape.iter().map(size_of).collect::<Vec<_>>())))
    };
    noise.iter().filter(|noise| given_as(&noise.input).is_none()).filter_map(describe).collect()
}

/// An input's name, with its minimum, optimum and maximum shape.
pub type InputRange<'a> = (&'a str, [Vec<i64>; 3]);

/// For each of `profiles`, the range of each dynamic input. With none given, there is one profile of the whole ranges, unless
/// every size is fixed.
pub fn profile_shapes<'a>(inputs: &'a [TensorSpec], profiles: &[Profile]) -> Vec<Vec<InputRange<'a>>> {
    let is_dynamic = |spec: &&TensorSpec| spec.shape.iter().any(|size| matches!(size, Size::Dynamic { .. }));
    let shapes_in = |profile: &Profile| -> Vec<_> {
        let shapes = |spec: &TensorSpec| {
            [0, 1, 2].map(|at| spec.shape.iter().map(|size| size.range_in(profile)[at]).collect())
        };
        inputs.iter().filter(is_dynamic).map(|spec| (&*spec.name, shapes(spec))).collect()
    };
    let whole = [Profile::default()];
    let profiles = if profiles.is_empty() { &whole } else { profiles };
    profiles.iter().map(shapes_in).filter(|shapes| !shapes.is_empty()).collect()
}

/// The index of the first of `profiles` that takes these tensors, after the checks of [`check_inputs`].
pub fn choose_profile(
    profiles: &[Profile],
    inputs: &[TensorSpec],
    given: &[(&str, Description)],
) -> Result<usize> {
    let shapes: Vec<_> = check_inputs(inputs, given)?.into_iter().map(|at| &given[at].1.shape).collect();
    let takes = |profile: &Profile| {
        let mut sizes = inputs.iter().zip(&shapes).flat_map(|(input, shape)| input.shape.iter().zip(*shape));
        sizes.all(|(wanted, size)| match wanted {
            Size::Dynamic { expr, .. } => {
                profile.get(expr).is_none_or(|[min, _, max]| (min..=max).contains(size))
            }
            Size::Fixed(_) => true,
        })
    };
    if profiles.is_empty() {
        return Ok(0);
    }
    profiles.iter().position(takes).ok_or_else(|| {
        Error::Inputs(format!("none of the engine's {} profiles takes the shapes {shapes:?}", profiles.len()))
    })
}
