//! ONNX files. ONNX Runtime computes each, and TensorRT-RTX's parser and builder stand in for those of the target.

mod command;
mod tables;

use std::fs;

use serde_json::json;
use tch::Tensor;
use tch2trt::{Conversion, Options, Target, tensor_files};

use crate::worker::Worker;

/// The oldest target and the newest.
const TARGETS: [&str; 2] = ["10.3", "11.5"];

/// Holds one file at a time.
struct OnnxRuntime(Worker);

impl OnnxRuntime {
    fn new() -> Self {
        Self(Worker::new("onnx/worker.py"))
    }

    /// Saves the conversion, and has ONNX's checker look at the file.
    fn load(&mut self, conversion: &Conversion, target: &Target) -> Result<(), String> {
        conversion.save(self.0.path("model.onnx")).map_err(|error| error.to_string())?;
        self.0.ask(&json!({ "opset": target.onnx_opset() }))
    }

    fn evaluate(&mut self, inputs: &[Tensor]) -> tch2trt::Result<Vec<(String, Tensor)>> {
        let feed: Vec<_> =
            inputs.iter().enumerate().map(|(at, x)| (at.to_string(), x.shallow_clone())).collect();
        tensor_files::save(self.0.path("feed.safetensors"), &feed)?;
        self.0.ask(&json!({})).map_err(tch2trt::Error::Model)?;
        tensor_files::load(self.0.path("outputs.npz"))
    }

    fn parses(&self) -> bool {
        crate::round_trip::definition(None, Some(&fs::read(self.0.path("model.onnx")).unwrap())).is_some()
    }

    fn build(&self) -> tch2trt::Result<tch2trt::Engine> {
        Options::new().build_onnx(self.0.path("model.onnx"))
    }
}
