// Describes an INetworkDefinition as JSON. Enums go by NVIDIA's names, so that this shares no table with the
// lowering that it checks. Objects go by their addresses.
#include <NvInfer.h>

// The rest needs getters that older versions lack, and tests run with the TensorRT that `make setup` installs.
#ifdef TRT_MAJOR_RTX
#include <NvOnnxParser.h>
#include <dlfcn.h>

#include <iomanip>
#include <memory>
#include <sstream>
#include <vector>

using namespace nvinfer1;

namespace {

#define NAME(value) case decltype(e)::k##value: return #value;
#define NAMES(Enum, names) \
    char const* name(Enum e) { switch (e) { names default: return "OTHER"; } }

NAMES(DataType, NAME(FLOAT) NAME(HALF) NAME(BF16) NAME(INT8) NAME(UINT8) NAME(INT32) NAME(INT64) NAME(BOOL)
      NAME(FP8) NAME(INT4))
NAMES(ActivationType, NAME(RELU) NAME(SIGMOID) NAME(TANH) NAME(LEAKY_RELU) NAME(ELU) NAME(SELU) NAME(SOFTSIGN) NAME(SOFTPLUS)
      NAME(CLIP) NAME(HARD_SIGMOID) NAME(THRESHOLDED_RELU) NAME(GELU_ERF) NAME(GELU_TANH))
NAMES(UnaryOperation, NAME(EXP) NAME(LOG) NAME(SQRT) NAME(RECIP) NAME(ABS) NAME(NEG) NAME(SIN) NAME(COS) NAME(TAN) NAME(SINH)
      NAME(COSH) NAME(ASIN) NAME(ACOS) NAME(ATAN) NAME(ASINH) NAME(ACOSH) NAME(ATANH) NAME(CEIL) NAME(FLOOR) NAME(ERF)
      NAME(NOT) NAME(SIGN) NAME(ROUND) NAME(ISINF) NAME(ISNAN))
NAMES(ElementWiseOperation, NAME(SUM) NAME(PROD) NAME(MAX) NAME(MIN) NAME(SUB) NAME(DIV) NAME(POW) NAME(FLOOR_DIV) NAME(AND)
      NAME(OR) NAME(XOR) NAME(EQUAL) NAME(GREATER) NAME(LESS))
NAMES(ReduceOperation, NAME(SUM) NAME(PROD) NAME(MAX) NAME(MIN) NAME(AVG))
NAMES(PaddingMode, NAME(EXPLICIT_ROUND_DOWN) NAME(EXPLICIT_ROUND_UP) NAME(SAME_UPPER) NAME(SAME_LOWER))
NAMES(PoolingType, NAME(MAX) NAME(AVERAGE))
NAMES(ScaleMode, NAME(UNIFORM) NAME(CHANNEL))
NAMES(GatherMode, NAME(DEFAULT) NAME(ELEMENT) NAME(ND))
NAMES(ScatterMode, NAME(ELEMENT) NAME(ND))
NAMES(SampleMode, NAME(STRICT_BOUNDS) NAME(WRAP) NAME(CLAMP) NAME(FILL) NAME(REFLECT))
NAMES(TopKOperation, NAME(MAX) NAME(MIN))
NAMES(MatrixOperation, NAME(NONE) NAME(TRANSPOSE) NAME(VECTOR))
NAMES(InterpolationMode, NAME(NEAREST) NAME(LINEAR) NAME(CUBIC))
NAMES(ResizeCoordinateTransformation, NAME(ALIGN_CORNERS) NAME(ASYMMETRIC) NAME(HALF_PIXEL))
NAMES(ResizeSelector, NAME(FORMULA) NAME(UPPER))
NAMES(ResizeRoundMode, NAME(HALF_UP) NAME(HALF_DOWN) NAME(FLOOR) NAME(CEIL))
NAMES(LoopOutput, NAME(LAST_VALUE) NAME(CONCATENATE) NAME(REVERSE))
NAMES(TripLimit, NAME(COUNT) NAME(WHILE))
NAMES(FillOperation, NAME(LINSPACE))
NAMES(AttentionNormalizationOp, NAME(SOFTMAX))
NAMES(CausalMaskKind, NAME(NONE) NAME(UPPER_LEFT) NAME(LOWER_RIGHT))

struct Json {
    std::ostringstream out;

