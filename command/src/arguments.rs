//! The command line.

use std::path::PathBuf;

use clap::{ArgAction, Args, Parser, Subcommand};
use tch2trt_core::host::Host;
use tch2trt_core::{CalibrationData, Conversion, Model, Options, Samples, Shape, tensor_files};
use tch2trt_network::Target;
use tch2trt_tensorrt::Gpu;
use tch2trt_tensorrt::manifest::{HardwareCompatibility, Precision, Scheme};
use tch2trt_tensorrt::runtime::LoadOptions;

use crate::files::Outputs;
use crate::quantities::{bytes, max_error, share};

const AFTER_HELP: &str = "\
Examples:
  tch2trt convert model.pt --shape 1..8x3x224x224 --precision fp16 -o model.engine
  tch2trt check model.pt --samples samples.safetensors

Exit status: 0 done, 1 failed, 2 usage, 3 the model uses something unsupported.";

const QUANTIZATION: &str = "Quantisation";
const STANDARD: &str = "Standard TensorRT only";

/// Turns a PyTorch model into a TensorRT engine, and checks it against PyTorch. No GPU is needed.
#[derive(Parser)]
#[command(name = "tch2trt", version, after_help = AFTER_HELP)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Say more: once for details, twice for all of TensorRT's messages
    #[arg(short, long, action = ArgAction::Count, global = true)]
    pub verbose: u8,
}

#[derive(Subcommand)]
pub enum Command {
    /// Convert a model, verify it, and write the engine and its manifest
    Convert(Convert),
    /// List what is unsupported in a model, without building anything
    Check {
        #[command(flatten)]
        source: Source,
        /// Print the result as JSON
        #[arg(long)]
        json: bool,
    },
    /// Compare the converted network with PyTorch on the CPU, or an engine with PyTorch on the GPU
    Verify {
        #[command(flatten)]
        source: Source,
        #[command(flatten)]
        numerics: Numerics,
        #[command(flatten)]
        tolerance: Tolerance,
        /// Also print the error after each module
        #[arg(long, conflicts_with = "engine")]
        per_module: bool,
        /// Run this engine on the GPU, in place of the network on the CPU
        #[arg(long, value_name = "FILE")]
        engine: Option<PathBuf>,
        #[command(flatten)]
        loading: Loading,
    },
    /// Compute, on the CPU, what the engine would output
    Eval {
        #[command(flatten)]
        source: Source,
        #[command(flatten)]
        numerics: Numerics,
        #[command(flatten)]
        files: Feed,
    },
    /// Run an engine on the GPU
    Run {
        /// A plan, with or without its manifest
        #[arg(value_name = "FILE")]
        engine: PathBuf,
        #[command(flatten)]
        files: Feed,
        #[command(flatten)]
        loading: Loading,
    },
    /// Time an engine and libtorch on the same GPU
    Bench {
        #[command(flatten)]
        source: Source,
        /// The model's engine
        #[arg(long, value_name = "FILE")]
        engine: PathBuf,
        /// The number of timed runs
        #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u32).range(1..))]
        runs: u32,
        #[command(flatten)]
        loading: Loading,
    },
    /// Add an engine to a model repository of the Triton Inference Server
    Triton(Triton),
    /// Say which libtorch, TensorRT, driver and GPUs are found, and what to do about any that is missing
    Doctor,
    /// Run kernels and small engines on this GPU against PyTorch, and write a report; needs the Python package
    #[command(disable_help_flag = true)]
    SelfTest {
        /// The Python package reads these.
        #[arg(allow_hyphen_values = true, hide = true)]
        arguments: Vec<String>,
    },
    /// List the operators that have converters
    Ops {
        /// Print the list as JSON
        #[arg(long)]
        json: bool,
    },
}

