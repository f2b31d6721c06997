// What tch does not expose of libtorch: graphs, schemas, and calling any operator.
//
// Every value crosses as a sequence of Items in prefix order, which stay their sender's. A function
// that fails sends its message as a string and returns false, so no exception reaches Rust.

#include <ATen/ScalarOps.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/frontend/tracer.h>
#include <torch/csrc/jit/ir/constants.h>
#include <torch/csrc/jit/python/update_graph_executor_opt.h>
#include <torch/csrc/jit/runtime/operator.h>
#include <torch/csrc/jit/serialization/import.h>
#include <torch/jit.h>

#include <bit>

#include "noise.h"
#include "ties.h"
#include "traced_numbers.h"

namespace jit = torch::jit;
using c10::IValue;

// Tag, Item and Sink are repeated in values.rs, and Layout in tensor.rs.
enum class Tag : int32_t { None, Bool, Int, Float, Complex, Str, Tensor, Device, List, Tuple, Dict, Object, Other, Part };

struct Item {
    Tag tag;
    // The value, the bits of an imaginary part, the length of the text, or the number of elements that follow.
    int64_t integer = 0;
    double real = 0;
    void const* pointer = nullptr;
};

struct Sink {
    void* state;
    void (*receive)(void* state, Item const* item);
};

// `sizes` and `strides` point into the tensor, and each has `rank` elements unless it is null.
struct Layout {
    int64_t const* sizes;
    int64_t const* strides;
    size_t rank;
    void const* address;
    void const* storage;
    int8_t scalar_type;
    int8_t gpu;
    bool is_number;
};

extern "C" void t2t_torch_warned(char const* message);

namespace {

struct Writer {
    Sink sink;

    void item(Item const& item) { sink.receive(sink.state, &item); }
    void complex(c10::complex<double> z) { item({Tag::Complex, std::bit_cast<int64_t>(z.imag()), z.real()}); }
    void open(Tag tag, size_t count) { item({tag, static_cast<int64_t>(count)}); }
    void text(std::string_view text, Tag tag = Tag::Str) { item({tag, static_cast<int64_t>(text.size()), 0, text.data()}); }

    template <class Items, class Write>
    void list(Items&& items, Write write, Tag tag = Tag::List) {
        size_t count = 0;
        for ([[maybe_unused]] auto&& each : items) ++count;
        open(tag, count);
        for (auto&& each : items) write(each);
    }

    void value(IValue const& v) {
        auto nested = [&](IValue const& each) { value(each); };
        if (v.isNone() || (v.isTensor() && !v.toTensor().defined())) item({Tag::None});
        else if (v.isBool()) item({Tag::Bool, v.toBool()});
        else if (v.isInt()) item({Tag::Int, v.toInt()});
        else if (v.isDouble()) item({Tag::Float, 0, v.toDouble()});
        else if (v.isComplexDouble()) complex(v.toComplexDouble());
        else if (v.isString()) text(v.toStringRef());
        else if (v.isTensor()) item({Tag::Tensor, 0, 0, &v.toTensor()});
        else if (v.isDevice()) item({Tag::Device});
        else if (v.isList()) list(v.toListRef(), nested);
        else if (v.isTuple()) list(v.toTupleRef().elements(), nested, Tag::Tuple);
        else if (v.isEnum()) value(c10::ivalue::Tuple::create(v.toEnumHolder()->name(), v.toEnumHolder()->value()));
        else if (v.isGenericDict()) list(v.toGenericDict(), [&](auto& e) { value(e.key()), value(e.value()); }, Tag::Dict);
        else if (v.isObject() && !v.isCustomClass()) object(v.toObjectRef());
        else text(v.isObject() ? "an object of a C++ class" : v.tagKind(), Tag::Other);
    }

    void object(c10::ivalue::Object const& object) {
        open(Tag::Object, object.slots().size());
        text(object.type()->name()->qualifiedName());
        for (size_t i = 0; i < object.slots().size(); ++i) {
            text(object.type()->getAttributeName(i));
            value(object.getSlot(i));
        }
    }

