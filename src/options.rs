//! The builder for a conversion's options.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use tch2trt_core::CalibrationData;
use tch2trt_tensorrt::manifest::Scheme;

use tch2trt_core::Stage;
use tch2trt_network::Target;
use tch2trt_tensorrt::Gathering;
use tch2trt_tensorrt::manifest::{HardwareCompatibility, Precision};
use tch2trt_tensorrt::{Engine, Gpu};

use crate::conversion::Conversion;
use crate::error::Result;
use crate::model::ToModel;
use crate::samples::Samples;
use crate::shape::Shape;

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
#[derive(Clone, Default)]
#[must_use]
pub struct Options(pub(crate) tch2trt_core::Options);

impl Options {
    /// The defaults: the model's own types, the samples' shapes, and verification.
    pub fn new() -> Self {
        Self::default()
    }

    /// The type that the engine does most of its work in.
    pub fn precision(mut self, precision: Precision) -> Self {
        self.0.precision = precision;
        self
    }

    /// Whether the inputs and outputs that are fp32 in the model take the type of [`Options::precision`], which must
    /// then be fp16 or bf16. That halves their copies and saves a cast at each end. The samples stay the model's own.
    pub fn half_io(mut self, half: bool) -> Self {
        self.0.half_io = half;
        self
    }

    /// Whether fp32 products and convolutions may round their operands to TF32, which is faster from Ampere on.
    ///
    /// TF32 keeps as many digits as fp16. Only a GPU shows what that costs, so the default is not to.
    pub fn tf32(mut self, allowed: bool) -> Self {
        self.0.build.tf32 = allowed;
        self
    }

    /// The TensorRT that the network is for. Only building needs it to be installed.
    ///
    /// The default is the one that [would build](tch2trt_tensorrt::default_target). Naming a target also makes
    /// [`Options::prepare`] refuse plugins if it has none, and types that its GPUs lack.
    pub fn target(mut self, target: Target) -> Self {
        self.0.build.target = Some(target);
        self
    }

    /// Keeps modules or operators in fp32. The pattern is a module's path, such as `head` or `layers.*.norm`, which
    /// covers all within it, or an operator, such as `softmax`. It must match something.
    pub fn keep_fp32(mut self, pattern: impl Into<String>) -> Self {
        self.0.pinned.push(pattern.into());
        self
    }

    /// The most that the engine's error on the samples may be, as a share such as 0.02.
    ///
    /// In fp16 and bf16, [`Options::prepare`] keeps in fp32 the fewest operators that bring the network within this
    /// of the fp32 network, even without verification. [`Conversion::pins`] lists them. At any precision,
    /// verification then holds the error against PyTorch to it. A limit that cannot be met is [`Error::TooInexact`](crate::Error::TooInexact).
    ///
    /// Unless this is called, the limit is 0.02 in fp16 and bf16, and 12 dB of signal to noise with quantisation.
    pub fn max_error(mut self, share: f64) -> Self {
        self.0.max_error = Some(share);
        self
    }

    /// Quantises convolutions and products with constant weights. The rest of the network takes
    /// [`Options::precision`].
    ///
    /// With [`Options::max_error`], the layers that cost most stay unquantised until that holds on inputs that
    /// calibration did not use. Without it, only a few that cost far more than their size do.
    /// [`Conversion::quantization`] says what came of it.
    pub fn quantize(mut self, scheme: Scheme) -> Self {
        self.0.quantize = Some(scheme);
        self
    }

    /// Adds real inputs for [`Options::quantize`] to calibrate on: a file of tensors by name, or a folder of such files.
    /// Without any, it calibrates on the samples, unless those are generated.
    pub fn calibration(mut self, path: impl Into<PathBuf>) -> Self {
        self.0.calibration.push(CalibrationData::Files(path.into()));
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
        self.0.calibration.push(CalibrationData::Stream(Arc::new(open)));
        self
    }

    /// Uses the scales that [`Conversion::save_scales`] wrote, in place of calibrating.
    pub fn scales(mut self, path: impl Into<PathBuf>) -> Self {
        self.0.scales = Some(path.into());
        self
    }

    /// Gives one input a range of shapes. If the input has no sample, one is generated.
    pub fn shape(mut self, shape: Shape) -> Self {
        self.0.shapes.push(shape.0);
        self
    }

    /// Adds an optimization profile after the first, which [`Options::shape`] describes. An input that it leaves
    /// out is as in the first. A run uses the first profile that takes its shapes.
    pub fn profile(mut self, shapes: impl IntoIterator<Item = Shape>) -> Self {
        self.0.profiles.push(shapes.into_iter().map(|shape| shape.0).collect());
        self
    }