    void put(char const* text) { text ? void(out << std::quoted(text)) : void(out << "null"); }
    void put(void const* object) { out << reinterpret_cast<uintptr_t>(object); }
    // As text, which can hold an infinity.
    void put(double value) { out << '"' << std::setprecision(17) << value << '"'; }
    void put(float value) { put(double(value)); }
    void put(Dims const& dims) { list(dims.nbDims, [&](int i) { put(dims.d[i]); }); }
    void put(Permutation const& p) { list(Dims::MAX_DIMS, [&](int i) { put(p.order[i]); }); }
    void put(Weights const& w) { object("type", w.type, "address", w.values, "count", w.count); }
    template <class T>
    auto put(T value) -> std::enable_if_t<std::is_integral_v<T> || std::is_enum_v<T>> {
        if constexpr (std::is_enum_v<T>) put(name(value));
        else out << +value;
    }
    template <class Write>
    auto put(Write const& write) -> decltype(write()) { write(); }

    template <class Write>
    void list(int count, Write write) {
        out << '[';
        for (int i = 0; i < count; ++i) out << (i ? "," : ""), write(i);
        out << ']';
    }

    template <class Value, class... Rest>
    void fields(char const* key, Value const& value, Rest const&... rest) {
        out << std::quoted(key) << ':', put(value);
        if constexpr (sizeof...(rest) > 0) out << ',', fields(rest...);
    }

    template <class... All>
    void object(All const&... all) { out << '{', fields(all...), out << '}'; }

    void port(ITensor* t) {
        Dims shape = t->getDimensions();
        auto names = [&] { list(t->isNetworkInput() ? shape.nbDims : 0, [&](int i) { put(t->getDimensionName(i)); }); };
        object("id", t, "name", t->getName(), "type", t->getType(), "shape", shape, "names", names);
    }