    // (kind, the type as Python writes it, contained types)
    void type(c10::TypePtr const& t) {
        open(Tag::Tuple, 3);
        text(c10::typeKindToString(t->kind()));
        text(t->annotation_str());
        list(t->containedTypes(), [&](auto& each) { type(each); });
    }

    // (name, overload, arguments, results, is random)
    void schema(c10::FunctionSchema const& s, bool random) {
        // (name, type, no default or one, is written to, may alias)
        auto argument = [&](c10::Argument const& a) {
            open(Tag::Tuple, 5);
            text(a.name());
            type(a.type());
            open(Tag::List, a.default_value().has_value());
            if (a.default_value()) value(*a.default_value());
            value(a.alias_info() && a.alias_info()->isWrite());
            value(a.alias_info() != nullptr);
        };
        open(Tag::Tuple, 5);
        text(s.name());
        text(s.overload_name());
        list(s.arguments(), argument);
        list(s.returns(), argument);
        value(random);
    }

    void ids(at::ArrayRef<jit::Value*> values) {
        list(values, [&](jit::Value* v) { value(static_cast<int64_t>(v->unique())); });
    }

    // (inputs, nodes, outputs)
    void block(jit::Block* b) {
        open(Tag::Tuple, 3);
        ids(b->inputs());
        list(b->nodes(), [&](jit::Node* each) { node(each); });
        ids(b->outputs());
    }

    // (kind, inputs, outputs, blocks, attribute, overload, source)
    void node(jit::Node* n) {
        open(Tag::Tuple, 7);
        text(n->kind().toQualString());
        ids(n->inputs());
        ids(n->outputs());
        list(n->blocks(), [&](jit::Block* each) { block(each); });
        attribute(n);
        auto* op = n->maybeOperator();
        value(op && op->hasOperation() ? IValue(op->schema().overload_name()) : IValue());
        source(n);
    }

    void attribute(jit::Node* n) {
        if (n->kind() == c10::prim::Constant) {
            auto function = n->output()->type()->cast<c10::FunctionType>();
            if (function) text(function->function()->qualname().qualifiedName());
            else value(jit::toIValue(n->output()).value_or(IValue()));
        } else if (n->kind() == c10::prim::CreateObject) {
            text(n->output()->type()->expect<c10::ClassType>()->name()->qualifiedName());
        } else if (n->kind() == c10::prim::isinstance) {
            list(n->tys(c10::attr::types), [&](auto& each) { type(each); });
        } else if (n->kind() == c10::prim::fork) {
            block(n->g(c10::attr::Subgraph)->block());
        } else {
            value(n->hasAttribute(c10::attr::name) ? IValue(n->s(c10::attr::name)) : IValue());
        }
    }

