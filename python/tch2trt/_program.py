"""An `ExportedProgram` as the compiler reads one, with nothing written to disk."""

import contextlib
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch._export.serde import schema, serialize
from torch.fx.experimental.sym_node import SymNode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils import _pytree as pytree

from . import _guards, _snapshot, _trees
from ._errors import ModelError


@dataclass
class Program:
    """What `_native.compile` takes."""

    #: In the JSON of a `.pt2` file.
    graph: str
    weights: dict[str, torch.Tensor]
    samples: list[torch.Tensor]
    #: Calls the model with plain values, for verification.
    original: Callable[[list[Any]], Any] | None
    #: The module that `original` calls, if it may have state.
    module: torch.nn.Module | None = None

    def step(
        self, arguments: list[Any], state: list[tuple[str, torch.Tensor]]
    ) -> tuple[Any, list[torch.Tensor]]:
        """The result of `original` from `state`, and its next state. The module keeps its first values."""
        assert self.original is not None
        tables = [_table_of(self.module, path) for path, _ in state]
        first = [table[name] for table, name in tables]
        try:
            for (table, name), (_, value) in zip(tables, state):
                table[name] = value
            return self.original(arguments), [table[name] for table, name in tables]
        finally:
            for (table, name), value in zip(tables, first):
                table[name] = value


def _table_of(model: torch.nn.Module | None, path: str) -> tuple[dict[str, Any], str]:
    """The dict in which a model keeps the tensor at `path`, and its key there."""
    owner, _, name = path.rpartition(".")
    module = None if model is None else model.get_submodule(owner)
    for table in (module._buffers, module._parameters, vars(module)) if module is not None else ():
        if name in table:
            return table, name
    raise ModelError(f"the model changes the tensor `{path}` in place; register that as a buffer")


def arguments(program: torch.export.ExportedProgram) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The positional and the keyword arguments, with `None` for each leaf."""
    spec = program.call_spec.in_spec
    args, kwargs = _trees.fill(spec, iter([None] * spec.num_leaves))
    return args, kwargs


def argument_names(program: torch.export.ExportedProgram) -> list[str]:
    """The positional arguments' names, and then the keywords."""
    args, kwargs = arguments(program)
    recorded = getattr(program.module_call_graph[0].signature, "forward_arg_names", None)
    return [*(recorded or [f"arg{position}" for position in range(len(args))])[: len(args)], *kwargs]


def describe(
    program: torch.export.ExportedProgram, names: Sequence[str], snapshot: torch.nn.Module | None = None
) -> Program:
    """`snapshot` is the module that it was exported from, whose tensors need no further copy."""
    owned = [] if snapshot is None else [*snapshot.parameters(), *snapshot.buffers()]
    storages = {tensor.untyped_storage()._cdata for tensor in owned if type(tensor.data) is torch.Tensor}
    copies: dict[int, torch.Tensor] = {}
    weights = {}
    for name, tensor in {**program.state_dict, **program.constants}.items():
        if not isinstance(tensor, torch.Tensor):
            continue
        if type(tensor.data) is not torch.Tensor or tensor.layout is not torch.strided:
            raise ModelError(f"`{name}` is a {type(tensor.data).__name__}, and only dense tensors convert")
        if id(tensor) not in copies:
            is_owned = tensor.untyped_storage()._cdata in storages
            copies[id(tensor)] = tensor.detach() if is_owned else _snapshot.on_cpu(name, tensor)
        weights[name] = copies[id(tensor)]

    if snapshot is not None:
        original = _caller(snapshot, program.call_spec.in_spec)
        return Program(_graph(program, names), weights, [], original, snapshot)
    leaves = pytree.tree_leaves(program.example_inputs)
    samples = [_snapshot.on_cpu("a sample", leaf) for leaf in leaves if isinstance(leaf, torch.Tensor)]
    return Program(_graph(program, names), weights, samples, None)


def _caller(model: torch.nn.Module, in_spec: pytree.TreeSpec) -> Callable[[list[Any]], Any]:
    def call(arguments: list[Any]) -> Any:
        args, kwargs = _trees.rebuild(in_spec, arguments)
        return _trees.plain(model(*args, **kwargs))

    return call


def _graph(program: torch.export.ExportedProgram, names: Sequence[str]) -> str:
    """PyTorch's own serialiser would also pickle the weights, and refuses most classes of containers."""
    try:
        with constants_as_symbols(program.graph):
            serializer = serialize.GraphModuleSerializer(program.graph_signature, [])
            module = serializer.serialize(program.graph_module)
        ranges = serialize.serialize_range_constraints(program.range_constraints)
    except Exception as error:
        raise ModelError(f"PyTorch cannot serialise the exported program: {error}") from error
    signature = {
        "in_spec": _trees.exported(program.call_spec.in_spec),
        "out_spec": _trees.exported(program.call_spec.out_spec),
        "forward_arg_names": list(names),
    }
    major, minor = schema.SCHEMA_VERSION
    graph = {
        "schema_version": {"major": major, "minor": minor},
        "graph_module": serialize._dataclass_to_dict(module)
        | {"module_call_graph": [{"signature": signature}]},
        "range_constraints": serialize._dataclass_to_dict(ranges),
        "guards_code": _guards.recorded(program),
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
