// The builder's half of the shim.
#include <atomic>

#include <string>

#include "shim.h"

namespace {

std::atomic<int32_t> library_version{0};

// `arrival` is from `arrivals.h`.
[[maybe_unused]] bool library_has(int32_t arrival) { return T2T_IS_RTX || library_version >= arrival; }

struct Logger final : ILogger {
    explicit Logger(t2t_log_function function) : function(function) {}
    void log(Severity severity, char const* message) noexcept override {
        function(static_cast<int32_t>(severity), message);
    }
    t2t_log_function function;
};

// TensorRT returns null for a layer that it refuses.
template <class Layer, class Configure>
ILayer* with(Layer* layer, Configure configure) {
    if (layer) configure(*layer);
    return layer;
}

template <class Layer>
void slide(Layer& layer, t2t_window const& window) {
    layer.setStrideNd(window.stride);
    layer.setPrePadding(window.before);
    layer.setPostPadding(window.after);
}

template <class Layer>
ILayer* convolving(Layer* layer, t2t_window const& window, int64_t groups) {
    return with(layer, [&](auto& l) {
        slide(l, window);
        l.setDilationNd(window.dilation);
        l.setNbGroups(groups);
    });
}

} // namespace

void t2t_use_library(int32_t version) { library_version = version; }

void* t2t_logger(t2t_log_function function) {
    // It is never destroyed, because TensorRT may log while the process exits.
    static ILogger* const logger = new Logger(function);
    return logger;
}

void t2t_builder_destroy(IBuilder* builder) { delete builder; }

INetworkDefinition* t2t_network_create(IBuilder* builder) {
    return builder->createNetworkV2(1U << static_cast<uint32_t>(NetworkDefinitionCreationFlag::kSTRONGLY_TYPED));
}

void t2t_network_destroy(INetworkDefinition* network) { delete network; }

IBuilderConfig* t2t_config_create(IBuilder* builder) {
    IBuilderConfig* config = builder->createBuilderConfig();
    // TF32 keeps 10 bits of mantissa, and an fp32 engine should compute what was verified.
    if (config) config->clearFlag(BuilderFlag::kTF32);
    return config;
}

void t2t_config_allow_tf32(IBuilderConfig* config) { config->setFlag(BuilderFlag::kTF32); }

// Only at this level does the builder list its kernels. The plan's contexts inherit it, and enqueue more slowly.
void t2t_config_list_kernels(IBuilderConfig* config) { config->setProfilingVerbosity(ProfilingVerbosity::kDETAILED); }

void t2t_config_destroy(IBuilderConfig* config) { delete config; }

void t2t_config_set_workspace(IBuilderConfig* config, size_t bytes) {
    config->setMemoryPoolLimit(MemoryPoolType::kWORKSPACE, bytes);
}

void t2t_config_set_optimization_level(IBuilderConfig* config, int32_t level) {
    config->setBuilderOptimizationLevel(level);
}

#ifdef TRT_MAJOR_RTX

bool t2t_config_set_compute_capabilities(IBuilderConfig* config, int32_t const* capabilities, int32_t count) {
    bool ok = config->setNbComputeCapabilities(count);
    for (int32_t i = 0; ok && i < count; ++i) {
        ok = config->setComputeCapability(static_cast<ComputeCapability>(capabilities[i]), i);
    }
    return ok;
}

ILayer* t2t_plugin(Net, ITensor* const*, int32_t, ITensor*, IPluginV3*) { return nullptr; }

#else

bool t2t_config_set_compute_capabilities(IBuilderConfig*, int32_t const*, int32_t) { return false; }

ILayer* t2t_plugin(Net n, ITensor* const* inputs, int32_t count, ITensor* shape_input, IPluginV3* plugin) {
    return n->addPluginV3(inputs, count, shape_input ? &shape_input : nullptr, shape_input ? 1 : 0, *plugin);
}

#endif

bool t2t_config_set_hardware_compatibility(IBuilderConfig* config, bool same_capability_only) {
#if T2T_HEADERS_HAVE(T2T_SAME_CAPABILITY)
    if (same_capability_only && library_has(T2T_SAME_CAPABILITY)) {
        config->setHardwareCompatibilityLevel(HardwareCompatibilityLevel::kSAME_COMPUTE_CAPABILITY);
        return true;
    }
#endif
    if (!same_capability_only) config->setHardwareCompatibilityLevel(HardwareCompatibilityLevel::kAMPERE_PLUS);
    return !same_capability_only;
}

void t2t_config_set_version_compatible(IBuilderConfig* config) { config->setFlag(BuilderFlag::kVERSION_COMPATIBLE); }

