//! Building an engine from a network.

use std::collections::HashSet;
use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use tch2trt_network::files::{check_writable, failed, write_atomically};
use tch2trt_network::program::{Error, Profile, Program, Result};
use tch2trt_network::{DType, Layer, Network, Node, Tensor, if_conversion};

use crate::api::{Definition, registry};
use crate::cuda;
use crate::engine::Engine;
use crate::library::{Library, default_target};
use crate::lower::lower;
use crate::manifest::{Batching, FORMAT_VERSION, Flavor, Manifest, PlanDigest, PluginId, TensorRt};
use crate::options::{BuildOptions, Gpu};
use crate::stats::BuildStats;

/// Fails now if [`build`] would for want of something other than a good network: the library, a GPU for a
/// builder that needs one, an option, or plugin layers.
pub fn check_can_build(options: &BuildOptions, with_plugins: bool) -> Result<()> {
    options.validate()?;
    let target = options.effective_target();
    if with_plugins && !target.has_plugins() {
        let advice = "Use native layers, or standard TensorRT";
        return Err(Error::Option(format!("TensorRT-RTX has no plugin layers. {advice}.")));
    }
    options.timing_cache.as_deref().map_or(Ok(()), check_writable)?;
    Library::for_target(&target)?;
    if target.flavor() == Flavor::Standard || options.gpus.contains(&Gpu::Current) {
        cuda::gpu_count()?;
    }
    Ok(())
}

/// Builds `program` into an engine. Any error that TensorRT logs fails the build.
///
/// One build runs at a time in a process; others wait.
pub fn build(program: &Program, options: &BuildOptions) -> Result<Engine> {
    build_or_rewrite(program, options, None).map(|(engine, _)| engine)
}

/// As [`build`], and gives the network that was built if that is a rewrite of the program's.
///
/// Another thread may set `cancelled` to end the build at its next step.
pub fn build_or_rewrite(
    program: &Program,
    options: &BuildOptions,
    cancelled: Option<&AtomicBool>,
) -> Result<(Engine, Option<Network>)> {
    let Program { network, profiles, .. } = program;
    let plugins = PluginId::all_in(network);
    check_can_build(options, !plugins.is_empty())?;
    let mut options = options.clone();
    options.gpus = options.effective_gpus()?;
    if network.nodes().iter().any(|node| node.outputs[0].dtype() == DType::F8) {
        options.gpus = options.gpus_for_fp8()?;
    }
    let target = options.effective_target();
    let library = Library::for_target(&target)?;
    options.embed_plugins &= !plugins.is_empty();
    if !plugins.is_empty() {
        registry::provide(library, &options.plugin_libraries, &plugins)?;
    }

    let lowered = |network: &Network| {
        define(library, network, network.nodes(), &named_outputs(network), profiles, &options)
    };
    let mut rewritten =
        if_conversion::for_target(network, &target).map_err(|error| Error::build(error.to_string()))?;
    let legal = rewritten.as_ref().unwrap_or(network);
    let definition = lowered(legal)?;
    let started = Instant::now();
    let built = match definition.build(cancelled) {
        Ok(built) => built,
        Err(error) if cancelled.is_some_and(|flag| flag.load(Ordering::Relaxed)) => return Err(error),
        Err(error) => {
            // TensorRT-RTX's compiler fails on some conditionals whose sizes are computed at run time. No rule is
            // known for which, so only a failed build tells.
            let flat = if_conversion::all(network).ok().flatten();
            let Some(built) =
                flat.as_ref().and_then(|flat| lowered(flat).and_then(|flat| flat.build(cancelled)).ok())
            else {
                return Err(match culprit(library, legal, profiles, &options) {
                    Some(node) => error.blamed_on(&node.origin),
                    None => error,
                });
            };
            log::warn!(
                "TensorRT cannot build the model's conditionals, so the engine computes both branches of each"
            );
            rewritten = flat;
            built
        }
    };
    let stats = options.stats.then(|| BuildStats {
        build_time: started.elapsed(),
        kernels: built.transcript.kernels.count,
        traffic_bytes: built.transcript.kernels.traffic_bytes(),
        activation_bytes: built.transcript.activation_bytes,
    });
    if let Some((path, timings)) = options.timing_cache.as_ref().zip(built.timings)
        && let Err(error) = write_atomically(&[(path, &timings)])
    {
        log::warn!("the timing cache is not saved: {error}");
    }
    let manifest = manifest_of(program, &built.plan, library.release().into(), &options);
    Ok((Engine { plan: built.plan, manifest, stats }, rewritten))
}

