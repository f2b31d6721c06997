//! How an engine was quantized, and what that cost.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::Error;

/// What convolutions and products with constant weights are quantized to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Scheme {
    /// Weights and activations in 8-bit integers.
    Int8,
    /// Weights and activations in 8-bit floats, from compute capability 8.9 on.
    Fp8,
    /// Only the weights, in 8-bit integers.
    Int8Weights,
    /// Only the weights of products, in 4-bit integers with a scale for each block.
    Int4Weights,
}

impl Scheme {
    const NAMES: [(Self, &str); 4] = [
        (Self::Int8, "int8"),
        (Self::Fp8, "fp8"),
        (Self::Int8Weights, "int8-weights"),
        (Self::Int4Weights, "int4-weights"),
    ];

    /// Whether it quantizes activations too, and so needs real inputs to calibrate on.
    pub fn has_activations(self) -> bool {
        matches!(self, Self::Int8 | Self::Fp8)
    }
}

impl fmt::Display for Scheme {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(Self::NAMES.iter().find(|(scheme, _)| scheme == self).map_or("", |(_, name)| name))
    }
}

/// Reads the likes of `int8` and `int4-weights`, in any case, and with `_` for `-`.
impl FromStr for Scheme {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let plain = text.to_lowercase().replace('_', "-");
        Self::NAMES.iter().find(|(_, name)| *name == plain).map(|(scheme, _)| *scheme).ok_or_else(|| {
            Error::Option(format!(
                "`{text}` is not a quantization; use int8, fp8, int8-weights or int4-weights"
            ))
        })
    }
}

/// The outcome of quantizing a model.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Quantization {
    /// What was asked for.
    pub scheme: Scheme,
    /// How much of the weights that the scheme could quantize it did, from 0 to 1.
    pub share: f64,
    /// The layers that keep the engine's precision because they would cost too much, the costliest first.
    pub kept: Vec<String>,
    /// The error against the network in the model's own types, as [`Verification`](super::Verification) measures one.
    pub error: f64,
    /// The ratio of signal to noise in the worst output. It is at most 200.
    pub decibels: f64,
    /// Whether those two are of inputs that calibration did not use.
    pub is_held_out: bool,
}

impl Quantization {
    /// The record of one measurement, in which every layer was quantized.
    pub fn new(scheme: Scheme, error: f64, decibels: f64) -> Self {
        Self { scheme, share: 1.0, kept: Vec::new(), error, decibels, is_held_out: true }
    }
}
