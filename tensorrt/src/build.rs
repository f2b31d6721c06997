//! Building an engine from a network.

use std::collections::HashSet;
use std::ffi::c_void;
use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use cudarc::driver::CudaContext;
use tch2trt_network::files::{check_writable, failed, write_atomically};
use tch2trt_network::program::{Error, Profile, Program, Result};
use tch2trt_network::{DType, Layer, Network, Node, Tensor, if_conversion};

use crate::api::{Built, Definition, registry};
use crate::cuda::Visit;
use crate::engine::Engine;
use crate::library::Library;
use crate::lower::lower;
use crate::manifest::{Flavor, Manifest, PlanDigest, PluginId, TensorRt};
use crate::options::{BuildOptions, Gpu};
use crate::stats::BuildStats;

/// Fails now if [`build`] would for want of something other than a good network: the library, a GPU for a
/// builder that needs one, an option, or plugin layers.
pub fn check_can_build(options: &BuildOptions, with_plugins: bool) -> Result<()> {
    Builder::new(options, with_plugins)?.library.check_layers(&options.effective_target())
}

/// A library that can build here. While this lives, the GPU that it builds on is the thread's current one.
struct Builder {
    library: Library,
    // The fields are dropped in this order.
    _gpu: Option<Arc<CudaContext>>,
    _visit: Option<Visit>,
}

impl Builder {
    fn new(options: &BuildOptions, with_plugins: bool) -> Result<Self> {
        options.validate()?;
        let target = options.effective_target();
        if with_plugins && !target.has_plugins() {
            let advice = "Use native layers, or standard TensorRT";
            return Err(Error::Option(format!("TensorRT-RTX has no plugin layers. {advice}.")));
        }
        options.timing_cache.as_deref().map_or(Ok(()), check_writable)?;
        let library = Library::for_target(&target)?;
        if target.flavor() == Flavor::Rtx && !options.gpus.contains(&Gpu::Current) {
            return Ok(Self { library, _gpu: None, _visit: None });
        }
        let (visit, gpu) = Visit::to_device(options.build_device)?;
        if target.flavor() == Flavor::Standard {
            let (major, minor) = gpu.compute_capability()?;
            options.check_builds_here((major * 10 + minor) as u32)?;
        }
        Ok(Self { library, _gpu: Some(gpu), _visit: Some(visit) })
    }
}

/// One build, with its options settled.
struct Job {
    builder: Builder,
    options: BuildOptions,
}

impl Job {
    fn new(options: &BuildOptions, plugins: &[PluginId], has_fp8: bool) -> Result<Self> {
        let builder = Builder::new(options, !plugins.is_empty())?;
        let mut options = options.clone();
        options.gpus = if has_fp8 { options.gpus_for_fp8()? } else { options.effective_gpus()? };
        options.embed_plugins &= !plugins.is_empty();
        if !plugins.is_empty() {
            registry::provide(builder.library, &options.plugin_libraries, plugins)?;
        }
        Ok(Self { builder, options })
    }

    /// An empty network, whose builder has the options.
    fn definition(&self) -> Result<Definition> {
        let read = |path: &Path| {
            if path.exists() { fs::read(path).map_err(failed("read", path)) } else { Ok(Vec::new()) }
        };
        let timings = self.options.timing_cache.as_deref().map(read).transpose()?;
        let mut definition = Definition::new(self.builder.library)?;
        definition.configure(&self.options, timings.as_deref()).map_err(|error| match error {
            Error::Build { message, .. } => {
                Error::Option(format!("TensorRT refuses the options or the timing cache: {message}"))
            }
            other => other,
        })?;
        Ok(definition)
    }

    fn lowered(&self, network: &Network, profiles: &[Profile]) -> Result<Definition> {
        let outputs: Vec<_> = network.outputs().iter().map(|port| (&*port.name, &port.tensor)).collect();
        let definition = self.definition()?;
        lower(&definition, network, network.nodes(), &outputs, profiles, &self.options)?;
        Ok(definition)
    }