    // None, or (file, line, text). In a trace, the text is Python's whole stack.
    void source(jit::Node* n) {
        auto range = n->kind() == c10::prim::Constant ? std::nullopt : n->sourceRange().findSourceRangeThatGenerated();
        auto place = range ? range->file_line_col() : std::nullopt;
        if (!place) return item({Tag::None});
        open(Tag::Tuple, 3);
        text(std::get<0>(*place));
        value(static_cast<int64_t>(std::get<1>(*place)));
        text(range->text().str());
    }
};

// Lists and dicts carry their element types in libtorch, so a value is read as the type that is wanted.
IValue read(Item const*& next, c10::TypePtr wanted, jit::Module const* model = nullptr) {
    Item const& item = *next++;
    if (auto optional = wanted->cast<c10::OptionalType>()) wanted = optional->getElementType();
    auto contained = [&](size_t i, c10::TypeKind kind) -> c10::TypePtr {
        bool known = wanted->kind() == kind && i < wanted->containedTypeSize();
        return known && !wanted->containedType(i)->hasFreeVariables() ? wanted->containedType(i) : c10::AnyType::get();
    };
    // An exported program passes Python's numbers as they are, as in `add.Tensor(x, 1)`.
    if (wanted->kind() == c10::TypeKind::TensorType && item.tag >= Tag::Bool && item.tag <= Tag::Complex) {
        return at::native::wrapped_scalar_tensor(read(--next, c10::AnyType::get()).toScalar());
    }
    switch (item.tag) {
    case Tag::None: return {};
    case Tag::Bool: return item.integer != 0;
    case Tag::Int: return wanted->kind() == c10::TypeKind::FloatType ? IValue(double(item.integer)) : IValue(item.integer);
    case Tag::Float: return item.real;
    case Tag::Complex: return c10::complex<double>(item.real, std::bit_cast<double>(item.integer));
    case Tag::Str: {
        std::string text(static_cast<char const*>(item.pointer), item.integer);
        return wanted->kind() == c10::TypeKind::DeviceObjType ? IValue(c10::Device(text)) : IValue(text);
    }
    case Tag::Tensor: return *static_cast<at::Tensor const*>(item.pointer);
    case Tag::Device: return c10::Device(c10::kCPU);
    case Tag::List: {
        c10::TypePtr element = contained(0, c10::TypeKind::ListType);
        std::vector<IValue> items;
        for (int64_t i = 0; i < item.integer; ++i) items.push_back(read(next, element));
        // For a generic list, `torch.tensor` takes its dtype from the element type.
        if (element->kind() == c10::TypeKind::AnyType) element = items.empty() ? c10::FloatType::get() : items[0].type();
        c10::impl::GenericList list(c10::unshapedType(element));
        for (IValue& each : items) list.push_back(std::move(each));
        return list;
    }
    case Tag::Tuple: {
        std::vector<IValue> items;
        for (int64_t i = 0; i < item.integer; ++i) items.push_back(read(next, contained(i, c10::TypeKind::TupleType)));
        auto named = wanted->cast<c10::TupleType>();
        return named && named->name() ? c10::ivalue::Tuple::createNamed(items, named) : c10::ivalue::Tuple::create(items);
    }
    case Tag::Dict: {
        c10::impl::GenericDict dict(contained(0, c10::TypeKind::DictType), contained(1, c10::TypeKind::DictType));
        for (int64_t i = 0; i < item.integer; ++i) {
            IValue key = read(next, dict.keyType());
            dict.insert_or_assign(key, read(next, dict.valueType()));
        }
        return dict;
    }
    case Tag::Object: {
        auto type = wanted->expect<c10::ClassType>();
        auto object = c10::ivalue::Object::create({type->compilation_unit(), type}, type->numAttributes());
        for (int64_t i = 0; i < item.integer; ++i) {
            std::string name = read(next, c10::AnyType::get()).toStringRef();
            object->setAttr(name, read(next, type->getAttribute(name)));
        }
        return object;
    }
    case Tag::Part: {
        TORCH_CHECK(model, "a module cannot be passed to an operator");
        IValue part = model->_ivalue();
        std::istringstream path(std::string(static_cast<char const*>(item.pointer), item.integer));
        for (std::string name; std::getline(path, name, '.');) part = part.toObject()->getAttr(name);
        return part;
    }
    default: throw std::invalid_argument("this value cannot be passed to libtorch");
    }
}

// `items` is a list, of the arguments that follow those already on the stack. The rest take their defaults.
void read_arguments(jit::Stack& stack, Item const* items, c10::FunctionSchema const& schema,
                    jit::Module const* model = nullptr) {
    for (int64_t left = items++->integer; left > 0; --left) {
        bool declared = stack.size() < schema.arguments().size();
        stack.push_back(read(items, declared ? schema.arguments()[stack.size()].type() : c10::AnyType::get(), model));
    }
    while (stack.size() < schema.arguments().size() && schema.arguments()[stack.size()].default_value()) {
        stack.push_back(*schema.arguments()[stack.size()].default_value());
    }
    bool enough = stack.size() >= schema.arguments().size();
    TORCH_CHECK(enough && (schema.is_vararg() || stack.size() == schema.arguments().size()), "wrong number of arguments");
}

// Loading maps a model's tensors to the CPU; this does the same for the devices that its code names.
void keep_on_cpu(jit::Block* block) {
    for (auto it = block->nodes().begin(); it != block->nodes().end(); ++it) {
        for (jit::Block* inner : it->blocks()) keep_on_cpu(inner);
        if (it->kind() == c10::prim::fork) keep_on_cpu(it->g(c10::attr::Subgraph)->block());
        jit::WithInsertPoint before(*it);
        if (it->kind() == c10::Symbol::aten("cuda") || it->kind() == c10::Symbol::aten("pin_memory")) {
            it->output()->replaceAllUsesWith(it->input(0));
            it.destroyCurrent();
        } else if (it->outputs().size() == 1 && it->output()->type()->kind() == c10::TypeKind::DeviceObjType) {
            it->output()->replaceAllUsesWith(block->owningGraph()->insertConstant(c10::Device(c10::kCPU)));
        }
    }
}

jit::Function& function_of(jit::Module const* module, char const* name) {
    return module->_ivalue()->compilation_unit()->get_function(c10::QualifiedName(name));
}

// Passes every request on to libtorch's own allocator, unless it is over this thread's limit.
struct LimitedAllocator final : c10::Allocator {
    LimitedAllocator() { c10::SetCPUAllocator(this); }

