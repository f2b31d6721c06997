//! The manifest: what a bare plan does not say about itself. `docs/manifest.md` gives its JSON form.

mod calling;
mod noise;
mod padding;
mod platform;
mod profile;
mod quantization;
mod state;
mod structure;

use std::collections::BTreeMap;
use std::str::FromStr;
use std::{fmt, io};

pub use calling::CallRules;
pub use noise::{Distribution, Noise};
pub use padding::{Count, Padding};
pub use platform::{HardwareCompatibility, PluginId, TensorRt};
pub use profile::Profile;
pub use quantization::{Quantization, Scheme};
use serde::{Deserialize, Serialize};
pub use state::State;
pub use structure::{Key, Structure};
pub use tch2trt_network::Flavor;
use tch2trt_network::{DType, Dim, Network, Point, Port};

use crate::error::Error;

/// The format of an engine that has no state.
pub const FORMAT_VERSION: u32 = 1;
/// The format of an engine that has [`State`], which a release that knows only the earlier one therefore refuses.
/// This release reads it and all before it.
pub const STATE_FORMAT_VERSION: u32 = 2;

/// What is known about an engine.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Manifest {
    /// [`FORMAT_VERSION`] or [`STATE_FORMAT_VERSION`].
    pub format_version: u32,
    /// The release of tch2trt that built the engine.
    pub producer: String,
    /// The TensorRT that built the plan, which is the one that can run it.
    pub tensorrt: TensorRt,
    /// Identifies the plan.
    pub plan: PlanDigest,
    /// The type that the engine does most of its work in.
    pub precision: Precision,
    /// The quantisation that was asked for, and what it cost.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quantization: Option<Quantization>,
    /// Whether fp32 products and convolutions may round to TF32.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub tf32: bool,
    /// The GPUs that were asked for. Empty means TensorRT's default.
    pub gpus: Vec<String>,
    /// The other GPUs that a standard plan runs on.
    pub hardware_compatibility: Option<HardwareCompatibility>,
    /// Whether later releases of the same major version of TensorRT can run the plan.
    pub version_compatible: bool,
    /// The plugins that the plan needs.
    pub plugins: Vec<PluginId>,
    /// Whether their libraries are in the plan.
    pub plugins_embedded: bool,
    /// The batch that all inputs and outputs lead with, if there is one.
    pub batching: Option<Batching>,
    /// The engine's input tensors.
    pub inputs: Vec<TensorSpec>,
    /// The engine's output tensors.
    pub outputs: Vec<TensorSpec>,
    /// The type that the model has for each input or output whose own type TensorRT lacks, by its name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub model_types: BTreeMap<String, ModelType>,
    /// The inputs that stand for the model's random numbers. They are the last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub noise: Vec<Noise>,
    /// The inputs and outputs that carry the model's state. They follow the model's own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub state: Vec<State>,
    /// Which outputs are padded, and which hold the counts.
    pub padding: Padding,
    /// The optimization profiles, if there are several. The inputs' ranges then span them all.
    pub profiles: Vec<Profile>,
    /// The model's arguments, in order, with the names of input tensors as leaves.
    pub arguments: Vec<Argument>,
    /// What a call must meet beyond the inputs' types and shapes.
    #[serde(default, skip_serializing_if = "CallRules::is_empty")]
    pub calling: CallRules,
    /// The model's result, with the names of output tensors as leaves.
    pub result: Structure,
    /// What the engine requires of its inputs' sizes beyond their ranges, in words.
    pub requirements: Vec<String>,
    /// How the network compared with PyTorch, unless that was skipped.
    pub verification: Option<Verification>,
    /// What the Python package needs to call the engine as the model was: the classes in the result, and which
    /// arguments are keywords.
    #[doc(hidden)]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub python: Option<serde_json::Value>,
}

impl Manifest {
    /// The inputs that a caller passes, which are all but those of the state.
    pub fn call_inputs(&self) -> Vec<TensorSpec> {
        let is_passed = |spec: &&TensorSpec| self.state.iter().all(|state| state.input != spec.name);
        self.inputs.iter().filter(is_passed).cloned().collect()
    }

    /// The outputs that a caller gets, which are all but those of the state.
    pub fn call_outputs(&self) -> Vec<TensorSpec> {
        let is_returned = |spec: &&TensorSpec| self.state.iter().all(|state| state.output != spec.name);
        self.outputs.iter().filter(is_returned).cloned().collect()
    }

    pub(crate) fn to_json(&self) -> io::Result<Vec<u8>> {
        Ok((serde_json::to_string_pretty(self)? + "\n").into_bytes())
    }