    void layer(ILayer& any) {
        auto inputs = [&] { list(any.getNbInputs(), [&](int i) { put(any.getInput(i)); }); };
        auto outputs = [&] { list(any.getNbOutputs(), [&](int i) { put(any.getOutput(i)); }); };
#define LAYER(type, Class, ...)                                                       \
    case LayerType::k##type: {                                                        \
        [[maybe_unused]] auto& l = static_cast<I##Class##Layer&>(any);                \
        return object("kind", #Class, "inputs", inputs, "outputs", outputs, ##__VA_ARGS__); \
    }
// A parameter's getter complains if an input has replaced the parameter.
#define UNLESS(input, getter) (any.getNbInputs() > input && any.getInput(input) ? Dims{} : l.getter())
#define WINDOW "stride", l.getStrideNd(), "before", l.getPrePadding(), "after", l.getPostPadding(), "padding", l.getPaddingMode()
#define KERNEL WINDOW, "size", l.getKernelSizeNd(), "dilation", l.getDilationNd(), "maps", l.getNbOutputMaps(), \
    "groups", l.getNbGroups(), "kernel", l.getKernelWeights(), "bias", l.getBiasWeights()
        switch (any.getType()) {
        LAYER(ACTIVATION, Activation, "op", l.getActivationType(), "alpha", l.getAlpha(), "beta", l.getBeta())
        LAYER(ASSERTION, Assertion)
        LAYER(ATTENTION_INPUT, AttentionInput, "group", l.getAttention(), "causal", l.getAttention()->getCausalKind(),
              "op", l.getAttention()->getNormalizationOperation(), "mask", l.getAttention()->getMask(),
              "lengths", l.getAttention()->getKeyValueLengths())
        LAYER(ATTENTION_OUTPUT, AttentionOutput, "group", l.getAttention())
        LAYER(CAST, Cast, "to", l.getToType())
        LAYER(CONCATENATION, Concatenation, "axis", l.getAxis())
        LAYER(CONDITION, Condition, "group", l.getConditional())
        LAYER(CONDITIONAL_INPUT, IfConditionalInput)
        LAYER(CONDITIONAL_OUTPUT, IfConditionalOutput, "group", l.getConditional())
        LAYER(CONSTANT, Constant, "shape", l.getDimensions(), "weights", l.getWeights())
        LAYER(CONVOLUTION, Convolution, KERNEL)
        LAYER(CUMULATIVE, Cumulative, "exclusive", l.getExclusive(), "reverse", l.getReverse())
        LAYER(DECONVOLUTION, Deconvolution, KERNEL)
        LAYER(ELEMENTWISE, ElementWise, "op", l.getOperation())
        LAYER(FILL, Fill, "op", l.getOperation(), "shape", UNLESS(0, getDimensions), "to", l.getToType(),
              "alpha", l.isAlphaBetaInt64() ? double(l.getAlphaInt64()) : l.getAlpha(),
              "beta", l.isAlphaBetaInt64() ? double(l.getBetaInt64()) : l.getBeta())
        LAYER(GATHER, Gather, "mode", l.getMode(), "axis", l.getGatherAxis(), "batch", l.getNbElementWiseDims())
        LAYER(GRID_SAMPLE, GridSample, "mode", l.getInterpolationMode(), "align", l.getAlignCorners(), "outside", l.getSampleMode())
        LAYER(IDENTITY, Identity)
        LAYER(ITERATOR, Iterator, "group", l.getLoop(), "axis", l.getAxis(), "reverse", l.getReverse())
        LAYER(LOOP_OUTPUT, LoopOutput, "group", l.getLoop(), "axis", l.getAxis(), "mode", l.getLoopOutput())
        LAYER(MATRIX_MULTIPLY, MatrixMultiply, "left", l.getOperation(0), "right", l.getOperation(1))
        LAYER(NORMALIZATION, Normalization, "axes", l.getAxes(), "epsilon", l.getEpsilon(), "groups", l.getNbGroups())
        LAYER(PADDING, Padding, "before", l.getPrePaddingNd(), "after", l.getPostPaddingNd())
        LAYER(PARAMETRIC_RELU, ParametricReLU)
        LAYER(POOLING, Pooling, WINDOW, "size", l.getWindowSizeNd(), "op", l.getPoolingType(),
              "excludes_padding", l.getAverageCountExcludesPadding())
        LAYER(RECURRENCE, Recurrence, "group", l.getLoop())
        LAYER(REDUCE, Reduce, "op", l.getOperation(), "axes", l.getReduceAxes(), "keep", l.getKeepDimensions())
        LAYER(RESIZE, Resize, "shape", UNLESS(1, getOutputDimensions), "mode", l.getResizeMode(), "rounding", l.getNearestRounding(),
              "coordinates", l.getCoordinateTransformation(), "single", l.getSelectorForSinglePixel(), "cubic", l.getCubicCoeff(),
              "excludes_outside", l.getExcludeOutside(), "scales", [&] {
                  std::vector<float> scales(l.getNbInputs() > 1 ? 0 : std::max(0, l.getScales(0, nullptr)));
                  if (!scales.empty()) l.getScales(scales.size(), scales.data());
                  list(scales.size(), [&](int i) { put(scales[i]); });
              })
        LAYER(SCALE, Scale, "mode", l.getMode(), "axis", l.getChannelAxis(), "scale", l.getScale(), "shift", l.getShift(),
              "power", l.getPower())
        LAYER(SCATTER, Scatter, "mode", l.getMode(), "axis", l.getAxis())
        LAYER(SELECT, Select)
        LAYER(SHAPE, Shape)
        LAYER(SHUFFLE, Shuffle, "first", l.getFirstTranspose(), "second", l.getSecondTranspose(), "shape", UNLESS(1, getReshapeDimensions),
              "reshapes", UNLESS(1, getReshapeDimensions).nbDims >= 0, "zero_copies", l.getZeroIsPlaceholder())
        LAYER(SLICE, Slice, "start", UNLESS(1, getStart), "size", UNLESS(2, getSize), "stride", UNLESS(3, getStride),
              "axes", l.getAxes(), "mode", l.getMode())
        LAYER(SOFTMAX, SoftMax, "axes", l.getAxes())
        LAYER(SQUEEZE, Squeeze)
        LAYER(TOPK, TopK, "op", l.getOperation(), "k", l.getK(), "axes", l.getReduceAxes(), "indices", l.getIndicesType())
        LAYER(TRIP_LIMIT, TripLimit, "group", l.getLoop(), "mode", l.getTripLimit())
        LAYER(UNARY, Unary, "op", l.getOperation())
        LAYER(UNSQUEEZE, Unsqueeze)
        LAYER(QUANTIZE, Quantize, "axis", l.getAxis(), "to", l.getToType())
        LAYER(DEQUANTIZE, Dequantize, "axis", l.getAxis(), "to", l.getToType())
        LAYER(DYNAMIC_QUANTIZE, DynamicQuantize) LAYER(EINSUM, Einsum) LAYER(LRN, LRN)
        LAYER(KVCACHE_UPDATE, KVCacheUpdate) LAYER(NMS, NMS) LAYER(NON_ZERO, NonZero) LAYER(ONE_HOT, OneHot)
        LAYER(REVERSE_SEQUENCE, ReverseSequence) LAYER(ROTARY_EMBEDDING, RotaryEmbedding)
        default: return object("kind", "Other", "inputs", inputs, "outputs", outputs);
        }
    }
};

} // namespace

