"""Cuts a graph into as few parts as it can, which run in TensorRT and in PyTorch by turns.

Each call goes into the earliest part of its kind that follows all that it depends on, so calls that do
not depend on
each other share a part. Constants and arithmetic on sizes belong to no part: each part that needs one
repeats it.
"""

import operator
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch.fx import GraphModule, Node

from . import aliases, graphs, sizes

_TENSORRT_TYPES = {
    *(torch.float32, torch.float16, torch.bfloat16),
    *(torch.int64, torch.int32, torch.int8, torch.uint8, torch.bool),
}
_SIZE_QUERIES = {"aten::sym_size", "aten::sym_numel"}
#: A part that has only these and views computes nothing.
_IDLE = {"getitem", "aten::clone", "aten::scalar_tensor", "aten::_assert_scalar", "aten::_assert_async"}
#: How many times calls are put off so that a tensor is made, viewed and written to in one part.
_MOST_DELAYS = 8


@dataclass
class Cut:
    """One part, as nodes of the whole graph."""

    in_pytorch: bool
    #: The weights, and what comes from the arguments and from earlier parts.
    inputs: list[Node]
    calls: list[Node]
    outputs: list[Node]


def cut(module: GraphModule, faults: set[Node], ranges: sizes.Ranges) -> list[Cut]:
    """`faults` run in PyTorch, and so does whatever cannot be parted from them."""
    return _Partition(module, faults, ranges).cuts()


def is_on_sizes(node: Node) -> bool:
    """Whether it asks for a size, or is Python's arithmetic."""
    if node.op != "call_function" or node.target is operator.getitem:
        return False
    return graphs.name_of(node) in _SIZE_QUERIES or not isinstance(node.target, torch._ops.OperatorBase)


def has_effects(node: Node) -> bool:
    """Whether it must run even if nothing uses its result."""
    is_operator = isinstance(node.target, torch._ops.OpOverload)
    return is_random(node) or bool(aliases.written(node)) or (is_operator and not node.target._schema.returns)


def is_random(node: Node) -> bool:
    return any(
        torch.Tag.nondeterministic_seeded in getattr(each.target, "tags", ()) for each in graphs.within(node)
    )