    c10::DataPtr allocate(size_t bytes) override {
        if (bytes > limit) throw std::length_error("over the allocation limit: " + std::to_string(bytes));
        return own->allocate(bytes);
    }
    c10::DeleterFnPtr raw_deleter() const override { return own->raw_deleter(); }
    void copy_data(void* to, void const* from, size_t bytes) const override { own->copy_data(to, from, bytes); }

    c10::Allocator* const own = c10::GetCPUAllocator();
    static inline thread_local size_t limit = SIZE_MAX;
};

struct Warnings final : c10::WarningHandler {
    void process(c10::Warning const& warning) override { t2t_torch_warned(warning.msg().c_str()); }
};

thread_local bool records_gradients = false;

template <class Body>
bool guarded(Sink sink, Body body) noexcept {
    Writer out{sink};
    Warnings warnings;
    try {
        c10::WarningUtils::WarningHandlerGuard to_log(&warnings);
        c10::AutoGradMode gradients(records_gradients);
        body(out);
        return true;
    } catch (c10::Error const& error) {
        out.text(error.what_without_backtrace());
    } catch (std::exception const& error) {
        out.text(error.what());
    } catch (...) {
        out.text("libtorch failed without a message");
    }
    return false;
}

} // namespace

extern "C" {

// Sends whether it was saved in training mode. A negative `gpu` stands for the CPU.
bool t2t_module_load(char const* path, int8_t gpu, jit::Module** loaded, Sink sink) noexcept {
    return guarded(sink, [&](Writer& out) {
        auto device = gpu < 0 ? c10::Device(c10::kCPU) : c10::Device(c10::kCUDA, gpu);
        auto module = std::make_unique<jit::Module>(jit::load(std::string(path), device));
        bool training = module->hasattr("training") && module->is_training();
        for (auto each : module->modules()) {
            if (each.hasattr("training")) each.setattr("training", false);
        }
        for (jit::Function* function : module->_ivalue()->compilation_unit()->get_functions()) {
            function->ensure_defined();
            if (auto* graph = jit::tryToGraphFunction(*function); graph && gpu < 0) keep_on_cpu(graph->graph()->block());
        }
        TORCH_CHECK(module->find_method("forward"), "it has no `forward` method");
        TracedNumbers().restore(module->get_method("forward").graph()->block());
        out.value(training);
        *loaded = module.release();
    });
}

void t2t_module_destroy(jit::Module* module) noexcept { delete module; }

bool t2t_module_root(jit::Module const* module, Sink sink) noexcept {
    return guarded(sink, [&](Writer& out) { out.value(module->_ivalue()); });
}

// Sends the names of the hooks that run before `forward`, and of those that run after it.
bool t2t_module_hooks(jit::Module const* module, Sink sink) noexcept {
    return guarded(sink, [&](Writer& out) {
        auto names = [](std::vector<jit::Function*> const& hooks) {
            c10::List<std::string> all;
            for (auto* hook : hooks) all.push_back(hook->qualname().qualifiedName());
            return all;
        };
        auto type = module->type();
        out.value(c10::List<c10::List<std::string>>({names(type->getForwardPreHooks()), names(type->getForwardHooks())}));
    });
}

// Sends the body of a function or method, as a block.
bool t2t_module_function(jit::Module const* module, char const* name, Sink sink) noexcept {
    return guarded(sink, [&](Writer& out) {
        out.block(jit::toGraphFunction(function_of(module, name)).graph()->block());
    });
}

bool t2t_module_signature(jit::Module const* module, char const* name, Sink sink) noexcept {
    return guarded(sink, [&](Writer& out) { out.schema(function_of(module, name).getSchema(), false); });
}

// Runs a function or method in libtorch's own interpreter, and sends its result.
bool t2t_module_call(jit::Module const* module, char const* name, Item const* arguments, bool optimize,
                     Sink sink) noexcept {
    return guarded(sink, [&](Writer& out) {
        jit::GraphOptimizerEnabledGuard optimizer(optimize);
        auto& function = function_of(module, name);
        jit::Stack stack;
        read_arguments(stack, arguments, function.getSchema(), module);
        function.run(stack);
        out.value(stack.at(0));
    });
}

// `items` is a list of a part of the model and the new value of its attribute.
bool t2t_module_set(jit::Module const* module, char const* name, Item const* items, Sink sink) noexcept {
    return guarded(sink, [&](Writer& out) {
        auto owner = read(++items, c10::AnyType::get(), module).toObject();
        owner->setAttr(name, read(items, owner->type()->getAttribute(name)));
        out.value(IValue());
    });
}

// Lets models that use an operator load. It can run only if `source` is TorchScript with a function of its name.
bool t2t_operator_declare(char const* schema, char const* source, Sink sink) noexcept {
    return guarded(sink, [&](Writer& out) {
        auto parsed = jit::parseSchema(schema);
        auto name = parsed.name();
        TORCH_CHECK(name.find("::") != std::string::npos, "an operator needs a namespace");
        TORCH_CHECK(!jit::findOperatorFor(parsed.operator_name()), "libtorch already has ", name);
        auto code = *source ? jit::compile(source) : nullptr;
        jit::Operation run([name, code](jit::Stack& stack) {
            TORCH_CHECK(code, "the library of ", name, " is not loaded");
            jit::GraphOptimizerEnabledGuard as_written(false);
            auto& function = code->get_function(name.substr(name.find("::") + 2));
            jit::Stack own = jit::pop(stack, function.num_inputs());
            function.run(own);
            stack.push_back(own.at(0));
        });
        jit::registerOperator(jit::Operator(schema, std::move(run), c10::AliasAnalysisKind::CONSERVATIVE));
        out.value(IValue());
    });
}

// Undoes a declaration. The operator itself stays alive, for the graphs that point at it.
bool t2t_operator_retract(char const* schema, Sink sink) noexcept {
    return guarded(sink, [&](Writer& out) {
        auto* kept = new std::shared_ptr(jit::findOperatorFor(jit::parseSchema(schema).operator_name()));
        if (*kept) jit::deregisterOperator((*kept)->schema());
        out.value(IValue());
    });
}

// Sends None if there is no such overload.
bool t2t_operator_schema(char const* name, char const* overload, Sink sink) noexcept {
    return guarded(sink, [&](Writer& out) {
        auto op = jit::findOperatorFor({name, overload});
        if (!op) return out.value(IValue());
        auto tags = op->getTags();
        out.schema(op->schema(), std::ranges::count(tags, at::Tag::nondeterministic_seeded) > 0);
    });
}

// Sends the operator's results, as a list. It may allocate no tensor of more than `limit` bytes.
bool t2t_operator_call(char const* name, char const* overload, Item const* arguments, size_t limit, Sink sink) noexcept {
    return guarded(sink, [&](Writer& out) {
        auto op = jit::findOperatorFor({name, overload});
        TORCH_CHECK(op, "libtorch has no ", name, ".", overload);
        static auto* const allocator = new LimitedAllocator;
        allocator->limit = limit;
        auto lift = c10::make_scope_exit([] { allocator->limit = SIZE_MAX; });
        jit::Stack stack;
        read_arguments(stack, arguments, op->schema());
        if (op->schema().is_vararg()) stack.emplace_back(static_cast<int64_t>(stack.size()));
        op->getOperation()(stack);
        out.list(stack, [&](IValue const& each) { out.value(each); });
    });
}

// Sends a tensor over memory that stays the caller's. `release(owner)` is called when it is no longer used.
bool t2t_tensor_borrow(void* data, int64_t const* sizes, size_t rank, int8_t type, void* owner,
                       void (*release)(void*), Sink sink) noexcept {
    return guarded(sink, [&](Writer& out) {
        auto deleter = [kept = std::shared_ptr<void>(owner, release)](void*) {};
        out.value(at::from_blob(data, {sizes, rank}, deleter, at::dtype(static_cast<at::ScalarType>(type))));
    });
}

Layout t2t_tensor_layout(at::Tensor const* x) noexcept {
    Layout layout{nullptr, nullptr, 0, nullptr, nullptr, static_cast<int8_t>(at::kFloat), -1, false};
    if (!x->defined()) return layout;
    layout.scalar_type = static_cast<int8_t>(x->scalar_type());
    layout.gpu = x->is_cuda() ? x->device().index() : -1;
    layout.is_number = x->unsafeGetTensorImpl()->is_wrapped_number();
    // A nested tensor throws when it is asked for its sizes, and what follows is then left out.
    try {
        layout.sizes = x->sizes().data();
        layout.rank = x->dim();
        if (x->layout() != at::kStrided) return layout;
        layout.storage = x->storage().unsafeGetStorageImpl();
        layout.address = x->const_data_ptr();
        layout.strides = x->strides().data();
    } catch (...) {
    }
    return layout;
}

// Sends the address of PyTorch's current stream on a GPU.
bool t2t_current_stream(int8_t device, Sink sink) noexcept {
    return guarded(sink, [&](Writer& out) {
        auto stream = c10::impl::VirtualGuardImpl(c10::kCUDA).getStream(c10::Device(c10::kCUDA, device));
        out.value(reinterpret_cast<int64_t>(stream.native_handle()));
    });
}

// Sends whether ordering ties by index has made a difference on this thread since the last call.
bool t2t_ties_order_by_index(bool wanted, Sink sink) noexcept {
    return guarded(sink, [&](Writer& out) { out.value(ties::order_by_index(wanted)); });
}

// `draws` is a list of pairs: whether a tensor is normal rather than uniform, and that tensor.
bool t2t_noise_supply(Item const* draws, Sink sink) noexcept {
    return guarded(sink, [&](Writer& out) {
        std::deque<noise::Draw> supply;
        IValue pairs = read(draws, c10::AnyType::get());
        for (IValue const& pair : pairs.toListRef()) {
            auto const& fields = pair.toTupleRef().elements();
            supply.push_back({fields[0].toBool(), fields[1].toTensor()});
        }
        noise::supply(std::move(supply));
        out.value(IValue());
    });
}

bool t2t_gradients_record(bool wanted) noexcept { return std::exchange(records_gradients, wanted); }

void t2t_tracing_abandon() noexcept { jit::tracer::abandon(); }
}
