// The runtime's half of the shim.
#include <new>

#include "shim.h"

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

#ifdef TRT_MAJOR_RTX

struct t2t_jit {
    IRuntimeConfig* config = nullptr;
    IRuntimeCache* cache = nullptr;
};

t2t_jit* t2t_jit_create(ICudaEngine* engine, bool cuda_graphs) {
    auto* jit = new (std::nothrow) t2t_jit;
    bool ok = jit && (jit->config = engine->createRuntimeConfig()) && (jit->cache = jit->config->createRuntimeCache()) &&
              jit->config->setRuntimeCache(*jit->cache) &&
              (!cuda_graphs || jit->config->setCudaGraphStrategy(CudaGraphStrategy::kWHOLE_GRAPH_CAPTURE));
    if (ok) return jit;
    t2t_jit_destroy(jit);
    return nullptr;
}

void t2t_jit_destroy(t2t_jit* jit) {
    if (!jit) return;
    delete jit->config;
    delete jit->cache;
    delete jit;
}

bool t2t_jit_load_cache(t2t_jit* jit, void const* data, size_t size) {
    if (jit->cache->deserialize(data, size)) return true;
    jit->cache->reset();
    return false;
}

IHostMemory* t2t_jit_save_cache(t2t_jit* jit) { return jit->cache->serialize(); }

IExecutionContext* t2t_context_create(ICudaEngine* engine, t2t_jit* jit) {
    return jit ? engine->createExecutionContext(jit->config) : engine->createExecutionContext();
}

#else

t2t_jit* t2t_jit_create(ICudaEngine*, bool) { return nullptr; }
void t2t_jit_destroy(t2t_jit*) {}
bool t2t_jit_load_cache(t2t_jit*, void const*, size_t) { return false; }
IHostMemory* t2t_jit_save_cache(t2t_jit*) { return nullptr; }
IExecutionContext* t2t_context_create(ICudaEngine* engine, t2t_jit*) { return engine->createExecutionContext(); }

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
