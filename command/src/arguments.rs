//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Arg, ArgAction, ArgMatches, Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use tch2trt_network::options::Group;

use crate::flags::{self, NUMERICS, SOURCE};

const AFTER_HELP: &str = "\
Examples:
  tch2trt convert model.pt --shape 1..8x3x224x224 --precision fp16 -o model.engine
  tch2trt convert model.pt2 --precision fp16 --tensorrt 10.3 -o model.onnx
  tch2trt check model.pt --samples samples.safetensors

Exit status: 0 done, 1 failed, 2 usage, 3 the model uses something unsupported.";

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

impl Cli {
    /// It also gives the subcommand's matches, which hold its options. It exits on a usage error.
    pub fn read(arguments: impl IntoIterator<Item = OsString>) -> (Self, ArgMatches) {
        let building = [Group::Verification, Group::Building, Group::Standard];
        let required_output = |output: Arg| output.short('o').required(true).help_heading(None::<&str>);
        let command = Self::command()
            .mut_subcommand("convert", |own| {
                let own = own.args(flags::of_conversion(&[&SOURCE, &NUMERICS, &building]));
                own.mut_arg("output", required_output)
            })
            .mut_subcommand("build", |own| own.args(flags::of_building()).mut_arg("output", required_output))
            .mut_subcommand("check", |own| own.args(flags::of_conversion(&[&SOURCE])))
            .mut_subcommand("verify", |own| {
                own.args(flags::of_conversion(&[&SOURCE, &NUMERICS, &[Group::Verification]]))
                    .args(flags::of_loading())
            })
            .mut_subcommand("eval", |own| own.args(flags::of_conversion(&[&SOURCE, &NUMERICS])))
            .mut_subcommand("run", |own| own.args(flags::of_loading()))
            .mut_subcommand("bench", |own| {
                own.args(flags::of_conversion(&[&SOURCE])).args(flags::of_loading())
            });
        let mut matches = command.get_matches_from(arguments);
        let cli = Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        (cli, matches.remove_subcommand().map(|(_, own)| own).unwrap_or_default())
    }
}

#[derive(Subcommand)]
pub enum Command {
    /// Convert a model, verify it, and write the engine and its manifest, or an ONNX file
    Convert(Source),
    /// Build an ONNX file that `convert` wrote into an engine and its manifest; needs no PyTorch
    Build {
        /// The ONNX file
        #[arg(value_name = "FILE")]
        model: PathBuf,
    },
    /// Describe a plan or an ONNX file: its inputs, outputs, ranges, precision and error; needs no GPU and no PyTorch
    Inspect {
        /// A plan with its manifest beside it, or an ONNX file that `convert` wrote
        #[arg(value_name = "FILE")]
        file: PathBuf,
        /// Print the manifest as JSON
        #[arg(long)]
        json: bool,
    },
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
        /// Run this engine on the GPU, in place of the network on the CPU
        #[arg(long, value_name = "FILE", conflicts_with_all = ["per_module", "report"])]
        engine: Option<PathBuf>,
    },
    /// Compute, on the CPU, what the engine would output
    Eval {
        #[command(flatten)]
        source: Source,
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

#[derive(Args)]
pub struct Source {
    /// A TorchScript file, traced or scripted, or a torch.export archive (.pt2)
    pub model: PathBuf,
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
