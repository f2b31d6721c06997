//! All that is known of one conversion.

use tch2trt_network::Origin;
use tch2trt_network::program::{Interface, Obstacle, Quantization, Verification};

/// What one conversion did, as far as it got.
#[derive(Debug, Clone, Default)]
pub struct Account {
    /// The TensorRT that it is for.
    pub target: String,
    /// What it computes in, such as `fp16` or `int8 and fp16`.
    pub numerics: String,
    /// The reduced precision in which the modules' errors were measured.
    pub precision: String,
    /// Why it failed, if it did.
    pub failure: Option<String>,
    /// Every call that cannot be converted.
    pub obstacles: Vec<Obstacle>,
    /// How the engine is called, once there is a network.
    pub interface: Option<Interface>,
    /// What the engine requires of its inputs' sizes.
    pub requirements: Vec<String>,
    /// What was assumed, and the sizes that were verified.
    pub notes: Vec<Note>,
    /// How it compared with PyTorch.
    pub verification: Option<Verification>,
    /// The error of each output on the samples, if they were compared.
    pub output_errors: Vec<Difference>,
    /// The error after each module, in the order in which they finish, if that was measured.
    pub module_errors: Option<Vec<Difference>>,
    /// What quantization cost.
    pub quantization: Option<Quantization>,
    /// The operators that stay in fp32 although nobody asked for that.
    pub kept: Vec<Kept>,
    /// The path of each of the model's weights, with its number of elements.
    pub parameters: Vec<(String, u64)>,
    /// The layers of the network that compute.
    pub layers: Vec<Work>,
    /// The bytes that the builder's kernels read and write for each module, if it listed them.
    pub traffic: Vec<(String, u64)>,
}

/// One sentence about a conversion.
#[derive(Debug, Clone)]
pub struct Note {
    /// What it is about, in one word.
    pub topic: &'static str,
    /// The sentence.
    pub text: String,
}

/// How far an output, or the result of a module, is from PyTorch's.
#[derive(Debug, Clone)]
pub struct Difference {
    /// The output's name, or the module's path.
    pub name: String,
    /// The error in the model's own types.
    pub error: f64,
    /// The error at the engine's precision, if that is another.
    pub reduced_error: Option<f64>,
}

impl Difference {
    /// The error at the engine's precision.
    pub fn effective(&self) -> f64 {
        self.reduced_error.unwrap_or(self.error)
    }
}

/// An operator that keeps a wider type than the rest.
#[derive(Debug, Clone)]
pub struct Kept {
    /// The operator.
    pub origin: Origin,
    /// The kind of reason, as in `to limit the error`.
    pub reason: String,
    /// The largest value that it meets, if that is the reason.
    pub peak: Option<f64>,
}

impl Kept {
    /// Why it stays, as in `as it reaches 1.0e6`.
    pub fn why(&self) -> String {
        self.peak.map_or_else(|| self.reason.clone(), |peak| format!("as it reaches {peak:.1e}"))
    }
}

/// One layer that computes.
#[derive(Debug, Clone)]
pub struct Work {
    /// The operator that it came from.
    pub origin: Origin,
    /// The type that it computes in, such as `fp16`.
    pub precision: &'static str,
}
