//! TensorRT's runtime, engines and execution contexts. A GPU must be there, and its context current.

use std::ffi::{CStr, CString};
use std::mem::ManuallyDrop;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use cudarc::driver::sys::CUstream;
use tch2trt_network::DType;
use tch2trt_network::program::{Error, Result};

use super::{bytes_of, dims, dtype, sizes, validity};
use crate::library::Library;
use crate::logger::{checked, confirmed};
use crate::manifest::{Size, TensorSpec};
use crate::shim::{Owned, Shim, sys};

/// How a plan is deserialized.
pub(crate) struct EngineOptions {
    pub(crate) allow_host_code: bool,
    /// These two are for TensorRT-RTX.
    pub(crate) caches_kernels: bool,
    pub(crate) cuda_graphs: bool,
}

/// A deserialized plan.
pub(crate) struct LoadedEngine {
    // The fields are dropped in this order.
    /// TensorRT-RTX's kernels, if they are to be saved. NVIDIA does not promise that threads may share a cache, so
    /// each call that may compile a kernel holds [`LoadedEngine::turn`], and no context compiles in the background.
    cache: Option<Owned<sys::t2t_kernel_cache>>,
    /// Orders the making of contexts, and all use of the cache.
    turn: Mutex<()>,
    cuda_graphs: bool,
    engine: Owned<sys::ICudaEngine>,
    _runtime: Owned<sys::IRuntime>,
    shim: &'static Shim,
}

// SAFETY: TensorRT's objects are not tied to a thread.
unsafe impl Send for LoadedEngine {}
// SAFETY: TensorRT lets threads share an engine for queries and contexts, and the rest is behind the lock.
unsafe impl Sync for LoadedEngine {}

impl LoadedEngine {
    pub(crate) fn new(library: Library, plan: &[u8], options: &EngineOptions) -> Result<Self> {
        let shim = library.shim;
        let runtime = library.create_runtime()?;
        let runtime = checked("start its runtime", || runtime)?;
        let start = plan.as_ptr().cast();
        // SAFETY: the runtime is alive and outlives the engine, which outlives the cache. The plan has this length.
        unsafe {
            validity::judge(&shim.t2t_plan_validity(runtime.get(), start, plan.len()))?;
            let engine = checked("load the plan", || {
                let engine = shim.t2t_engine_load(runtime.get(), start, plan.len(), options.allow_host_code);
                Owned::new(engine, shim.t2t_engine_destroy)
            })?;
            let create =
                || Owned::new(shim.t2t_kernel_cache_create(engine.get()), shim.t2t_kernel_cache_destroy);
            let cache =
                if options.caches_kernels { Some(checked("make a runtime cache", create)?) } else { None };
            Ok(Self {
                cache,
                turn: Mutex::default(),
                cuda_graphs: options.cuda_graphs,
                engine,
                _runtime: runtime,
                shim,
            })
        }
    }

    /// Whether it is TensorRT-RTX's, which compiles kernels as it runs.
    pub(crate) fn is_rtx(&self) -> bool {
        self.shim.is_rtx
    }

    /// The inputs and the outputs, as the first profile has them.
    pub(crate) fn tensors(&self) -> Result<[Vec<TensorSpec>; 2]> {
        let mut all = [Vec::new(), Vec::new()];
        // SAFETY: the engine is alive, and owns the names.
        let (names, tensors): (Vec<_>, Vec<_>) = unsafe {
            let each = (0..self.shim.t2t_engine_tensor_count(self.engine.get()))
                .map(|i| self.shim.t2t_engine_tensor(self.engine.get(), i));
            each.filter(|t| !t.name.is_null())
                .map(|t| (CStr::from_ptr(t.name).to_string_lossy().into_owned(), t))
                .unzip()
        };
        for (name, t) in names.into_iter().zip(tensors) {
            let passable = dtype(t.type_).filter(|dtype| !matches!(dtype, DType::F8 | DType::I4));
            let (Some(dtype), Some(shape), true) = (passable, sizes(&t.shape), t.is_plain) else {
                return Err(Error::Runtime(format!(
                    "`{name}` is a shape tensor, or has a type or layout that tch2trt cannot run"
                )));
            };
            let size = |(axis, size): (usize, i64)| {
                let expr = format!("{name}.size({axis})");
                match size {
                    0.. => Size::Fixed(size),
                    _ if t.is_input => {
                        Size::Dynamic { expr, min: t.min.d[axis], opt: t.opt.d[axis], max: t.max.d[axis] }
                    }
                    _ => Size::Dynamic { expr, min: 0, opt: 0, max: i32::MAX.into() },
                }
            };
            let shape = shape.into_iter().enumerate().map(size).collect();
            all[usize::from(!t.is_input)].push(TensorSpec { name, dtype, shape });
        }
        Ok(all)
    }

    pub(crate) fn load_cache(&self, bytes: &[u8]) -> Result<()> {
        let _turn = self.take_turn();
        // SAFETY: the cache is alive, and copies the bytes.
        let load = |cache: &Owned<_>| unsafe {
            self.shim.t2t_kernel_cache_load(cache.get(), bytes.as_ptr().cast(), bytes.len())
        };
        confirmed("read the runtime cache", || self.cache.as_ref().is_some_and(load))
    }

