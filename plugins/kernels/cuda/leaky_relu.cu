template <class T>
__device__ void leaky_relu(T const* x, T* y, long long count, float slope) {
    FOR_EACH(index, count) {
        float value = load(x + index);
        store(y + index, value > 0 ? value : value * slope);
    }
}

extern "C" __global__ void leaky_relu_f32(float const* x, float* y, long long count, float slope) {
    leaky_relu(x, y, count, slope);
}

extern "C" __global__ void leaky_relu_f16(Half const* x, Half* y, long long count, float slope) {
    leaky_relu(x, y, count, slope);
}