    /// Whether some release wrote `json`, even one whose format this one cannot read.
    pub(crate) fn is_ours(json: &[u8]) -> bool {
        #[derive(Deserialize)]
        struct Header {
            producer: String,
        }
        let header = serde_json::from_slice::<Header>(without_mark(json));
        header.is_ok_and(|header| header.producer.starts_with("tch2trt "))
    }

    pub(crate) fn from_json(json: &[u8]) -> io::Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            format_version: u32,
        }
        let json = without_mark(json);
        let Header { format_version } = serde_json::from_slice(json)?;
        let invalid = |reason: String| Err(io::Error::new(io::ErrorKind::InvalidData, reason));
        if format_version > STATE_FORMAT_VERSION {
            return invalid(format!(
                "it has format {format_version}, and this release reads up to {STATE_FORMAT_VERSION}; upgrade tch2trt"
            ));
        }
        let manifest: Self = serde_json::from_slice(json)?;
        match manifest.state.iter().find(|state| !state.agrees_with(&manifest.inputs, &manifest.outputs)) {
            Some(state) => {
                invalid(format!("its state `{}` does not fit the tensors that it lists", state.name))
            }
            None => Ok(manifest),
        }
    }
}

/// Some editors put a byte order mark before what they save.
fn without_mark(json: &[u8]) -> &[u8] {
    json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json)
}

/// Whether requests can be batched.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Batching {
    /// The most rows in a batch.
    pub max_size: i64,
    /// The first operator that may let one row influence another. `None` means that none can.
    pub obstacle: Option<String>,
}

impl Batching {
    /// Whatever a request's other sizes are, the profile that takes them must take a batch of any size too.
    pub(crate) fn new(network: &Network, profiles: &[Profile]) -> Option<Self> {
        let batch = network.batch()?;
        let ranges = || profiles.iter().filter_map(|profile| profile.get(&batch.name));
        let max_size = ranges().map(|[.., max]| max).min().unwrap_or(batch.max);
        if ranges().any(|[min, ..]| min > 1) {
            return None;
        }
        let obstacle = network.first_to_mix(batch).map(|node| node.origin.to_string());
        Some(Self { max_size, obstacle })
    }
}

/// Enough to notice that a plan is damaged, or is not the one that a manifest was written for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct PlanDigest {
    pub bytes: u64,
    pub crc32: u32,
}

impl PlanDigest {
    pub(crate) fn of(plan: &[u8]) -> Self {
        Self { bytes: plan.len() as u64, crc32: crc32fast::hash(plan) }
    }
}

/// The type that an engine does most of its work in. Inputs and outputs keep the model's types.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Precision {
    /// The model's own types, unchanged.
    #[default]
    Fp32,
    /// Half precision where it is safe.
    Fp16,
    /// bfloat16 where it is safe: the range of fp32, with fewer digits than fp16.
    Bf16,
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Fp32 => "fp32",
            Self::Fp16 => "fp16",
            Self::Bf16 => "bf16",
        })
    }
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

/// A type of PyTorch's that an engine holds in another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ModelType {
    /// The engine has it as `f32`.
    F64,
    /// The engine has it as `f32`, with a last axis for the real and the imaginary part.
    Complex64,
    /// The engine has it as it has [`ModelType::Complex64`].
    Complex128,
}

/// One input or output tensor.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct TensorSpec {
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<Size>,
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

/// The type and shape, as in `f32[1..8, 3, 224, 224]`.
impl fmt::Display for TensorSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = |size: &Size| match size {
            Size::Fixed(size) => size.to_string(),
            Size::Dynamic { min, max, .. } => format!("{min}..{max}"),
        };
        write!(f, "{}[{}]", self.dtype, self.shape.iter().map(size).collect::<Vec<_>>().join(", "))
    }
}

/// The size of one axis.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
#[non_exhaustive]
pub enum Size {
    /// Always this.
    Fixed(i64),
    /// It depends on the inputs.
    #[non_exhaustive]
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

/// One of the arguments of the model's `forward`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Argument {
    /// Its name in Python.
    pub name: String,
    /// What it was converted with. Everything in it but the tensors is fixed in the engine.
    pub value: Structure,
}

impl Argument {
    /// The argument `name`.
    pub fn new(name: &str, value: Structure) -> Self {
        Self { name: name.to_owned(), value }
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
    /// The error at the engine's precision, if that is fp16 or bf16 or the engine is quantised.
    pub reduced_error: Option<f64>,
}

impl Verification {
    /// The record of one comparison.
    pub fn new(error: f64, tolerance: f64, reduced_error: Option<f64>) -> Self {
        Self { error, tolerance, reduced_error }
    }
}
