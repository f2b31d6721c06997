"""Which tensors of a graph share memory, and who writes to it."""

import operator
from dataclasses import dataclass, field

import torch
from torch.fx import GraphModule, Node
from torch.utils import _pytree as pytree

from . import graphs

#: These can return their first argument, though their schemas do not say so.
_UNDECLARED_VIEWS = {
    f"aten::{name}"
    for name in "dropout feature_dropout alpha_dropout feature_alpha_dropout type_as _unsafe_view".split()
}


@dataclass
class Memory:
    """A tensor that is written to, with its views."""

    #: The tensor and then its views, in order. The result of a write counts as a view.
    members: list[Node] = field(default_factory=list)
    #: The calls that write to one of them.
    writers: list[Node] = field(default_factory=list)


def written_memories(module: GraphModule) -> list[Memory]:
    memory_of: dict[Node, Memory] = {}
    for node in module.graph.nodes:
        bases = viewed(node)
        memory = memory_of[bases[0]] if bases else Memory()
        for other in [memory_of[each] for each in [*bases[1:], *written(node)]]:
            if other is not memory and (other.members[0] in bases or bases):
                memory.members += other.members
                memory.writers += other.writers
                memory_of.update(dict.fromkeys(other.members, memory))
        memory.members.append(node)
        memory_of[node] = memory
        for target in written(node):
            memory_of[target].writers.append(node)
    return list({id(memory): memory for memory in memory_of.values() if memory.writers}.values())


def viewed(node: Node) -> list[Node]:
    """The inputs that the node's result may share memory with."""
    if node.target is operator.getitem:
        return [node.args[0]] if viewed(node.args[0]) else []
    if not isinstance(node.target, torch._ops.OpOverload):
        return []
    if graphs.name_of(node) in _UNDECLARED_VIEWS:
        return list(node.all_input_nodes[:1])
    if any(result.alias_info for result in node.target._schema.returns):
        return _arguments(node, only_written=False)
    own = _storages(node)
    return [each for each in node.all_input_nodes if own & _storages(each)]


def written(node: Node) -> list[Node]:
    """The inputs that the node writes to."""
    name = graphs.name_of(node)
    if name == "higher_order::wrap_with_autocast":
        (body,) = graphs.subgraphs(node)
        members = {member for memory in written_memories(body) for member in memory.members}
        return [
            operand for inner, operand in zip(graphs.placeholders(body), node.args[5:]) if inner in members
        ]
    if not isinstance(node.target, torch._ops.OpOverload) or name == "aten::detach_":
        return []
    return _arguments(node, only_written=True)


def _arguments(node: Node, only_written: bool) -> list[Node]:
    parameters = node.target._schema.arguments
    given = {parameter.name: value for parameter, value in zip(parameters, node.args)} | dict(node.kwargs)
    values = [
        given.get(parameter.name)
        for parameter in parameters
        if parameter.alias_info and (parameter.alias_info.is_write or not only_written)
    ]
    return [leaf for leaf in pytree.tree_leaves(values) if isinstance(leaf, Node)]


def _storages(node: Node) -> set[int]:
    leaves = pytree.tree_leaves(node.meta.get("val"))
    dense = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor) and leaf.layout is torch.strided]
    return {tensor.untyped_storage()._cdata for tensor in dense}
