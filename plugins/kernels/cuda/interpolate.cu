// Every tensor is taken to have three spatial axes. Output element i of an axis is at `scale * i` in the
// input, or with `centered` at `scale * (i + 0.5) - 0.5`.

// interpolate.rs repeats this.
enum Mode { NEAREST, NEAREST_EXACT, LINEAR, CUBIC };

// The input elements along one axis that make up an output element.
struct Taps {
    int count;
    int index[4];
    float weight[4];
};

__device__ int clamped(int index, int size) { return index < 0 ? 0 : index < size ? index : size - 1; }

__device__ float cubic_weight(float distance) {
    float const a = -0.75F;
    return distance <= 1 ? ((a + 2) * distance - (a + 3)) * distance * distance + 1
                         : (((distance - 5) * distance + 8) * distance - 4) * a;
}

__device__ Taps taps(int index, int size, float scale, int mode, bool centered) {
    if (scale == 1 || size == 1) return {1, {clamped(index, size)}, {1}};
    if (mode == NEAREST || mode == NEAREST_EXACT) {
        return {1, {clamped(int(floorf((index + (mode == NEAREST ? 0 : 0.5F)) * scale)), size)}, {1}};
    }
    float position = centered ? scale * (index + 0.5F) - 0.5F : scale * index;
    int below = int(floorf(position));
    float fraction = position - below;
    if (mode == LINEAR) return {2, {clamped(below, size), clamped(below + 1, size)}, {1 - fraction, fraction}};
    Taps four = {4, {}, {}};
    for (int tap = 0; tap < 4; ++tap) {
        four.index[tap] = clamped(below + tap - 1, size);
        four.weight[tap] = cubic_weight(fabsf(tap - 1 - fraction));
    }
    return four;
}

#define INTERPOLATE(name, T)                                                                                   \
    extern "C" __global__ void name(T const* x, T* y, long long count, int mode, int centered,                 \
                                    int from_d, int to_d, float scale_d, int from_h, int to_h, float scale_h,  \
                                    int from_w, int to_w, float scale_w) {                                     \
        FOR_EACH(index, count) {                                                                               \
            Taps d = taps(index / to_w / to_h % to_d, from_d, scale_d, mode, centered);                        \
            Taps h = taps(index / to_w % to_h, from_h, scale_h, mode, centered);                               \
            Taps w = taps(index % to_w, from_w, scale_w, mode, centered);                                      \
            T const* plane = x + index / to_w / to_h / to_d * from_d * from_h * from_w;                        \
            store(y + index, weighted_sum(plane, d, h, w, from_h, from_w));                                    \
        }                                                                                                      \
    }

template <class T>
__device__ float weighted_sum(T const* plane, Taps d, Taps h, Taps w, long long height, long long width) {
    float sum = 0;
    for (int i = 0; i < d.count; ++i) {
        for (int j = 0; j < h.count; ++j) {
            T const* row = plane + (d.index[i] * height + h.index[j]) * width;
            for (int k = 0; k < w.count; ++k) sum += d.weight[i] * h.weight[j] * w.weight[k] * load(row + w.index[k]);
        }
    }
    return sum;
}

INTERPOLATE(interpolate_f32, float)
INTERPOLATE(interpolate_f16, Half)
