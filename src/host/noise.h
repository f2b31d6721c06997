// Gives libtorch's random operators the numbers that a network gets as inputs, on one thread and for a while.
//
// `rand`, `randn` and their like fill their results by calling `uniform_` or `normal_`, so they need no entry here.

#pragma once

#include <ATen/ATen.h>
#include <torch/library.h>

#include <deque>

namespace noise {

// The dispatcher keeps this key for intercepting operators. `ties.h` has the other one.
constexpr auto KEY = c10::DispatchKey::TESTING_ONLY_GenericWrapper;

struct Draw {
    bool is_normal;
    at::Tensor values;
};

inline thread_local std::deque<Draw> supplied;

// Fills `x` from the next draw, unless that does not suit it.
inline bool fill(at::Tensor& x, bool is_normal, double scale, double shift) {
    if (supplied.empty() || supplied.front().is_normal != is_normal) return false;
    at::Tensor values = supplied.front().values;
    if (values.dim() != x.dim()) return false;
    for (int64_t axis = 0; axis < x.dim(); ++axis) {
        if (values.size(axis) < x.size(axis)) return false;
        values = values.narrow(axis, 0, x.size(axis));
    }
    supplied.pop_front();
    x.copy_(values * scale + shift);
    return true;
}

inline at::Tensor& normal(at::Tensor& x, double mean, double deviation, std::optional<at::Generator> generator) {
    c10::impl::ExcludeDispatchKeyGuard own_kernels(KEY);
    return fill(x, true, deviation, mean) ? x : x.normal_(mean, deviation, generator);
}

inline at::Tensor& uniform(at::Tensor& x, double from, double to, std::optional<at::Generator> generator) {
    c10::impl::ExcludeDispatchKeyGuard own_kernels(KEY);
    return fill(x, false, to - from, from) ? x : x.uniform_(from, to, generator);
}

template <typename Mean, typename Deviation>
at::Tensor normal_around(Mean mean, Deviation deviation, std::optional<at::Generator> generator) {
    c10::impl::ExcludeDispatchKeyGuard own_kernels(KEY);
    at::Tensor drawn = at::normal(mean, deviation, generator);
    return fill(drawn, true, 1, 0) ? drawn.mul_(deviation).add_(mean) : drawn;
}

// The formula is that of libtorch's own kernel, whose exponential draws cannot be supplied.
inline at::Tensor multinomial(at::Tensor const& weights, c10::SymInt samples, bool replacement, std::optional<at::Generator> generator) {
    c10::impl::ExcludeDispatchKeyGuard own_kernels(KEY);
    int64_t count = samples.expect_int();
    at::Tensor own = at::multinomial(weights, count, replacement, generator);
    bool is_repeated = replacement && count != 1;
    auto shape = weights.sizes().vec();
    if (is_repeated) shape.insert(shape.end() - 1, count);
    at::Tensor uniform = at::empty(shape);
    if (!fill(uniform, false, 1, 0)) return own;
    at::Tensor quotients = (is_repeated ? weights.unsqueeze(-2) : weights).to(at::kFloat) / -uniform.log();
    return is_repeated ? quotients.argmax(-1) : std::get<1>(quotients.topk(count));
}

inline bool intercept() {
    auto* others = new torch::Library(torch::Library::IMPL, "_", KEY, __FILE__, __LINE__);
    others->fallback(torch::CppFunction::makeFallthrough());
    auto* ours = new torch::Library(torch::Library::IMPL, "aten", KEY, __FILE__, __LINE__);
    ours->impl("normal_", normal).impl("uniform_", uniform).impl("multinomial", multinomial);
    ours->impl("normal.Tensor_Tensor", normal_around<at::Tensor const&, at::Tensor const&>);
    ours->impl("normal.Tensor_float", normal_around<at::Tensor const&, double>);
    ours->impl("normal.float_Tensor", normal_around<double, at::Tensor const&>);
    return true;
}

// Starts, or with no draws stops.
inline void supply(std::deque<Draw> draws) {
    [[maybe_unused]] static bool const intercepted = intercept();
    c10::impl::tls_set_dispatch_key_included(KEY, !draws.empty());
    supplied = std::move(draws);
}

} // namespace noise