class _Partition:
    def __init__(self, module: GraphModule, faults: set[Node], ranges: sizes.Ranges) -> None:
        self._ranges = ranges
        self._position = {node: at for at, node in enumerate(module.graph.nodes)}
        self._output = graphs.output_of(module)
        self._memories = aliases.written_memories(module)
        self._in_pytorch: set[Node] = set()

        #: The nodes that belong to no part.
        self._repeated: set[Node] = set()
        #: For each node, the arguments and the calls whose values it needs, by way of those.
        self._needs: dict[Node, set[Node]] = {}
        anchored = faults | {member for memory in self._memories for member in memory.members}
        for node in module.graph.nodes:
            inputs = node.all_input_nodes
            self._needs[node] = set().union(*(self._needs[x] if x in self._repeated else {x} for x in inputs))
            is_constant = (
                graphs.WEIGHT in node.meta if node.op == "placeholder" else self._repeated >= {*inputs}
            )
            is_used_within = node.users and self._output not in node.users
            if (is_constant or is_on_sizes(node)) and is_used_within and node not in anchored:
                self._repeated.add(node)
        self._calls = [n for n in module.graph.nodes if n.op == "call_function" and n not in self._repeated]
        self._consumers: dict[Node, set[Node]] = defaultdict(set)
        for node in [*self._calls, self._output]:
            for needed in self._needs[node]:
                self._consumers[needed].add(node)
        self._leave_to_pytorch(faults)
        self._after = self._order([node for node in self._calls if node in faults and is_random(node)])
        #: The calls that make and change a tensor, where no copy of it may stand in for it meanwhile.
        self._groups = [group for group in map(self._group, self._memories) if group]

    def cuts(self) -> list[Cut]:
        while True:
            # With equally many parts, starting in TensorRT does the work that is ready while the GPU is free.
            levels = min(self._levels(0), self._levels(1), key=lambda levels: len({*levels.values()}))
            misplaced = (
                self._views_for_pytorch()
                or self._split_group(levels)
                or self._stranded(levels)
                or self._idle(levels)
            )
            if not misplaced:
                return [self._cut(calls) for calls in self._by_level(levels)]
            self._leave_to_pytorch(misplaced)

    def _leave_to_pytorch(self, nodes: Iterable[Node]) -> None:
        """A call with several results goes together with the nodes that take them apart."""
        for node in nodes:
            if node not in self._in_pytorch:
                self._in_pytorch.add(node)
                self._leave_to_pytorch(user for user in node.users if user.target is operator.getitem)
                self._leave_to_pytorch(node.args[:1] if node.target is operator.getitem else [])

    def _order(self, random_calls: list[Node]) -> dict[Node, set[Node]]:
        """What each call must follow. Uses of one memory keep their order, as random numbers do."""
        after = {node: set(self._needs[node]) for node in self._calls}
        for earlier, later in zip(random_calls, random_calls[1:]):
            after[later].add(earlier)
        for memory in self._memories:
            users = {user for member in memory.members for user in self._consumers[member]} - {self._output}
            last_write: list[Node] = []
            reads: list[Node] = []
            for user in sorted(users, key=self._position.__getitem__):
                after[user].update(last_write)
                if user in memory.writers:
                    after[user].update(reads)
                    last_write = [user]
                    reads = []
                else:
                    reads.append(user)
        return after

    def _group(self, memory: aliases.Memory) -> list[Node]:
        """It is empty if each write replaces the tensor for good, as `relu_` does: any cut is right."""
        last = max(self._position[writer] for writer in memory.writers)
        members = {member for member in [*memory.members, *memory.writers] if self._position[member] <= last}
        group = sorted(members, key=self._position.__getitem__)
        is_chain = all(
            aliases.written(later) == [earlier]
            and later in memory.members
            and all(self._position[user] <= self._position[later] for user in self._consumers[earlier])
            for earlier, later in zip(group, group[1:])
        )
        return [] if is_chain else [node for node in group if node.op == "call_function"]

    def _levels(self, first_in_pytorch: int) -> dict[Node, int]:
        """The number of each call's part. `first_in_pytorch` gives the parity of PyTorch's."""
        earliest: dict[Node, int] = {}
        for _ in range(_MOST_DELAYS):
            levels: dict[Node, int] = {}
            for node in self._calls:
                level = max([earliest.get(node, 0), *(levels.get(each, 0) for each in self._after[node])])
                levels[node] = level + (level + first_in_pytorch + (node in self._in_pytorch)) % 2
            split = [
                group
                for group in self._groups
                if self._in_pytorch.isdisjoint(group) and len({levels[node] for node in group}) > 1
            ]
            if not split:
                break
            for group in split:
                earliest |= dict.fromkeys(group, max(levels[node] for node in group))
        return levels

    def _views_for_pytorch(self) -> list[Node]:
        """A view is free in PyTorch and a copy in TensorRT, and `as_strided` reads beyond its input."""
        return [
            node
            for node in self._calls
            if node not in self._in_pytorch and aliases.viewed(node) and not aliases.written(node)
            if node.target is not operator.getitem or len(node.args[0].users) == 1
            if self._consumers[node] <= self._in_pytorch
        ]

    def _split_group(self, levels: dict[Node, int]) -> list[Node]:
        """Only PyTorch's views stay views from one part to the next."""
        for group in self._groups:
            views = [node for node in group if aliases.viewed(node) or aliases.written(node)]
            if len({levels[node] for node in group}) > 1 and not self._in_pytorch.issuperset(views):
                return views
        return []

    def _stranded(self, levels: dict[Node, int]) -> list[Node]:
        """The calls that would have TensorRT take or give what it cannot."""

        def is_stranded(node: Node) -> bool:
            inputs = [each for each in self._needs[node] if levels.get(each) != levels[node]]
            leaves = any(levels.get(user) != levels[node] for user in self._consumers[node])
            return not all(map(self._can_enter, inputs)) or (leaves and not _is_tensorrts(node))

        return [node for node in self._calls if node not in self._in_pytorch and is_stranded(node)]

    def _can_enter(self, node: Node) -> bool:
        return _is_tensorrts(node) and all(self._ranges.of(size) for size in sizes.formulas(node))

    def _idle(self, levels: dict[Node, int]) -> list[Node]:
        """The calls of a TensorRT part that computes nothing, or nothing from an input."""
        for calls in self._by_level(levels):
            is_view = (aliases.viewed(node) and not aliases.written(node) for node in calls)
            computes = any(
                not view and graphs.name_of(node) not in _IDLE for node, view in zip(calls, is_view)
            )
            has_inputs = any(self._needs[node].difference(calls) for node in calls)
            has_outputs = any(self._consumers[node].difference(calls) for node in calls)
            if calls[0] not in self._in_pytorch and not (computes and has_inputs and has_outputs):
                return calls
        return []

    def _by_level(self, levels: dict[Node, int]) -> list[list[Node]]:
        return [
            [node for node in self._calls if levels[node] == level] for level in sorted({*levels.values()})
        ]

    def _cut(self, calls: list[Node]) -> Cut:
        own = set(calls)
        inputs = set()
        pending = list(calls)
        while pending:
            for node in pending.pop().all_input_nodes:
                if node not in own and node in self._repeated and node.op != "placeholder":
                    own.add(node)
                    pending.append(node)
                elif node not in own:
                    inputs.add(node)
        outputs = [node for node in calls if self._consumers[node] - own]
        in_order = self._position.__getitem__
        return Cut(
            calls[0] in self._in_pytorch, sorted(inputs, key=in_order), sorted(own, key=in_order), outputs
        )


def _is_tensorrts(node: Node) -> bool:
    """Whether its value is a tensor of a kind that an engine can take and give."""
    value = node.meta.get("val")
    return (
        isinstance(value, torch.Tensor) and value.layout is torch.strided and value.dtype in _TENSORRT_TYPES
    )