    /// The most that a size which depends on the data may be, where the model's own shapes give no bound or a
    /// larger one. A run that exceeds it fails, and says so.
    pub fn capacity(mut self, elements: u32) -> Self {
        self.0.capacity = Some(elements.into());
        self
    }

    /// Names the engine's input tensors, all of them and in order.
    pub fn input_names(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.0.input_names = names.into_iter().map(Into::into).collect();
        self
    }

    /// Names the engine's output tensors, all of them and in order.
    pub fn output_names(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.0.output_names = names.into_iter().map(Into::into).collect();
        self
    }

    /// The most scratch memory that a layer may use, in bytes.
    pub fn workspace_limit(mut self, bytes: usize) -> Self {
        self.0.build.workspace_bytes = Some(bytes);
        self
    }

    /// From 0, the quickest build, to 5, the quickest engine.
    pub fn optimization_level(mut self, level: u8) -> Self {
        self.0.build.optimization_level = Some(level);
        self
    }

    /// The GPUs that the engine must run on. The default is SM 80, 86, 89, 120 and 121.
    pub fn gpus(mut self, gpus: impl IntoIterator<Item = Gpu>) -> Self {
        self.0.build.gpus = gpus.into_iter().collect();
        self
    }

    /// Whether to gather [`Engine::stats`] while building, which gives the plan detailed profiling, or to do without.
    ///
    /// Unless this is called, the plan has none, and the figures come [on demand](Gathering::OnDemand).
    pub fn stats(mut self, wanted: bool) -> Self {
        self.0.build.stats = if wanted { Gathering::WhileBuilding } else { Gathering::Never };
        self
    }

    /// Standard TensorRT only: a file of kernel timings that speeds up later builds. It is read if it is
    /// there, and written after the build.
    pub fn timing_cache(mut self, path: impl Into<PathBuf>) -> Self {
        self.0.build.timing_cache = Some(path.into());
        self
    }

    /// Standard TensorRT only: other GPUs than the builder's that the engine must run on.
    pub fn hardware_compatibility(mut self, level: HardwareCompatibility) -> Self {
        self.0.build.hardware_compatibility = Some(level);
        self
    }

    /// Standard TensorRT only: whether later releases of the same major version must be able to run the plan.
    pub fn version_compatible(mut self, compatible: bool) -> Self {
        self.0.build.version_compatible = compatible;
        self
    }

    /// Whether to use plugins where an operator has both a plugin and native layers. Only standard TensorRT
    /// can build such a network; any can be verified and evaluated.
    pub fn plugins(mut self, plugins: bool) -> Self {
        self.0.plugins = plugins;
        self
    }

    /// Standard TensorRT only: a library of plugins that a converter uses. Those that are linked into the
    /// program need none, unless they are to be embedded.
    pub fn plugin_library(mut self, path: impl Into<PathBuf>) -> Self {
        self.0.build.plugin_libraries.push(path.into());
        self
    }

    /// Whether to store each [`Options::plugin_library`] in the plan.
    pub fn embed_plugins(mut self, embed: bool) -> Self {
        self.0.build.embed_plugins = embed;
        self
    }

    /// The largest error that verification accepts, as [`Verification`](crate::Verification) measures it.
    ///
    /// The default is 0.001; for a model that itself computes in fp16 it is 0.02, and in bf16 0.1.
    pub fn tolerance(mut self, tolerance: f64) -> Self {
        self.0.tolerance = Some(tolerance);
        self
    }

    /// Whether to compare the network with PyTorch before building it. The default is to.
    pub fn verify(mut self, verify: bool) -> Self {
        self.0.skip_verification = !verify;
        self
    }

    /// Calls `report` as each stage begins.
    pub fn on_progress(mut self, report: impl Fn(Stage) + Send + Sync + 'static) -> Self {
        self.0.progress = Some(Arc::new(report));
        self
    }

    /// Converts, verifies and builds a model.
    pub fn convert(&self, model: impl ToModel, samples: impl Into<Samples>) -> Result<Engine> {
        self.check_can_build()?;
        self.prepare(model, samples)?.build()
    }

    /// Fails now, and not after a long conversion, if TensorRT, a GPU that it needs or an option is missing.
    pub fn check_can_build(&self) -> Result<()> {
        Ok(self.0.check_can_build()?)
    }

    /// Converts a model to a network and stops there. This needs neither TensorRT nor a GPU, and fails with
    /// [`Error::Unsupported`](crate::Error::Unsupported) if anything in the model is in the way.
    pub fn prepare(&self, model: impl ToModel, samples: impl Into<Samples>) -> Result<Conversion> {
        let load = || model.to_model().map(|model| model.0);
        tch2trt_core::Conversion::new(load, samples.into().0, self.0.clone()).map(Conversion)
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
