"""Puts the operators of a decomposition in the place of one call.

The function is traced with symbols of its own. Tracing records guards and can fix a symbol, and the
model's symbols belong to the user's program.
"""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch._dynamo.source import ConstantSource
from torch._subclasses import FakeTensorMode
from torch.fx import GraphModule, Node
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv
from torch.utils import _pytree as pytree
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

from .. import decompositions
from . import aliases, graphs, sizes

#: The value to trace with for a size that depends on the data.
_UNKNOWN_SIZE = 5
#: What a node says of where in the model it is.
_PLACE = ["nn_module_stack", "stack_trace"]


class WrongResultError(Exception):
    """A decomposition's result cannot be the operator's, whatever its values."""


@dataclass
class Trace:
    """A decomposition, with a placeholder for each of a call's inputs."""

    module: GraphModule
    #: The model's formula for each symbol.
    symbols: dict[Any, Any]


def call_signature(node: Node) -> str:
    """Calls of one operator for which this is the same have the same traces."""
    operands = node.all_input_nodes

    def describe(operand: Node) -> Any:
        value = operand.meta["val"]
        if isinstance(value, torch.Tensor):
            return operands.index(operand), value.dtype, sizes.formulas(operand), sizes.storage_order(value)
        return operands.index(operand), sizes.formula(operand, value) if isinstance(
            value, torch.SymInt
        ) else value

    return repr(torch.fx.map_arg((node.args, node.kwargs), describe))


def trace(node: Node, function: decompositions.Decomposition) -> Trace:
    """It raises whatever the function does."""
    operands = node.all_input_nodes
    environment = ShapeEnv(duck_shape=False)
    mode = FakeTensorMode(shape_env=environment, allow_non_fake_inputs=True)
    own_sizes: dict[Any, torch.SymInt] = {}

    def own_size(operand: Node, size: Any) -> Any:
        formula = sizes.formula(operand, size)
        if formula.is_Integer:
            return int(formula)
        if formula not in own_sizes:
            known = sizes.hint(size)
            # A symbol with a value of 0 or 1 would be taken for a constant.
            value = _UNKNOWN_SIZE if known in (None, 0, 1) else known
            source = ConstantSource(f"size{len(own_sizes)}")
            symbol = environment.create_symbol(value, source, DimDynamic.DYNAMIC, positive=value > 0 or None)
            own_sizes[formula] = environment.create_symintnode(symbol, hint=value)
        return own_sizes[formula]

    def own_value(operand: Node) -> Any:
        value = operand.meta["val"]
        if isinstance(value, torch.SymFloat):
            return environment.create_unbacked_symfloat()
        if isinstance(value, torch.SymBool):
            return environment.create_unbacked_symbool()
        if not isinstance(value, torch.Tensor):
            return own_size(operand, value) if isinstance(value, torch.SymInt) else value
        order = sizes.storage_order(value)
        with mode:
            stored = torch.empty([own_size(operand, value.shape[axis]) for axis in order], dtype=value.dtype)
            return stored.permute([order.index(axis) for axis in range(len(order))]).detach()

    def run(*values: Any) -> Any:
        args, kwargs = torch.fx.map_arg((node.args, node.kwargs), dict(zip(operands, values)).__getitem__)
        result = decompositions.call(function, node.target, _mutable(args), _mutable(kwargs))
        _check(node, result)
        if aliases.viewed(node):
            return result
        # The operator's results are new, and the model may write to them.
        held = {value.untyped_storage()._cdata for value in values if isinstance(value, torch.Tensor)}
        return pytree.tree_map_only(
            torch.Tensor, lambda x: x.clone() if x.untyped_storage()._cdata in held else x, result
        )

    values = [own_value(operand) for operand in operands]
    symbols = {size.node.expr: formula for formula, size in own_sizes.items()}
    module = make_fx(run, tracing_mode="symbolic", pre_dispatch=True, _allow_non_fake_inputs=True)(*values)
    _assert_guards(module, node, environment, {symbols[key]: key for key in symbols})
    return Trace(module, symbols)


def splice(node: Node, traced: Trace) -> list[Node]:
    """Replaces `node`, and gives the calls that stand in its place."""
    graph = node.graph
    inner = traced.module.graph
    copies = dict(zip(graphs.placeholders(traced.module), node.all_input_nodes))
    for constant in inner.find_nodes(op="get_attr"):
        tensor = getattr(traced.module, constant.target)
        with graph.inserting_before(next(iter(graph.nodes))):
            copies[constant] = graph.placeholder("decomposition_constant")
        copies[constant].target = copies[constant].name
        copies[constant].meta = {"val": tensor.to("meta"), graphs.WEIGHT: tensor.detach().cpu().clone()}
    calls = []
    with graph.inserting_before(node):
        for call in inner.nodes:
            if call.op == "call_function":
                copies[call] = graph.node_copy(call, copies.__getitem__)
                place = {key: node.meta[key] for key in _PLACE if key in node.meta}
                copies[call].meta = {"val": call.meta.get("val"), sizes.SYMBOLS: traced.symbols} | place
                calls.append(copies[call])
    graphs.replace(node, torch.fx.map_arg(graphs.output_of(traced.module).args[0], copies.__getitem__))
    return calls


