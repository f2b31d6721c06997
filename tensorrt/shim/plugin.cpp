// IPluginV3 and its creator over a table of Rust functions, and the plugin registry.
#include <memory>
#include <string_view>
#include <vector>

#include "shim.h"

namespace {

// Methods return 0 for success.
struct Plugin final : IPluginV3, IPluginV3OneCore, IPluginV3OneBuild, IPluginV3OneRuntime {
    Plugin(t2t_plugin_class const& c, std::shared_ptr<void> state) : c(c), state(std::move(state)) {}

    IPluginCapability* getCapabilityInterface(PluginCapabilityType type) noexcept override {
        switch (type) {
        case PluginCapabilityType::kCORE: return static_cast<IPluginV3OneCore*>(this);
        case PluginCapabilityType::kBUILD: return static_cast<IPluginV3OneBuild*>(this);
        case PluginCapabilityType::kRUNTIME: return static_cast<IPluginV3OneRuntime*>(this);
        }
        return nullptr;
    }
    // The state never changes, so clones share it.
    IPluginV3* clone() noexcept override { return new (std::nothrow) Plugin(c, state); }
    IPluginV3* attachToContext(IPluginResourceContext*) noexcept override { return clone(); }

    char const* getPluginName() const noexcept override { return c.name; }
    char const* getPluginVersion() const noexcept override { return c.version; }
    char const* getPluginNamespace() const noexcept override { return ""; }
    int32_t getNbOutputs() const noexcept override { return c.outputs; }

    int32_t getOutputDataTypes(DataType* out, int32_t n_out, DataType const* in, int32_t n_in) const noexcept override {
        return !(fits(n_in, n_out) && (n_in == c.inputs || is_size(in[c.inputs])) && c.output_types(state.get(), in, out));
    }

    int32_t getOutputShapes(DimsExprs const* in, int32_t n_in, DimsExprs const* shapes, int32_t n_shapes, DimsExprs* out,
                            int32_t n_out, IExprBuilder& builder) noexcept override {
        return !(fits(n_in, n_out) && n_shapes <= 1 && n_in <= c.inputs + n_shapes &&
                 c.output_shapes(state.get(), in, n_shapes ? shapes : nullptr, out, &builder));
    }

    bool supportsFormatCombination(int32_t position, DynamicPluginTensorDesc const* all, int32_t n_in,
                                   int32_t n_out) noexcept override try {
        if (!fits(n_in, n_out) || position < 0 || position >= n_in + n_out) return false;
        if (all[position].desc.format != TensorFormat::kLINEAR) return false;
        if (position >= c.inputs && position < n_in) return is_size(all[position].desc.type);
        std::vector<DynamicPluginTensorDesc> data(all, all + position + 1);
        if (position >= n_in) data.erase(data.begin() + c.inputs, data.begin() + n_in);
        return c.supports_types(state.get(), data.data(), static_cast<int32_t>(data.size()));
    } catch (std::bad_alloc const&) {
        return false;
    }

    int32_t configurePlugin(DynamicPluginTensorDesc const*, int32_t n_in, DynamicPluginTensorDesc const*,
                            int32_t n_out) noexcept override {
        return !fits(n_in, n_out);
    }

    int32_t onShapeChange(PluginTensorDesc const*, int32_t n_in, PluginTensorDesc const*, int32_t n_out) noexcept override {
        return !fits(n_in, n_out);
    }

    int32_t enqueue(PluginTensorDesc const* in, PluginTensorDesc const* out, void const* const* inputs,
                    void* const* outputs, void*, cudaStream_t stream) noexcept override {
        return !c.enqueue(state.get(), in, out, inputs, outputs, stream);
    }

    PluginFieldCollection const* getFieldsToSerialize() noexcept override { return c.fields_to_serialize(state.get()); }

