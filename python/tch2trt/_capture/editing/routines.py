"""A graph as a part that runs in PyTorch."""

from typing import Any

import torch
from torch.fx import GraphModule, Node

from ..._base.errors import ModelError
from ..._host.routine import PyTorchPart, function_named
from . import graphs

_CONSTANTS = torch.dtype | torch.layout | torch.memory_format


def part_of(module: GraphModule) -> PyTorchPart:
    inputs = graphs.placeholders(module)
    weights = {node.name: node.meta[graphs.WEIGHT] for node in inputs if graphs.WEIGHT in node.meta}
    return PyTorchPart(_describe(module), weights)


def _describe(module: GraphModule) -> dict[str, Any]:
    calls = [node for node in module.graph.nodes if node.op == "call_function"]
    last_user = {each: node for node in module.graph.nodes for each in node.all_input_nodes}
    return {
        "inputs": [node.name for node in graphs.placeholders(module)],
        "calls": [
            {
                "name": node.name,
                "target": _target_name(node),
                "module": graphs.module_path(node),
                "args": _encode(node.args),
                "kwargs": {name: _encode(value) for name, value in node.kwargs.items()},
                "frees": [
                    x.name for x in node.all_input_nodes if last_user[x] is node and x.op != "get_attr"
                ],
            }
            for node in calls
        ],
        "result": _encode(graphs.output_of(module).args[0]),
    }


def _target_name(node: Node) -> str:
    if isinstance(node.target, torch._ops.OpOverload):
        return f"{graphs.name_of(node)}.{node.target._overloadname}"
    name = graphs.name_of(node)
    function_named(name)
    return name


def _encode(value: Any) -> Any:
    if isinstance(value, Node):
        if value.op == "get_attr":
            return {"routine": _describe(getattr(value.graph.owning_module, value.target))}
        return {"value": value.name}
    if isinstance(value, list | tuple):
        return [_encode(item) for item in value]
    if isinstance(value, _CONSTANTS):
        return {"torch": str(value).removeprefix("torch.")}
    if isinstance(value, torch.device):
        return {"device": None}
    if isinstance(value, complex):
        return {"complex": [value.real, value.imag]}
    if isinstance(value, int | float | str | None):
        return value
    raise ModelError(
        f"a part that runs in PyTorch cannot hold an argument of the type {type(value).__name__}"
    )
