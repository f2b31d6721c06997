// The runtime's half of the shim.
#include <memory>
#include <new>

#include "shim.h"

IRuntime* t2t_runtime_create(void* factory, void* logger, int32_t version) {
    return reinterpret_cast<IRuntime* (*)(void*, int32_t)>(factory)(logger, version);
}

void t2t_runtime_destroy(IRuntime* runtime) { delete runtime; }

ICudaEngine* t2t_engine_load(IRuntime* runtime, void const* plan, size_t size, bool allow_host_code) {
    runtime->setEngineHostCodeAllowed(allow_host_code);
    return runtime->deserializeCudaEngine(plan, size);
}

void t2t_engine_destroy(ICudaEngine* engine) { delete engine; }

int32_t t2t_engine_tensor_count(ICudaEngine const* engine) { return engine->getNbIOTensors(); }

t2t_tensor t2t_engine_tensor(ICudaEngine const* engine, int32_t index) {
    t2t_tensor t{};
    t.name = engine->getIOTensorName(index);
    if (!t.name) return t;
    t.is_input = engine->getTensorIOMode(t.name) == TensorIOMode::kINPUT;
    t.is_plain = engine->getTensorLocation(t.name) == TensorLocation::kDEVICE &&
                 engine->getTensorFormat(t.name) == TensorFormat::kLINEAR && !engine->isShapeInferenceIO(t.name);
    t.type = engine->getTensorDataType(t.name);
    t.shape = t.min = t.opt = t.max = engine->getTensorShape(t.name);
    if (t.is_input) {
        t.min = engine->getProfileShape(t.name, 0, OptProfileSelector::kMIN);
        t.opt = engine->getProfileShape(t.name, 0, OptProfileSelector::kOPT);
        t.max = engine->getProfileShape(t.name, 0, OptProfileSelector::kMAX);
    }
    return t;
}

namespace {

// A context starts with its plan's profiling verbosity, and the detailed one slows `enqueueV3`.
IExecutionContext* without_details(IExecutionContext* context) {
    if (context && context->getNvtxVerbosity() == ProfilingVerbosity::kDETAILED) {
        context->setNvtxVerbosity(ProfilingVerbosity::kLAYER_NAMES_ONLY);
    }
    return context;
}

} // namespace

#ifdef TRT_MAJOR_RTX

t2t_validity t2t_plan_validity(IRuntime const* runtime, void const* plan, size_t size) {
    using Why = EngineInvalidityDiagnostics;
    t2t_validity v{};
    if (static_cast<int64_t>(size) < runtime->getEngineHeaderSize()) {
        v.is_invalid = v.is_malformed = true;
        return v;
    }
    uint64_t reasons = 0;
    EngineValidity verdict = runtime->getEngineValidity(plan, static_cast<int64_t>(size), &reasons);
    auto has = [&](Why why) { return (reasons & static_cast<uint64_t>(why)) != 0; };
    v.is_invalid = verdict == EngineValidity::kINVALID;
    v.is_suboptimal = verdict == EngineValidity::kSUBOPTIMAL;
    v.other_version = has(Why::kVERSION_MISMATCH);
    v.other_gpu = has(Why::kUNSUPPORTED_CC);
    v.old_driver = has(Why::kOLD_CUDA_DRIVER);
    v.old_cuda_runtime = has(Why::kOLD_CUDA_RUNTIME);
    v.too_little_memory = has(Why::kINSUFFICIENT_GPU_MEMORY);
    v.is_malformed = has(Why::kMALFORMED_ENGINE);
    v.cuda_failed = has(Why::kCUDA_ERROR);
    return v;
}

// Only a configuration can make a cache. It is kept, since the headers do not say that the cache may outlive it.
struct t2t_kernel_cache {
    std::unique_ptr<IRuntimeConfig> config;
    std::unique_ptr<IRuntimeCache> cache;
};

struct t2t_jit {
    std::unique_ptr<IRuntimeConfig> config;
};

