// Gives a trace its Python floats back.
//
// A trace records the 0.5 of `x * 0.5` as an f64 tensor of rank 0 that is marked as a number, and saving drops the
// mark. Unmarked, it would make the result f64 if `x` is an integer tensor or has rank 0.

#pragma once

#include <ATen/ScalarOps.h>
#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/ir/constants.h>

#include <unordered_map>
#include <unordered_set>

class TracedNumbers {
    using Node = torch::jit::Node;
    using Value = torch::jit::Value;

public:
    void restore(torch::jit::Block* block) {
        if (!visited.insert(block).second) return;
        for (Node* node : block->nodes()) {
            for (auto* inner : node->blocks()) restore(inner);
            if (node->kind() == c10::prim::CallMethod) follow_call(node);
            else if (node->kind() == c10::prim::TupleUnpack) follow_tuple(node);
            else if (computes_a_size(node)) sizes.insert(node->output());
            else if (is_arithmetic(node)) mark_operand(node);
        }
    }

private:
    static bool is_tensor(Value* value) { return value->type()->kind() == c10::TypeKind::TensorType; }

    static bool is_arithmetic(Node* node) {
        namespace aten = c10::aten;
        auto kind = node->kind();
        bool known = kind == aten::add || kind == aten::sub || kind == aten::mul || kind == aten::div ||
                     kind == aten::floor_divide;
        return known && node->inputs().size() >= 2 && is_tensor(node->input(1));
    }

    // Outside a trace, arithmetic on sizes is Python's, in double precision, so there f64 is right.
    bool computes_a_size(Node* node) const {
        if (node->outputs().size() != 1 || !is_tensor(node->output())) return false;
        bool any = node->kind() == c10::prim::NumToTensor;
        for (Value* input : node->inputs()) {
            if (sizes.contains(input)) any = true;
            else if (is_tensor(input) && input->node()->kind() != c10::prim::Constant) return false;
        }
        return any;
    }

    static void mark_operand(Node* node) {
        auto constant = torch::jit::constant_as<at::Tensor>(node->input(1));
        if (!constant || !constant->defined() || constant->dim() != 0 || constant->scalar_type() != at::kDouble) return;
        torch::jit::WithInsertPoint before(node);
        node->replaceInput(1, node->owningGraph()->insertConstant(at::native::wrapped_scalar_tensor(constant->item())));
    }

    void follow_call(Node* call) {
        auto type = call->input(0)->type()->cast<c10::ClassType>();
        auto* method = type ? type->findMethod(call->s(c10::attr::name)) : nullptr;
        auto* function = method ? torch::jit::tryToGraphFunction(*method) : nullptr;
        if (!function) return;
        auto graph = function->graph();
        for (size_t i = 0; i < std::min(call->inputs().size(), graph->inputs().size()); ++i) {
            if (sizes.contains(call->input(i))) sizes.insert(graph->inputs()[i]);
        }
        restore(graph->block());
        if (graph->outputs().size() != 1 || call->outputs().size() != 1) return;
        returned[call->output()] = graph->outputs()[0];
        if (sizes.contains(graph->outputs()[0])) sizes.insert(call->output());
    }

    void follow_tuple(Node* unpack) {
        Value* tuple = unpack->input();
        while (returned.contains(tuple)) tuple = returned.at(tuple);
        if (tuple->node()->kind() != c10::prim::TupleConstruct) return;
        for (size_t i = 0; i < unpack->outputs().size(); ++i) {
            if (sizes.contains(tuple->node()->input(i))) sizes.insert(unpack->output(i));
        }
    }

    std::unordered_set<torch::jit::Block*> visited;
    // The tensors of rank 0 that are computed from sizes and constants alone.
    std::unordered_set<Value*> sizes;
    // What each call returns, in its callee's graph.
    std::unordered_map<Value*, Value*> returned;
};
