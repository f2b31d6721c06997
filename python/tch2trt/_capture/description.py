"""An `ExportedProgram` as the compiler reads one, with nothing written to disk."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch._export.serde import schema, serialize
from torch.fx.experimental.sym_node import SymNode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils import _pytree as pytree

from .._base.errors import ModelError
from .._base.logs import held_logs
from .._host import trees
from .._host.calls import Rules
from .._host.program import Program
from . import guards, patches
from .loan import require_values
from .original import Original


@dataclass
class Exported:
    """A model that `torch.export` has captured."""

    program: torch.export.ExportedProgram
    names: list[str]
    #: The module that it came from, if it came from one.
    original: Original | None = None
    rules: Rules | None = None

    def source(self) -> Program:
        return describe(self.program, self.names, self.original, self.rules)


def arguments(program: torch.export.ExportedProgram) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The positional and the keyword arguments, with `None` for each leaf."""
    spec = program.call_spec.in_spec
    args, kwargs = trees.fill(spec, iter([None] * spec.num_leaves))
    return args, kwargs


def argument_names(program: torch.export.ExportedProgram) -> list[str]:
    """The positional arguments' names, and then the keywords."""
    args, kwargs = arguments(program)
    recorded = getattr(program.module_call_graph[0].signature, "forward_arg_names", None)
    return [*(recorded or [f"arg{position}" for position in range(len(args))])[: len(args)], *kwargs]


def describe(
    program: torch.export.ExportedProgram,
    names: Sequence[str],
    original: Original | None = None,
    rules: Rules | None = None,
) -> Program:
    """The parameters of a program that has an `original` are borrowed, and all other tensors are copied."""
    copies: dict[int, torch.Tensor] = {}
    weights = {}
    for name, tensor in {**program.state_dict, **program.constants}.items():
        if not isinstance(tensor, torch.Tensor):
            continue
        if type(tensor.data) is not torch.Tensor or tensor.layout is not torch.strided:
            raise ModelError(f"`{name}` is a {type(tensor.data).__name__}, and only dense tensors convert")
        if id(tensor) not in copies:
            is_borrowed = original is not None and isinstance(tensor, torch.nn.Parameter) and tensor.is_cpu
            copies[id(tensor)] = tensor.detach() if is_borrowed else _copy_on_cpu(name, tensor)
        weights[name] = copies[id(tensor)]
    leaves = [] if original else pytree.tree_leaves(program.example_inputs)
    samples = [_copy_on_cpu("a sample", leaf) for leaf in leaves if isinstance(leaf, torch.Tensor)]
    return Program(_graph(program, names), weights, samples, original, rules)


def _copy_on_cpu(name: str, tensor: torch.Tensor) -> torch.Tensor:
    require_values(name, tensor)
    return tensor.detach().to("cpu", copy=True)


def _graph(program: torch.export.ExportedProgram, names: Sequence[str]) -> str:
    """PyTorch's own serialiser would also pickle the weights, and refuses most classes of containers."""
    try:
        with constants_as_symbols(program.graph), held_logs(serialize.log), patches.no_listings():
            serializer = serialize.GraphModuleSerializer(program.graph_signature, [])
            module = serializer.serialize(program.graph_module)
        ranges = serialize.serialize_range_constraints(program.range_constraints)
    except Exception as error:
        raise ModelError(f"PyTorch cannot serialise the exported program: {error}") from error
    signature = {
        "in_spec": trees.exported(program.call_spec.in_spec),
        "out_spec": trees.exported(program.call_spec.out_spec),
        "forward_arg_names": list(names),
    }
    major, minor = schema.SCHEMA_VERSION
    graph = {
        "schema_version": {"major": major, "minor": minor},
        "graph_module": serialize._dataclass_to_dict(module)
        | {"module_call_graph": [{"signature": signature}]},
        "range_constraints": serialize._dataclass_to_dict(ranges),
        "guards_code": guards.recorded(program),
    }
    return json.dumps(graph, cls=serialize.EnumEncoder)


@contextlib.contextmanager
def constants_as_symbols(graph: torch.fx.Graph) -> Iterator[None]:
    """PyTorch 2.6 cannot serialise arithmetic on sizes whose result has turned out to be a constant."""
    calls = [node for node in graph.nodes if node.op == "call_function" and torch.__version__ < (2, 7)]
    constants = {node: node.meta["val"] for node in calls if isinstance(node.meta.get("val"), int)}
    for node, value in constants.items():
        kind = torch.SymBool if isinstance(value, bool) else torch.SymInt
        node.meta["val"] = kind(SymNode(sympy.sympify(value), ShapeEnv(), type(value), value))
    try:
        yield
    finally:
        for node, value in constants.items():
            node.meta["val"] = value
