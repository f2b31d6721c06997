// One whole shim, for one set of headers, and the table through which Rust calls it. `build.rs` compiles this file once
// for each set, and names the table with T2T_TABLE.
#include <type_traits>

#include "builder.cpp"
#include "parser.cpp"
#include "plugin.cpp"
#include "runtime.cpp"

// `build.rs` writes this from the Rust bindings. It defines T2T_FUNCTIONS and T2T_ENUMERATORS.
#include "bindings.h"

// Rust has one set of types for every shim, from the default headers. So whatever crosses the boundary must be the same
// in these headers. That holds from 10.3 to 11.4: the enums that NVIDIA has renumbered are named only inside the shim.
// If one of these assertions fails, give `shim.h` an enum of its own, and map it here.
template <class Enum, class Get>
constexpr bool is_absent_or(int32_t value, Get get) {
    if constexpr (std::is_invocable_v<Get, Enum>) return static_cast<int32_t>(get(Enum{})) == value;
    else return (void)value, (void)get, true;
}
#define T2T_CHECK(Enum, name, value)                                                                                 \
    static_assert(is_absent_or<Enum>(value, [](auto e) -> decltype(decltype(e)::name) { return decltype(e)::name; }), \
                  #Enum "::" #name " has another number than in the default headers");
T2T_ENUMERATORS(T2T_CHECK)
static_assert(sizeof(Dims) == 72 && sizeof(DimsExprs) == 72 && sizeof(Permutation) == 32 && sizeof(Weights) == 24);
static_assert(sizeof(PluginField) == 24 && sizeof(PluginFieldCollection) == 16);
static_assert(sizeof(PluginTensorDesc) == 88 && sizeof(DynamicPluginTensorDesc) == 304);

// This is `Shim` in Rust.
struct t2t_table {
    bool is_rtx;
    int32_t version;
#define T2T_FIELD(name) decltype(&::name) name;
    T2T_FUNCTIONS(T2T_FIELD)
};

#define T2T_ADDRESS(name) &name,
extern "C" t2t_table const T2T_TABLE = {T2T_IS_RTX, T2T_VERSION, T2T_FUNCTIONS(T2T_ADDRESS)};
