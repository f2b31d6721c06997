//! The ONNX side of tch2trt: writes a [`Program`](tch2trt_network::program::Program) as one file for `trtexec`,
//! DeepStream and ONNX Runtime, and reads such a file back. It needs neither TensorRT nor libtorch.
//!
//! The file uses only what the parser of the program's target takes, and holds the manifest under the key `tch2trt` of
//! its metadata.

mod graph;
mod proto;
mod read;
mod widen;
mod write;

pub use read::OnnxFile;
pub use write::{Saved, check_destination, save, save_all};

/// The file's `producer_name`, and the key of its manifest.
const PRODUCER: &str = "tch2trt";