def _mutable(value: Any) -> Any:
    """A graph's lists and dicts are immutable, and those that an operator is called with are not."""
    if isinstance(value, list | tuple):
        return [_mutable(item) for item in value]
    return {key: _mutable(item) for key, item in value.items()} if isinstance(value, Mapping) else value


def _check(node: Node, result: Any) -> None:
    if result is NotImplemented:
        raise NotImplementedError("it does not take these arguments")
    if not node.users:
        return

    def types(value: Any) -> list[Any]:
        leaves = pytree.tree_leaves(value)
        return [(leaf.dtype, leaf.dim()) if isinstance(leaf, torch.Tensor) else None for leaf in leaves]

    def text(value: Any) -> str:
        if isinstance(value, torch.Tensor):
            return f"{value.dtype}{[sizes.hint(size) for size in value.shape]}"
        return f"({', '.join(map(text, value))})" if isinstance(value, list | tuple) else repr(value)

    expected = node.meta["val"]
    # A program that was loaded from a file knows nothing of the results that it does not use.
    pairs = [pair for pair in zip(types(result), types(expected)) if pair[1] is not None]
    is_alike = isinstance(result, list | tuple) == isinstance(expected, list | tuple)
    is_alike = is_alike and len(types(result)) >= len(types(expected)) and all(a == b for a, b in pairs)
    operands = [each.meta["val"] for each in node.all_input_nodes]
    shapes = [size for x in operands for size in (x.shape if isinstance(x, torch.Tensor) else [x])]
    # Only then was it traced with the sizes that the model was.
    if is_alike and all(
        sizes.hint(size) not in (None, 0, 1) for size in shapes if isinstance(size, torch.SymInt)
    ):
        for own, theirs in zip(pytree.tree_leaves(result), pytree.tree_leaves(expected)):
            for a, b in zip(own.shape, theirs.shape) if isinstance(theirs, torch.Tensor) else []:
                is_alike &= None in (sizes.hint(a), sizes.hint(b)) or sizes.hint(a) == sizes.hint(b)
    if not is_alike:
        raise WrongResultError(f"it returns {text(result)}, and the operator returns {text(expected)}")


def _assert_guards(module: GraphModule, node: Node, environment: ShapeEnv, symbols: dict[Any, Any]) -> None:
    """What the function took for granted of the sizes becomes assertions, which the engine checks."""
    guards = [guard.expr for guard in environment.guards if not _is_about_layout(guard.expr)]
    graph = module.graph
    tracer = torch.fx.proxy.GraphAppendingTracer(graph)
    wanted = set().union(*(guard.free_symbols for guard in guards))
    proxies = {}
    known = set(graph.nodes)
    with graph.inserting_before(graphs.output_of(module)):
        for operand, own in zip(node.all_input_nodes, graphs.placeholders(module)):
            value = operand.meta["val"]
            if isinstance(value, torch.SymInt):
                proxies[symbols.get(sizes.formula(operand, value))] = torch.fx.Proxy(own, tracer)
            for axis, formula in enumerate(
                sizes.formulas(operand) if isinstance(value, torch.Tensor) else []
            ):
                if symbols.get(formula) in wanted - proxies.keys():
                    size = graph.call_function(torch.ops.aten.sym_size.int, (own, axis))
                    proxies[symbols[formula]] = torch.fx.Proxy(size, tracer)
        for guard in guards:
            truth = sympy_interp(PythonReferenceAnalysis, proxies, guard)
            names = {
                symbol: sympy.Symbol("size") for symbol in guard.free_symbols if len(guard.free_symbols) == 1
            }
            words = f"{guard.xreplace(names)} in the decomposition of {graphs.name_of(node)}"
            graph.call_function(torch.ops.aten._assert_scalar.default, (truth.node, words))

    # The serialiser tells the kinds of numbers by their symbolic values, and these must not have become
    # constants.
    unknown = ShapeEnv()
    for added in graph.nodes:
        if added in known or added.target is torch.ops.aten._assert_scalar.default:
            continue
        if added.target is torch.ops.aten.sym_size.int:
            added.meta["val"] = unknown.create_unbacked_symint()
        else:
            operands = torch.fx.map_arg(
                added.args,
                lambda each: unknown.create_unbacked_symint() if each in known else each.meta["val"],
            )
            added.meta["val"] = added.target(*operands)


def _is_about_layout(guard: Any) -> bool:
    """Such as `a * b != b`, which says only that each size is at least 2, and so would forbid a 1."""
    symbols = list(guard.free_symbols)
    if not isinstance(guard, sympy.Ne) or len(symbols) < 2 or guard.lhs.is_Integer or guard.rhs.is_Integer:
        return False
    points = itertools.product(map(sympy.Integer, (2, 3, 4)), repeat=len(symbols))
    is_product = all(side.is_Mul or side.is_Symbol for side in guard.args)
    return is_product and all(guard.xreplace(dict(zip(symbols, point))) for point in points)
