// TensorRT's C++ interfaces as C functions. Types and enums are NVIDIA's own: bindgen takes their values from the default
// headers, and `table.cpp` checks that any others agree. Nothing here links to TensorRT: Rust loads the library and every
// call goes through a vtable. All of TensorRT's methods are noexcept. A function that is declared here joins the table.
#pragma once

#include <NvInfer.h>

#include "arrivals.h"

using namespace nvinfer1;

constexpr int32_t T2T_VERSION = NV_TENSORRT_VERSION;

extern "C" {

// Says which release the loaded library is, which may be older than the headers. Call it before any builder is made.
void t2t_use_library(int32_t version);

using t2t_log_function = void (*)(int32_t severity, char const* message);
// The process's one logger. TensorRT keeps the first that it is given.
void* t2t_logger(t2t_log_function function);

void t2t_builder_destroy(IBuilder* builder);
INetworkDefinition* t2t_network_create(IBuilder* builder);
void t2t_network_destroy(INetworkDefinition* network);
IBuilderConfig* t2t_config_create(IBuilder* builder);
void t2t_config_destroy(IBuilderConfig* config);
void t2t_config_allow_tf32(IBuilderConfig* config);
void t2t_config_list_kernels(IBuilderConfig* config);
void t2t_config_set_workspace(IBuilderConfig* config, size_t bytes);
void t2t_config_set_optimization_level(IBuilderConfig* config, int32_t level);
bool t2t_config_set_compute_capabilities(IBuilderConfig* config, int32_t const* capabilities, int32_t count);
// These are for standard TensorRT. A function that a flavour or version lacks returns false or null.
bool t2t_config_set_hardware_compatibility(IBuilderConfig* config, bool same_capability_only);
void t2t_config_set_version_compatible(IBuilderConfig* config);
void t2t_config_embed_plugins(IBuilderConfig* config, char const* const* paths, int32_t count);
ITimingCache* t2t_timing_cache_attach(IBuilderConfig* config, void const* data, size_t size);
IHostMemory* t2t_timing_cache_save(IBuilderConfig* config);
void t2t_timing_cache_destroy(ITimingCache* cache);
IOptimizationProfile* t2t_profile_create(IBuilder* builder);
bool t2t_profile_set(IOptimizationProfile* profile, char const* input, Dims min, Dims opt, Dims max);
bool t2t_config_add_profile(IBuilderConfig* config, IOptimizationProfile* profile);
// Takes a plan, piece by piece. It returns false to end the build.
struct t2t_sink {
    void* state;
    bool (*write)(void* state, void const* data, size_t size);
    // Whether the plan should come in pieces, where the library can do that.
    bool streams;
};
// Unless `cancelled` is null, the build fails at its next step once another thread has set that.
bool t2t_build(IBuilder* builder, INetworkDefinition* network, IBuilderConfig* config, bool const* cancelled, t2t_sink sink);
void const* t2t_memory_data(IHostMemory* memory, size_t* size);
void t2t_memory_destroy(IHostMemory* memory);

// NVIDIA's ONNX parser, which adds a file's layers to the network that it was made for, and owns their weights.
struct t2t_parser;
bool t2t_has_parser();
// It gives null, or else the reason for its failure, which lives as long as the parser.
char const* t2t_parser_parse(t2t_parser* parser, char const* path);
void t2t_parser_destroy(t2t_parser* parser);

ITensor* t2t_add_input(INetworkDefinition* network, char const* name, DataType type, Dims shape);
void t2t_mark_output(INetworkDefinition* network, ITensor* tensor, char const* name);
void t2t_tensor_name_axis(ITensor* tensor, int32_t axis, char const* name);
Dims t2t_tensor_shape(ITensor* tensor);
DataType t2t_tensor_type(ITensor* tensor);
void t2t_layer_set_name(ILayer* layer, char const* name);
void t2t_layer_set_input(ILayer* layer, int32_t index, ITensor* tensor);
ITensor* t2t_layer_output(ILayer* layer, int32_t index);

struct t2t_window {
    Dims size, stride, dilation, before, after;
};

using Net = INetworkDefinition*;
ILayer* t2t_activation(Net n, ITensor* x, ActivationType type, float alpha, float beta);
ILayer* t2t_assertion(Net n, ITensor* condition, char const* message);
ITensor* t2t_attention(Net n, ITensor* query, ITensor* key, ITensor* value, ITensor* mask, bool causal, char const* name);
ILayer* t2t_cache_update(Net n, ITensor* cache, ITensor* update, ITensor* start);
ILayer* t2t_cast(Net n, ITensor* x, DataType type);
ILayer* t2t_concatenation(Net n, ITensor* const* inputs, int32_t count, int32_t axis);
ILayer* t2t_constant(Net n, Dims shape, Weights weights);
ILayer* t2t_convolution(Net n, ITensor* x, int64_t maps, int64_t groups, t2t_window w, Weights kernel, Weights bias);
ILayer* t2t_cumulative_sum(Net n, ITensor* x, ITensor* axis);
ILayer* t2t_deconvolution(Net n, ITensor* x, int64_t maps, int64_t groups, t2t_window w, Weights kernel, Weights bias);
ILayer* t2t_dequantize(Net n, ITensor* levels, ITensor* scale, DataType type, int32_t axis);
ILayer* t2t_element_wise(Net n, ITensor* a, ITensor* b, ElementWiseOperation op);
ILayer* t2t_gather(Net n, ITensor* data, ITensor* indices, GatherMode mode, int32_t axis);
ILayer* t2t_grid_sample(Net n, ITensor* x, ITensor* grid, InterpolationMode mode, bool align, SampleMode outside);
ILayer* t2t_identity(Net n, ITensor* x);
ILayer* t2t_iota(Net n, Dims shape);
ILayer* t2t_matrix_multiply(Net n, ITensor* a, ITensor* b, MatrixOperation on_b);
ILayer* t2t_normalization(Net n, ITensor* x, ITensor* scale, ITensor* bias, uint32_t axes, float epsilon);
ILayer* t2t_parametric_relu(Net n, ITensor* x, ITensor* slope);
ILayer* t2t_plugin(Net n, ITensor* const* inputs, int32_t count, ITensor* shape_input, IPluginV3* plugin);
ILayer* t2t_pooling(Net n, ITensor* x, PoolingType type, t2t_window w, bool count_padding);
ILayer* t2t_quantize(Net n, ITensor* x, ITensor* scale, DataType type, int32_t axis);
ILayer* t2t_reduce(Net n, ITensor* x, ReduceOperation op, uint32_t axes);
ILayer* t2t_reshape(Net n, ITensor* x, Dims shape);
ILayer* t2t_resize(Net n, ITensor* x, Dims shape, InterpolationMode mode, ResizeCoordinateTransformation coordinates,
                   ResizeRoundMode rounding);
ILayer* t2t_scatter_elements(Net n, ITensor* data, ITensor* indices, ITensor* updates, int32_t axis);
ILayer* t2t_select(Net n, ITensor* condition, ITensor* a, ITensor* b);
ILayer* t2t_shape(Net n, ITensor* x);
ILayer* t2t_slice(Net n, ITensor* x, Dims start, Dims size, Dims stride, SampleMode outside);
ILayer* t2t_softmax(Net n, ITensor* x, uint32_t axes);
ILayer* t2t_top_k(Net n, ITensor* x, TopKOperation op, int32_t k, uint32_t axes);
ILayer* t2t_transpose(Net n, ITensor* x, Permutation order);
ILayer* t2t_unary(Net n, ITensor* x, UnaryOperation op);

IIfConditional* t2t_conditional(Net n, ITensor* condition);
ILayer* t2t_conditional_input(IIfConditional* conditional, ITensor* x);
ILayer* t2t_conditional_output(IIfConditional* conditional, ITensor* then, ITensor* otherwise);

ILoop* t2t_loop(Net n);
ILayer* t2t_loop_limit(ILoop* loop, ITensor* limit, TripLimit kind);
ILayer* t2t_loop_iterator(ILoop* loop, ITensor* x, int32_t axis, bool reverse);
ILayer* t2t_loop_recurrence(ILoop* loop, ITensor* initial);
ILayer* t2t_loop_output(ILoop* loop, ITensor* x, LoopOutput kind, int32_t axis);

// The runtime.

struct t2t_tensor {
    char const* name;
    bool is_input;
    bool is_plain; // Dense, on the GPU, and not a shape.
    DataType type;
    Dims shape, min, opt, max;
};

// TensorRT-RTX's runtime configuration, and its cache of kernels. Standard TensorRT makes neither.
struct t2t_jit;
struct t2t_kernel_cache;

// What TensorRT-RTX's `getEngineValidity` says of a plan on the current GPU. Standard TensorRT finds no fault.
struct t2t_validity {
    bool is_invalid, is_suboptimal;
    bool other_version, other_gpu, old_driver, old_cuda_runtime, too_little_memory, is_malformed, cuda_failed;
};

// `factory` is the library's `createInferRuntime_INTERNAL`.
IRuntime* t2t_runtime_create(void* factory, void* logger, int32_t version);
void t2t_runtime_destroy(IRuntime* runtime);
t2t_validity t2t_plan_validity(IRuntime const* runtime, void const* plan, size_t size);
ICudaEngine* t2t_engine_load(IRuntime* runtime, void const* plan, size_t size, bool allow_host_code);
void t2t_engine_destroy(ICudaEngine* engine);
int32_t t2t_engine_tensor_count(ICudaEngine const* engine);
t2t_tensor t2t_engine_tensor(ICudaEngine const* engine, int32_t index);
t2t_kernel_cache* t2t_kernel_cache_create(ICudaEngine* engine);
void t2t_kernel_cache_destroy(t2t_kernel_cache* cache);
bool t2t_kernel_cache_load(t2t_kernel_cache* cache, void const* data, size_t size);
IHostMemory* t2t_kernel_cache_save(t2t_kernel_cache* cache);
// `cache` may be null.
t2t_jit* t2t_jit_create(ICudaEngine* engine, t2t_kernel_cache* cache, bool eager, bool cuda_graphs);
void t2t_jit_destroy(t2t_jit* jit);
IExecutionContext* t2t_context_create(ICudaEngine* engine, t2t_jit* jit);
void t2t_context_destroy(IExecutionContext* context);
bool t2t_context_set_profile(IExecutionContext* context, int32_t profile, void* stream);
bool t2t_context_set_shape(IExecutionContext* context, char const* input, Dims shape);
Dims t2t_context_shape(IExecutionContext const* context, char const* tensor);
bool t2t_context_set_address(IExecutionContext* context, char const* tensor, uint64_t address);
// Whether a run at the current shapes can be part of a CUDA graph. Only TensorRT-RTX from 1.5 can tell before it tries.
bool t2t_context_is_capturable(IExecutionContext const* context, void* stream);
bool t2t_context_enqueue(IExecutionContext* context, void* stream);

// Plugins.

// One kind of plugin. `state` is what `create` returned, and each array has `inputs` or `outputs` elements.
struct t2t_plugin_class {
    void const* owner;
    char const* name;
    char const* version;
    PluginFieldCollection const* field_names;
    int32_t inputs, outputs;
    void* (*create)(void const* owner, PluginFieldCollection const* fields);
    void (*destroy)(void* state);
    PluginFieldCollection const* (*fields_to_serialize)(void const* state);
    bool (*output_types)(void const* state, DataType const* in, DataType* out);
    bool (*supports_types)(void const* state, DynamicPluginTensorDesc const* all, int32_t count);
    bool (*output_shapes)(void const* state, DimsExprs const* in, DimsExprs const* shape_input, DimsExprs* out,
                          IExprBuilder* builder);
    bool (*enqueue)(void const* state, PluginTensorDesc const* in, PluginTensorDesc const* out,
                    void const* const* inputs, void* const* outputs, void* stream);
};

IPluginCreatorInterface* t2t_creator_new(t2t_plugin_class const* plugin_class);
IPluginV3* t2t_plugin_create(IPluginCreatorInterface* creator, char const* name, PluginFieldCollection const* fields);
void t2t_plugin_destroy(IPluginV3* plugin);
bool t2t_expr_constant_value(IDimensionExpr const* expr, int64_t* value);
IDimensionExpr const* t2t_expr_constant(IExprBuilder* builder, int64_t value);
IDimensionExpr const* t2t_expr_operation(IExprBuilder* builder, DimensionOperation op, IDimensionExpr const* a,
                                         IDimensionExpr const* b);
bool t2t_log_error(ILoggerFinder* finder, char const* message);
bool t2t_registry_add(IPluginRegistry* registry, IPluginCreatorInterface* creator);
bool t2t_registry_remove(IPluginRegistry* registry, IPluginCreatorInterface* creator);
IPluginCreatorInterface* t2t_registry_find(IPluginRegistry* registry, char const* name, char const* version,
                                           char const* space);
bool t2t_registry_load(IPluginRegistry* registry, char const* path);
}
