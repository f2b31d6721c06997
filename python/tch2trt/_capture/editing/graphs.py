"""An exported program as one graph of our own, which can be edited, cut, and handed to the compiler."""

import dataclasses
import json
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._export.serde import serialize
from torch.export.graph_signature import OutputKind
from torch.fx import Graph, GraphModule, Node
from torch.utils import _pytree as pytree

from ... import _native
from ..._base.errors import Operator, UnsupportedError
from ..._base.logs import held_logs
from ..._host import trees
from ..._host.calls import Rules
from ..._host.program import Program, Reference, Samples
from ..._options import Settings
from .. import description
from ..description import Exported

#: The key in the `meta` of a placeholder that stands for a weight, under which its tensor is.
WEIGHT = "tch2trt_weight"

#: These restate what the graph's types say, down to the device.
_REDUNDANT = {
    "aten::_assert_tensor_metadata",
    "aten::sym_constrain_range",
    "aten::sym_constrain_range_for_size",
}


@dataclass
class _Stateless:
    """A function of plain values, as the reference of a program."""

    function: Callable[[list[Any]], Any]
    numbers: Sequence[str] = ()
    doubts: Sequence[Any] = ()
    owns_weights: bool = False
    is_live: bool = False

    def step(self, arguments: list[Any], before: Sequence[tuple[str, Any]]) -> tuple[Any, list[Any]]:
        return self.function(arguments), []


@dataclass
class Model:
    """A graph from the weights and the leaves of the arguments to the leaves of the result."""

    module: GraphModule
    #: The JSON of a `.pt2` file, apart from the graph and what each of its inputs and outputs is.
    header: dict[str, Any]
    samples: list[torch.Tensor]
    #: What it must compute, from plain values.
    original: Reference | None
    rules: Rules | None = None

    @staticmethod
    def of(exported: Exported) -> "Model":
        program = exported.program
        described = description.describe(program, exported.names)
        signature = program.graph_signature
        weights = [described.weights.get(spec.target) for spec in signature.input_specs]
        results = [
            at for at, spec in enumerate(signature.output_specs) if spec.kind is OutputKind.USER_OUTPUT
        ]

        module = copy(program.graph_module)
        for node, weight in zip(placeholders(module), weights):
            if weight is not None:
                node.meta[WEIGHT] = weight
        output = output_of(module)
        by_name = {node.name: node for node in placeholders(module)}
        for spec, value in zip(signature.output_specs, output.args[0]):
            if spec.kind is OutputKind.USER_INPUT_MUTATION:
                with module.graph.inserting_before(output):
                    write = module.graph.call_function(
                        torch.ops.aten.copy_.default, (by_name[spec.target], value)
                    )
                write.meta = value.meta | {"val": by_name[spec.target].meta["val"]}
        output.args = (tuple(output.args[0][at] for at in results),)
        unedited = copy(module)
        _inline_gradient_modes(module)

        def as_given(arguments: list[Any]) -> Any:
            leaves = iter(pytree.tree_leaves(arguments))
            inputs = [next(leaves) if weight is None else weight for weight in weights]
            outputs = _OnCpu(unedited).run(*inputs, enable_io_processing=False)
            return trees.fill(program.call_spec.out_spec, iter(outputs))

        header = json.loads(described.graph)
        header["graph_module"] = {"module_call_graph": header["graph_module"]["module_call_graph"]}
        if exported.original is None:
            return Model(module, header, described.samples, _Stateless(as_given))
        return Model(module, header, [], exported.original, exported.rules)

    @property
    def signature(self) -> dict[str, Any]:
        """The structures of the arguments and the result, and the arguments' names."""
        signature: dict[str, Any] = self.header["graph_module"]["module_call_graph"][0]["signature"]
        return signature

    def with_signature(self, module: GraphModule, **changes: Any) -> "Model":
        calls = {"module_call_graph": [{"signature": self.signature | changes}]}
        return dataclasses.replace(self, module=module, header=self.header | {"graph_module": calls})

    def source(self, edit: Callable[[dict[str, Any]], None] | None = None) -> Program:
        """`edit` may change the JSON of the graph."""
        serializer = serialize.GraphModuleSerializer(None, [])
        metadata = serializer.serialize_metadata
        # The compiler's report gives a node by its position among `all_nodes`.
        numbers = {node: number for number, node in enumerate(all_nodes(self.module))}
        serializer.serialize_metadata = lambda node: metadata(node) | {"number": numbers.get(node)}
        with description.constants_as_symbols(self.module.graph):
            serialized = serializer.serialize_graph(self.module)
        graph = serialize._dataclass_to_dict(serialized)
        if edit is not None:
            edit(graph)
        inputs = placeholders(self.module)
        weights = {node.name: node.meta[WEIGHT] for node in inputs if WEIGHT in node.meta}
        signature = {
            "input_specs": [
                {"tensor_constant": {"tensor_constant_name": node.name}}
                if node.name in weights
                else {"user_input": {}}
                for node in inputs
            ],
            "output_specs": [{"user_output": {}}] * len(graph["outputs"]),
        }
        module = self.header["graph_module"] | {"graph": graph, "signature": signature}
        text = json.dumps(self.header | {"graph_module": module}, cls=serialize.EnumEncoder)
        return Program(text, weights, self.samples, self.original, self.rules)


