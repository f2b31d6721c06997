//! What a plan needs of the machine that runs it.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::Error;
use crate::plugin::PluginCall;
use crate::{Flavor, Layer, Network, Target};

/// Which TensorRT.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, derive_more::Display)]
#[display("{flavor} {version}")]
pub struct TensorRt {
    /// The product.
    pub flavor: Flavor,
    /// `major.minor.patch`, or `major.minor` for a target.
    pub version: String,
}

impl From<&Target> for TensorRt {
    fn from(target: &Target) -> Self {
        let (major, minor) = target.version();
        Self { flavor: target.flavor(), version: format!("{major}.{minor}") }
    }
}

/// The GPUs, beside the builder's own, that a standard plan runs on. Each costs some speed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum HardwareCompatibility {
    /// Ampere and all later ones.
    AmperePlus,
    /// Those of the same compute capability. This needs TensorRT 10.9.
    SameCapability,
}

impl FromStr for HardwareCompatibility {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text {
            "ampere-plus" => Ok(Self::AmperePlus),
            "same-capability" => Ok(Self::SameCapability),
            _ => Err(Error::Option(format!("`{text}` is neither ampere-plus nor same-capability"))),
        }
    }
}

/// What a plugin is registered as.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, derive_more::Display)]
#[non_exhaustive]
#[allow(missing_docs)]
#[display("{namespace}{}{name} version {version}", if namespace.is_empty() { "" } else { "::" })]
pub struct PluginId {
    pub name: String,
    pub version: String,
    pub namespace: String,
}

impl PluginId {
    /// The plugin of this name and version. Most are in the empty namespace.
    pub fn new(name: &str, version: &str, namespace: &str) -> Self {
        Self { name: name.to_owned(), version: version.to_owned(), namespace: namespace.to_owned() }
    }

    /// Those that `network` uses.
    pub fn all_in(network: &Network) -> Vec<Self> {
        let used =
            |layer: &Layer| if let Layer::Plugin(call) = layer { Some(Self::from(&**call)) } else { None };
        let all: std::collections::BTreeSet<_> =
            network.nodes().iter().filter_map(|node| used(&node.layer)).collect();
        all.into_iter().collect()
    }
}

impl From<&PluginCall> for PluginId {
    fn from(call: &PluginCall) -> Self {
        Self::new(&call.name, &call.version, &call.namespace)
    }
}
