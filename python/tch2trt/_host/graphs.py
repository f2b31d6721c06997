"""TorchScript graphs: their descriptions, and keeping them on the CPU."""

import re
from typing import Any

import torch

from .classes import describe_value
from .schemas import describe_type
from .values import CPU

_SCRIPTED_PLACE = re.compile(r'  File "(.*)", line (\d+)')
_TRACED_PLACE = re.compile(r"(.*)\((\d+)\): ")


def describe_block(block: Any) -> Any:
    """`block` may be a whole graph."""
    return _ids(block.inputs()), [_describe_node(node) for node in block.nodes()], _ids(block.outputs())


def _ids(values: Any) -> list[int]:
    return [value.unique() for value in values]


def _describe_node(node: torch.Node) -> Any:
    kind = node.kind()
    return (
        kind,
        _ids(node.inputs()),
        _ids(node.outputs()),
        [describe_block(block) for block in node.blocks()],
        _attribute(node, kind),
        overload_of(node),
        None if kind == "prim::Constant" else _source(node),
    )


def _attribute(node: torch.Node, kind: str) -> Any:
    match kind:
        case "prim::Constant" if node.output().type().kind() == "FunctionType":
            return node.output().type().annotation_str
        case "prim::Constant":
            return describe_value(node.output().toIValue())
        case "prim::CreateObject":
            return node.output().type().qualified_name()
        case "prim::isinstance":
            return [describe_type(each) for each in node.tys("types")]
        case "prim::fork":
            return describe_block(node.g("Subgraph"))
    return node.s("name") if node.hasAttribute("name") else None


def overload_of(node: torch.Node) -> str | None:
    """`None` is for a node that resolves to no operator."""
    name = node.schema().partition("(")[0]
    return name.partition(".")[2] if name else None


def _source(node: torch.Node) -> tuple[str, int, str] | None:
    """PyTorch prints where the node came from, if it knows, and then its place in the saved code."""
    original, is_known, _ = node.sourceRange().rpartition('Serialized   File "')
    place = _SCRIPTED_PLACE.match(original) or _TRACED_PLACE.match(original)
    if not is_known or place is None:
        return None
    return place[1], int(place[2]), original if place.re is _TRACED_PLACE else ""


def keep_on_cpu(graph: torch.Graph) -> None:
    """Loading maps a model's tensors to the CPU; this does the same for the devices that its code names."""
    _keep_block_on_cpu(graph, graph)


def _keep_block_on_cpu(graph: torch.Graph, block: Any) -> None:
    for node in list(block.nodes()):
        for inner in node.blocks():
            _keep_block_on_cpu(graph, inner)
        kind = node.kind()
        if kind == "prim::fork":
            keep_on_cpu(node.g("Subgraph"))
        elif kind in ("aten::cuda", "aten::pin_memory"):
            node.output().replaceAllUsesWith(node.inputsAt(0))
            node.destroy()
        elif node.outputsSize() == 1 and node.output().type().kind() == "DeviceObjType":
            with graph.insert_point_guard(node):
                node.output().replaceAllUsesWith(graph.insertConstant(CPU))
