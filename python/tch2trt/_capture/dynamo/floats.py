"""Float arguments that an engine takes as inputs, so that one engine serves all their values.

Arithmetic among numbers stays in Python, in double precision. Each of its results that meets a tensor enters
the engine as an f32 tensor of rank 0, if every operator that reads it can take a tensor in its place.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import Node

from . import sizes
from .sizes import example
from .stand_ins import StandIn, stand_in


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
            if node in results or not all(stand_in(reader, [node]) for reader in readers):
                positions -= sources
        varying = [node for node, sources in self._sources.items() if sources & positions]
        feed = Feed(
            sorted(positions), [node for node in varying if self._readers(node, results)], set(varying)
        )
        for node in varying:
            feed.dropped.update(user for user in node.users if _is_only_returned(user, results))
            for reader in self._readers(node, results):
                found = stand_in(reader, feed.inputs)
                if found is None:
                    return Feed()
                feed.stand_ins[reader] = found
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


def _is_only_returned(node: Node, results: Collection[Node]) -> bool:
    """Dynamo returns a float in a tensor, which is made outside the engine."""
    is_returned = all(user.op == "output" for user in node.users)
    return node.target is torch.scalar_tensor and is_returned and node not in results