#[derive(Args)]
pub struct Convert {
    #[command(flatten)]
    pub source: Source,
    /// Where to write the engine; its manifest goes to FILE.json
    #[arg(short, long, value_name = "FILE")]
    pub output: PathBuf,
    #[command(flatten)]
    pub numerics: Numerics,
    #[command(flatten)]
    pub tolerance: Tolerance,
    /// Write the scales of --quantize, for --scales
    #[arg(long, value_name = "FILE", requires = "quantize", help_heading = QUANTIZATION)]
    pub save_scales: Option<PathBuf>,
    /// Do not compare the network with PyTorch
    #[arg(long, conflicts_with = "tolerance")]
    pub no_verify: bool,
    /// Print the builder's figures as one JSON object; the summary then goes to standard error
    #[arg(long)]
    pub stats: bool,
    /// Let fp32 products and convolutions round to TF32, which is faster from Ampere on and is not verified
    #[arg(long, help_heading = "Builder")]
    pub tf32: bool,
    /// The most scratch memory that a layer may use, such as 512M or 2G
    #[arg(long, value_name = "BYTES", value_parser = bytes, help_heading = "Builder")]
    pub workspace: Option<usize>,
    /// From 0, the quickest build, to 5, the quickest engine
    #[arg(long, value_name = "LEVEL", value_parser = clap::value_parser!(u8).range(..=5), help_heading = "Builder")]
    pub optimization_level: Option<u8>,
    /// GPUs to build for: sm75, sm80, sm86, sm89, sm120, sm121, or current alone [default: those from sm80 to sm121]
    #[arg(long = "gpu", value_name = "GPU", value_delimiter = ',', help_heading = "Builder")]
    pub gpus: Vec<Gpu>,
    /// A file of kernel timings that speeds up later builds; it is read if it is there, and then written
    #[arg(long, value_name = "FILE", help_heading = STANDARD)]
    pub timing_cache: Option<PathBuf>,
    /// Other GPUs that the engine must run on: ampere-plus or same-capability
    #[arg(long, value_name = "LEVEL", help_heading = STANDARD)]
    pub hardware_compatibility: Option<HardwareCompatibility>,
    /// Let later releases of the same major version of TensorRT run the plan
    #[arg(long, help_heading = STANDARD)]
    pub version_compatible: bool,
    /// A library of plugins; repeat it for several
    #[arg(long = "plugin-library", value_name = "FILE", help_heading = STANDARD)]
    pub plugin_libraries: Vec<PathBuf>,
    /// Store the plugin libraries in the plan [default library: the one beside this program]
    #[arg(long, help_heading = STANDARD)]
    pub embed_plugins: bool,
}

#[derive(Args)]
pub struct Triton {
    /// A plan, with its manifest beside it
    #[arg(value_name = "FILE")]
    pub engine: PathBuf,
    /// The model repository, which is made if it is not there
    #[arg(long, value_name = "DIR")]
    pub repository: PathBuf,
    /// The model's name [default: FILE's stem]
    #[arg(long)]
    pub name: Option<String>,
    /// The version to write; one that exists is never overwritten [default: the next]
    #[arg(long, value_name = "NUMBER", value_parser = clap::value_parser!(u32).range(1..))]
    pub model_version: Option<u32>,
    /// Batch requests even though the rows of a batch could not be proved independent
    #[arg(long)]
    pub assume_independent_rows: bool,
    /// A library of plugins that the engine needs [default: the one beside this program]
    #[arg(long = "plugin-library", value_name = "FILE")]
    pub plugin_libraries: Vec<PathBuf>,
}

/// How an engine is put on the GPU.
#[derive(Args)]
#[command(next_help_heading = "Running an engine")]
pub struct Loading {
    /// The GPU's index
    #[arg(long, value_name = "INDEX", default_value_t = 0, requires = "engine")]
    device: usize,
    /// Replay runs as CUDA graphs
    #[arg(long, requires = "engine")]
    cuda_graphs: bool,
    /// Where TensorRT-RTX keeps the kernels that it compiles; it is read if it is there, and then written
    #[arg(long, value_name = "FILE", requires = "engine")]
    runtime_cache: Option<PathBuf>,
    /// A library of plugins that the engine needs; repeat it for several
    #[arg(long = "plugin-library", value_name = "FILE", requires = "engine")]
    plugin_libraries: Vec<PathBuf>,
    /// Trust a plan that holds code for the CPU: embedded plugins, or version compatibility
    #[arg(long, requires = "engine")]
    allow_host_code: bool,
}

impl Loading {
    pub fn options(&self) -> LoadOptions {
        let mut options = LoadOptions::default();
        options.device = self.device;
        options.cuda_graphs = self.cuda_graphs;
        options.allow_host_code = self.allow_host_code;
        options.runtime_cache = self.runtime_cache.clone();
        options.plugin_libraries = self.plugin_libraries.clone();
        options
    }
}

