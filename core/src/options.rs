//! A conversion's options.

use std::path::PathBuf;
use std::sync::Arc;

use tch2trt_network::Target;
use tch2trt_network::options::{self, Given, Options, Reading};
use tch2trt_network::program::{Precision, Scheme};

use crate::samples::Samples;
use crate::shape::Shape;
use crate::{Error, Result};

/// A part of a conversion that can take a while.
#[derive(Debug, Clone, Copy, PartialEq, Eq, derive_more::Display)]
#[non_exhaustive]
pub enum Stage {
    /// Reading the model.
    #[display("loading the model")]
    Loading,
    /// Making the network.
    #[display("converting")]
    Converting,
    /// Comparing the network with PyTorch.
    #[display("comparing with PyTorch")]
    Verifying,
    /// Waiting for TensorRT's builder.
    #[display("building the engine")]
    Building,
    /// Running the calibration data.
    #[display("calibrating")]
    Calibrating,
    /// Measuring what quantization costs, and choosing the layers to spare.
    #[display("measuring what quantization costs")]
    Quantizing,
    /// Finding the operators that must stay in fp32.
    #[display("choosing what stays in fp32")]
    Reducing,
}

/// Real inputs of a model. Each item holds any number of rows.
#[derive(Clone)]
pub enum CalibrationData {
    /// A file of samples, or a folder of them.
    Files(PathBuf),
    /// This is called once in each conversion, and its items are taken one at a time.
    Stream(Arc<dyn Fn() -> Box<dyn Iterator<Item = Result<Samples>>> + Send + Sync>),
}

/// It is told how many items of the calibration data are done, and of how many if that is known.
type CountProgress = Arc<dyn Fn(usize, Option<usize>) + Send + Sync>;

/// How to make a program of a model.
#[derive(Clone, Options, derive_more::Debug)]
#[debug("Options {{ precision: {precision:?}, shapes: {shapes:?}, target: {target:?}, .. }}")]
pub struct Options {
    /// An input's shape or range of shapes, one for each input.
    ///
    /// For example 1x3x224x224, 0=1..8x2..128:i64 or images.0=3x256..512..800x640. A range is min..max or min..opt..max.
    /// DTYPE is f32, f16, bf16, i64, i32, i8, u8 or bool, and defaults to the type of the model's weights. An input with a
    /// shape and no sample gets a generated one.
    #[option(group = Inputs, flag = "shape", value = "[NAME=]DIMS[:DTYPE]", read_all = Shape::read_all, own_setter)]
    pub shapes: Vec<Shape>,
    /// A further optimization profile, as shapes joined by semicolons. `shapes` gives the first.
    #[option(group = Inputs, flag = "profile", value = "SHAPES", read = Shape::read_all, own_setter)]
    pub profiles: Vec<Vec<Shape>>,
    /// The most that a size which depends on the data may be. A run that exceeds it fails. The default follows from the shapes.
    #[option(group = Inputs, value = "COUNT", read = whole::<_, 1, 0xffff_ffff>)]
    pub capacity: Option<u32>,
    /// Names for all the engine's inputs, in order. The default is the arguments' names.
    #[option(group = Inputs, value = "NAME", list)]
    pub input_names: Vec<String>,
    /// Names for all the engine's outputs, in order. The default is output, output.0 and so on.
    #[option(group = Inputs, value = "NAME", list)]
    pub output_names: Vec<String>,
    /// Use plugins for leaky ReLU and interpolation. Only standard TensorRT can build them.
    #[option(group = Network)]
    pub plugins: bool,
    /// Make the parameters whose names match, as in *lora_*, inputs that the runtime holds. It must match something.
    ///
    /// `set_weights` then replaces them with no build. They are not folded into other weights, and are not quantized.
    #[option(group = Network, value = "PATTERN")]
    pub swappable: Vec<String>,
    /// The type that the engine does most of its work in: fp32, which is the default, fp16 or bf16.
    #[option(group = Precision, value = "PRECISION")]
    pub precision: Precision,
    /// Give the inputs and outputs that are fp32 in the model the type of `precision`.
    ///
    /// That halves their copies and saves a cast at each end. The samples stay the model's own.
    #[option(group = Precision)]
    pub half_io: bool,
    /// Keep a module, such as head or layers.*.norm, or an operator, such as softmax, in fp32. It must match something.
    #[option(group = Precision, value = "PATTERN")]
    pub keep_fp32: Vec<String>,
    /// The most that the error on the samples may be, such as 0.02 or 2%. The default is 2% in fp16 and bf16.
    ///
    /// The fewest operators that bring the error within it stay in fp32. They are chosen by comparing with the fp32 network, so
    /// they are the same without verification. In fp32, only verification checks it. If the limit cannot be met, the conversion
    /// fails.
    #[option(group = Precision, value = "SHARE", read = share_of_one)]
    pub max_error: Option<f64>,
    /// Quantize convolutions and products to int8, fp8, int8-weights or int4-weights. The rest takes `precision`.
    ///
    /// The layers that cost most stay unquantized until the outputs have a signal-to-noise ratio of 12 dB, or until `max_error`
    /// holds, on the samples and on inputs that calibration did not use.
    #[option(group = Quantization, value = "SCHEME")]
    pub quantize: Option<Scheme>,
    /// Real inputs to calibrate on: a file of samples, or a folder of them. Python also takes any iterable of inputs.
    #[option(group = Quantization, value = "PATH", requires = "quantize", read = calibration_files, own_setter)]
    pub calibration: Vec<CalibrationData>,
    /// Use the scales that an earlier conversion saved, in place of calibrating.
    #[option(group = Quantization, requires = "quantize")]
    pub scales: Option<PathBuf>,
    /// The largest error that verification accepts in the model's own types. The default is 0.001, or 0.02 for an fp16 model and
    /// 0.1 for a bf16 one.
    #[option(group = Verification, value = "SHARE", read = share)]
    pub tolerance: Option<f64>,
    /// Whether the network is compared with PyTorch before it is built. It is unless this is turned off.
    #[option(group = Building, flag = "no-verify", default = true, excludes = "tolerance")]
    pub verify: bool,
    /// The TensorRT that the network is for.
    pub target: Target,
    /// Whether the network may have plugins even if the target has none, since it may only be evaluated.
    pub allows_any_plugins: bool,
    /// Whether a pattern of `keep_fp32` may match nothing, as in one part of a model.
    pub allows_idle_patterns: bool,
    /// This is called within a long stage, with how many of its steps are done, and of how many if that is known.
    pub count_progress: Option<CountProgress>,
    /// This is called as each stage begins.
    pub progress: Option<Arc<dyn Fn(Stage) + Send + Sync>>,
}

