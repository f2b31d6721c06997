//! The manifest: what a plan or an ONNX graph does not say about itself. `docs/manifest.md` gives its JSON form.

use std::collections::HashMap;
use std::io;

use serde::{Deserialize, Serialize};

use super::size_checks::SizeChecks;
use super::{
    Description, Error, HardwareCompatibility, Interface, PluginId, Precision, Profile, Program,
    Quantization, Result, Size, TensorRt, Verification, choose_profile,
};
use crate::Network;

/// The format that this release writes. It also reads those before it.
pub const FORMAT_VERSION: u32 = 2;

/// What is known about an engine. The fields of its [`Interface`], such as `inputs`, can be read as its own.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, derive_more::Deref)]
#[non_exhaustive]
pub struct Manifest {
    /// [`FORMAT_VERSION`], or an earlier one.
    pub format_version: u32,
    /// The release of tch2trt that built the engine.
    pub producer: String,
    /// The TensorRT that built the plan, which is the one that can run it. For an ONNX file, it is the target.
    pub tensorrt: TensorRt,
    /// Identifies the plan, or the nodes and weights of an ONNX file.
    pub plan: PlanDigest,
    /// The type that the engine does most of its work in.
    pub precision: Precision,
    /// The quantization that was asked for, and what it cost.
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
    /// How the engine is called as the model was.
    #[deref]
    #[serde(flatten)]
    pub interface: Interface,
    /// The optimization profiles, if there are several. The inputs' ranges then span them all.
    pub profiles: Vec<Profile>,
    /// What the engine requires of its inputs' sizes beyond their ranges, in words.
    pub requirements: Vec<String>,
    #[serde(default, skip_serializing_if = "SizeChecks::is_empty")]
    size_checks: SizeChecks,
    /// How the network compared with PyTorch, unless that was skipped.
    pub verification: Option<Verification>,
    /// What the Python package needs to call the engine as the model was: the classes in the result, and which
    /// arguments are keywords.
    #[doc(hidden)]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub python: Option<serde_json::Value>,
}

impl Manifest {
    /// That of `program`, with the builder's default options.
    #[doc(hidden)]
    pub fn new(program: &Program, tensorrt: TensorRt, plan: PlanDigest) -> Self {
        let network = &program.network;
        Self {
            format_version: FORMAT_VERSION,
            producer: concat!("tch2trt ", env!("CARGO_PKG_VERSION")).into(),
            tensorrt,
            plan,
            precision: program.precision,
            quantization: program.quantization.clone(),
            tf32: false,
            gpus: program.target.gpus().iter().map(|gpu| format!("sm{gpu}")).collect(),
            hardware_compatibility: None,
            version_compatible: false,
            plugins: PluginId::all_in(network),
            plugins_embedded: false,
            batching: Batching::new(network, &program.profiles),
            interface: program.interface.clone(),
            profiles: program.profiles.clone(),
            requirements: network.requirements().iter().map(ToString::to_string).collect(),
            size_checks: SizeChecks::new(network.requirements()),
            verification: program.verification,
            python: program.python.clone(),
        }
    }

    /// The index of the first profile that takes these inputs. It fails unless their names, types and shapes suit the engine.
    pub fn profile_for(&self, given: &[(&str, Description)]) -> Result<usize> {
        let inputs = self.call_inputs();
        let profile = choose_profile(&self.profiles, &inputs, given)?;
        let mut sizes = HashMap::new();
        for (name, tensor) in given {
            let wanted = inputs.iter().filter(|input| input.name == *name).flat_map(|input| &input.shape);
            for (wanted, size) in wanted.zip(&tensor.shape) {
                if let Size::Dynamic { expr, .. } = wanted {
                    sizes.insert(&**expr, *size);
                }
            }
        }
        match self.size_checks.first_unmet(&sizes).and_then(|position| self.requirements.get(position)) {
            Some(unmet) => Err(Error::Inputs(format!("these sizes do not suit the engine: {unmet}"))),
            None => Ok(profile),
        }
    }

    #[doc(hidden)]
    pub fn to_json(&self) -> io::Result<String> {
        Ok(serde_json::to_string_pretty(self)? + "\n")
    }

    /// Whether some release wrote `json`, even one whose format this one cannot read.
    #[doc(hidden)]
    pub fn is_ours(json: &[u8]) -> bool {
        #[derive(Deserialize)]
        struct Header {
            producer: String,
        }
        let header = serde_json::from_slice::<Header>(without_mark(json));
        header.is_ok_and(|header| header.producer.starts_with("tch2trt "))
    }

    #[doc(hidden)]
    pub fn from_json(json: &[u8]) -> io::Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            format_version: u32,
        }
        let json = without_mark(json);
        let Header { format_version } = serde_json::from_slice(json)?;
        let invalid = |reason: String| Err(io::Error::new(io::ErrorKind::InvalidData, reason));
        if format_version > FORMAT_VERSION {
            return invalid(format!(
                "it has format {format_version}, and this release reads up to {FORMAT_VERSION}; upgrade tch2trt"
            ));
        }
        let manifest: Self = serde_json::from_slice(json)?;
        if let Some(weight) = manifest.weights.iter().find(|weight| !weight.agrees_with(&manifest.inputs)) {
            return invalid(format!("its weight `{}` does not fit the tensors that it lists", weight.name));
        }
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
    fn new(network: &Network, profiles: &[Profile]) -> Option<Self> {
        let batch = network.batch()?;
        let sizes = network.leading_sizes();
        let ranges =
            || profiles.iter().flat_map(|profile| sizes.iter().filter_map(|size| profile.get(&size.name)));
        let max_size = ranges().map(|[.., max]| max).chain(sizes.iter().map(|size| size.max)).min()?;
        if ranges().any(|[min, ..]| min > 1) {
            return None;
        }
        let obstacle = network.first_to_mix(batch).map(|node| node.origin.to_string());
        Some(Self { max_size, obstacle })
    }
}

/// Enough to notice that a plan is damaged, or is not the one that a manifest was written for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct PlanDigest {
    pub bytes: u64,
    pub crc32: u32,
}

impl PlanDigest {
    /// That of these bytes.
    pub fn of(plan: &[u8]) -> Self {
        Self { bytes: plan.len() as u64, crc32: crc32fast::hash(plan) }
    }
}