void t2t_config_embed_plugins(IBuilderConfig* config, char const* const* paths, int32_t count) {
    config->setPluginsToSerialize(paths, count);
}

// A cache from another GPU or version is an error, because its timings would mislead the builder.
ITimingCache* t2t_timing_cache_attach(IBuilderConfig* config, void const* data, size_t size) {
    ITimingCache* cache = config->createTimingCache(size ? data : nullptr, size);
    if (cache && config->setTimingCache(*cache, false)) return cache;
    delete cache;
    return nullptr;
}

IHostMemory* t2t_timing_cache_save(IBuilderConfig* config) {
    ITimingCache const* cache = config->getTimingCache();
    return cache ? cache->serialize() : nullptr;
}

void t2t_timing_cache_destroy(ITimingCache* cache) { delete cache; }

IOptimizationProfile* t2t_profile_create(IBuilder* builder) { return builder->createOptimizationProfile(); }

bool t2t_profile_set(IOptimizationProfile* profile, char const* input, Dims min, Dims opt, Dims max) {
    return profile->setDimensions(input, OptProfileSelector::kMIN, min) &&
           profile->setDimensions(input, OptProfileSelector::kOPT, opt) &&
           profile->setDimensions(input, OptProfileSelector::kMAX, max);
}

bool t2t_config_add_profile(IBuilderConfig* config, IOptimizationProfile* profile) {
    return config->addOptimizationProfile(profile) >= 0;
}

// Streaming spares the builder a copy of the whole plan.
static bool build_into(IBuilder* builder, INetworkDefinition* network, IBuilderConfig* config, t2t_sink sink) {
#if T2T_HEADERS_HAVE(T2T_STREAMING)
    struct Writer final : IStreamWriter {
        t2t_sink sink;
        int64_t write(void const* data, int64_t size) override { return sink.write(sink.state, data, size) ? size : -1; }
    } writer;
    writer.sink = sink;
    if (sink.streams && library_has(T2T_STREAMING)) return builder->buildSerializedNetworkToStream(*network, *config, writer);
#endif
    IHostMemory* plan = builder->buildSerializedNetwork(*network, *config);
    bool is_written = plan && sink.write(sink.state, plan->data(), plan->size());
    delete plan;
    return is_written;
}

bool t2t_build(IBuilder* builder, INetworkDefinition* network, IBuilderConfig* config, bool const* cancelled, t2t_sink sink) {
    struct Monitor final : IProgressMonitor {
        bool const* cancelled;
        void phaseStart(char const*, char const*, int32_t) noexcept override {}
        bool stepComplete(char const*, int32_t) noexcept override { return !__atomic_load_n(cancelled, __ATOMIC_RELAXED); }
        void phaseFinish(char const*) noexcept override {}
    } monitor;
    monitor.cancelled = cancelled;
    if (cancelled) config->setProgressMonitor(&monitor);
    bool is_built = build_into(builder, network, config, sink);
    if (cancelled) config->setProgressMonitor(nullptr);
    return is_built;
}

void const* t2t_memory_data(IHostMemory* memory, size_t* size) {
    *size = memory->size();
    return memory->data();
}

void t2t_memory_destroy(IHostMemory* memory) { delete memory; }

ITensor* t2t_add_input(INetworkDefinition* network, char const* name, DataType type, Dims shape) {
    return network->addInput(name, type, shape);
}

void t2t_mark_output(INetworkDefinition* network, ITensor* tensor, char const* name) {
    tensor->setName(name);
    network->markOutput(*tensor);
}

void t2t_tensor_name_axis(ITensor* tensor, int32_t axis, char const* name) { tensor->setDimensionName(axis, name); }
Dims t2t_tensor_shape(ITensor* tensor) { return tensor->getDimensions(); }
DataType t2t_tensor_type(ITensor* tensor) { return tensor->getType(); }
// A fused kernel loses the names of its layers, and keeps their metadata.
void t2t_layer_set_name(ILayer* layer, char const* name) {
    layer->setName(name);
    layer->setMetadata((std::string("[") + name + "]").c_str());
}

void t2t_layer_set_input(ILayer* layer, int32_t index, ITensor* tensor) { layer->setInput(index, *tensor); }
ITensor* t2t_layer_output(ILayer* layer, int32_t index) { return layer->getOutput(index); }

ILayer* t2t_activation(Net n, ITensor* x, ActivationType type, float alpha, float beta) {
    return with(n->addActivation(*x, type), [&](auto& l) {
        l.setAlpha(alpha);
        l.setBeta(beta);
    });
}

ILayer* t2t_assertion(Net n, ITensor* condition, char const* message) { return n->addAssertion(*condition, message); }

