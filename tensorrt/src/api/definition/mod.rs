//! A TensorRT network under construction, with the builder that will make its plan.

mod control;
mod parser;

use std::cell::RefCell;
use std::ffi::c_void;
use std::marker::PhantomData;
use std::sync::atomic::AtomicBool;

pub(crate) use control::Loop;
use tch2trt_network::plugin::PluginCall;
use tch2trt_network::program::{Error, InputRange, Profile, Result, TensorSpec, profile_shapes};
use tch2trt_network::spool::{self, Bytes, Spool};
use tch2trt_network::{DType, Weights};

use super::fields::RawFields;
use super::{bytes_of, data_type, dims, dtype, registry, sizes};
use crate::library::Library;
use crate::logger::{self, Listener, Transcript};
use crate::manifest::{HardwareCompatibility, PluginId};
use crate::options::BuildOptions;
use crate::shim::{Owned, Shim, c_path, c_string, sys};

/// The builder fills buffers of this size to stream a plan, so a smaller one is made faster, and in less memory, whole.
const STREAMING_BYTES: usize = 128 << 20;

/// Every method fails if TensorRT has logged an error. Only one definition exists at a time, so a
/// [`Tensor`] or [`Layer`] that is alive belongs to it.
pub(crate) struct Definition {
    // The fields are dropped in this order.
    config: Owned<sys::IBuilderConfig>,
    parser: Option<Owned<sys::t2t_parser>>,
    network: Owned<sys::INetworkDefinition>,
    timing_cache: Option<Owned<sys::ITimingCache>>,
    plugins: RefCell<Vec<Owned<sys::IPluginV3>>>,
    builder: Owned<sys::IBuilder>,
    /// TensorRT reads weights as late as the build.
    weights: RefCell<Vec<Weights>>,
    listener: Listener,
    library: Library,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub(crate) struct Tensor<'a>(*mut sys::ITensor, PhantomData<&'a Definition>);

#[derive(Clone, Copy)]
pub(crate) struct Layer<'a>(*mut sys::ILayer, PhantomData<&'a Definition>);

pub(crate) struct Built {
    pub(crate) plan: Bytes,
    /// The timing cache, with what this build added.
    pub(crate) timings: Option<Vec<u8>>,
    pub(crate) transcript: Transcript,
}

/// `state` is a `Result<Spool>`, which keeps the first error.
unsafe extern "C" fn write_plan(state: *mut c_void, data: *const c_void, size: usize) -> bool {
    // SAFETY: `Definition::build` lends the state for the whole build, and TensorRT writes one piece at a time.
    let plan = unsafe { &mut *state.cast::<Result<Spool>>() };
    if let (Ok(spool), 1..) = (&mut *plan, size)
        // SAFETY: TensorRT has `size` bytes there until this returns.
        && let Err(error) = spool.write(unsafe { std::slice::from_raw_parts(data.cast(), size) })
    {
        *plan = Err(error);
    }
    plan.is_ok()
}

/// The C library keeps what is freed for the thread that freed it. Verification leaves much that the builder's thread
/// cannot use, and the builder leaves its copies of the weights that it merges.
fn release_freed_memory() {
    // SAFETY: it may be called at any time, from any thread.
    unsafe { libc::malloc_trim(0) };
}

/// Declares safe methods for the shim's layers. Tensors come first, then plain values, then weights.
macro_rules! layers {
    ($($name:ident = $shim:ident($($tensor:ident),*; $($value:ident: $type:ty),*; $($weights:ident),*);)*) => {$(
        #[allow(clippy::too_many_arguments)]
        pub(crate) fn $name(
            &self, $($tensor: Tensor,)* $($value: $type,)* $($weights: Option<&Weights>,)*
        ) -> Result<Layer<'_>> {
            $(let $weights = self.keep($weights)?;)*
            // SAFETY: the tensors are this network's, the weights outlive it, and TensorRT checks the values.
            self.layer(unsafe { self.shim().$shim(self.network.get(), $($tensor.0,)* $($value,)* $($weights,)*) })
        }
    )*};
}

impl Definition {
    pub(crate) fn new(library: Library) -> Result<Self> {
        let shim = library.shim;
        let listener = Listener::start();
        let builder = listener.check(library.create_builder()?)?;
        // SAFETY: the builder is alive, and outlives the network, which it hands over.
        let network = unsafe { Owned::new(shim.t2t_network_create(builder.get()), shim.t2t_network_destroy) };
        let network = listener.check(network)?;
        // SAFETY: as for the network.
        let config = unsafe { Owned::new(shim.t2t_config_create(builder.get()), shim.t2t_config_destroy) };
        let config = listener.check(config)?;
        Ok(Self {
            config,
            network,
            parser: None,
            timing_cache: None,
            plugins: RefCell::default(),
            builder,
            weights: RefCell::default(),
            listener,
            library,
        })
    }

