"""Gives a trace its Python floats back.

A trace records the 0.5 of `x * 0.5` as an f64 tensor of rank 0 that is marked as a number, and saving drops
the mark. Unmarked, it would make the result f64 if `x` is an integer tensor or has rank 0. Python cannot mark
a tensor, so the operand becomes a float, which chooses the operator's `Scalar` overload.
"""

from typing import Any

import torch

from .graphs import overload_of

_ARITHMETIC = {"aten::add", "aten::sub", "aten::mul", "aten::div", "aten::floor_divide"}

#: A value, by its function's name and its number there.
_Key = tuple[str, int]


class TracedNumbers:
    def __init__(self, unit: torch._C.CompilationUnit) -> None:
        self._unit = unit
        self._visited: set[str] = set()
        #: The tensors of rank 0 that are computed from sizes and constants alone.
        self._sizes: set[_Key] = set()
        #: What each call returns, with the callee's name.
        self._returned: dict[_Key, tuple[str, torch.Value]] = {}

    def restore(self, function: str) -> None:
        if function not in self._visited:
            self._visited.add(function)
            graph = self._unit.find_function(function).graph
            self._restore_block(function, graph, graph)

    def _restore_block(self, function: str, graph: torch.Graph, block: Any) -> None:
        for node in list(block.nodes()):
            for inner in node.blocks():
                self._restore_block(function, graph, inner)
            kind = node.kind()
            if kind == "prim::CallMethod":
                self._follow_call(function, node)
            elif kind == "prim::TupleUnpack":
                self._follow_tuple(function, node)
            elif self._computes_a_size(function, node):
                self._sizes.add((function, node.output().unique()))
            elif kind in _ARITHMETIC and node.inputsSize() >= 2:
                _restore_operand(graph, node)

    def _computes_a_size(self, function: str, node: torch.Node) -> bool:
        """Outside a trace, arithmetic on sizes is Python's, in double precision, so there f64 is right."""
        if node.outputsSize() != 1 or not _is_tensor(node.output()):
            return False
        has_size = node.kind() == "prim::NumToTensor"
        for value in node.inputs():
            if (function, value.unique()) in self._sizes:
                has_size = True
            elif _is_tensor(value) and value.node().kind() != "prim::Constant":
                return False
        return bool(has_size)

    def _follow_call(self, function: str, call: torch.Node) -> None:
        callee = f"{call.inputsAt(0).type().annotation_str}.{call.s('name')}"
        owner = call.inputsAt(0).type()
        # The methods of an interface and of a C++ class have no graphs.
        found = self._unit.find_function(callee) if owner.kind() == "ClassType" else None
        if found is None:
            return
        for argument, parameter in zip(call.inputs(), found.graph.inputs()):
            self._pass_on((function, argument.unique()), (callee, parameter.unique()))
        self.restore(callee)
        results = list(found.graph.outputs())
        if len(results) == 1 and call.outputsSize() == 1:
            self._returned[function, call.output().unique()] = callee, results[0]
            self._pass_on((callee, results[0].unique()), (function, call.output().unique()))

    def _follow_tuple(self, function: str, unpack: torch.Node) -> None:
        maker, value = function, unpack.input()
        while (maker, value.unique()) in self._returned:
            maker, value = self._returned[maker, value.unique()]
        if value.node().kind() == "prim::TupleConstruct":
            for item, output in zip(value.node().inputs(), unpack.outputs()):
                self._pass_on((maker, item.unique()), (function, output.unique()))

    def _pass_on(self, source: _Key, target: _Key) -> None:
        if source in self._sizes:
            self._sizes.add(target)


def _is_tensor(value: torch.Value) -> bool:
    return bool(value.type().kind() == "TensorType")


def _restore_operand(graph: torch.Graph, node: torch.Node) -> None:
    operand = node.inputsAt(1)
    constant = operand.toIValue() if _is_tensor(operand) else None
    if constant is None or constant.dim() != 0 or constant.dtype != torch.float64:
        return
    with graph.insert_point_guard(node):
        node.replaceInput(1, graph.insertConstant(constant.item()))
    # Some overloads that write to an `out` tensor take no number.
    if overload_of(node) is None:
        node.replaceInput(1, operand)
