// TensorRT's C++ interfaces as C functions. Types and enums are NVIDIA's own, so bindgen takes their
// values from whichever headers it is given. Nothing here links to TensorRT: Rust loads the library and
// every call goes through a vtable. All of TensorRT's methods are noexcept.
#pragma once

#include <NvInfer.h>

using namespace nvinfer1;

constexpr int32_t T2T_VERSION = NV_TENSORRT_VERSION;

extern "C" {

using t2t_log_function = void (*)(int32_t severity, char const* message);
// The process's one logger. TensorRT keeps the first that it is given.
void* t2t_logger(t2t_log_function function);

void t2t_builder_destroy(IBuilder* builder);
INetworkDefinition* t2t_network_create(IBuilder* builder);
void t2t_network_destroy(INetworkDefinition* network);
IBuilderConfig* t2t_config_create(IBuilder* builder);
void t2t_config_destroy(IBuilderConfig* config);
void t2t_config_set_workspace(IBuilderConfig* config, size_t bytes);
void t2t_config_set_optimization_level(IBuilderConfig* config, int32_t level);
bool t2t_config_set_compute_capabilities(IBuilderConfig* config, int32_t const* capabilities, int32_t count);
IOptimizationProfile* t2t_profile_create(IBuilder* builder);
bool t2t_profile_set(IOptimizationProfile* profile, char const* input, Dims min, Dims opt, Dims max);
bool t2t_config_add_profile(IBuilderConfig* config, IOptimizationProfile* profile);
IHostMemory* t2t_build(IBuilder* builder, INetworkDefinition* network, IBuilderConfig* config);
void const* t2t_memory_data(IHostMemory* memory, size_t* size);
void t2t_memory_destroy(IHostMemory* memory);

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
ILayer* t2t_cast(Net n, ITensor* x, DataType type);
ILayer* t2t_concatenation(Net n, ITensor* const* inputs, int32_t count, int32_t axis);
ILayer* t2t_constant(Net n, Dims shape, Weights weights);
ILayer* t2t_convolution(Net n, ITensor* x, int64_t maps, int64_t groups, t2t_window w, Weights kernel, Weights bias);
ILayer* t2t_cumulative_sum(Net n, ITensor* x, ITensor* axis);
ILayer* t2t_deconvolution(Net n, ITensor* x, int64_t maps, int64_t groups, t2t_window w, Weights kernel, Weights bias);
ILayer* t2t_element_wise(Net n, ITensor* a, ITensor* b, ElementWiseOperation op);
ILayer* t2t_gather(Net n, ITensor* data, ITensor* indices, GatherMode mode, int32_t axis);
ILayer* t2t_grid_sample(Net n, ITensor* x, ITensor* grid, InterpolationMode mode, bool align, SampleMode outside);
ILayer* t2t_identity(Net n, ITensor* x);
ILayer* t2t_iota(Net n, Dims shape);
ILayer* t2t_matrix_multiply(Net n, ITensor* a, ITensor* b, MatrixOperation on_b);
ILayer* t2t_normalization(Net n, ITensor* x, ITensor* scale, ITensor* bias, uint32_t axes, float epsilon);
ILayer* t2t_parametric_relu(Net n, ITensor* x, ITensor* slope);
ILayer* t2t_pooling(Net n, ITensor* x, PoolingType type, t2t_window w, bool count_padding);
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
}
