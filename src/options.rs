//! The builder for a conversion's options.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tch2trt_core::CalibrationData;
use tch2trt_onnx::OnnxFile;

use crate::conversion::Conversion;
use crate::error::Result;
use crate::host::LIBTORCH;
use crate::model::ToModel;
use crate::samples::Samples;
// The methods that the options' definitions expand to name these.
use crate::{Engine, Gpu, HardwareCompatibility, Precision, Scheme, Shape, Stage, Target};

/// How to convert a model.
///
/// ```no_run
/// # let sample = tch::Tensor::new();
/// use tch2trt::{Options, Precision};
///
/// let engine = Options::new()
///     .precision(Precision::Fp16)
///     .shape("1..8x3x224x224".parse()?)
///     .input_names(["image"])
///     .convert("model.pt", &[sample])?;
/// # Ok::<_, tch2trt::Error>(())
/// ```
#[derive(Clone, Default, derive_more::Debug)]
#[must_use]
#[debug("{_0:?}")]
pub struct Options(pub(crate) tch2trt_driver::Options);

impl Options {
    /// The defaults: the model's own types, the samples' shapes, and verification.
    pub fn new() -> Self {
        Self::default()
    }

    tch2trt_core::setters_of_Options!(0.compiler);
    tch2trt_tensorrt::setters_of_BuildOptions!(0.builder);

    /// Adds real inputs for [`Options::quantize`] to calibrate on: a file of tensors by name, or a folder of such files.
    /// Without any, it calibrates on the samples, unless those are generated.
    pub fn calibration(mut self, path: impl Into<PathBuf>) -> Self {
        self.0.compiler.calibration.push(CalibrationData::Files(path.into()));
        self
    }

    /// As [`Options::calibration`], from an iterator that `open` makes once in each conversion. Its items are taken one
    /// at a time, and each may hold any number of rows.
    pub fn calibration_from<I>(mut self, open: impl Fn() -> I + Send + Sync + 'static) -> Self
    where
        I: IntoIterator<Item = Samples, IntoIter: 'static>,
    {
        let open =
            move || -> Box<dyn Iterator<Item = _>> { Box::new(open().into_iter().map(|item| Ok(item.0))) };
        self.0.compiler.calibration.push(CalibrationData::Stream(Arc::new(open)));
        self
    }

    /// Gives one input a range of shapes. If the input has no sample, one is generated.
    pub fn shape(mut self, shape: Shape) -> Self {
        self.0.compiler.shapes.push(shape);
        self
    }

    /// Adds an optimization profile after the first, which [`Options::shape`] describes. An input that it leaves
    /// out is as in the first. A run uses the first profile that takes its shapes.
    pub fn profile(mut self, shapes: impl IntoIterator<Item = Shape>) -> Self {
        self.0.compiler.profiles.push(shapes.into_iter().collect());
        self
    }

    /// Calls `report` as each stage begins.
    pub fn on_progress(mut self, report: impl Fn(Stage) + Send + Sync + 'static) -> Self {
        self.0.compiler.progress = Some(Arc::new(report));
        self
    }

    /// Converts, verifies and builds a model.
    pub fn convert(&self, model: impl ToModel, samples: impl Into<Samples>) -> Result<Engine> {
        self.check_can_build()?;
        self.prepare(model, samples)?.build()
    }

    /// Builds an ONNX file that [`Conversion::save`] wrote, with NVIDIA's parser. Only the builder's options count.
    pub fn build_onnx(&self, path: impl AsRef<Path>) -> Result<Engine> {
        Ok(tch2trt_driver::build_onnx(&OnnxFile::read(path)?, &self.0.for_builder())?)
    }

    /// Fails now, and not after a long conversion, if TensorRT, a GPU that it needs or an option is missing.
    pub fn check_can_build(&self) -> Result<()> {
        Ok(self.0.check_can_build()?)
    }

    /// Converts a model to a network and stops there. This needs neither TensorRT nor a GPU, and fails with
    /// [`Error::Unsupported`](crate::Error::Unsupported) if anything in the model is in the way.
    pub fn prepare(&self, model: impl ToModel, samples: impl Into<Samples>) -> Result<Conversion> {
        let load = || model.to_model().map(|model| model.0);
        Ok(Conversion(self.0.prepare(LIBTORCH, load, samples.into().0)?, self.0.for_builder()))
    }
}
