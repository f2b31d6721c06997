//! All the options of a conversion, and the steps that they ask for around the compiler's own.

use std::path::{Path, PathBuf};

use tch2trt_core::host::Host;
use tch2trt_core::{CalibrationData, Conversion, Error, Model, Result, Samples, Stage};
use tch2trt_network::files::is_onnx_name;
use tch2trt_network::options::{self, Definition, Given, Reading, Table};
use tch2trt_network::program::{Scheme, Verification};
use tch2trt_report::Account;
use tch2trt_tensorrt::{BuildOptions, Engine};

use crate::account::Accounting;
use crate::files::{check_destinations, check_output};

/// The options that the command and Python have in place of Rust's functions.
#[derive(Debug, Clone, options::Options)]
pub struct Files {
    /// Sample inputs, as a .safetensors, .npz or .npy file.
    ///
    /// Each tensor is named by its argument's name or position, then list indices and dict keys, joined by dots, as in
    /// images.0 or 0.0. Each .npy file is the next argument. A .pt2 file has its own samples.
    #[option(group = Inputs)]
    pub samples: Vec<PathBuf>,
    /// A library of custom operators that the model uses.
    #[option(group = Network, flag = "load-library")]
    pub load_libraries: Vec<PathBuf>,
    /// The schema of a custom operator whose library is not at hand, as in mine::op(Tensor x) -> Tensor.
    #[option(group = Network, flag = "declare-op", value = "SCHEMA")]
    pub declare_ops: Vec<String>,
    /// Write the network as text, or for Graphviz if the file's name ends in .dot or .gv.
    #[option(group = Network)]
    pub dump_network: Option<PathBuf>,
    /// Where to write the engine. Its manifest goes beside it, with .json added.
    ///
    /// A name that ends in .onnx gets an ONNX file for `tensorrt` in its place, and then no TensorRT is needed.
    #[option(group = Building)]
    pub output: Option<PathBuf>,
    /// Write one HTML page that shows what the conversion did, module by module, also if it fails.
    ///
    /// It implies `per_module`. With `stats` and fixed shapes, it also has the traffic of the builder's kernels.
    #[option(group = Verification)]
    pub report: Option<PathBuf>,
    /// Also measure the error after each module. That runs the model again, and holds all its activations at once.
    #[option(group = Verification)]
    pub per_module: bool,
    /// Write the scales of `quantize`, for `scales`.
    #[option(group = Building, requires = "quantize")]
    pub save_scales: Option<PathBuf>,
}

/// How to convert a model and build its engine.
#[derive(Debug, Clone, Default)]
#[allow(missing_docs)]
pub struct Options {
    pub compiler: tch2trt_core::Options,
    pub builder: BuildOptions,
    pub files: Files,
}