#if !T2T_HEADERS_HAVE(T2T_ATTENTION)
ITensor* t2t_attention(Net, ITensor*, ITensor*, ITensor*, ITensor*, bool, char const*) { return nullptr; }
#else
// Unless it may be decomposed, the build fails for every type and size that has no fused kernel.
ITensor* t2t_attention(Net n, ITensor* query, ITensor* key, ITensor* value, ITensor* mask, bool causal, char const* name) {
    if (!library_has(T2T_ATTENTION)) return nullptr;
    IAttention* attention = n->addAttention(*query, *key, *value, AttentionNormalizationOp::kSOFTMAX, causal);
    bool ok = attention && attention->setDecomposable(true) && attention->setName(name) && (!mask || attention->setMask(*mask));
    return ok ? attention->getOutput(0) : nullptr;
}
#endif

#if !T2T_HEADERS_HAVE(T2T_CACHE_UPDATE)
ILayer* t2t_cache_update(Net, ITensor*, ITensor*, ITensor*) { return nullptr; }
#else
ILayer* t2t_cache_update(Net n, ITensor* cache, ITensor* update, ITensor* start) {
    if (!library_has(T2T_CACHE_UPDATE)) return nullptr;
    return n->addKVCacheUpdate(*cache, *update, *start, KVCacheMode::kLINEAR);
}
#endif

ILayer* t2t_cast(Net n, ITensor* x, DataType type) { return n->addCast(*x, type); }

ILayer* t2t_concatenation(Net n, ITensor* const* inputs, int32_t count, int32_t axis) {
    return with(n->addConcatenation(inputs, count), [&](auto& l) { l.setAxis(axis); });
}

ILayer* t2t_constant(Net n, Dims shape, Weights weights) { return n->addConstant(shape, weights); }

ILayer* t2t_convolution(Net n, ITensor* x, int64_t maps, int64_t groups, t2t_window w, Weights kernel, Weights bias) {
    return convolving(n->addConvolutionNd(*x, maps, w.size, kernel, bias), w, groups);
}

#if !T2T_HEADERS_HAVE(T2T_CUMULATIVE)
ILayer* t2t_cumulative_sum(Net, ITensor*, ITensor*) { return nullptr; }
#else
ILayer* t2t_cumulative_sum(Net n, ITensor* x, ITensor* axis) {
    if (!library_has(T2T_CUMULATIVE)) return nullptr;
    return n->addCumulative(*x, *axis, CumulativeOperation::kSUM, false, false);
}
#endif

ILayer* t2t_deconvolution(Net n, ITensor* x, int64_t maps, int64_t groups, t2t_window w, Weights kernel, Weights bias) {
    return convolving(n->addDeconvolutionNd(*x, maps, w.size, kernel, bias), w, groups);
}

// An axis of -1 stands for one scale for the whole tensor.
ILayer* t2t_dequantize(Net n, ITensor* levels, ITensor* scale, DataType type, int32_t axis) {
    return with(n->addDequantize(*levels, *scale, type), [&](auto& l) {
        if (axis >= 0) l.setAxis(axis);
    });
}

ILayer* t2t_element_wise(Net n, ITensor* a, ITensor* b, ElementWiseOperation op) {
    return n->addElementWise(*a, *b, op);
}

ILayer* t2t_gather(Net n, ITensor* data, ITensor* indices, GatherMode mode, int32_t axis) {
    return with(n->addGatherV2(*data, *indices, mode), [&](auto& l) { l.setGatherAxis(axis); });
}

ILayer* t2t_grid_sample(Net n, ITensor* x, ITensor* grid, InterpolationMode mode, bool align, SampleMode outside) {
    return with(n->addGridSample(*x, *grid), [&](auto& l) {
        l.setInterpolationMode(mode);
        l.setAlignCorners(align);
        l.setSampleMode(outside);
    });
}

ILayer* t2t_identity(Net n, ITensor* x) { return n->addIdentity(*x); }

ILayer* t2t_iota(Net n, Dims shape) {
    return with(n->addFill(shape, FillOperation::kLINSPACE, DataType::kINT64), [](auto& l) {
        l.setAlphaInt64(0);
        l.setBetaInt64(1);
    });
}

ILayer* t2t_matrix_multiply(Net n, ITensor* a, ITensor* b, MatrixOperation on_b) {
    return n->addMatrixMultiply(*a, MatrixOperation::kNONE, *b, on_b);
}

