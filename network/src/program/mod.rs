//! Where the compiler ends: a [`Program`], of which each output format is a function.

mod calling;
mod error;
mod interface;
mod manifest;
mod noise;
mod padding;
mod platform;
mod profile;
mod quantization;
mod report;
mod size_checks;
mod state;
mod structure;
mod swappable;
mod tensors;

use std::str::FromStr;

pub use calling::CallRules;
pub use error::{Error, Result};
pub use interface::{Argument, Interface, ModelType};
pub use manifest::{Batching, FORMAT_VERSION, Manifest, PlanDigest};
pub use noise::{Distribution, Noise};
pub use padding::{Count, Padding};
pub use platform::{HardwareCompatibility, PluginId, TensorRt};
pub use profile::Profile;
pub use quantization::{Quantization, Scheme};
pub use report::{Obstacle, Report};
use serde::{Deserialize, Serialize};
pub use state::State;
pub use structure::{Key, Structure};
pub use swappable::Swappable;
pub use tensors::{
    Description, InputRange, Size, TensorSpec, check_inputs, choose_profile, missing_noise, profile_shapes,
};

use crate::{DType, Network, Target, Weights};

/// A converted model. It is plain data, which needs neither PyTorch nor a back end.
#[derive(Debug, Clone)]
pub struct Program {
    /// What it computes, in layers that its target has.
    pub network: Network,
    /// The TensorRT that it is for.
    pub target: Target,
    /// How it is called as the model was.
    pub interface: Interface,
    /// The optimization profiles, if there are several.
    pub profiles: Vec<Profile>,
    /// The type that it does most of its work in.
    pub precision: Precision,
    /// The quantization that was asked for, and what it cost.
    pub quantization: Option<Quantization>,
    /// How it compared with PyTorch, unless that was skipped.
    pub verification: Option<Verification>,
    /// The value of each input in that comparison.
    pub samples: Vec<Weights>,
    /// What the Python package needs to call it, such as the classes in its result.
    pub python: Option<serde_json::Value>,
}

/// The program of a model that takes and returns its tensors flat, and whose state starts at zero.
impl From<Network> for Program {
    fn from(network: Network) -> Self {
        let state = network.states().iter().filter_map(|state| State::of(&network, state)).collect();
        Self {
            interface: Interface::flat(
                TensorSpec::all(network.inputs()),
                TensorSpec::all(network.outputs()),
                state,
            ),
            network,
            target: Target::default(),
            profiles: Vec::new(),
            precision: Precision::Fp32,
            quantization: None,
            verification: None,
            samples: Vec::new(),
            python: None,
        }
    }
}

/// The type that an engine does most of its work in. Inputs and outputs keep the model's types.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, derive_more::Display)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
#[display(rename_all = "lowercase")]
pub enum Precision {
    /// The model's own types, unchanged.
    #[default]
    Fp32,
    /// Half precision where it is safe.
    Fp16,
    /// bfloat16 where it is safe: the range of fp32, with fewer digits than fp16.
    Bf16,
}

impl FromStr for Precision {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text.parse() {
            Ok(DType::F32) => Ok(Self::Fp32),
            Ok(DType::F16) => Ok(Self::Fp16),
            Ok(DType::BF16) => Ok(Self::Bf16),
            _ => Err(Error::Option(format!("`{text}` is not a precision; use fp32, fp16 or bf16"))),
        }
    }
}

/// How far from PyTorch the network was on the samples.
///
/// An error is the largest difference in the worst output, as a share of the largest magnitude that PyTorch has in
/// that part of the output. A part is the whole, or a column, a channel or a group of values that is much smaller.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Verification {
    /// The error in the model's own types.
    pub error: f64,
    /// The most that `error` was allowed to be.
    pub tolerance: f64,
    /// The error at the engine's precision, if that is fp16 or bf16 or the engine is quantized.
    pub reduced_error: Option<f64>,
}

impl Verification {
    /// The record of one comparison.
    pub fn new(error: f64, tolerance: f64, reduced_error: Option<f64>) -> Self {
        Self { error, tolerance, reduced_error }
    }
}
