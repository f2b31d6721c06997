//! Building an engine from a network.

use std::collections::HashSet;
use std::fmt;
use std::str::FromStr;
use std::time::{Duration, Instant};

use tch2trt_network::{Network, Node, Tensor};

use crate::api::Definition;
use crate::lower::lower;
use crate::{Engine, Error, Manifest, Result};

/// A kind of GPU that TensorRT-RTX can build for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Gpu {
    /// The GPU in this machine.
    Current,
    /// Turing: T4, RTX 20. Built for only on request.
    Sm75,
    /// Ampere: A100.
    Sm80,
    /// Ampere: A10, RTX 30.
    Sm86,
    /// Ada: L4, L40, RTX 40.
    Sm89,
    /// Blackwell: RTX 50.
    Sm120,
    /// Blackwell: GB10.
    Sm121,
}

impl Gpu {
    const ALL: [Self; 7] =
        [Self::Current, Self::Sm75, Self::Sm80, Self::Sm86, Self::Sm89, Self::Sm120, Self::Sm121];

    /// Its `nvinfer1::ComputeCapability`.
    pub(crate) fn code(self) -> i32 {
        [1, 75, 80, 86, 89, 120, 121][self as usize]
    }
}

impl fmt::Display for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self == Self::Current { f.write_str("current") } else { write!(f, "sm{}", self.code()) }
    }
}

/// Reads `sm86`, `sm_86`, `86`, `8.6` or `current`.
impl FromStr for Gpu {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let bare = text.to_lowercase().replace(['_', '.'], "");
        let named = |gpu: &Self| [bare.clone(), format!("sm{bare}")].contains(&gpu.to_string());
        Self::ALL.into_iter().find(named).ok_or_else(|| {
            let known = Self::ALL.map(|gpu| gpu.to_string()).join(", ");
            Error::Option(format!("TensorRT-RTX cannot build for `{text}`; it knows {known}"))
        })
    }
}

/// What TensorRT's builder is told, beside the network. Each default is TensorRT's own.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct BuildOptions {
    /// The most scratch memory that a layer may use.
    pub workspace_bytes: Option<usize>,
    /// From 0, the quickest build, to 5, the quickest engine.
    pub optimization_level: Option<u8>,
    /// The GPUs that the engine must run on. Empty means SM 80 and later.
    pub gpus: Vec<Gpu>,
}

impl BuildOptions {
    /// Checks the options without building anything.
    pub fn validate(&self) -> Result<()> {
        match self.optimization_level {
            Some(level @ 6..) => Err(Error::Option(format!("the optimization level is 0 to 5, not {level}"))),
            _ => Ok(()),
        }
    }
}

/// What TensorRT reported while it built an engine.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct BuildStats {
    /// The time spent inside TensorRT's builder.
    pub build_time: Duration,
    /// The number of kernels, after fusion.
    pub kernels: usize,
    /// The GPU memory that one execution context needs, if TensorRT said.
    pub activation_bytes: Option<u64>,
}

/// Builds `network` into an engine. Any error that TensorRT logs fails the build.
///
/// One build runs at a time in a process; others wait.
pub fn build(network: &Network, options: &BuildOptions) -> Result<Engine> {
    options.validate()?;
    let mut options = options.clone();
    options.gpus.sort();
    options.gpus.dedup();

    let outputs: Vec<_> = network.outputs().iter().map(|port| (&*port.name, &port.tensor)).collect();
    let definition = define(network, network.nodes(), &outputs, &options)?;
    let started = Instant::now();
    let (plan, transcript) = definition.build().map_err(|error| match culprit(network, &options) {
        Some(node) => error.at(&node.origin),
        None => error,
    })?;
    let (kernels, activation_bytes) = (transcript.kernels, transcript.activation_bytes);
    let stats = BuildStats { build_time: started.elapsed(), kernels, activation_bytes };
    let manifest = Manifest::new(network, &plan, crate::version()?, &options);
    Ok(Engine { plan, manifest, stats: Some(stats) })
}

fn define(
    network: &Network,
    nodes: &[Node],
    outputs: &[(&str, &Tensor)],
    options: &BuildOptions,
) -> Result<Definition> {
    let definition = Definition::new()?;
    definition.configure(options).map_err(|error| match error {
        Error::Build { message, .. } => Error::Option(format!("TensorRT refuses the options: {message}")),
        other => other,
    })?;
    lower(&definition, network, nodes, outputs)?;
    Ok(definition)
}

/// The node that makes the build fail, found by bisection: TensorRT blames a whole fused region.
fn culprit<'a>(network: &'a Network, options: &BuildOptions) -> Option<&'a Node> {
    let builds = |&count: &usize| {
        let nodes = &network.nodes()[..count];
        let read: HashSet<_> = nodes.iter().flat_map(|node| &node.inputs).map(Tensor::id).collect();
        let made = network
            .inputs()
            .iter()
            .map(|port| &port.tensor)
            .chain(nodes.iter().flat_map(|node| &node.outputs));
        let loose: Vec<_> =
            made.filter(|tensor| !read.contains(&tensor.id()) && tensor.weights().is_none()).collect();
        let names: Vec<_> = (0..loose.len()).map(|index| format!("#{index}")).collect();
        let outputs: Vec<_> = names.iter().map(String::as_str).zip(loose).collect();
        define(network, nodes, &outputs, options).and_then(Definition::build).is_ok()
    };
    log::debug!("the build failed; looking for the node at fault");
    let counts: Vec<_> = (1..=network.nodes().len()).collect();
    builds(&0).then(|| network.nodes().get(counts.partition_point(builds))).flatten()
}