    /// `describe` gives the manifest for the TensorRT that built the plan, and for the plan's digest.
    fn engine(
        &self,
        built: Built,
        started: Instant,
        describe: impl FnOnce(TensorRt, PlanDigest) -> Manifest,
    ) -> Engine {
        let options = &self.options;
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
        let mut manifest = describe(self.builder.library.release().into(), PlanDigest::of(&built.plan));
        manifest.tf32 = options.tf32;
        manifest.gpus = options.gpus.iter().map(ToString::to_string).collect();
        manifest.hardware_compatibility = options.hardware_compatibility;
        manifest.version_compatible = options.version_compatible;
        manifest.plugins_embedded = options.embed_plugins;
        let traffic = if options.stats { built.transcript.kernels.traffic_by_module() } else { Vec::new() };
        Engine { plan: built.plan, manifest, stats, traffic }
    }
}

/// Builds an ONNX file with NVIDIA's parser. `manifest` is the file's own.
pub fn build_parsed(
    file: &Path,
    manifest: &Manifest,
    has_fp8: bool,
    options: &BuildOptions,
) -> Result<Engine> {
    let job = Job::new(options, &manifest.plugins, has_fp8)?;
    let mut definition = job.definition()?;
    definition.parse(file)?;
    definition.add_profiles(&manifest.inputs, &manifest.profiles)?;
    let started = Instant::now();
    Ok(job.engine(definition.build(None)?, started, |tensorrt, plan| {
        let mut manifest = manifest.clone();
        manifest.tensorrt = tensorrt;
        manifest.plan = plan;
        manifest
    }))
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
    let has_fp8 = network.nodes().iter().any(|node| node.outputs[0].dtype() == DType::F8);
    let job = Job::new(options, &PluginId::all_in(network), has_fp8)?;
    let target = job.options.effective_target();
    job.builder.library.check_layers(&target)?;

    let lowered = |network: &Network| job.lowered(network, profiles);
    let mut rewritten =
        if_conversion::for_target(network, &target).map_err(|error| Error::build(error.to_string()))?;
    let legal = rewritten.as_ref().unwrap_or(network);
    let definition = lowered(legal)?;
    let started = Instant::now();
    let built = match definition.build(cancelled) {
        Ok(built) => built,
        Err(error @ Error::File { .. }) => return Err(error),
        Err(error) if cancelled.is_some_and(|flag| flag.load(Ordering::Relaxed)) => return Err(error),
        Err(error) => {
            // TensorRT-RTX's compiler fails on some conditionals whose sizes are computed at run time. No rule is
            // known for which, so only a failed build tells.
            let flat = if_conversion::all(network).ok().flatten();
            let Some(built) =
                flat.as_ref().and_then(|flat| lowered(flat).and_then(|flat| flat.build(cancelled)).ok())
            else {
                return Err(match culprit(&job, legal, profiles) {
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
    Ok((job.engine(built, started, |tensorrt, plan| Manifest::new(program, tensorrt, plan)), rewritten))
}

/// Lends `inspect` the `INetworkDefinition` that `network` lowers to, or else an empty one, and the `ILogger`.
pub fn with_definition<T>(
    network: Option<&Network>,
    inspect: impl FnOnce(*mut c_void, *mut c_void) -> T,
) -> Result<T> {
    let job = Job::new(&BuildOptions::default(), &[], false)?;
    let definition = network.map_or_else(|| job.definition(), |network| job.lowered(network, &[]))?;
    Ok(inspect(definition.as_ptr(), definition.logger()))
}

/// The node that makes the build fail, found by bisection: TensorRT blames a whole fused region.
fn culprit<'a>(job: &Job, network: &'a Network, profiles: &[Profile]) -> Option<&'a Node> {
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
        let Ok(part) = job.definition() else { return false };
        lower(&part, network, nodes, &outputs, profiles, &job.options).is_ok() && part.build(None).is_ok()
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