/// The model and its inputs.
#[derive(Args)]
pub struct Source {
    /// A TorchScript file, traced or scripted, or a torch.export archive (.pt2)
    pub model: PathBuf,
    /// Sample inputs, as a .safetensors, .npz or .npy file; repeat it for several
    ///
    /// Each tensor is named by its argument's name or position, then list indices and dict keys, joined by
    /// dots: `images.0` or `0.0`. Each .npy file is the next argument. A .pt2 file has its own samples.
    #[arg(long, value_name = "FILE", help_heading = "Inputs")]
    pub samples: Vec<PathBuf>,
    /// An input's shape or range of shapes; repeat it for each input
    ///
    /// For example 1x3x224x224, 0=1..8x2..128:i64 or images.0=3x256..512..800x640. A range is min..max or
    /// min..opt..max. DTYPE is f32, f16, bf16, i64, i32, i8, u8 or bool, and defaults to the type of the
    /// model's weights. An input with a shape and no sample gets a generated one.
    #[arg(long = "shape", value_name = "[NAME=]DIMS[:DTYPE]", help_heading = "Inputs")]
    pub shapes: Vec<Shape>,
    /// A further optimization profile, as shapes joined by semicolons; --shape gives the first
    #[arg(long = "profile", value_name = "SHAPES", value_parser = profile, help_heading = "Inputs")]
    pub profiles: Vec<Profile>,
    /// The most that a size which depends on the data may be; a run that exceeds it fails [default: from the shapes]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..), help_heading = "Inputs")]
    pub capacity: Option<u32>,
    /// The TensorRT that the network is for: rtx, or a version such as 10.3 or 11.4 [default: the one that would build]
    ///
    /// Only `convert` needs that TensorRT to be installed.
    #[arg(long, value_name = "rtx|VERSION")]
    pub tensorrt: Option<Target>,
    /// Write the network as text, or for Graphviz if FILE ends in .dot or .gv
    #[arg(long, value_name = "FILE")]
    pub dump_network: Option<PathBuf>,
    /// Names for all the engine's inputs, in order [default: the arguments' names]
    #[arg(long, value_name = "NAME", value_delimiter = ',', help_heading = "Inputs")]
    pub input_names: Vec<String>,
    /// Names for all the engine's outputs, in order [default: output, output.0, ...]
    #[arg(long, value_name = "NAME", value_delimiter = ',', help_heading = "Inputs")]
    pub output_names: Vec<String>,
    /// Use plugins for leaky ReLU and interpolation; only standard TensorRT can build them
    #[arg(long, help_heading = "Operators")]
    pub plugins: bool,
    /// A library of custom operators that the model uses; repeat it for several
    #[arg(long = "load-library", value_name = "FILE", help_heading = "Operators")]
    pub libraries: Vec<PathBuf>,
    /// The schema of a custom operator whose library is not at hand, as `mine::op(Tensor x) -> Tensor`
    #[arg(long = "declare-op", value_name = "SCHEMA", help_heading = "Operators")]
    pub schemas: Vec<String>,
}

/// clap would take a plain `Vec` for several values.
type Profile = Vec<Shape>;

impl Source {
    pub fn prepare(&self, host: &'static dyn Host, options: Options) -> tch2trt_core::Result<Conversion> {
        let outputs = Outputs { network: self.dump_network.as_deref(), ..Outputs::default() };
        outputs.check(&self.files().collect::<Vec<_>>())?;
        self.libraries.iter().try_for_each(|path| tch2trt_core::load_operator_library(host, path))?;
        self.schemas.iter().try_for_each(|schema| tch2trt_core::declare_operator(host, schema))?;
        let mut options = self.aim(options);
        options.input_names = self.input_names.clone();
        options.output_names = self.output_names.clone();
        options.shapes = self.shapes.clone();
        options.profiles = self.profiles.clone();
        options.capacity = self.capacity.map(i64::from);
        let samples = Samples::Named(tensor_files::load_all(host, &self.samples)?);
        let conversion = Conversion::new(|| Model::load(host, &self.model), samples, options)?;
        if let Some(path) = &self.dump_network {
            conversion.dump_network(path)?;
        }
        Ok(conversion)
    }