@dataclass
class Refusal:
    """What is in the way of a graph."""

    #: The calls at fault, some of which may be within the graphs of branches and loops.
    faults: dict[Node, Operator]
    #: What is no single call's fault, such as the type of a result.
    others: list[Operator]


def refusal_of(module: GraphModule, source: Program, samples: Samples, settings: Settings) -> Refusal | None:
    """Tries the source of a graph with no verification and no logs."""
    try:
        with held_logs():
            _native.compile(source, samples, settings.exact().native)
    except UnsupportedError as error:
        nodes = list(all_nodes(module))
        refusal = Refusal({}, [])
        for call in error._calls:
            if call._node is None:
                refusal.others.append(call)
            else:
                refusal.faults.setdefault(nodes[call._node], call)
        return refusal
    return None


def name_of(node: Node) -> str:
    """Such as `aten::relu`."""
    if isinstance(node.target, torch._ops.OpOverload):
        return str(node.target._schema.name)
    is_region = isinstance(node.target, torch._ops.HigherOrderOperator)
    return f"higher_order::{node.target.name()}" if is_region else getattr(node.target, "__name__", node.name)


def module_path(node: Node) -> str:
    paths = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values()]
    return paths[-1] if paths and not paths[-1].startswith("_empty_nn_module") else ""


def placeholders(module: GraphModule) -> list[Node]:
    return [node for node in module.graph.nodes if node.op == "placeholder"]


def output_of(module: GraphModule) -> Node:
    return next(node for node in reversed(module.graph.nodes) if node.op == "output")


def subgraphs(node: Node) -> list[GraphModule]:
    """Those that a branch, a loop or a region runs."""
    module = node.graph.owning_module
    return [getattr(module, each.target) for each in node.all_input_nodes if each.op == "get_attr"]


def within(node: Node) -> Iterator[Node]:
    """A node, and the nodes of its graphs."""
    yield node
    for inner in subgraphs(node):
        yield from all_nodes(inner)


def all_nodes(module: GraphModule) -> Iterator[Node]:
    return (inner for node in list(module.graph.nodes) for inner in within(node))


def copy(module: GraphModule) -> GraphModule:
    calls = [node for node in module.graph.nodes if node.op not in ("placeholder", "output")]
    return extract(placeholders(module), calls, output_of(module).args[0])[0]


def extract(
    inputs: Sequence[Node], calls: Sequence[Node], result: Any
) -> tuple[GraphModule, dict[Node, Node]]:
    """A graph of copies of some of another's nodes, and the copy of each."""
    graph = Graph()
    copies = {}
    attributes = {}
    for node in inputs:
        copies[node] = graph.placeholder(node.name)
        # Guards know an input by its name, even if that is one of Python's own.
        copies[node].name = node.name
        copies[node].meta = dict(node.meta)
    for node in calls:
        if name_of(node) not in _REDUNDANT:
            copies[node] = graph.node_copy(node, copies.__getitem__)
        if node.op == "get_attr":
            attributes[node.target] = copy(getattr(node.graph.owning_module, node.target))
    graph.output(torch.fx.map_arg(result, copies.__getitem__))
    return GraphModule(attributes, graph), copies


def replace(node: Node, result: Any) -> None:
    """Puts a node, or a sequence of them, in the place of `node`."""
    for user in list(node.users):
        if isinstance(result, Node):
            user.replace_input_with(node, result)
        elif user.target is operator.getitem:
            replace(user, result[user.args[1]])
        else:
            user.args = torch.fx.map_arg(user.args, lambda each: result if each is node else each)
    node.graph.erase_node(node)


def _inline_gradient_modes(module: GraphModule) -> None:
    """A `torch.no_grad()` region may be the whole model, and could not be cut."""
    graph = module.graph
    for node in graph.nodes:
        if name_of(node) != "higher_order::wrap_with_set_grad_enabled":
            continue
        _, attribute, *operands = node.args
        body = getattr(module, attribute.target)
        _inline_gradient_modes(body)
        copies = dict(zip(placeholders(body), operands))
        with graph.inserting_before(node):
            result = graph.graph_copy(body.graph, copies)
        for inner, own in copies.items():
            if inner.op == "get_attr":
                own.target = f"{attribute.target}_{inner.target}"
                module.add_module(own.target, getattr(body, inner.target))
        replace(node, result)
        graph.erase_node(attribute)


class _OnCpu(torch.fx.Interpreter):  # type: ignore[misc]
    """Runs a program on the CPU, wherever it was exported."""

    def __init__(self, module: GraphModule) -> None:
        super().__init__(module)
        self.extra_traceback = False

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        cpu = torch.device("cpu")
        args, kwargs = pytree.tree_map_only(torch.device, lambda _: cpu, (args, kwargs))
        if target is torch.ops.higher_order.cond:
            return args[1 if args[0] else 2](*args[3])
        return target(*args, **kwargs)