impl Options {
    /// Fails if the options make no sense.
    pub fn validate(&self) -> Result<()> {
        if self.half_io && self.precision == Precision::Fp32 {
            return Err(Error::Inputs(
                "half-precision inputs and outputs need the precision fp16 or bf16".into(),
            ));
        }
        if self.quantize.is_none() && (!self.calibration.is_empty() || self.scales.is_some()) {
            return Err(Error::Inputs("calibration data and scales need --quantize".into()));
        }
        if self.tolerance.is_some_and(|tolerance| !(tolerance >= 0.0 && tolerance.is_finite())) {
            return Err(Error::Inputs("the tolerance must be a finite number, and not negative".into()));
        }
        if let Some(share) = self.max_error {
            if !(0.0..=1.0).contains(&share) {
                return Err(Error::Inputs(format!(
                    "the largest error must be a share from 0 to 1, and not {share}"
                )));
            }
            if !self.verify && self.precision == Precision::Fp32 && self.quantize.is_none() {
                log::warn!("in fp32 and without verification, a limit on the error has no effect");
            }
        }
        Ok(())
    }

    /// The limit on a reduced precision's error.
    pub fn error_limit(&self) -> f64 {
        self.max_error.unwrap_or(0.02)
    }

    pub(crate) fn input_names_for(&self, count: usize) -> Result<&[String]> {
        counted("input", &self.input_names, count)
    }

    pub(crate) fn output_names_for(&self, count: usize) -> Result<&[String]> {
        counted("output", &self.output_names, count)
    }

    /// Reports that `stage` begins.
    pub fn begin(&self, stage: Stage) {
        if let Some(report) = &self.progress {
            report(stage);
        }
    }

    /// Reports how far the current stage has got.
    pub(crate) fn count(&self, done: usize, total: Option<usize>) {
        if let Some(report) = &self.count_progress {
            report(done, total);
        }
    }
}

fn share_of_one(given: &Given) -> Reading<f64> {
    options::share(given)
        .ok()
        .filter(|share| *share <= 1.0)
        .ok_or("expected a share from 0 to 1, such as 0.02 or 2%".into())
}

fn calibration_files(given: &Given) -> Reading<CalibrationData> {
    options::path(given).map(CalibrationData::Files)
}

fn counted<'a>(what: &str, names: &'a [String], count: usize) -> Result<&'a [String]> {
    if names.is_empty() || names.len() == count {
        return Ok(names);
    }
    Err(Error::Inputs(format!("there are {} {what} names for {count} {what} tensors", names.len())))
}
