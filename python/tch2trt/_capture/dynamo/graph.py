"""One of Dynamo's graphs, and the module that is converted in its place."""

import enum
import operator
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

from . import sizes
from .floats import Feed, Floats
from .sizes import example
from .stand_ins import IN_PLACE


class Role(enum.Enum):
    """What one of a graph's arguments is."""

    PARAMETER = enum.auto()
    #: A buffer, or any other tensor that a module holds.
    BUFFER = enum.auto()
    TENSOR = enum.auto()
    #: An integer that is the size of a `TENSOR`.
    SIZE = enum.auto()
    INTEGER = enum.auto()
    #: Any other number, which Dynamo may have wrapped in a tensor.
    NUMBER = enum.auto()
    UNUSED = enum.auto()


class Graph:
    """The graph and its arguments. It must be made while Dynamo still holds what it knows of them."""

    def __init__(self, module: GraphModule, examples: Sequence[Any]) -> None:
        self.module = module
        self.placeholders = [node for node in module.graph.nodes if node.op == "placeholder"]
        self.results = list(next(node for node in module.graph.nodes if node.op == "output").args[0])
        fakes = [example(node) for node in self.placeholders]
        self.bounds = sizes.Bounds(fakes, examples, map(example, module.graph.nodes))
        self.shapes = [
            [*map(sizes.expression, fake.shape if torch.is_tensor(fake) else [fake])] for fake in fakes
        ]
        #: The argument and the axis that each size can be read from.
        self._axes = {
            size: (position, axis)
            for position, fake in enumerate(fakes)
            if torch.is_tensor(fake)
            for axis, size in enumerate(self.shapes[position])
            if not isinstance(size, int)
        }
        self.roles = [self._role(position, value) for position, value in enumerate(examples)]
        self._symbols = {
            position: symbol
            for position, node in enumerate(self.placeholders)
            for value in map(example, node.users if _is_wrapped(node) else [node])
            if isinstance(value, sizes.SYMBOLIC)
            for symbol in [value.node._expr]
            if symbol.is_Symbol
        }
        numbers = {self.placeholders[position]: position for position in self.positions(Role.NUMBER)}
        integers = [symbol for symbol in self._symbols.values() if symbol.is_integer]
        self.floats = Floats(module.graph, numbers, {*self._axes, *integers})
        modes = [node.args[0] for node in module.graph.nodes if node.target is torch._C._set_grad_enabled]
        #: The grad mode that the graph leaves behind, if it sets one.
        self.final_grad_mode: bool | None = modes[-1] if modes else None

        devices = {fake.device.type for fake in fakes if torch.is_tensor(fake)}
        casting = [kind for kind in ("cuda", "cpu") if kind in devices and torch.is_autocast_enabled(kind)]
        self._autocast = torch.get_autocast_dtype(casting[0]) if casting else None

    def positions(self, *roles: Role) -> list[int]:
        return [position for position, role in enumerate(self.roles) if role in roles]

    def unwrapped(self, args: Sequence[Any]) -> list[Any]:
        """The arguments of a call, with each number as itself."""
        return [
            value.item() if role is Role.NUMBER and torch.is_tensor(value) else value
            for role, value in zip(self.roles, args)
        ]

    def values(self, args: Sequence[Any]) -> sizes.Values:
        """The symbols' values, given unwrapped arguments."""
        values = {size: args[position].size(axis) for size, (position, axis) in self._axes.items()}
        return values | {symbol: args[position] for position, symbol in self._symbols.items()}

    def rewritten(
        self,
        args: Sequence[Any],
        inputs: Sequence[int],
        written: Collection[int],
        results: Sequence[Node],
        feed: Feed,
    ) -> GraphModule:
        """A module for the CPU that takes `inputs`, holds the other `args`, and returns `results`.

        An integer among its inputs arrives as the length of a tensor. The floats of `feed` follow `inputs`.
        It writes to none of its inputs.
        """
        graph = torch.fx.Graph()
        held: dict[str, Any] = {}
        taken = {position: graph.placeholder(f"input_{index}") for index, position in enumerate(inputs)}
        fed = {node: graph.placeholder(f"float_{index}") for index, node in enumerate(feed.inputs)}
        copies: dict[Node, Any] = {}
        for position, (node, role) in enumerate(zip(self.placeholders, self.roles)):
            if role is Role.SIZE:
                tensor, axis = self._axes[self.shapes[position][0]]
                copies[node] = graph.call_method("size", (taken[tensor], axis))
            elif position in taken and role is Role.INTEGER:
                copies[node] = graph.call_method("size", (taken[position], 0))
            elif position in written:
                copies[node] = graph.call_method("clone", (taken[position],))
            elif position in taken:
                copies[node] = taken[position]
            elif role in (Role.PARAMETER, Role.BUFFER):
                held[f"weight_{position}"] = args[position].detach()
                copies[node] = graph.get_attr(f"weight_{position}")
            else:
                copies[node] = args[position]

        if self._autocast:
            region = graph.call_function(_enter_autocast, ("cpu", self._autocast, True, False))
        numbers = {self.placeholders[position] for position in self.positions(Role.NUMBER)}
        for node in self.module.graph.nodes:
            if node in feed.dropped:
                copies[node] = fed.get(node)
            elif node.target == "item" and node.args[0] in numbers:
                copies[node] = copies[node.args[0]]
            elif node.op not in ("placeholder", "output") and node.target is not torch._C._set_grad_enabled:
                copies[node] = _copy(node, graph, copies, self.module, held)
            if node in feed.stand_ins:
                copy = copies[node]
                copy.op = "call_function"
                copy.target, settings = feed.stand_ins[node]
                copy.args = (*settings, *copy.args)
        if self._autocast:
            graph.call_function(_exit_autocast, (region,))
        graph.output(tuple(copies[node] for node in results))
        # These held the floats among the results, in an f64 that would be refused even where it is unused.
        for node in graph.find_nodes(op="call_function", target=torch.scalar_tensor):
            if not node.users:
                graph.erase_node(node)
        return GraphModule(held, graph).eval()

    def _role(self, position: int, value: Any) -> Role:
        node = self.placeholders[position]
        shape = self.shapes[position]
        is_dynamic = bool(sizes.symbols(shape))
        if torch.is_tensor(value) and is_dynamic:
            return Role.TENSOR
        if not node.users:
            return Role.UNUSED
        if _is_wrapped(node):
            return Role.NUMBER
        if isinstance(value, torch.nn.Parameter):
            return Role.PARAMETER
        if torch.is_tensor(value):
            is_held = node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type")
            return Role.BUFFER if is_held else Role.TENSOR
        if isinstance(value, torch.SymInt) and is_dynamic:
            return Role.SIZE if shape[0] in self._axes else Role.INTEGER
        return Role.NUMBER


