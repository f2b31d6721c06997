// Uses the plugin library as a C++ program would, and prints what it sees.
// Usage: plugin_host TENSORRT_LIBRARY PLUGIN_LIBRARY dlopen|loadLibrary|both|nothing [COPY_OF_PLUGIN_LIBRARY...]
#include <NvInfer.h>
#include <dlfcn.h>

#include <cstring>
#include <deque>
#include <iostream>
#include <memory>
#include <vector>

using namespace nvinfer1;

// An expression that knows its value, and admits it only if it is made of constants.
struct Expr : IDimensionExpr, apiv::VDimensionExpr {
    Expr(int64_t value, bool constant) : value(value), constant(constant) { mImpl = this; }
    bool isConstant() const override { return constant; }
    int64_t getConstantValue() const override { return constant ? value : -1; }
    bool isSizeTensor() const override { return false; }
    int64_t value;
    bool constant;
};

struct Builder : IExprBuilder, apiv::VExprBuilder {
    Builder() { mImpl = this; }
    IDimensionExpr const* constant(int64_t value) override { return &all.emplace_back(value, true); }
    IDimensionExpr const* operation(DimensionOperation op, IDimensionExpr const& a, IDimensionExpr const& b) override {
        auto &x = static_cast<Expr const&>(a), &y = static_cast<Expr const&>(b);
        int64_t value = op == DimensionOperation::kSUM         ? x.value + y.value
                      : op == DimensionOperation::kPROD        ? x.value * y.value
                      : op == DimensionOperation::kFLOOR_DIV   ? x.value / y.value
                                                               : -1;
        return &all.emplace_back(value, x.constant && y.constant);
    }
    IDimensionExpr const* declareSizeTensor(int32_t, IDimensionExpr const&, IDimensionExpr const&) override { return nullptr; }

    // A negative size stands for a dynamic one.
    DimsExprs shape(std::vector<int64_t> const& sizes) {
        DimsExprs shape{};
        for (int64_t size : sizes) shape.d[shape.nbDims++] = &all.emplace_back(std::abs(size), size >= 0);
        return shape;
    }
    std::deque<Expr> all;
};

template <class Capability>
Capability& as(IPluginV3& plugin, PluginCapabilityType type) {
    return *static_cast<Capability*>(plugin.getCapabilityInterface(type));
}

void print_shape(IPluginV3& plugin, std::vector<int64_t> const& input, std::vector<int64_t> const& sizes) {
    Builder builder;
    DimsExprs in = builder.shape(input), shape_input = builder.shape(sizes), out{};
    auto& build = as<IPluginV3OneBuild>(plugin, PluginCapabilityType::kBUILD);
    if (build.getOutputShapes(&in, 1, &shape_input, !sizes.empty(), &out, 1, builder)) std::cout << " refused";
    for (int32_t axis = 0; axis < out.nbDims; ++axis) {
        auto& size = *static_cast<Expr const*>(out.d[axis]);
        std::cout << (size.constant ? " " : " ~") << size.value;
    }
}

void print_formats(IPluginV3& plugin) {
    auto supports = [&](DataType in, DataType out, TensorFormat format) {
        DynamicPluginTensorDesc all[2]{};
        all[0].desc.type = in, all[1].desc.type = out, all[0].desc.format = all[1].desc.format = format;
        auto& build = as<IPluginV3OneBuild>(plugin, PluginCapabilityType::kBUILD);
        return build.supportsFormatCombination(0, all, 1, 1) && build.supportsFormatCombination(1, all, 1, 1);
    };
    auto const f32 = DataType::kFLOAT, f16 = DataType::kHALF, i32 = DataType::kINT32;
    DataType out = i32;
    as<IPluginV3OneBuild>(plugin, PluginCapabilityType::kBUILD).getOutputDataTypes(&out, 1, &f16, 1);
    std::cout << " | f32 " << supports(f32, f32, TensorFormat::kLINEAR) << " f16 " << supports(f16, out, TensorFormat::kLINEAR)
              << " mixed " << supports(f32, f16, TensorFormat::kLINEAR) << " i32 " << supports(i32, i32, TensorFormat::kLINEAR)
              << " hwc " << supports(f32, f32, TensorFormat::kHWC);
}

