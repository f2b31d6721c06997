"""Float arguments that an engine takes as inputs, so that one engine serves all their values.

Arithmetic among numbers stays in Python, in double precision. Each of its results that meets a tensor enters
the engine as an f32 tensor of rank 0, if every operator that reads it can take a tensor in its place.
"""

import inspect
import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import Node
from torch.utils._pytree import tree_leaves, tree_map_only

from . import sizes
from .sizes import example

#: The function that stands in for a node, and the arguments that go before the node's own.
StandIn = tuple[Callable[..., Any], tuple[Any, ...]]

_ARITHMETIC = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "truediv": operator.truediv,
    "pow": operator.pow,
}
#: The plain operator for each augmented assignment.
IN_PLACE = {
    operator.iadd: "add",
    operator.isub: "sub",
    operator.imul: "mul",
    operator.itruediv: "truediv",
    operator.ipow: "pow",
}
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
#: These convert their numbers to the type of their result.
_CHOICES = ("where", "masked_fill", "fill", "clamp", "clip", "clamp_min", "clamp_max", "lerp")
#: These make a tensor that holds one number, which is their argument at this position.
_FACTORIES = {
    "tensor": 0,
    "scalar_tensor": 0,
    "new_tensor": 1,
    "full": 1,
    "full_like": 1,
    "new_full": 2,
}
#: These take a factor that cannot be a tensor. Each formula has the operator's own signature.
_FORMULAS: dict[str, Callable[..., Any]] = {
    "add": lambda input, other, *, alpha: input + alpha * other,
    "sub": lambda input, other, *, alpha: input - alpha * other,
    "addcmul": lambda input, tensor1, tensor2, *, value: input + value * tensor1 * tensor2,
    "addcdiv": lambda input, tensor1, tensor2, *, value: input + value * tensor1 / tensor2,
    "fma": lambda a, b, c: a * b + c,
    "leaky_relu": lambda input, negative_slope, inplace=False: input.where(input > 0, negative_slope * input),
    "elu": lambda input, alpha, inplace=False: input.where(input > 0, alpha * input.clamp(max=0).expm1()),
}
_TYPES = (torch.float32, torch.float16, torch.bfloat16)


@dataclass
class Feed:
    """How a graph changes when some of its floats become inputs."""

    #: The positions of the arguments that vary.
    positions: list[int] = field(default_factory=list)
    #: The numbers that become inputs.
    inputs: list[Node] = field(default_factory=list)
    #: The nodes that only Python computes.
    dropped: set[Node] = field(default_factory=set)
    stand_ins: dict[Node, StandIn] = field(default_factory=dict)


class Floats:
    """The floats that a graph computes from its arguments before any tensor is involved."""

    def __init__(self, graph: torch.fx.Graph, numbers: Mapping[Node, int], known: Collection[Any]) -> None:
        """`numbers` has the position of each argument that is a number, and `known` has the symbols."""
        self._numbers = numbers
        #: For each such float, the positions of the arguments that it depends on.
        self._sources: dict[Node, set[int]] = {}
        for node in graph.nodes:
            if node in numbers:
                self._sources[node] = {numbers[node]}
            elif isinstance(example(node), torch.SymFloat) and self._is_computable(node, known):
                self._sources[node] = set().union(*(self._sources.get(x, ()) for x in node.all_input_nodes))

    def feed(self, wanted: Collection[int], results: Collection[Node]) -> Feed:
        """Lets as many of the `wanted` arguments vary as can. `results` are what the engine must return."""
        positions = set(wanted)
        for node, sources in self._sources.items():
            readers = self._readers(node, results)
            if node in results or not all(self._stand_in(reader, [node]) for reader in readers):
                positions -= sources
        varying = [node for node, sources in self._sources.items() if sources & positions]
        feed = Feed(
            sorted(positions), [node for node in varying if self._readers(node, results)], set(varying)
        )
        for node in varying:
            feed.dropped.update(user for user in node.users if _is_only_returned(user, results))
            for reader in self._readers(node, results):
                stand_in = self._stand_in(reader, feed.inputs)
                if stand_in is None:
                    return Feed()
                feed.stand_ins[reader] = stand_in
        return feed

    def values(self, nodes: Sequence[Node], args: Sequence[Any], symbols: sizes.Values) -> list[Any]:
        """What `nodes` are in a call with these unwrapped arguments."""
        found: dict[Node, Any] = {}

        def value(node: Node) -> Any:
            if node not in self._sources:
                return sizes.evaluate(sizes.expression(example(node)), symbols)
            return found[node]

        needed = set(nodes)
        for node in reversed(self._sources):
            if node in needed:
                needed.update(node.all_input_nodes)
        for node in filter(needed.__contains__, self._sources):
            if node in self._numbers:
                found[node] = args[self._numbers[node]]
            elif isinstance(node.target, str):
                # This is the `item` of a wrapped number.
                found[node] = found[node.all_input_nodes[0]]
            else:
                found[node] = node.target(*torch.fx.map_arg(node.args, value))
        return [found[node] for node in nodes]

    def _is_computable(self, node: Node, known: Collection[Any]) -> bool:
        def is_size(x: Node) -> bool:
            size = example(x)
            is_integer = isinstance(size, int | torch.SymInt)
            return is_integer and all(each in known for each in sizes.symbols([sizes.expression(size)]))

        is_call = node.op == "call_function" or node.target == "item"
        return (
            is_call
            and not node.kwargs
            and all(x in self._sources or is_size(x) for x in node.all_input_nodes)
        )

    def _readers(self, node: Node, results: Collection[Node]) -> list[Node]:
        """The users of a float that the engine computes."""
        users = (user for user in node.users if user not in self._sources and user.op != "output")
        return [user for user in users if not _is_only_returned(user, results)]

    @staticmethod
    def _stand_in(node: Node, fed: Collection[Node]) -> StandIn | None:
        """What computes `node` once its arguments that are `fed` are tensors, if anything does."""
        result = example(node)
        name = _name(node)
        if not torch.is_tensor(result):
            return None
        tensors = [x for x in map(example, node.all_input_nodes) if torch.is_tensor(x)]
        is_binary = len(node.args) == 2 and not node.kwargs and len(tensors) == 1
        if name in _COMPARISONS and is_binary:
            dtype = torch.result_type(tensors[0], 0.5)
            return (
                (_compared, (_spelling(node), dtype))
                if dtype in _TYPES and result.dtype is torch.bool
                else None
            )
        if result.dtype not in _TYPES:
            return None
        if name in _ARITHMETIC and is_binary:
            writes = node.target in IN_PLACE or node.target == f"{name}_"
            # A number has no memory to write to, so `t *= x` makes a new tensor.
            writes &= isinstance(node.args[0], Node) and torch.is_tensor(example(node.args[0]))
            return _computed, (name, writes, result.dtype)
        if name in _FORMULAS and node.args:
            try:
                given = inspect.signature(_FORMULAS[name]).bind(*node.args, **node.kwargs).arguments
            except TypeError:
                return None
            writes = node.target == f"{name}_" or bool(given.get("inplace"))
            return _by_formula, (name, writes, result.dtype)
        if name in _CHOICES and node.args and "out" not in node.kwargs:
            return _chosen, (_spelling(node), result.dtype)
        if name in _FACTORIES:
            place = _FACTORIES[name]
            leaves = tree_leaves(node.args[place : place + 1])
            if len(leaves) == 1 and isinstance(leaves[0], Node) and leaves[0] in fed:
                return _filled, (_spelling(node), place)
        return None


