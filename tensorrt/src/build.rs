//! Building an engine from a network.

use std::collections::HashSet;
use std::ffi::c_void;
use std::time::{Duration, Instant};

use tch2trt_network::{Layer, Network, Node, Tensor};

use crate::api::{Definition, cuda, registry};
use crate::files::{check_writable, failed, write_atomically};
use crate::lower::{Branching, lower};
use crate::manifest::{Flavor, PluginId};
use crate::{BuildOptions, Engine, Error, FLAVOR, Gpu, Manifest, Result};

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

/// Fails now if [`build`] would for want of something other than a good network: the library, a GPU for a
/// builder that needs one, an option, or plugin layers.
pub fn check_can_build(options: &BuildOptions, with_plugins: bool) -> Result<()> {
    options.validate()?;
    if with_plugins && FLAVOR == Flavor::Rtx {
        let advice = "Use native layers, or compile tch2trt against standard TensorRT";
        return Err(Error::Option(format!("TensorRT-RTX has no plugin layers. {advice}.")));
    }
    options.timing_cache.as_deref().map_or(Ok(()), check_writable)?;
    crate::version()?;
    if FLAVOR == Flavor::Standard || options.gpus.contains(&Gpu::Current) {
        cuda::gpu_count()?;
    }
    Ok(())
}

/// Builds `network` into an engine. Any error that TensorRT logs fails the build.
///
/// One build runs at a time in a process; others wait.
pub fn build(network: &Network, options: &BuildOptions) -> Result<Engine> {
    let plugins = PluginId::all_in(network);
    check_can_build(options, !plugins.is_empty())?;
    let mut options = options.clone();
    options.gpus.sort();
    options.gpus.dedup();
    options.embed_plugins &= !plugins.is_empty();
    if !plugins.is_empty() {
        registry::provide(&options.plugin_libraries, &plugins)?;
    }

    let lowered = |branching| define(network, network.nodes(), &named_outputs(network), &options, branching);
    let definition = lowered(Branching::Conditional)?;
    let started = Instant::now();
    let built = definition.build().or_else(|error| {
        // TensorRT-RTX's compiler fails on some conditionals whose sizes are computed at run time.
        if can_do_without_conditionals(network)
            && let Ok(built) = lowered(Branching::Select).and_then(Definition::build)
        {
            log::warn!(
                "TensorRT cannot build the model's conditionals, so the engine computes both branches of each"
            );
            return Ok(built);
        }
        Err(match culprit(network, &options) {
            Some(node) => error.at(&node.origin),
            None => error,
        })
    })?;
    let (kernels, activation_bytes) = (built.transcript.kernels, built.transcript.activation_bytes);
    let stats = BuildStats { build_time: started.elapsed(), kernels, activation_bytes };
    if let Some((path, timings)) = options.timing_cache.as_ref().zip(built.timings)
        && let Err(error) = write_atomically(&[(path, &timings)])
    {
        log::warn!("the timing cache is not saved: {error}");
    }
    let manifest = Manifest::new(network, &built.plan, crate::version()?, &options);
    Ok(Engine { plan: built.plan, manifest, stats: (!options.skip_stats).then_some(stats) })
}

/// Lends `inspect` the `INetworkDefinition` that `network` lowers to, or else an empty one, and the `ILogger`.
pub fn with_definition<T>(
    network: Option<&Network>,
    inspect: impl FnOnce(*mut c_void, *mut c_void) -> T,
) -> Result<T> {
    let lowered = |network: &Network| {
        define(
            network,
            network.nodes(),
            &named_outputs(network),
            &BuildOptions::default(),
            Branching::Conditional,
        )
    };
    let definition = network.map_or_else(Definition::new, lowered)?;
    Ok(inspect(definition.as_ptr(), crate::api::logger()))
}

/// A `while` loop might never end in a branch that is not meant to be taken.
fn can_do_without_conditionals(network: &Network) -> bool {
    let has = |wanted: fn(&Layer) -> bool| network.nodes().iter().any(|node| wanted(&node.layer));
    has(|layer| matches!(layer, Layer::Conditional)) && !has(|layer| matches!(layer, Layer::While))
}

fn named_outputs(network: &Network) -> Vec<(&str, &Tensor)> {
    network.outputs().iter().map(|port| (&*port.name, &port.tensor)).collect()
}

fn define(
    network: &Network,
    nodes: &[Node],
    outputs: &[(&str, &Tensor)],
    options: &BuildOptions,
    branching: Branching,
) -> Result<Definition> {
    let read = |path: &std::path::Path| {
        if path.exists() { std::fs::read(path).map_err(failed("read", path)) } else { Ok(Vec::new()) }
    };
    let timings = options.timing_cache.as_deref().map(read).transpose()?;
    let mut definition = Definition::new()?;
    definition.configure(options, timings.as_deref()).map_err(|error| match error {
        Error::Build { message, .. } => {
            Error::Option(format!("TensorRT refuses the options or the timing cache: {message}"))
        }
        other => other,
    })?;
    lower(&definition, network, nodes, outputs, &options.profiles, branching)?;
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
        define(network, nodes, &outputs, options, Branching::Conditional).and_then(Definition::build).is_ok()
    };
    log::debug!("the build failed; looking for the node at fault");
    // Half a loop cannot be built.
    let (mut counts, mut open) = (Vec::new(), 0);
    for (count, node) in (1..).zip(network.nodes()) {
        open += i32::from(node.layer.opens_loop()) - i32::from(matches!(node.layer, Layer::LoopEnd { .. }));
        counts.extend((open == 0).then_some(count));
    }
    builds(&0).then(|| network.nodes().get(counts.get(counts.partition_point(builds))? - 1)).flatten()
}
