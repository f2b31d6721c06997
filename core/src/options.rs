//! A conversion's options.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use tch2trt_tensorrt::BuildOptions;
use tch2trt_tensorrt::manifest::{Precision, Scheme};

use crate::error::{Error, Result};
use crate::samples::Samples;
use crate::shape::Shape;

/// A part of a conversion that can take a while.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// Reading the model.
    Loading,
    /// Making the network.
    Converting,
    /// Comparing the network with PyTorch.
    Verifying,
    /// Waiting for TensorRT's builder.
    Building,
    /// Running the calibration data.
    Calibrating,
    /// Measuring what quantisation costs, and choosing the layers to spare.
    Quantizing,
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
type CalibrationProgress = Arc<dyn Fn(usize, Option<usize>) + Send + Sync>;

/// How to convert a model. The `tch2trt` crate's builder of the same name describes each option in full.
#[derive(Clone, Default)]
pub struct Options {
    /// The type that the engine does most of its work in.
    pub precision: Precision,
    /// Whether the fp32 inputs and outputs take that type.
    pub half_io: bool,
    /// The inputs' ranges of shapes in the first optimization profile.
    pub shapes: Vec<Shape>,
    /// The further optimization profiles.
    pub profiles: Vec<Vec<Shape>>,
    /// Patterns for the modules and operators that stay in fp32.
    pub pinned: Vec<String>,
    /// Names for all of the engine's inputs, or none.
    pub input_names: Vec<String>,
    /// Names for all of the engine's outputs, or none.
    pub output_names: Vec<String>,
    /// What TensorRT's builder is told. A conversion fills in the profiles.
    pub build: BuildOptions,
    /// The largest error that verification accepts.
    pub tolerance: Option<f64>,
    /// The most that the engine's error on the samples may be.
    pub max_error: Option<f64>,
    /// Whether to build without comparing with PyTorch.
    pub skip_verification: bool,
    /// Whether to use plugins where an operator has both a plugin and native layers.
    pub plugins: bool,
    /// The most that a size which depends on the data may be.
    pub capacity: Option<i64>,
    /// What convolutions and products are quantised to.
    pub quantize: Option<Scheme>,
    /// The inputs that its scales are chosen by, and that its loss is measured on.
    pub calibration: Vec<CalibrationData>,
    /// A file of scales to use in place of calibrating.
    pub scales: Option<PathBuf>,
    /// This is called before each item of the calibration data.
    pub calibration_progress: Option<CalibrationProgress>,
    /// This is called as each stage begins.
    pub progress: Option<Arc<dyn Fn(Stage) + Send + Sync>>,
}

impl Options {
    /// Fails now, and not after a long conversion, if TensorRT, a GPU that it needs or an option is missing.
    pub fn check_can_build(&self) -> Result<()> {
        Ok(tch2trt_tensorrt::check_can_build(&self.build, self.plugins)?)
    }

    /// Fails if the options make no sense.
    pub fn validate(&self) -> Result<()> {
        self.build.validate()?;
        if self.half_io && self.precision == Precision::Fp32 {
            return Err(Error::Inputs(
                "half-precision inputs and outputs need the precision fp16 or bf16".into(),
            ));
        }
        if self.quantize.is_none() && (!self.calibration.is_empty() || self.scales.is_some()) {
            return Err(Error::Inputs("calibration data and scales need --quantize".into()));
        }
        if self.quantize == Some(Scheme::Fp8) {
            self.build.gpus_for_fp8()?;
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
            if self.skip_verification && self.precision == Precision::Fp32 && self.quantize.is_none() {
                log::warn!("in fp32 and without verification, a limit on the error has no effect");
            }
        }
        Ok(())
    }

    pub(crate) fn input_names_for(&self, count: usize) -> Result<&[String]> {
        counted("input", &self.input_names, count)
    }

    pub(crate) fn output_names_for(&self, count: usize) -> Result<&[String]> {
        counted("output", &self.output_names, count)
    }

    pub(crate) fn begin(&self, stage: Stage) {
        if let Some(report) = &self.progress {
            report(stage);
        }
    }
}

fn counted<'a>(what: &str, names: &'a [String], count: usize) -> Result<&'a [String]> {
    if names.is_empty() || names.len() == count {
        return Ok(names);
    }
    Err(Error::Inputs(format!("there are {} {what} names for {count} {what} tensors", names.len())))
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Options");
        fields.field("precision", &self.precision).field("shapes", &self.shapes).field("build", &self.build);
        fields.finish_non_exhaustive()
    }
}