t2t_kernel_cache* t2t_kernel_cache_create(ICudaEngine* engine) {
    std::unique_ptr<IRuntimeConfig> config(engine->createRuntimeConfig());
    std::unique_ptr<IRuntimeCache> cache(config ? config->createRuntimeCache() : nullptr);
    return cache ? new (std::nothrow) t2t_kernel_cache{std::move(config), std::move(cache)} : nullptr;
}

void t2t_kernel_cache_destroy(t2t_kernel_cache* cache) { delete cache; }

bool t2t_kernel_cache_load(t2t_kernel_cache* cache, void const* data, size_t size) {
    if (cache->cache->deserialize(data, size)) return true;
    cache->cache->reset();
    return false;
}

IHostMemory* t2t_kernel_cache_save(t2t_kernel_cache* cache) { return cache->cache->serialize(); }

t2t_jit* t2t_jit_create(ICudaEngine* engine, t2t_kernel_cache* cache, bool eager, bool cuda_graphs) {
    std::unique_ptr<IRuntimeConfig> config(engine->createRuntimeConfig());
    if (!config || (cache && !config->setRuntimeCache(*cache->cache))) return nullptr;
    if (cuda_graphs && !config->setCudaGraphStrategy(CudaGraphStrategy::kWHOLE_GRAPH_CAPTURE)) return nullptr;
    if (eager) config->setDynamicShapesKernelSpecializationStrategy(DynamicShapesKernelSpecializationStrategy::kEAGER);
    return new (std::nothrow) t2t_jit{std::move(config)};
}

void t2t_jit_destroy(t2t_jit* jit) { delete jit; }

IExecutionContext* t2t_context_create(ICudaEngine* engine, t2t_jit* jit) {
    return without_details(engine->createExecutionContext(jit->config.get()));
}

#if TRT_MAJOR_RTX == 1 && TRT_MINOR_RTX < 5
bool t2t_context_is_capturable(IExecutionContext const*, void*) { return true; }
#else
bool t2t_context_is_capturable(IExecutionContext const* context, void* stream) {
    return context->isStreamCapturable(static_cast<cudaStream_t>(stream));
}
#endif

#else

t2t_validity t2t_plan_validity(IRuntime const*, void const*, size_t) { return {}; }
t2t_kernel_cache* t2t_kernel_cache_create(ICudaEngine*) { return nullptr; }
void t2t_kernel_cache_destroy(t2t_kernel_cache*) {}
bool t2t_kernel_cache_load(t2t_kernel_cache*, void const*, size_t) { return false; }
IHostMemory* t2t_kernel_cache_save(t2t_kernel_cache*) { return nullptr; }
t2t_jit* t2t_jit_create(ICudaEngine*, t2t_kernel_cache*, bool, bool) { return nullptr; }
void t2t_jit_destroy(t2t_jit*) {}
bool t2t_context_is_capturable(IExecutionContext const*, void*) { return true; }

IExecutionContext* t2t_context_create(ICudaEngine* engine, t2t_jit*) {
    return without_details(engine->createExecutionContext());
}

#endif

void t2t_context_destroy(IExecutionContext* context) { delete context; }

bool t2t_context_set_profile(IExecutionContext* context, int32_t profile, void* stream) {
    return context->setOptimizationProfileAsync(profile, static_cast<cudaStream_t>(stream));
}

bool t2t_context_set_shape(IExecutionContext* context, char const* input, Dims shape) {
    return context->setInputShape(input, shape);
}

Dims t2t_context_shape(IExecutionContext const* context, char const* tensor) { return context->getTensorShape(tensor); }

bool t2t_context_set_address(IExecutionContext* context, char const* tensor, uint64_t address) {
    return context->setTensorAddress(tensor, reinterpret_cast<void*>(address));
}

bool t2t_context_enqueue(IExecutionContext* context, void* stream) {
    return context->enqueueV3(static_cast<cudaStream_t>(stream));
}