    // Only for `getOutputShapes` do the headers count shape inputs apart. Elsewhere they do not say whether `nbInputs`
    // includes one, so it may follow the other inputs, as it does in the layer. Rust never sees it there.
    bool fits(int32_t n_in, int32_t n_out) const {
        return (n_in == c.inputs || n_in == c.inputs + 1) && n_out == c.outputs;
    }

    static bool is_size(DataType type) { return type == DataType::kINT32 || type == DataType::kINT64; }

    t2t_plugin_class const& c;
    std::shared_ptr<void> state;
};

struct Creator final : IPluginCreatorV3One {
    explicit Creator(t2t_plugin_class const& c) : c(c) {}

    IPluginV3* createPlugin(char const*, PluginFieldCollection const* fields, TensorRTPhase) noexcept override try {
        void* state = c.create(c.owner, fields);
        return state ? new Plugin(c, std::shared_ptr<void>(state, c.destroy)) : nullptr;
    } catch (std::bad_alloc const&) {
        return nullptr;
    }
    PluginFieldCollection const* getFieldNames() noexcept override { return c.field_names; }
    char const* getPluginName() const noexcept override { return c.name; }
    char const* getPluginVersion() const noexcept override { return c.version; }
    char const* getPluginNamespace() const noexcept override { return ""; }

    t2t_plugin_class const c;
};

} // namespace

IPluginCreatorInterface* t2t_creator_new(t2t_plugin_class const* c) { return new (std::nothrow) Creator(*c); }

IPluginV3* t2t_plugin_create(IPluginCreatorInterface* creator, char const* name, PluginFieldCollection const* fields) {
    if (std::string_view(creator->getInterfaceInfo().kind) != "PLUGIN CREATOR_V3ONE") return nullptr;
    return static_cast<IPluginCreatorV3One*>(creator)->createPlugin(name, fields, TensorRTPhase::kBUILD);
}

void t2t_plugin_destroy(IPluginV3* plugin) { delete plugin; }

bool t2t_expr_constant_value(IDimensionExpr const* expr, int64_t* value) {
    if (expr->isConstant()) *value = expr->getConstantValue();
    return expr->isConstant();
}

IDimensionExpr const* t2t_expr_constant(IExprBuilder* builder, int64_t value) { return builder->constant(value); }

IDimensionExpr const* t2t_expr_operation(IExprBuilder* builder, DimensionOperation op, IDimensionExpr const* a,
                                         IDimensionExpr const* b) {
    return a && b ? builder->operation(op, *a, *b) : nullptr;
}

bool t2t_log_error(ILoggerFinder* finder, char const* message) {
    ILogger* logger = finder ? finder->findLogger() : nullptr;
    if (logger) logger->log(ILogger::Severity::kERROR, message);
    return logger != nullptr;
}

bool t2t_registry_add(IPluginRegistry* registry, IPluginCreatorInterface* creator) {
    return registry->registerCreator(*creator, "");
}

bool t2t_registry_remove(IPluginRegistry* registry, IPluginCreatorInterface* creator) {
    return registry->deregisterCreator(*creator);
}

// `getCreator` logs an error for a creator that is not there, and that is no error to us.
IPluginCreatorInterface* t2t_registry_find(IPluginRegistry* registry, char const* name, char const* version,
                                           char const* space) {
    int32_t count = 0;
    IPluginCreatorInterface* const* all = registry->getAllCreators(&count);
    for (int32_t i = 0; all && i < count; ++i) {
        if (std::string_view(all[i]->getInterfaceInfo().kind) != "PLUGIN CREATOR_V3ONE") continue;
        auto* c = static_cast<IPluginCreatorV3One*>(all[i]);
        auto is = [](char const* a, std::string_view b) { return a && a == b; };
        if (is(c->getPluginName(), name) && is(c->getPluginVersion(), version) && is(c->getPluginNamespace(), space)) return c;
    }
    return nullptr;
}

bool t2t_registry_load(IPluginRegistry* registry, char const* path) { return registry->loadLibrary(path) != nullptr; }
