//! What an engine carries from one run to the next.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Error, Result, Size, TensorSpec};
use crate::{DType, Dim, Network, Weights};

/// An input that each run takes from an output of the run before it. A runtime keeps it, and a caller does not pass it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct State {
    /// Where the model keeps it, such as `encoder.history`.
    pub name: String,
    /// The input's name.
    pub input: String,
    /// The output's name.
    pub output: String,
    /// The type of both.
    pub dtype: DType,
    /// The shape of both.
    pub shape: Vec<i64>,
    /// Whether the two must have one address.
    pub in_place: bool,
    /// The bytes of the first value, or those of one element if all are equal.
    #[serde(serialize_with = "to_base64", deserialize_with = "from_base64")]
    first: Vec<u8>,
}

impl State {
    /// One of the states of `network`, starting at zero.
    #[doc(hidden)]
    pub fn of(network: &Network, state: &crate::State) -> Option<Self> {
        let [input, _] = network.ends_of(state)?;
        Some(Self {
            name: state.name.clone(),
            input: state.input.clone(),
            output: state.output.clone(),
            dtype: input.dtype(),
            shape: Dim::constants(input.shape())?,
            in_place: network.update_in_place(state).is_some(),
            first: vec![0; input.dtype().size()],
        })
    }

    /// The same state, starting at `value`, which has its type and its shape.
    #[doc(hidden)]
    #[must_use]
    pub fn starting_at(self, value: &Weights) -> Self {
        let bytes = value.bytes();
        let width = self.dtype.size().min(bytes.len());
        let is_uniform = bytes[width..] == bytes[..bytes.len() - width];
        Self { first: if is_uniform { &bytes[..width] } else { bytes }.to_vec(), ..self }
    }

    /// What it holds before the first run, and after a reset.
    pub fn first_value(&self) -> Result<Weights> {
        let count = self.shape.iter().product::<i64>() as usize;
        let repeats = if self.first.len() == self.dtype.size() { count } else { 1 };
        Weights::new(self.dtype, &self.shape, self.first.repeat(repeats)).map_err(|error| {
            Error::Runtime(format!("the first value of `{}` is damaged: {error}", self.name))
        })
    }

    /// Whether every byte of the first value is 0.
    pub fn starts_at_zero(&self) -> bool {
        self.first.iter().all(|byte| *byte == 0)
    }

    /// The position among `all` of the state `name`, if `value` has its type and its shape.
    pub fn position_for(all: &[Self], name: &str, value: &Weights) -> Result<usize> {
        let Some(position) = all.iter().position(|state| state.name == name) else {
            let hint = all.first().map(|first| format!("; its names are like `{}`", first.name));
            return Err(Error::Inputs(format!(
                "the engine has no state `{name}`{}",
                hint.unwrap_or_default()
            )));
        };
        let Self { dtype, shape, .. } = &all[position];
        if value.dtype() != *dtype || value.shape() != shape {
            return Err(Error::Inputs(format!(
                "the state `{name}` is {value:?}, and must be {dtype}{shape:?}"
            )));
        }
        Ok(position)
    }

    /// Whether the tensors and the first value are as it says.
    pub fn agrees_with(&self, inputs: &[TensorSpec], outputs: &[TensorSpec]) -> bool {
        let shape: Vec<_> = self.shape.iter().copied().map(Size::Fixed).collect();
        let has = |specs: &[TensorSpec], name: &str| {
            specs.iter().any(|spec| spec.name == name && spec.dtype == self.dtype && spec.shape == shape)
        };
        let width = self.dtype.size();
        let bytes =
            self.shape.iter().try_fold(width, |bytes, size| bytes.checked_mul((*size).try_into().ok()?));
        let is_whole = bytes.is_some_and(|bytes| [width, bytes].contains(&self.first.len()));
        is_whole && has(inputs, &self.input) && has(outputs, &self.output)
    }
}

pub(super) fn to_base64<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
}

pub(super) fn from_base64<'de, D: Deserializer<'de>, T: From<Vec<u8>>>(
    deserializer: D,
) -> Result<T, D::Error> {
    BASE64_STANDARD.decode(String::deserialize(deserializer)?).map(T::from).map_err(serde::de::Error::custom)
}