    fn shim(&self) -> &'static Shim {
        self.library.shim
    }

    layers! {
        activation = t2t_activation(x; kind: sys::ActivationType, alpha: f32, beta: f32;);
        cache_update = t2t_cache_update(cache, update, start;;);
        cast = t2t_cast(x; to: sys::DataType;);
        constant = t2t_constant(; shape: sys::Dims; weights);
        convolution = t2t_convolution(x; maps: i64, groups: i64, window: sys::t2t_window; kernel, bias);
        cumulative_sum = t2t_cumulative_sum(x, axis;;);
        deconvolution = t2t_deconvolution(x; maps: i64, groups: i64, window: sys::t2t_window; kernel, bias);
        dequantize = t2t_dequantize(levels, scale; to: sys::DataType, axis: i32;);
        element_wise = t2t_element_wise(a, b; op: sys::ElementWiseOperation;);
        gather = t2t_gather(data, indices; mode: sys::GatherMode, axis: i32;);
        grid_sample = t2t_grid_sample(x, grid; mode: sys::InterpolationMode, align: bool, outside: sys::SampleMode;);
        identity = t2t_identity(x;;);
        iota = t2t_iota(; shape: sys::Dims;);
        matrix_multiply = t2t_matrix_multiply(a, b; on_b: sys::MatrixOperation;);
        normalization = t2t_normalization(x, scale, bias; axes: u32, epsilon: f32;);
        parametric_relu = t2t_parametric_relu(x, slope;;);
        pooling = t2t_pooling(x; kind: sys::PoolingType, window: sys::t2t_window, count_padding: bool;);
        quantize = t2t_quantize(x, scale; to: sys::DataType, axis: i32;);
        reduce = t2t_reduce(x; op: sys::ReduceOperation, axes: u32;);
        reshape = t2t_reshape(x; shape: sys::Dims;);
        resize = t2t_resize(x; shape: sys::Dims, mode: sys::InterpolationMode,
            coordinates: sys::ResizeCoordinateTransformation, rounding: sys::ResizeRoundMode;);
        scatter_elements = t2t_scatter_elements(data, indices, updates; axis: i32;);
        select = t2t_select(condition, a, b;;);
        shape = t2t_shape(x;;);
        slice = t2t_slice(x; start: sys::Dims, size: sys::Dims, stride: sys::Dims, outside: sys::SampleMode;);
        softmax = t2t_softmax(x; axes: u32;);
        top_k = t2t_top_k(x; op: sys::TopKOperation, k: i32, axes: u32;);
        transpose = t2t_transpose(x; order: sys::Permutation;);
        unary = t2t_unary(x; op: sys::UnaryOperation;);
    }

    pub(crate) fn concatenation(&self, inputs: &[Tensor], axis: i32) -> Result<Layer<'_>> {
        let pointers = inputs.as_ptr().cast();
        let count = inputs.len() as i32;
        // SAFETY: a `Tensor` is a transparent pointer to one of this network's tensors.
        self.layer(unsafe { self.shim().t2t_concatenation(self.network.get(), pointers, count, axis) })
    }

    pub(crate) fn plugin(
        &self,
        call: &PluginCall,
        inputs: &[Tensor],
        sizes: Option<Tensor>,
    ) -> Result<Layer<'_>> {
        let id = PluginId::from(call);
        let fields = RawFields::new(&call.fields);
        let creator = registry::find(self.library, &id)?
            .ok_or_else(|| Error::build(format!("the plugin {id} is not registered")))?;
        let sizes = sizes.map_or(std::ptr::null_mut(), |sizes| sizes.0);
        // SAFETY: the creator is registered, and copies the fields. The plugin is ours, and outlives the network.
        // A `Tensor` is a transparent pointer to one of this network's tensors.
        unsafe {
            let plugin =
                self.shim().t2t_plugin_create(creator, c_string(&id.name).as_ptr(), &*fields.collection);
            let plugin = Owned::new(plugin, self.shim().t2t_plugin_destroy);
            let plugin = plugin.ok_or_else(|| Error::build(format!("the plugin {id} refuses its fields")))?;
            let layer = self.shim().t2t_plugin(
                self.network.get(),
                inputs.as_ptr().cast(),
                inputs.len() as i32,
                sizes,
                plugin.get(),
            );
            self.plugins.borrow_mut().push(plugin);
            self.layer(layer)
        }
    }

    pub(crate) fn attention(
        &self,
        [query, key, value]: [Tensor; 3],
        mask: Option<Tensor>,
        causal: bool,
        name: &str,
    ) -> Result<Tensor<'_>> {
        let mask = mask.map_or(std::ptr::null_mut(), |mask| mask.0);
        let name = c_string(name);
        // SAFETY: the tensors are this network's, and TensorRT copies the name.
        self.tensor(unsafe {
            self.shim().t2t_attention(
                self.network.get(),
                query.0,
                key.0,
                value.0,
                mask,
                causal,
                name.as_ptr(),
            )
        })
    }

    /// The `INetworkDefinition`, for as long as this lives.
    pub(crate) fn as_ptr(&self) -> *mut std::ffi::c_void {
        self.network.get().cast()
    }

    /// The `ILogger` that the builder reports to.
    pub(crate) fn logger(&self) -> *mut std::ffi::c_void {
        logger::get(self.shim())
    }

    pub(crate) fn assertion(&self, condition: Tensor, message: &str) -> Result<Layer<'_>> {
        // SAFETY: the tensor is this network's, and TensorRT copies the message.
        self.layer(unsafe {
            self.shim().t2t_assertion(self.network.get(), condition.0, c_string(message).as_ptr())
        })
    }

    /// `shape` has -1 for each dynamic axis. Axes of one name are required to be equal.
    pub(crate) fn input(
        &self,
        name: &str,
        dtype: DType,
        shape: &[i64],
        axes: &[Option<&str>],
    ) -> Result<Tensor<'_>> {
        let name = c_string(name);
        let dtype = data_type(dtype)?;
        // SAFETY: the network is alive, and TensorRT copies the name.
        let tensor = self.tensor(unsafe {
            self.shim().t2t_add_input(self.network.get(), name.as_ptr(), dtype, dims(shape))
        })?;
        for (axis, name) in (0..).zip(axes).filter_map(|(axis, name)| Some((axis, (*name)?))) {
            // SAFETY: as above.
            unsafe { self.shim().t2t_tensor_name_axis(tensor.0, axis, c_string(name).as_ptr()) };
        }
        self.listener.check(Some(tensor))
    }

    pub(crate) fn mark_output(&self, tensor: Tensor, name: &str) -> Result<()> {
        // SAFETY: the tensor is this network's, and TensorRT copies the name.
        unsafe { self.shim().t2t_mark_output(self.network.get(), tensor.0, c_string(name).as_ptr()) };
        self.listener.check(Some(()))
    }

    pub(crate) fn set_input(&self, layer: Layer, index: i32, tensor: Tensor) -> Result<()> {
        // SAFETY: both are this network's, and TensorRT checks the index.
        unsafe { self.shim().t2t_layer_set_input(layer.0, index, tensor.0) };
        self.listener.check(Some(()))
    }

    pub(crate) fn set_name(&self, layer: Layer, name: &str) -> Result<()> {
        // SAFETY: the layer is this network's, and TensorRT copies the name.
        unsafe { self.shim().t2t_layer_set_name(layer.0, c_string(name).as_ptr()) };
        self.listener.check(Some(()))
    }

    pub(crate) fn output(&self, layer: Layer, index: i32) -> Result<Tensor<'_>> {
        // SAFETY: the layer is this network's, and TensorRT checks the index.
        self.tensor(unsafe { self.shim().t2t_layer_output(layer.0, index) })
    }

    /// What TensorRT infers, with -1 for each dynamic axis.
    pub(crate) fn inferred(&self, tensor: Tensor) -> Result<(DType, Vec<i64>)> {
        // SAFETY: the tensor is this network's.
        let shape = unsafe { self.shim().t2t_tensor_shape(tensor.0) };
        // SAFETY: as above.
        let data_type = unsafe { self.shim().t2t_tensor_type(tensor.0) };
        self.listener.check(dtype(data_type).zip(sizes(&shape)))
    }

    pub(crate) fn add_profiles(&self, inputs: &[TensorSpec], profiles: &[Profile]) -> Result<()> {
        profile_shapes(inputs, profiles).iter().try_for_each(|ranges| self.add_profile(ranges))
    }

    fn add_profile(&self, ranges: &[InputRange]) -> Result<()> {
        // SAFETY: the builder is alive, and owns the profile.
        let profile = unsafe { self.shim().t2t_profile_create(self.builder.get()) };
        self.listener.non_null(profile)?;
        // SAFETY: the profile and the config are alive, and TensorRT copies the names.
        let added = unsafe {
            ranges.iter().all(|(name, [min, opt, max])| {
                self.shim().t2t_profile_set(profile, c_string(name).as_ptr(), dims(min), dims(opt), dims(max))
            }) && self.shim().t2t_config_add_profile(self.config.get(), profile)
        };
        self.listener.confirm(added)
    }

    /// `options` have been validated. `timings` are the content of a timing cache, which may be empty.
    pub(crate) fn configure(&mut self, options: &BuildOptions, timings: Option<&[u8]>) -> Result<()> {
        let config = self.config.get();
        let gpus: Vec<_> = options.gpus.iter().filter(|_| self.shim().is_rtx).map(|gpu| gpu.code()).collect();
        let embedded: Vec<_> = options
            .plugin_libraries
            .iter()
            .filter(|_| options.embed_plugins)
            .map(|path| c_path(path))
            .collect();
        let embedded: Vec<_> = embedded.iter().map(|path| path.as_ptr()).collect();
        // SAFETY: the config is alive, each array has the length given, and TensorRT copies and checks the
        // values. The timing cache is ours, and outlives the config.
        let accepted = unsafe {
            if options.tf32 {
                self.shim().t2t_config_allow_tf32(config);
            }
            if options.stats {
                self.shim().t2t_config_list_kernels(config);
            }
            if let Some(bytes) = options.workspace_bytes {
                self.shim().t2t_config_set_workspace(config, bytes);
            }
            if let Some(level) = options.optimization_level {
                self.shim().t2t_config_set_optimization_level(config, level.into());
            }
            if options.version_compatible {
                self.shim().t2t_config_set_version_compatible(config);
            }
            if !embedded.is_empty() {
                self.shim().t2t_config_embed_plugins(config, embedded.as_ptr(), embedded.len() as i32);
            }
            self.timing_cache = timings.and_then(|bytes| {
                let cache = self.shim().t2t_timing_cache_attach(config, bytes.as_ptr().cast(), bytes.len());
                Owned::new(cache, self.shim().t2t_timing_cache_destroy)
            });
            let same_only =
                options.hardware_compatibility.map(|level| level == HardwareCompatibility::SameCapability);
            self.timing_cache.is_some() == timings.is_some()
                && same_only.is_none_or(|same_only| {
                    self.shim().t2t_config_set_hardware_compatibility(config, same_only)
                })
                && (gpus.is_empty()
                    || self.shim().t2t_config_set_compute_capabilities(
                        config,
                        gpus.as_ptr(),
                        gpus.len() as i32,
                    ))
        };
        self.listener.confirm(accepted)
    }

    pub(crate) fn build(self, cancelled: Option<&AtomicBool>) -> Result<Built> {
        let cancelled = cancelled.map_or(std::ptr::null(), |flag| flag.as_ptr().cast_const());
        release_freed_memory();
        let weights = self.weights.borrow();
        let bytes: usize = weights.iter().map(|weights| weights.bytes().len()).sum();
        let mut plan: Result<_> = Ok(Spool::new(bytes));
        // A parser keeps its weights to itself.
        let streams = bytes > STREAMING_BYTES || self.parser.is_some();
        let sink = sys::t2t_sink { state: (&raw mut plan).cast(), write: Some(write_plan), streams };
        // SAFETY: all three are alive, the shim reads the flag atomically, and the sink outlives the call.
        let is_built = spool::releasing_pages(&weights, || unsafe {
            self.shim().t2t_build(self.builder.get(), self.network.get(), self.config.get(), cancelled, sink)
        });
        // SAFETY: the config is alive, and the memory is ours to destroy.
        let timings = self.timing_cache.as_ref().and_then(|_| unsafe {
            Owned::new(self.shim().t2t_timing_cache_save(self.config.get()), self.shim().t2t_memory_destroy)
        });
        release_freed_memory();
        let plan = plan?;
        self.listener.confirm(is_built)?;
        let plan = plan.finish()?;
        let timings = timings.map(|memory| bytes_of(self.shim(), &memory));
        Ok(Built { plan, timings, transcript: self.listener.transcript() })
    }

    fn keep(&self, weights: Option<&Weights>) -> Result<sys::Weights> {
        let type_ = data_type(weights.map_or(DType::F32, Weights::dtype))?;
        let Some(weights) = weights.filter(|weights| weights.count() > 0) else {
            return Ok(sys::Weights { type_, values: std::ptr::null(), count: 0 });
        };
        let kept = weights.packed();
        let values = kept.bytes().as_ptr().cast();
        self.weights.borrow_mut().push(kept);
        Ok(sys::Weights { type_, values, count: weights.count() as i64 })
    }

    fn layer(&self, layer: *mut sys::ILayer) -> Result<Layer<'_>> {
        Ok(Layer(self.listener.non_null(layer)?, PhantomData))
    }

    fn tensor(&self, tensor: *mut sys::ITensor) -> Result<Tensor<'_>> {
        Ok(Tensor(self.listener.non_null(tensor)?, PhantomData))
    }
}
