// Makes libtorch order equal values by their indices, as our networks do, on one thread and for a while.
//
// PyTorch promises no order among them unless a sort is `stable`, and on the CPU the order is whatever the C++
// library's quicksort or quickselect leaves.

#pragma once

#include <ATen/ATen.h>
#include <torch/library.h>

namespace ties {

using Picked = std::tuple<at::Tensor, at::Tensor>;

// The dispatcher keeps this key for intercepting operators on one thread.
constexpr auto KEY = c10::DispatchKey::TESTING_ONLY_GenericMode;

// Whether an operator has given other indices than libtorch's own.
inline thread_local bool reordered = false;

inline Picked instead_of(Picked const& own, at::Tensor const& indices) {
    auto ordered = indices.reshape(std::get<1>(own).sizes()).contiguous();
    reordered |= !ordered.equal(std::get<1>(own));
    return {std::get<0>(own), ordered};
}

inline at::Tensor order(at::Tensor const& x, int64_t dim, bool descending) {
    return at::atleast_1d(at::argsort(x, true, dim, descending));
}

inline Picked sort(at::Tensor const& x, std::optional<bool> stable, int64_t dim, bool descending) {
    c10::impl::ExcludeDispatchKeyGuard own_kernels(KEY);
    auto own = at::sort(x, stable, dim, descending);
    return stable == true ? own : instead_of(own, order(x, dim, descending));
}

inline Picked topk(at::Tensor const& x, c10::SymInt k, int64_t dim, bool largest, bool sorted) {
    c10::impl::ExcludeDispatchKeyGuard own_kernels(KEY);
    auto own = at::topk_symint(x, k, dim, largest, sorted);
    if (x.dim() == 0) return own;
    auto indices = std::get<1>(instead_of(own, order(x, dim, largest).narrow_symint(dim, 0, k)));
    return {x.gather(dim, indices), indices};
}

inline Picked kthvalue(at::Tensor const& x, c10::SymInt k, int64_t dim, bool keepdim) {
    c10::impl::ExcludeDispatchKeyGuard own_kernels(KEY);
    auto own = at::kthvalue_symint(x, k, dim, keepdim);
    return instead_of(own, order(x, dim, false).narrow_symint(dim, k - 1, 1));
}

// The last of the equal values, which is what libtorch gives for short rows.
inline Picked mode(at::Tensor const& x, int64_t dim, bool keepdim) {
    c10::impl::ExcludeDispatchKeyGuard own_kernels(KEY);
    auto own = at::mode(x, dim, keepdim);
    if (x.dim() == 0 || x.numel() == 0 || x.isnan().any().item<bool>()) return own;
    auto value = keepdim ? std::get<0>(own) : std::get<0>(own).unsqueeze(dim);
    auto from_end = x.eq(value).flip(dim).to(at::kInt).argmax(dim);
    return instead_of(own, x.size(dim) - 1 - from_end);
}

inline bool intercept() {
    auto* others = new torch::Library(torch::Library::IMPL, "_", KEY, __FILE__, __LINE__);
    others->fallback(torch::CppFunction::makeFallthrough());
    auto* ours = new torch::Library(torch::Library::IMPL, "aten", KEY, __FILE__, __LINE__);
    ours->impl("sort.stable", sort).impl("topk", topk).impl("kthvalue", kthvalue).impl("mode", mode);
    return true;
}

// Starts or stops. Returns whether the order has made a difference since the last call.
inline bool order_by_index(bool wanted) {
    [[maybe_unused]] static bool const intercepted = intercept();
    c10::impl::tls_set_dispatch_key_included(KEY, wanted);
    return std::exchange(reordered, false);
}

} // namespace ties
