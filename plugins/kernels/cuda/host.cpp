// The kernels, compiled for the CPU, behind a launcher that takes what cuLaunchKernel takes.
#include <cmath>
#include <cstdint>
#include <cstring>
#include <string_view>
#include <utility>

#define __global__
#define __device__ static

namespace {

thread_local struct {
    unsigned x;
} gridDim, blockDim, blockIdx, threadIdx;

float half_to_float(unsigned short bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    float size = exponent == 31 ? (fraction ? NAN : INFINITY)
               : exponent == 0  ? std::ldexp(float(fraction), -24)
                                : std::ldexp(float(fraction + 1024), exponent - 25);
    return bits >> 15 ? -size : size;
}

// Rounds halves to even. A carry out of the fraction lands in the exponent, as it should.
unsigned short float_to_half(float value) {
    int sign = std::signbit(value) ? 0x8000 : 0;
    float size = std::fabs(value);
    if (!(size < 65536)) return sign | (std::isnan(size) ? 0x7e00 : 0x7c00);
    int exponent = std::ilogb(std::fmax(size, 0x1p-14F));
    return sign | (((exponent + 14) << 10) + int(std::nearbyint(std::ldexp(size, 10 - exponent))));
}

template <class T>
T read(uint64_t const* slot) {
    T value;
    std::memcpy(&value, slot, sizeof value);
    return value;
}

template <class... Parameters, size_t... indices>
void call(void (*kernel)(Parameters...), uint64_t const* arguments, std::index_sequence<indices...>) {
    kernel(read<Parameters>(arguments + indices)...);
}

template <class... Parameters>
bool run(void (*kernel)(Parameters...), uint64_t const* arguments, size_t count) {
    if (count != sizeof...(Parameters)) return false;
    for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) {
        for (threadIdx.x = 0; threadIdx.x < blockDim.x; ++threadIdx.x) {
            call(kernel, arguments, std::index_sequence_for<Parameters...>());
        }
    }
    return true;
}

} // namespace

#include "common.cu"
#include "interpolate.cu"
#include "leaky_relu.cu"

// Returns false unless there is such a kernel, and it takes `count` arguments.
extern "C" bool t2t_launch_on_host(char const* name, size_t length, unsigned blocks, unsigned threads,
                                   uint64_t const* arguments, size_t count) noexcept {
    gridDim.x = blocks, blockDim.x = threads;
#define KERNEL(kernel) \
    if (std::string_view(name, length) == #kernel) return run(kernel, arguments, count);
    KERNEL(interpolate_f16)
    KERNEL(interpolate_f32)
    KERNEL(leaky_relu_f16)
    KERNEL(leaky_relu_f32)
    return false;
}
