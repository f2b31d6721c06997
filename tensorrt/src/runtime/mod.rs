//! Running engines on a GPU, with no libtorch.
//!
//! ```no_run
//! use tch2trt_tensorrt::runtime::{DType, LoadOptions, Runtime, Weights};
//!
//! let runtime = Runtime::load("model.engine", &LoadOptions::default())?;
//! let mut context = runtime.context()?; // One for each thread.
//! let image = Weights::from_values(DType::F32, &[1, 3, 224, 224], vec![0.5; 3 * 224 * 224])?;
//! let outputs = context.run(&[("image", image)])?;
//! # Ok::<_, Box<dyn std::error::Error>>(())
//! ```

mod context;
mod foreign;
mod host;
mod replay;
mod state;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use context::{ALIGNMENT, Context};
pub use cudarc;
use cudarc::driver::{CudaContext, CudaStream};
pub use state::Sequence;
use tch2trt_network::files::{failed, write_atomically};
use tch2trt_network::options::Options;
use tch2trt_network::program::{Error, Result, Swappable};
pub use tch2trt_network::program::{check_inputs, choose_profile, missing_noise};
pub use tch2trt_network::{DType, Weights};

use crate::api::{EngineOptions, LoadedEngine, registry};
pub use crate::cuda::Description;
use crate::cuda::Visit;
use crate::engine::{Engine, is_plan, read_plan};
use crate::library::{Library, default_target};
use crate::manifest::{Flavor, Manifest, State, TensorRt, TensorSpec};

/// How to load an engine.
#[derive(Debug, Clone, Options)]
#[non_exhaustive]
pub struct LoadOptions {
    /// The GPU's index.
    #[option(group = Running, value = "INDEX")]
    pub device: usize,
    /// Replay runs as CUDA graphs while their shapes stay the same.
    ///
    /// A graph holds addresses, so PyTorch's tensors are then copied to and from buffers that never move.
    #[option(group = Running)]
    pub cuda_graphs: bool,
    /// Where TensorRT-RTX keeps the kernels that it compiles. The file is read if it is there.
    ///
    /// The command writes it at the end, and a program when it saves the cache. It implies eager kernels, and contexts take
    /// turns to enqueue.
    #[option(group = Running)]
    pub runtime_cache: Option<PathBuf>,
    /// A library of plugins that the engine needs. Plugins that are linked into the program need none.
    #[option(group = Running, flag = "plugin-library")]
    pub plugin_libraries: Vec<PathBuf>,
    /// Trust a plan that holds code for the CPU: embedded plugins, or version compatibility.
    #[option(group = Running)]
    pub allow_host_code: bool,
    /// Whether TensorRT-RTX compiles the kernels for a new shape before it runs that shape. Otherwise it runs slower
    /// fallback kernels, with no CUDA graph, while it compiles in the background.
    pub eager_kernels: bool,
}

impl LoadOptions {
    /// A cache that is saved before the background has finished would lack the kernels that matter.
    fn is_eager(&self) -> bool {
        self.eager_kernels || self.runtime_cache.is_some()
    }
}

/// An engine on a GPU. Clones share it, and it can be shared between threads.
///
/// Neither it nor its contexts ever leave the thread's current CUDA context changed.
#[derive(Clone, derive_more::Debug)]
#[debug("Runtime {{ inputs: {:?}, outputs: {:?}, .. }}", _0.inputs, _0.outputs)]
pub struct Runtime(Arc<Shared>);

struct Shared {
    // The fields are dropped in this order.
    engine: Arc<LoadedEngine>,
    manifest: Option<Manifest>,
    inputs: Vec<TensorSpec>,
    outputs: Vec<TensorSpec>,
    options: LoadOptions,
    cuda: Arc<CudaContext>,
    last_visit: Option<Visit>,
}

impl Runtime {
    /// Loads the plan at `path`, with its manifest if there is one beside it.
    pub fn load(path: impl AsRef<Path>, options: &LoadOptions) -> Result<Self> {
        let path = path.as_ref();
        if Engine::manifest_path(path).exists() {
            return Self::new(&Engine::load(path)?, options);
        }
        Self::from_plan(&read_plan(path)?, options)
    }

    /// Loads an engine that has been built or read, with the TensorRT that its manifest names.
    pub fn new(engine: &Engine, options: &LoadOptions) -> Result<Self> {
        Self::open(engine.plan(), Some(engine.manifest()), options)
    }

    /// Loads a bare plan, from tch2trt or anything else, with the default TensorRT, and uses its first
    /// optimization profile.
    pub fn from_plan(plan: &[u8], options: &LoadOptions) -> Result<Self> {
        Self::open(plan, None, options)
    }