ILayer* t2t_normalization(Net n, ITensor* x, ITensor* scale, ITensor* bias, uint32_t axes, float epsilon) {
    // The two differ only in how they read the scale of a group norm, which we never ask for.
    auto set_epsilon = [&](auto& l) { l.setEpsilon(epsilon); };
#if T2T_HEADERS_HAVE(T2T_NORMALIZATION_V2)
    if (library_has(T2T_NORMALIZATION_V2)) return with(n->addNormalizationV2(*x, *scale, *bias, axes), set_epsilon);
#endif
    return with(n->addNormalization(*x, *scale, *bias, axes), set_epsilon);
}

ILayer* t2t_parametric_relu(Net n, ITensor* x, ITensor* slope) { return n->addParametricReLU(*x, *slope); }

ILayer* t2t_pooling(Net n, ITensor* x, PoolingType type, t2t_window w, bool count_padding) {
    return with(n->addPoolingNd(*x, type, w.size), [&](auto& l) {
        slide(l, w);
        l.setAverageCountExcludesPadding(!count_padding);
    });
}

ILayer* t2t_quantize(Net n, ITensor* x, ITensor* scale, DataType type, int32_t axis) {
    return with(n->addQuantize(*x, *scale, type), [&](auto& l) {
        if (axis >= 0) l.setAxis(axis);
    });
}

ILayer* t2t_reduce(Net n, ITensor* x, ReduceOperation op, uint32_t axes) { return n->addReduce(*x, op, axes, true); }

ILayer* t2t_reshape(Net n, ITensor* x, Dims shape) {
    return with(n->addShuffle(*x), [&](auto& l) {
        l.setZeroIsPlaceholder(false);
        l.setReshapeDimensions(shape);
    });
}

ILayer* t2t_resize(Net n, ITensor* x, Dims shape, InterpolationMode mode, ResizeCoordinateTransformation coordinates,
                   ResizeRoundMode rounding) {
    return with(n->addResize(*x), [&](auto& l) {
        l.setOutputDimensions(shape);
        l.setResizeMode(mode);
        l.setCoordinateTransformation(coordinates);
        l.setNearestRounding(rounding);
        l.setSelectorForSinglePixel(ResizeSelector::kFORMULA);
        l.setCubicCoeff(-0.75F);
        l.setExcludeOutside(false);
    });
}

ILayer* t2t_scatter_elements(Net n, ITensor* data, ITensor* indices, ITensor* updates, int32_t axis) {
    return with(n->addScatter(*data, *indices, *updates, ScatterMode::kELEMENT), [&](auto& l) { l.setAxis(axis); });
}

ILayer* t2t_select(Net n, ITensor* condition, ITensor* a, ITensor* b) { return n->addSelect(*condition, *a, *b); }

ILayer* t2t_shape(Net n, ITensor* x) { return n->addShape(*x); }

ILayer* t2t_slice(Net n, ITensor* x, Dims start, Dims size, Dims stride, SampleMode outside) {
    return with(n->addSlice(*x, start, size, stride), [&](auto& l) { l.setMode(outside); });
}

ILayer* t2t_softmax(Net n, ITensor* x, uint32_t axes) {
    return with(n->addSoftMax(*x), [&](auto& l) { l.setAxes(axes); });
}

ILayer* t2t_top_k(Net n, ITensor* x, TopKOperation op, int32_t k, uint32_t axes) {
    return n->addTopK(*x, op, k, axes);
}

ILayer* t2t_transpose(Net n, ITensor* x, Permutation order) {
    return with(n->addShuffle(*x), [&](auto& l) { l.setFirstTranspose(order); });
}

ILayer* t2t_unary(Net n, ITensor* x, UnaryOperation op) { return n->addUnary(*x, op); }

IIfConditional* t2t_conditional(Net n, ITensor* condition) {
    IIfConditional* conditional = n->addIfConditional();
    return conditional && conditional->setCondition(*condition) ? conditional : nullptr;
}

ILayer* t2t_conditional_input(IIfConditional* conditional, ITensor* x) { return conditional->addInput(*x); }

ILayer* t2t_conditional_output(IIfConditional* conditional, ITensor* then, ITensor* otherwise) {
    return conditional->addOutput(*then, *otherwise);
}

ILoop* t2t_loop(Net n) { return n->addLoop(); }

ILayer* t2t_loop_limit(ILoop* loop, ITensor* limit, TripLimit kind) { return loop->addTripLimit(*limit, kind); }

ILayer* t2t_loop_iterator(ILoop* loop, ITensor* x, int32_t axis, bool reverse) { return loop->addIterator(*x, axis, reverse); }

ILayer* t2t_loop_recurrence(ILoop* loop, ITensor* initial) { return loop->addRecurrence(*initial); }

ILayer* t2t_loop_output(ILoop* loop, ITensor* x, LoopOutput kind, int32_t axis) { return loop->addLoopOutput(*x, kind, axis); }
