// What every kernel starts with. NVRTC has no headers, so fp16 is handled as its bits.

struct Half {
    unsigned short bits;
};

#ifdef __CUDACC__
__device__ float half_to_float(unsigned short bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

__device__ unsigned short float_to_half(float value) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}
#endif

__device__ float load(float const* from) { return *from; }
__device__ float load(Half const* from) { return half_to_float(from->bits); }
__device__ void store(float* to, float value) { *to = value; }
__device__ void store(Half* to, float value) { to->bits = float_to_half(value); }

// This thread's share of `count` elements.
#define FOR_EACH(index, count)                                                                   \
    for (long long index = blockIdx.x * (long long)blockDim.x + threadIdx.x; index < (count); \
         index += gridDim.x * (long long)blockDim.x)