def _name(node: Node) -> str:
    """The name of one of PyTorch's or Python's own operators, without the mark of working in place."""
    target: Any = node.target
    if node.op == "call_method":
        return str(target).removesuffix("_")
    # Dynamo writes `addcmul_` and `addcdiv_` so.
    if str(target) == "prims.fma.default":
        return "fma"
    name: str = getattr(target, "__name__", "")
    modules = torch, torch._refs, torch.nn.functional, operator
    is_own = any(target is getattr(module, name, None) for module in modules)
    return IN_PLACE.get(target, name) if is_own else ""


def _is_only_returned(node: Node, results: Collection[Node]) -> bool:
    """Dynamo returns a float in a tensor, which is made outside the engine."""
    is_returned = all(user.op == "output" for user in node.users)
    return node.target is torch.scalar_tensor and is_returned and node not in results


def _spelling(node: Node) -> str:
    """The node's operator as text, since a graph's code cannot have a function as an argument."""
    if isinstance(node.target, str):
        return f"Tensor.{node.target}"
    name = node.target.__name__
    return f"operator.{name}" if node.target is getattr(operator, name, None) else f"torch.{name}"


def _call(spelling: str, *args: Any, **kwargs: Any) -> Any:
    owner, name = spelling.split(".")
    if owner == "Tensor":
        return getattr(args[0], name)(*args[1:], **kwargs)
    return getattr(operator if owner == "operator" else torch, name)(*args, **kwargs)


def _computed(name: str, writes: bool, dtype: torch.dtype, a: Any, b: Any) -> Any:
    """PyTorch does not round a number to half precision for arithmetic, as it would a tensor of rank 0."""
    result = _ARITHMETIC[name](a.float(), b.float()).to(dtype)
    return a.copy_(result) if writes else result


def _by_formula(name: str, writes: bool, dtype: torch.dtype, *args: Any, **kwargs: Any) -> Any:
    wide_args, wide_kwargs = tree_map_only(torch.Tensor, torch.Tensor.float, (args, kwargs))
    result = _FORMULAS[name](*wide_args, **wide_kwargs).to(dtype)
    return args[0].copy_(result) if writes else result


def _compared(spelling: str, dtype: torch.dtype, a: Any, b: Any) -> Any:
    return _call(spelling, a.to(dtype), b.to(dtype))


def _chosen(spelling: str, dtype: torch.dtype, first: Any, *args: Any, **kwargs: Any) -> Any:
    """`clamp` takes two numbers or two tensors, so every number becomes a tensor."""

    def operand(x: Any) -> Any:
        if torch.is_tensor(x):
            return x.to(dtype) if x.is_floating_point() else x
        return None if x is None else torch.scalar_tensor(x, dtype=dtype)

    return _call(spelling, first, *map(operand, args), **{name: operand(x) for name, x in kwargs.items()})


def _filled(spelling: str, place: int, *args: Any, **kwargs: Any) -> Any:
    [number] = tree_leaves(args[place])
    one = torch.fx.node.map_aggregate(args[place], lambda _: 1.0)
    ones = _call(spelling, *args[:place], one, *args[place + 1 :], **kwargs)
    return ones * number.to(ones.dtype)