    pub(crate) fn save_cache(&self) -> Result<Vec<u8>> {
        let _turn = self.take_turn();
        // SAFETY: the cache is alive, and the memory is ours to destroy.
        let save = |cache: &Owned<_>| unsafe {
            Owned::new(self.shim.t2t_kernel_cache_save(cache.get()), self.shim.t2t_memory_destroy)
        };
        checked("save the runtime cache", || self.cache.as_ref().and_then(save))
            .map(|memory| bytes_of(self.shim, &memory))
    }

    fn take_turn(&self) -> MutexGuard<'_, ()> {
        self.turn.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Contexts that share no cache need not wait for each other.
    fn take_turn_at_cache(&self) -> Option<MutexGuard<'_, ()>> {
        self.cache.as_ref().map(|_| self.take_turn())
    }
}

pub(crate) struct Execution {
    // The fields are dropped in this order.
    context: ManuallyDrop<Owned<sys::IExecutionContext>>,
    jit: Option<Owned<sys::t2t_jit>>,
    engine: Arc<LoadedEngine>,
}

// SAFETY: a context may move between threads, so long as one uses it at a time.
unsafe impl Send for Execution {}

impl Drop for Execution {
    fn drop(&mut self) {
        let _turn = self.engine.take_turn_at_cache();
        // SAFETY: nothing uses the context after this.
        unsafe { ManuallyDrop::drop(&mut self.context) };
        self.jit = None;
    }
}

impl Execution {
    /// `eager` must be set if the engine has a cache.
    pub(crate) fn new(engine: &Arc<LoadedEngine>, eager: bool) -> Result<Self> {
        let _turn = engine.take_turn();
        let shim = engine.shim;
        let raw = engine.engine.get();
        let cache = engine.cache.as_ref().map_or(std::ptr::null_mut(), Owned::get);
        // SAFETY: the engine and its cache are alive, and outlive the configuration, which outlives the context.
        // Only standard TensorRT, which reads no configuration, is given none.
        unsafe {
            let configure = || {
                Owned::new(shim.t2t_jit_create(raw, cache, eager, engine.cuda_graphs), shim.t2t_jit_destroy)
            };
            let jit = if shim.is_rtx { Some(checked("configure its runtime", configure)?) } else { None };
            let context = checked("make an execution context", || {
                let jit = jit.as_ref().map_or(std::ptr::null_mut(), Owned::get);
                Owned::new(shim.t2t_context_create(raw, jit), shim.t2t_context_destroy)
            })?;
            Ok(Self { context: ManuallyDrop::new(context), jit, engine: engine.clone() })
        }
    }

    /// # Safety
    /// `stream` must be alive, and no run of this context may be under way.
    pub(crate) unsafe fn set_profile(&mut self, profile: usize, stream: CUstream) -> Result<()> {
        let _turn = self.engine.take_turn_at_cache();
        // SAFETY: the context is alive, TensorRT checks the index, and the rest is the caller's promise.
        let set = || unsafe {
            self.engine.shim.t2t_context_set_profile(self.context.get(), profile as i32, stream.cast())
        };
        confirmed("change profiles", set)
    }

    pub(crate) fn set_shape(&mut self, input: &CStr, shape: &[i64]) -> Result<()> {
        let _turn = self.engine.take_turn_at_cache();
        confirmed("take this shape", || {
            // SAFETY: the context is alive, and TensorRT checks the name and the shape.
            unsafe { self.engine.shim.t2t_context_set_shape(self.context.get(), input.as_ptr(), dims(shape)) }
        })
    }

    /// -1 stands for a size that depends on the data.
    pub(crate) fn shape(&self, tensor: &CStr) -> Result<Vec<i64>> {
        let _turn = self.engine.take_turn_at_cache();
        checked("take these shapes", || {
            // SAFETY: the context is alive, and TensorRT checks the name.
            sizes(&unsafe { self.engine.shim.t2t_context_shape(self.context.get(), tensor.as_ptr()) })
        })
    }

    /// Whether a run at the shapes that were set can be part of a CUDA graph.
    ///
    /// # Safety
    /// `stream` must be alive.
    pub(crate) unsafe fn is_capturable(&self, stream: CUstream) -> bool {
        let _turn = self.engine.take_turn_at_cache();
        // SAFETY: the context is alive, and the stream is the caller's promise.
        unsafe { self.engine.shim.t2t_context_is_capturable(self.context.get(), stream.cast()) }
    }

    /// # Safety
    /// `stream` must be alive. Each address must be that of GPU memory which is large enough for its tensor at the shapes
    /// that were set, and which stays valid until `stream` has finished this work.
    pub(crate) unsafe fn enqueue(
        &mut self,
        names: &[CString],
        addresses: &[u64],
        stream: CUstream,
    ) -> Result<()> {
        let _turn = self.engine.take_turn_at_cache();
        let context = self.context.get();
        let shim = self.engine.shim;
        // SAFETY: the context is alive, and the rest is the caller's promise.
        let run = || unsafe {
            let bind = |(name, address): (&CString, &u64)| {
                shim.t2t_context_set_address(context, name.as_ptr(), *address)
            };
            names.iter().zip(addresses).all(bind) && shim.t2t_context_enqueue(context, stream.cast())
        };
        confirmed("run the engine", run)
    }
}