/// Lends `inspect` the `INetworkDefinition` that `network` lowers to, or else an empty one, and the `ILogger`.
pub fn with_definition<T>(
    network: Option<&Network>,
    inspect: impl FnOnce(*mut c_void, *mut c_void) -> T,
) -> Result<T> {
    let library = Library::for_target(&default_target())?;
    let lowered = |network: &Network| {
        define(library, network, network.nodes(), &named_outputs(network), &[], &BuildOptions::default())
    };
    let definition = network.map_or_else(|| Definition::new(library), lowered)?;
    Ok(inspect(definition.as_ptr(), definition.logger()))
}

fn manifest_of(program: &Program, plan: &[u8], tensorrt: TensorRt, options: &BuildOptions) -> Manifest {
    let network = &program.network;
    Manifest {
        format_version: FORMAT_VERSION,
        producer: concat!("tch2trt ", env!("CARGO_PKG_VERSION")).into(),
        tensorrt,
        plan: PlanDigest::of(plan),
        precision: program.precision,
        quantization: program.quantization.clone(),
        tf32: options.tf32,
        gpus: options.gpus.iter().map(ToString::to_string).collect(),
        hardware_compatibility: options.hardware_compatibility,
        version_compatible: options.version_compatible,
        plugins: PluginId::all_in(network),
        plugins_embedded: options.embed_plugins,
        batching: Batching::new(network, &program.profiles),
        interface: program.interface.clone(),
        profiles: program.profiles.clone(),
        requirements: network.requirements().iter().map(ToString::to_string).collect(),
        verification: program.verification,
        python: program.python.clone(),
    }
}

fn named_outputs(network: &Network) -> Vec<(&str, &Tensor)> {
    network.outputs().iter().map(|port| (&*port.name, &port.tensor)).collect()
}

fn define(
    library: Library,
    network: &Network,
    nodes: &[Node],
    outputs: &[(&str, &Tensor)],
    profiles: &[Profile],
    options: &BuildOptions,
) -> Result<Definition> {
    let read = |path: &std::path::Path| {
        if path.exists() { std::fs::read(path).map_err(failed("read", path)) } else { Ok(Vec::new()) }
    };
    let timings = options.timing_cache.as_deref().map(read).transpose()?;
    let mut definition = Definition::new(library)?;
    definition.configure(options, timings.as_deref()).map_err(|error| match error {
        Error::Build { message, .. } => {
            Error::Option(format!("TensorRT refuses the options or the timing cache: {message}"))
        }
        other => other,
    })?;
    lower(&definition, network, nodes, outputs, profiles, options)?;
    Ok(definition)
}

/// The node that makes the build fail, found by bisection: TensorRT blames a whole fused region.
fn culprit<'a>(
    library: Library,
    network: &'a Network,
    profiles: &[Profile],
    options: &BuildOptions,
) -> Option<&'a Node> {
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
        define(library, network, nodes, &outputs, profiles, options).and_then(|part| part.build(None)).is_ok()
    };
    log::debug!("the build failed; looking for the node at fault");
    // Half a loop cannot be built.
    let mut counts = Vec::new();
    let mut open = 0;
    for (count, node) in (1..).zip(network.nodes()) {
        open += i32::from(node.layer.opens_loop()) - i32::from(matches!(node.layer, Layer::LoopEnd { .. }));
        if open == 0 {
            counts.push(count);
        }
    }
    if !builds(&0) {
        return None;
    }
    let first_failing = counts.get(counts.partition_point(builds))?;
    network.nodes().get(first_failing - 1)
}