impl Options {
    /// Every option.
    pub fn definitions() -> impl Iterator<Item = &'static Definition> {
        [Files::DEFINITIONS, tch2trt_core::Options::DEFINITIONS, BuildOptions::DEFINITIONS]
            .into_iter()
            .flatten()
    }

    /// As [`Table::set`].
    pub fn set(&mut self, keyword: &str, given: &Given) -> Reading<()> {
        self.compiler.set(keyword, given)?;
        self.builder.set(keyword, given)?;
        self.files.set(keyword, given)
    }

    /// Fails if the options make no sense.
    pub fn validate(&self) -> Result<()> {
        self.compiler.validate()?;
        let builder = self.for_builder();
        builder.validate()?;
        if builder.stats && self.writes_onnx() {
            return Err(Error::Option(
                "the statistics are the builder's, and writing ONNX builds nothing".into(),
            ));
        }
        if self.compiler.quantize == Some(Scheme::Fp8) {
            builder.gpus_for_fp8()?;
        } else if self.compiler.quantize.is_none() && self.files.save_scales.is_some() {
            return Err(Error::Inputs("saving scales needs --quantize".into()));
        }
        Ok(())
    }

    /// Fails now, and not after a long conversion, if TensorRT, a GPU that it needs or an option is missing.
    pub fn check_can_build(&self) -> Result<()> {
        tch2trt_tensorrt::check_can_build(&self.for_builder(), self.compiler.plugins)
    }

    /// Whether the output's name chooses ONNX.
    pub fn writes_onnx(&self) -> bool {
        self.files.output.as_deref().is_some_and(is_onnx_name)
    }

    /// The files that a conversion reads, beside the model.
    pub fn read_files(&self) -> impl Iterator<Item = &Path> {
        let calibration = self.compiler.calibration.iter().filter_map(|data| match data {
            CalibrationData::Files(path) => Some(path),
            CalibrationData::Stream(_) => None,
        });
        let libraries = self.files.load_libraries.iter().chain(&self.builder.plugin_libraries);
        self.files
            .samples
            .iter()
            .chain(&self.compiler.scales)
            .chain(calibration)
            .chain(libraries)
            .map(PathBuf::as_path)
    }

    /// Fails before any long work if an output cannot be written, or would replace an input, another output, or a file
    /// that we did not write.
    pub fn check_outputs(&self, model: Option<&Path>) -> Result<()> {
        let Files { output, dump_network, save_scales, report, .. } = &self.files;
        let manifest = output.as_ref().filter(|_| !self.writes_onnx()).map(Engine::manifest_path);
        let written = [output, &manifest, dump_network, save_scales, report, &self.builder.timing_cache];
        check_destinations(
            written.into_iter().flatten().map(PathBuf::as_path),
            self.read_files().chain(model),
        )?;
        output.iter().try_for_each(|path| check_output(path))?;
        report.iter().try_for_each(|path| tch2trt_report::check_destination(path))?;
        dump_network.iter().try_for_each(|path| Conversion::check_dump_destination(path))?;
        save_scales.iter().try_for_each(|path| Conversion::check_scales_destination(path))
    }

    /// Converts the model that `load` gives to a network. This needs neither TensorRT nor a GPU.
    pub fn prepare<E: From<Error>>(
        &self,
        host: &'static dyn Host,
        load: impl FnOnce() -> Result<Model, E>,
        samples: Samples,
    ) -> Result<Conversion, E> {
        self.validate()?;
        self.files
            .load_libraries
            .iter()
            .try_for_each(|path| tch2trt_core::load_operator_library(host, path))?;
        self.files.declare_ops.iter().try_for_each(|schema| tch2trt_core::declare_operator(host, schema))?;
        let options = tch2trt_core::Options {
            target: self.builder.effective_target(),
            allows_any_plugins: self.builder.target.is_none(),
            ..self.compiler.clone()
        };
        options.begin(Stage::Loading);
        let conversion = Conversion::new(load()?, samples, options)?;
        self.files.dump_network.iter().try_for_each(|path| conversion.dump_network(path))?;
        Ok(conversion)
    }

    /// The account of a conversion that has not begun.
    pub fn account(&self) -> Account {
        let precision = self.compiler.precision.to_string();
        let scheme = self.compiler.quantize.map(|scheme| format!("{scheme} and "));
        let numerics = scheme.unwrap_or_default() + &precision;
        Account { target: self.builder.effective_target().name(), numerics, precision, ..Account::default() }
    }

    /// Converts the model that `load` gives, and does `work` on it, which may verify it. `account` is filled in as far as that gets.
    pub fn accounted<T>(
        &self,
        host: &'static dyn Host,
        load: impl FnOnce() -> Result<Model>,
        samples: Samples,
        account: &mut Account,
        work: impl FnOnce(&Conversion) -> Result<(T, Option<Verification>)>,
    ) -> Result<T> {
        let load = || load().inspect(|model| account.parameters = model.parameters());
        let outcome = self.prepare(host, load, samples).and_then(|conversion| {
            let outcome = work(&conversion);
            account.add_conversion(
                &conversion,
                outcome.as_ref().ok().and_then(|(_, verification)| *verification),
            );
            // The figures are most wanted when the verdict is against, and their lack is no reason to lose an engine.
            if (self.files.per_module || self.files.report.is_some())
                && let Err(error) = account.add_module_errors(&conversion)
            {
                log::warn!("the errors by module cannot be measured: {error}");
            }
            Ok(outcome?.0)
        });
        outcome.inspect_err(|error| account.add_failure(error))
    }

    /// What the builder is told. Our own plugin library is embedded if no other is named.
    pub fn for_builder(&self) -> BuildOptions {
        let mut builder = self.builder.clone();
        builder.plugin_libraries = plugin_libraries(&builder.plugin_libraries, builder.embed_plugins);
        builder
    }
}

/// The libraries that were named, or else if `wanted` our own, which is beside this program or in the wheel.
pub fn plugin_libraries(named: &[PathBuf], wanted: bool) -> Vec<PathBuf> {
    let own = tch2trt_tensorrt::find_plugin_library().filter(|_| wanted && named.is_empty());
    named.iter().cloned().chain(own).collect()
}
