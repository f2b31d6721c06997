//! The keywords of `convert` as the compiler's options.

use std::fmt::Display;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::str::FromStr;

use pyo3::prelude::*;
use tch2trt_command::{Outputs, plugin_libraries, quantities};
use tch2trt_core::{Error, Options, Result, Shape};
use tch2trt_tensorrt::Gathering;

use crate::entry::enter;
use crate::samples::Calibration;

/// A `tch2trt._options.Settings`.
#[derive(FromPyObject)]
pub(crate) struct Settings {
    shapes: Vec<String>,
    profiles: Vec<Vec<String>>,
    precision: String,
    half_io: bool,
    tf32: bool,
    keep_fp32: Vec<String>,
    quantize: Option<String>,
    calibration: Vec<Calibration>,
    scales: Option<PathBuf>,
    pub(crate) save_scales: Option<PathBuf>,
    max_error: Option<String>,
    tolerance: Option<String>,
    verify: bool,
    pub(crate) build: bool,
    capacity: Option<String>,
    input_names: Vec<String>,
    output_names: Vec<String>,
    tensorrt: Option<String>,
    stats: bool,
    workspace: Option<String>,
    optimization_level: Option<String>,
    gpus: Vec<String>,
    timing_cache: Option<PathBuf>,
    hardware_compatibility: Option<String>,
    version_compatible: bool,
    plugins: bool,
    plugin_libraries: Vec<PathBuf>,
    embed_plugins: bool,
    pub(crate) load_libraries: Vec<PathBuf>,
    pub(crate) declare_ops: Vec<String>,
    pub(crate) dump_network: Option<PathBuf>,
    samples: Vec<PathBuf>,
    output: Option<PathBuf>,
}

impl Settings {
    /// Fails if a file that the settings name for writing cannot be written, or must not be.
    pub(crate) fn check_outputs(&self, model: Option<&PathBuf>) -> Result<()> {
        let outputs = Outputs {
            engine: self.output.as_deref(),
            network: self.dump_network.as_deref(),
            scales: self.save_scales.as_deref(),
            timing_cache: self.timing_cache.as_deref(),
        };
        let calibration = self.calibration.iter().filter_map(Calibration::path);
        let libraries = self.load_libraries.iter().chain(&self.plugin_libraries);
        let read =
            model.into_iter().chain(&self.samples).chain(&self.scales).chain(calibration).chain(libraries);
        outputs.check(&read.collect::<Vec<_>>())
    }

    pub(crate) fn options(&self) -> Result<Options> {
        let mut options = Options {
            precision: parse(&self.precision)?,
            half_io: self.half_io,
            shapes: parse_all(&self.shapes)?,
            profiles: self.profiles.iter().map(|shapes| parse_all(shapes)).collect::<Result<_>>()?,
            pinned: self.keep_fp32.clone(),
            quantize: self.quantize.as_deref().map(parse).transpose()?,
            calibration: self.calibration.iter().map(Calibration::data).collect(),
            scales: self.scales.clone(),
            input_names: self.input_names.clone(),
            output_names: self.output_names.clone(),
            tolerance: optional("tolerance", &self.tolerance, quantities::share)?,
            max_error: optional("max_error", &self.max_error, quantities::max_error)?,
            skip_verification: !self.verify,
            plugins: self.plugins,
            capacity: optional("capacity", &self.capacity, str::parse::<NonZeroU32>)?
                .map(|count| count.get().into()),
            ..Options::default()
        };
        let build = &mut options.build;
        build.target = optional("tensorrt", &self.tensorrt, str::parse)?;
        build.stats = if self.stats { Gathering::WhileBuilding } else { Gathering::Never };
        build.tf32 = self.tf32;
        build.workspace_bytes = optional("workspace", &self.workspace, quantities::bytes)?;
        build.optimization_level = optional("optimization_level", &self.optimization_level, str::parse)?;
        build.gpus = parse_all(&self.gpus)?;
        build.timing_cache = self.timing_cache.clone();
        build.hardware_compatibility =
            optional("hardware_compatibility", &self.hardware_compatibility, str::parse)?;
        build.version_compatible = self.version_compatible;
        build.plugin_libraries = plugin_libraries(&self.plugin_libraries, self.embed_plugins);
        build.embed_plugins = self.embed_plugins;
        Ok(options)
    }
}

fn optional<T, E: Display>(
    keyword: &str,
    text: &Option<String>,
    read: fn(&str) -> Result<T, E>,
) -> Result<Option<T>> {
    let read = |text: &str| {
        read(text).map_err(|error| Error::Inputs(format!("`{keyword}` cannot be {text}: {error}")))
    };
    text.as_deref().map(read).transpose()
}

fn parse<T: FromStr<Err: Display>>(text: &str) -> Result<T> {
    text.parse().map_err(|error: T::Err| Error::Inputs(error.to_string()))
}

fn parse_all<T: FromStr<Err: Display>>(texts: &[String]) -> Result<Vec<T>> {
    texts.iter().map(|text| parse(text)).collect()
}

/// A shape's name, the least, the tuned and the greatest size of each axis, and the code of its element type.
type ShapeParts = (Option<String>, Vec<(i64, Option<i64>, i64)>, Option<i64>);

#[pyfunction]
pub(crate) fn parse_shape(py: Python<'_>, text: &str) -> PyResult<ShapeParts> {
    let shape: Shape = enter(py, || text.parse())?;
    let axes = shape.axes.iter().map(|axis| axis.sizes()).collect();
    Ok((shape.name, axes, shape.dtype.map(|dtype| dtype.to_torch())))
}