    /// Sets the options that decide which TensorRT is needed.
    pub fn aim(&self, mut options: Options) -> Options {
        options.build.target = self.tensorrt.clone();
        options.plugins = self.plugins;
        options
    }

    /// The files that the command reads, and so must not write.
    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        std::iter::once(&self.model).chain(&self.samples).chain(&self.libraries)
    }
}

/// What decides the values that the network computes.
#[derive(Args)]
pub struct Numerics {
    /// fp32, fp16 or bf16; without --half-io, inputs and outputs keep the model's types
    #[arg(long, default_value = "fp32")]
    pub precision: Precision,
    /// Give the fp32 inputs and outputs the type of --precision
    #[arg(long)]
    pub half_io: bool,
    /// Keep a module (head, layers.*.norm) or an operator (softmax) in fp32; repeat it for several
    #[arg(long = "keep-fp32", value_name = "PATTERN")]
    pub pinned: Vec<String>,
    /// The most that the error on the samples may be, such as 0.02 or 2% [default: 2% in fp16 and bf16]
    ///
    /// In fp16 and bf16, the fewest operators that bring the error within it stay in fp32. They are chosen by comparing
    /// with the fp32 network, so `eval` and --no-verify get the same ones. In fp32, only verification checks it.
    /// If the limit cannot be met, nothing is written.
    #[arg(long, value_name = "SHARE", value_parser = max_error, allow_negative_numbers = true)]
    pub max_error: Option<f64>,
    /// Quantise convolutions and products: int8, fp8, int8-weights or int4-weights; the rest takes --precision
    ///
    /// The layers that cost most stay unquantised until the outputs have a signal-to-noise ratio of 12 dB, or until
    /// --max-error holds, on the samples and on inputs that calibration did not use.
    #[arg(long, value_name = "SCHEME", help_heading = QUANTIZATION)]
    pub quantize: Option<Scheme>,
    /// Real inputs to calibrate on: a file like those of --samples, or a folder of them; repeat it for several
    #[arg(long, value_name = "PATH", requires = "quantize", help_heading = QUANTIZATION)]
    pub calibration: Vec<PathBuf>,
    /// Use the scales that --save-scales wrote, in place of calibrating
    #[arg(long, value_name = "FILE", requires = "quantize", help_heading = QUANTIZATION)]
    pub scales: Option<PathBuf>,
}

impl Numerics {
    pub fn apply(&self, options: Options) -> Options {
        Options {
            precision: self.precision,
            half_io: self.half_io,
            pinned: self.pinned.clone(),
            max_error: self.max_error,
            quantize: self.quantize,
            calibration: self.calibration.iter().cloned().map(CalibrationData::Files).collect(),
            scales: self.scales.clone(),
            ..options
        }
    }

    /// The files that the command reads for these, and so must not write.
    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.calibration.iter().chain(&self.scales)
    }

    /// What the network computes in, such as `fp16` or `int8`.
    pub fn name(&self) -> String {
        self.quantize.map_or(self.precision.to_string(), |scheme| scheme.to_string())
    }
}

#[derive(Args)]
#[group(skip)]
pub struct Tolerance {
    /// The largest error to accept, as a share of the largest value in each part of an output
    /// [default: 0.001; 0.02 for an fp16 model, 0.1 for a bf16 model]
    #[arg(long, value_name = "SHARE", value_parser = share)]
    pub tolerance: Option<f64>,
}

impl Tolerance {
    pub fn apply(&self, options: Options) -> Options {
        Options { tolerance: self.tolerance, ..options }
    }
}

#[derive(Args)]
pub struct Feed {
    /// The inputs, as a .safetensors, .npz or .npy file; repeat it for several
    #[arg(long, value_name = "FILE", required = true)]
    pub feed: Vec<PathBuf>,
    /// Where to write the outputs, as a safetensors file; with one for each --feed, they are calls in a row
    #[arg(long, value_name = "FILE", required = true)]
    pub save: Vec<PathBuf>,
    /// The model's state, as a safetensors file; it is read if it is there, and written after the last call
    #[arg(long, value_name = "FILE")]
    pub state: Option<PathBuf>,
}

fn profile(text: &str) -> tch2trt_core::Result<Profile> {
    text.split(';').map(str::parse).collect()
}
