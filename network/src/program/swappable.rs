//! Weights that are inputs of the plan, so that they can be replaced with no build.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::state::{from_base64, to_base64};
use super::{Error, Result, Size, TensorSpec};
use crate::{DType, Weights};

/// A parameter of the model that is an input of the plan. A runtime holds it, and a caller does not pass it.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, derive_more::Debug)]
#[debug("Swappable({name}: {dtype}{shape:?})")]
#[non_exhaustive]
pub struct Swappable {
    /// The parameter's path in the model, such as `query.lora_A.weight`.
    pub name: String,
    /// The input's name.
    pub input: String,
    /// Its type, which is the model's.
    pub dtype: DType,
    /// Its shape.
    pub shape: Vec<i64>,
    #[serde(serialize_with = "to_base64", deserialize_with = "from_base64")]
    value: Arc<[u8]>,
}

impl Swappable {
    /// It holds a copy of `value`.
    #[doc(hidden)]
    pub fn new(name: &str, input: &str, value: &Weights) -> Self {
        let shape = value.shape().to_vec();
        Self {
            name: name.into(),
            input: input.into(),
            dtype: value.dtype(),
            shape,
            value: value.bytes().into(),
        }
    }

    /// The value that a runtime starts with.
    pub fn value(&self) -> Result<Weights> {
        Weights::new(self.dtype, &self.shape, self.value.clone())
            .map_err(|error| Error::Runtime(format!("the weight `{}` is damaged: {error}", self.name)))
    }

    /// The position among `all` of each of `values`. It fails unless every one has the name, type and shape of a weight.
    pub fn positions(all: &[Self], values: &[(&str, Weights)]) -> Result<Vec<usize>> {
        let position = |(name, value): &(&str, Weights)| {
            let Some(position) = all.iter().position(|weight| weight.name == *name) else {
                let hint = all.first().map_or("convert the model with --swappable".into(), |first| {
                    format!("the names are like `{}`", first.name)
                });
                return Err(Error::Inputs(format!("the engine has no swappable weight `{name}`; {hint}")));
            };
            let Self { dtype, shape, .. } = &all[position];
            if value.dtype() != *dtype || value.shape() != shape {
                return Err(Error::Inputs(format!(
                    "the weight `{name}` is {value:?}, and must be {dtype}{shape:?}"
                )));
            }
            Ok(position)
        };
        values.iter().map(position).collect()
    }

    /// Gives those of `all` that are named a copy of their new values. Nothing changes unless every one fits.
    pub fn replace(all: &mut [Self], values: &[(&str, Weights)]) -> Result<()> {
        for (position, (_, value)) in Self::positions(all, values)?.into_iter().zip(values) {
            all[position].value = value.bytes().into();
        }
        Ok(())
    }

    pub(super) fn agrees_with(&self, inputs: &[TensorSpec]) -> bool {
        let shape = self.shape.iter().copied().map(Size::Fixed).collect();
        self.value().is_ok()
            && inputs.contains(&TensorSpec { name: self.input.clone(), dtype: self.dtype, shape })
    }
}