// Gives `receive` the JSON, while the weights that it points at are alive. With an `onnx` model, NVIDIA's
// parser first fills `network`, and nothing is received if it cannot.
extern "C" void describe(INetworkDefinition* network, void* logger, char const* parser_library, void const* onnx, size_t size,
                         void* state, void (*receive)(void* state, char const* json)) {
    std::unique_ptr<nvonnxparser::IParser> parser;
    if (onnx) {
        auto create = dlsym(dlopen(parser_library, RTLD_NOW), "createNvOnnxParser_INTERNAL");
        if (!create) return;
        parser.reset(reinterpret_cast<nvonnxparser::IParser* (*)(void*, void*, int)>(create)(network, logger, NV_ONNX_PARSER_VERSION));
        if (!parser || !parser->parse(onnx, size)) return;
    }
    Json json;
    json.object("inputs", [&] { json.list(network->getNbInputs(), [&](int i) { json.port(network->getInput(i)); }); },
                "outputs", [&] { json.list(network->getNbOutputs(), [&](int i) { json.port(network->getOutput(i)); }); },
                "layers", [&] { json.list(network->getNbLayers(), [&](int i) { json.layer(*network->getLayer(i)); }); });
    receive(state, json.out.str().c_str());
}

// Makes each element of the first output the size of a slice, and reads that size. Returns their count, or -1.
extern "C" ptrdiff_t compute_on_host(INetworkDefinition* network, int64_t* values, size_t capacity) {
    // A size cannot be negative.
    static int64_t const offset = 1 << 20;
    auto vector = [](int64_t value) { return Dims{1, {value}}; };
    ITensor& all = *network->getOutput(0);
    ITensor& shift = *network->addConstant(vector(1), {DataType::kINT64, &offset, 1})->getOutput(0);
    int64_t count = all.getDimensions().d[0];
    if (count < 0 || size_t(count) > capacity) return -1;
    for (int64_t i = 0; i < count; ++i) {
        ITensor& one = *network->addSlice(all, vector(i), vector(1), vector(1))->getOutput(0);
        ISliceLayer& sized = *network->addSlice(shift, vector(0), vector(1), vector(0));
        sized.setInput(2, *network->addElementWise(one, shift, ElementWiseOperation::kSUM)->getOutput(0));
        Dims shape = sized.getOutput(0)->getDimensions();
        if (shape.nbDims != 1 || shape.d[0] < 0) return -1;
        values[i] = shape.d[0] - offset;
    }
    return count;
}
#else
extern "C" void describe(void*, void*, char const*, void const*, size_t, void*, void*) {}
extern "C" ptrdiff_t compute_on_host(void*, int64_t*, size_t) { return -1; }
#endif