def _is_wrapped(node: Node) -> bool:
    is_passed_as_tensor = getattr(node.meta.get("grapharg"), "pass_arg_as_tensor", False)
    return is_passed_as_tensor and all(user.target == "item" for user in node.users)


def _enter_autocast(*args: Any) -> Any:
    region = torch.autocast(*args)
    region.__enter__()
    return region


def _exit_autocast(region: Any) -> None:
    region.__exit__(None, None, None)


#: Export records Dynamo's own autocast calls without making them, so it would get the types wrong. It cannot
#: follow `x.data`, which differs from `x.detach()` only in its version counter.
_STAND_INS = {
    "_enter_autocast": _enter_autocast,
    "_exit_autocast": _exit_autocast,
    "_get_data_attr": torch.detach,
}


def _copy(
    node: Node, graph: torch.fx.Graph, copies: Mapping[Node, Any], owner: GraphModule, held: dict[str, Any]
) -> Node:
    """Adds `node` to `graph` as it would be on the CPU, and whatever it reads of `owner` to `held`."""

    def on_cpu(value: Any) -> Any:
        if isinstance(value, torch.device):
            return torch.device("cpu")
        if isinstance(value, str) and re.fullmatch(r"cuda(:\d+)?", value):
            return "cpu"
        return copies[value] if isinstance(value, Node) else value

    args, kwargs = torch.fx.node.map_aggregate((node.args, node.kwargs), on_cpu)
    if node.op == "call_method" and node.target == "cuda":
        return graph.call_method("cpu", args[:1])
    if node.op in ("get_attr", "call_module"):
        attribute = operator.attrgetter(node.target)(owner)
        held[node.target] = _on_cpu(attribute) if isinstance(attribute, GraphModule) else attribute
    target = _STAND_INS.get(getattr(node.target, "__name__", ""), node.target)
    if target in IN_PLACE and not isinstance(args[0], Node):
        # A number that is held as a constant cannot be assigned to.
        target = getattr(operator, IN_PLACE[target])
    copy = graph.create_node(node.op, target, args, kwargs, name=f"node_{len(copies)}")
    # Reports and `keep_fp32` go by these.
    if "stack_trace" in node.meta:
        copy.meta["stack_trace"] = node.meta["stack_trace"]
    modules = [(_path(source), kind) for source, kind in node.meta.get("nn_module_stack", {}).values()]
    copy.meta["nn_module_stack"] = {path: (path, kind) for path, kind in [("", torch.nn.Module), *modules]}
    return copy


def _on_cpu(module: GraphModule) -> GraphModule:
    """A copy of a branch or of a loop's body."""
    graph = torch.fx.Graph()
    held: dict[str, Any] = {}
    copies: dict[Node, Any] = {}
    for node in module.graph.nodes:
        copies[node] = _copy(node, graph, copies, module, held)
    return GraphModule(held, graph)


def _path(source: str) -> str:
    """`layers.0`, from one of Dynamo's spellings such as `L['self']._modules['layers']._modules['0']`."""
    words = [word for word in re.findall(r"\w+", source) if word not in ("getattr", "_modules")]
    return ".".join(words[2:] if words[:1] in (["L"], ["G"]) else words[1:])
