//! Reads one of TensorRT's `INetworkDefinition`s back into a [`Network`], as a check that does not rest on our
//! own reading of NVIDIA's layers.
//!
//! A layer that a network has is read as that layer, under the origin [`DIRECT`]. One that only NVIDIA's ONNX
//! parser makes is composed from others where that is easy, so that more cases reach the layers we care about.

mod canonical;
mod composed;
mod control;
mod definition;
mod host;
mod movement;
mod pointwise;
mod reader;
mod spatial;

pub use canonical::{canonical, live_nodes};
pub use definition::Definition;
pub use host::host_values;
pub use reader::{Oracle, read};
#[cfg(doc)]
use tch2trt_network::Network;

/// The operator in the origin of a node that is one of TensorRT's layers, parameter for parameter.
pub const DIRECT: &str = "direct";