// The same questions as they would be put if a shape input counted among the inputs.
void print_with_shape_input_counted(IPluginV3& plugin) {
    auto const f32 = DataType::kFLOAT, f16 = DataType::kHALF, i64 = DataType::kINT64;
    auto& build = as<IPluginV3OneBuild>(plugin, PluginCapabilityType::kBUILD);
    auto supports = [&](std::vector<DataType> const& types) {
        DynamicPluginTensorDesc all[3]{};
        for (int32_t i = 0; i < 3; ++i) all[i].desc.type = types[i], all[i].desc.format = TensorFormat::kLINEAR;
        bool ok = true;
        for (int32_t i = 0; i < 3; ++i) ok = ok && build.supportsFormatCombination(i, all, 2, 1);
        return ok && build.configurePlugin(all, 2, all + 2, 1) == 0;
    };
    DataType in[] = {f16, i64}, out = f32;
    build.getOutputDataTypes(&out, 1, in, 2);
    std::cout << " | counted: f16 " << supports({f16, i64, out}) << " mixed " << supports({f32, i64, f16})
              << " float sizes " << supports({f32, f32, f32});
}

// Prints the output's shape and formats, then the shape again from a clone of what a plan would hold.
void check(IPluginRegistry& registry, char const* name, std::vector<PluginField> const& fields,
           std::vector<int64_t> const& input, std::vector<int64_t> const& sizes = {}) {
    auto* creator = static_cast<IPluginCreatorV3One*>(registry.getCreator(name, "1", ""));
    PluginFieldCollection given{static_cast<int32_t>(fields.size()), fields.data()};
    std::unique_ptr<IPluginV3> plugin(creator ? creator->createPlugin(name, &given, TensorRTPhase::kBUILD) : nullptr);
    std::cout << name << ":";
    if (!plugin) return void(std::cout << (creator ? " not created\n" : " not registered\n"));
    print_shape(*plugin, input, sizes);
    print_formats(*plugin);
    if (!sizes.empty()) print_with_shape_input_counted(*plugin);

    auto* stored = as<IPluginV3OneRuntime>(*plugin, PluginCapabilityType::kRUNTIME).getFieldsToSerialize();
    std::unique_ptr<IPluginV3> loaded(creator->createPlugin(name, stored, TensorRTPhase::kRUNTIME));
    plugin.reset();
    plugin.reset(loaded->clone());
    loaded.reset();
    std::cout << " | " << as<IPluginV3OneCore>(*plugin, PluginCapabilityType::kCORE).getPluginName();
    print_shape(*plugin, input, sizes);
    stored = as<IPluginV3OneRuntime>(*plugin, PluginCapabilityType::kRUNTIME).getFieldsToSerialize();
    for (int32_t i = 0; i < stored->nbFields; ++i) {
        PluginField const& field = stored->fields[i];
        std::cout << " " << field.name;
        if (field.type == PluginFieldType::kCHAR) std::cout << "=" << static_cast<char const*>(field.data);
        if (field.type == PluginFieldType::kFLOAT32) std::cout << "=" << *static_cast<float const*>(field.data);
    }
    std::cout << "\n";
}

int main(int count, char** arguments) {
    std::string how = arguments[3];
    void* tensorrt = dlopen(arguments[1], RTLD_NOW);
    if (!tensorrt) return std::cerr << dlerror(), 1;
    IPluginRegistry& registry = *reinterpret_cast<IPluginRegistry* (*)()>(dlsym(tensorrt, "getPluginRegistry"))();
    if ((how == "dlopen" || how == "both") && !dlopen(arguments[2], RTLD_NOW)) return std::cerr << dlerror(), 1;
    if ((how == "loadLibrary" || how == "both") && !registry.loadLibrary(arguments[2])) return 1;
    // Each of these finds its plugins served already.
    for (int i = 4; i < count; ++i) {
        if (!registry.loadLibrary(arguments[i])) return 1;
    }

    float slope = 0.25F, factors[] = {1.5F, 2};
    int32_t size[] = {7, 9};
    auto mode = [](char const* text) { return PluginField("mode", text, PluginFieldType::kCHAR, std::strlen(text)); };
    check(registry, "tch2trt_LReLU", {{"negative_slope", &slope, PluginFieldType::kFLOAT32, 1}}, {-2, 3});
    check(registry, "tch2trt_Interpolate", {mode("bicubic"), {"size", size, PluginFieldType::kINT32, 2}}, {-2, 3, -4, 5});
    check(registry, "tch2trt_Interpolate", {{"scale_factor", factors, PluginFieldType::kFLOAT32, 2}}, {1, 3, -5, 4});
    check(registry, "tch2trt_Interpolate", {mode("linear")}, {1, 3, 4}, {-11});
    check(registry, "tch2trt_Interpolate", {mode("area")}, {1, 3, 4});
}