    /// All that can be wrong without a GPU is reported before the lack of one.
    fn open(plan: &[u8], manifest: Option<&Manifest>, options: &LoadOptions) -> Result<Self> {
        if !is_plan(plan) {
            return Err(Error::Runtime("the file is not a TensorRT plan".into()));
        }
        let builder = manifest.map(|manifest| &manifest.tensorrt);
        let flavor = builder.map_or_else(|| default_target().flavor(), |builder| builder.flavor);
        if options.runtime_cache.is_some() && flavor != Flavor::Rtx {
            return Err(Error::Option("only TensorRT-RTX has a runtime cache".into()));
        }
        let library = Library::for_plan(builder)?;
        if let Some(manifest) = manifest {
            check_plan(manifest, &library.release().into(), options.allow_host_code)?;
        }
        let needed = manifest
            .filter(|manifest| !manifest.plugins_embedded)
            .map_or(&[][..], |manifest| &manifest.plugins);
        // An embedded library brings its own plugins, which those that are linked in would shadow.
        if manifest.is_none_or(|manifest| !manifest.plugins_embedded) {
            registry::provide(library, &options.plugin_libraries, needed)?;
        }
        let (_visit, cuda) = Visit::to_device(Some(options.device))?;
        let engine_options = EngineOptions {
            allow_host_code: options.allow_host_code,
            caches_kernels: options.runtime_cache.is_some(),
            cuda_graphs: options.cuda_graphs,
        };
        let engine = LoadedEngine::new(library, plan, &engine_options)?;
        let mut options = options.clone();
        if let Some(path) = options.runtime_cache.as_ref().filter(|path| path.exists())
            && let Err(error) = engine.load_cache(&fs::read(path).map_err(failed("read", path))?)
        {
            // Nothing tells a cache of another release from a file that is no cache.
            log::warn!(
                "{} is neither used nor replaced; remove it to start a new cache: {error}",
                path.display()
            );
            options.runtime_cache = None;
        }
        let [inputs, outputs] =
            manifest.map_or_else(|| engine.tensors(), |m| Ok([m.call_inputs(), m.call_outputs()]))?;
        let engine = engine.into();
        let manifest = manifest.cloned();
        Ok(Self(Shared { engine, manifest, inputs, outputs, options, cuda, last_visit: None }.into()))
    }

    /// The manifest, unless the plan was bare.
    pub fn manifest(&self) -> Option<&Manifest> {
        self.0.manifest.as_ref()
    }

    /// The input tensors, without those of the state and the swappable weights.
    pub fn inputs(&self) -> &[TensorSpec] {
        &self.0.inputs
    }

    /// The output tensors, without those of the state.
    pub fn outputs(&self) -> &[TensorSpec] {
        &self.0.outputs
    }

    /// What each context carries from run to run. A bare plan has none.
    pub fn state(&self) -> &[State] {
        self.manifest().map_or(&[], |manifest| &manifest.state)
    }

    /// The swappable weights, with the values that each context starts with.
    pub fn weights(&self) -> &[Swappable] {
        self.manifest().map_or(&[], |manifest| &manifest.weights)
    }

    /// The GPU's primary CUDA context, in which the engine lives.
    pub fn cuda(&self) -> &Arc<CudaContext> {
        &self.0.cuda
    }

    /// A new execution context, with a stream of its own.
    pub fn context(&self) -> Result<Context> {
        let _visit = self.visit()?;
        self.context_on(self.cuda().new_stream()?)
    }

    /// A new execution context that works on the caller's stream. CUDA graphs need one that is not the default.
    pub fn context_on(&self, stream: Arc<CudaStream>) -> Result<Context> {
        if stream.context().cu_ctx() != self.cuda().cu_ctx() {
            return Err(Error::Runtime(
                "the stream belongs to another GPU or CUDA context than the engine".into(),
            ));
        }
        Context::new(self, &stream, self.0.options.is_eager())
    }

    /// Writes the kernels compiled so far to [`LoadOptions::runtime_cache`], if that is set.
    pub fn save_cache(&self) -> Result<()> {
        let Some(path) = &self.0.options.runtime_cache else { return Ok(()) };
        let _visit = self.visit()?;
        write_atomically(&[(path, &self.0.engine.save_cache()?)])
    }

    /// Waits for all the work on the engine's GPU, on every stream.
    pub fn synchronize(&self) -> Result<()> {
        let _visit = self.visit()?;
        Ok(self.cuda().synchronize()?)
    }

    fn visit(&self) -> Result<Visit> {
        Visit::to(self.cuda())
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        // TensorRT frees the engine's memory in the current context, and any thread may be the last.
        self.last_visit = Visit::to(&self.cuda).ok();
    }
}

fn check_plan(manifest: &Manifest, ours: &TensorRt, allow_host_code: bool) -> Result<()> {
    let theirs = &manifest.tensorrt;
    let numbers =
        |version: &str| version.split('.').map(|part| part.parse().unwrap_or(0)).collect::<Vec<u32>>();
    let built = numbers(&theirs.version);
    let running = numbers(&ours.version);
    let later = manifest.version_compatible && built.first() == running.first() && built <= running;
    if theirs.flavor != ours.flavor || !(built == running || later) {
        let advice = "Convert the model again here, or use that TensorRT";
        Err(Error::Runtime(format!("the plan was built by {theirs}, and this program has {ours}. {advice}.")))
    } else if (manifest.version_compatible || manifest.plugins_embedded) && !allow_host_code {
        Err(Error::Runtime(
            "the plan holds code for the CPU; if you trust it, allow host code (--allow-host-code)".into(),
        ))
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernels_are_compiled_eagerly_on_request_and_to_fill_a_cache() {
        assert!(!LoadOptions::default().is_eager());
        assert!(LoadOptions { eager_kernels: true, ..Default::default() }.is_eager());
        assert!(LoadOptions { runtime_cache: Some("kernels".into()), ..Default::default() }.is_eager());
    }
}
