"""The runs of a model as one graph, and that graph as a program with branches and loops.

A fork is a question, asked at one snapshot. Each answer that a run has given leads through a block to the
next fork. The block's parameters are the number in question, and then the snapshot's slots.
"""

import graphlib
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

from ..._base.errors import LimitError
from .merging import merged, pruned
from .steps import Answer, Assume, Block, Question, Repeat, Step, Value, While, arithmetic

#: The keys of the forks before the model's call and after it.
START: Hashable = "start"
END: Hashable = "end"
_MOST_STEPS = 1_000_000
_DEEPEST = 64


class Tangled(BaseException):
    """The runs do not fit together as they were recorded. It is no error that the model could handle."""

    def __init__(self, question: Question | None = None) -> None:
        #: The question that two runs answered differently, though it is no fork.
        self.question = question


@dataclass
class Edge:
    block: Block
    target: Hashable


@dataclass
class Fork:
    question: Question
    #: The positions of the index and the length among the parameters, if it is the test of a `for` loop.
    counter: tuple[int, int] | None = None
    edges: dict[Answer, Edge] = field(default_factory=dict)


@dataclass
class Leg:
    """The part of one run from a fork to the next."""

    key: Hashable
    fork: Fork
    answer: Answer
    edge: Edge


class Paths:
    def __init__(self) -> None:
        self.forks: dict[Hashable, Fork] = {}
        self.has_cycle = False

    def add(self, legs: list[Leg]) -> None:
        """Where a run takes a known edge, it must do what the earlier one did."""
        self.has_cycle |= len({leg.key for leg in legs}) < len(legs)
        for leg in legs:
            known = self.forks.setdefault(leg.key, leg.fork).edges.setdefault(leg.answer, leg.edge)
            if known is leg.edge:
                continue
            if known.target != leg.edge.target or known.block.form() != leg.edge.block.form():
                pairs = zip(known.block.steps, leg.edge.block.steps)
                step = next((old for old, new in pairs if old.form() != new.form()), None)
                raise Tangled(step.question if isinstance(step, Assume) else None)

    def edges(self) -> list[Edge]:
        return [edge for fork in self.forks.values() for edge in fork.edges.values()]

    def program(self) -> Block:
        """An answer that no run has given is ruled out by an `Assume`."""
        (first,) = self.forks[START].edges.values()
        inputs = first.block.parameters
        return pruned(Block(inputs, *_Writer(self.forks).along(first, inputs, END, {})))


class _Writer:
    def __init__(self, forks: Mapping[Hashable, Fork]) -> None:
        self._forks = forks
        #: For each fork that heads a loop, the answer that stays in the loop.
        self._staying: dict[Hashable, Answer] = {}
        self._steps = 0
        self._joins = self._find_joins(self._find_loops())

    def along(
        self, edge: Edge, values: list[Value], stop: Hashable, route: dict[Hashable, Answer]
    ) -> tuple[list[Step], list[Value]]:
        """The steps from an edge that gets `values` as far as the fork `stop`, and what that gets."""
        block = self._applied(edge, values)
        steps = block.steps
        key = edge.target
        while key != stop:
            write = self._loop if key in self._staying else self._branch
            block, key = write(key, block.results, route)
            steps += block.steps
        return steps, block.results

    def _applied(self, edge: Edge, values: list[Value]) -> Block:
        self._steps += len(edge.block.steps) + 1
        if self._steps > _MOST_STEPS:
            raise LimitError(f"the model's branches take more than the limit of {_MOST_STEPS} operators")
        return edge.block.applied_to(values)

    def _branch(
        self, key: Hashable, values: list[Value], route: dict[Hashable, Answer]
    ) -> tuple[Block, Hashable]:
        fork = self._forks[key]
        line = fork.question.line
        join = self._joins[key]
        if len(route) > _DEEPEST:
            raise LimitError(f"at {line}, the model's branches nest deeper than the limit of {_DEEPEST}")
        sides = {
            answer: Block([], *self.along(edge, values, join, route | {key: answer}))
            for answer, edge in fork.edges.items()
        }
        if values[0].kind is bool and len(sides) == 2:
            return merged(values[0], sides[True], sides[False], line), join
        answer, block = sides.popitem()
        block.steps.insert(0, Assume([values[0]], [], fork.question, answer, key, route))
        for answer, side in sides.items():
            test = arithmetic("eq", [values[0], answer], bool, line)
            block = merged(test.results[0], side, block, line)
            block.steps.insert(0, test)
        return block, join

    def _loop(
        self, key: Hashable, values: list[Value], route: dict[Hashable, Answer]
    ) -> tuple[Block, Hashable]:
        fork = self._forks[key]
        staying = self._staying[key]
        states = [Value(value.kind) for value in values]
        body = Block(states, *self.along(fork.edges[staying], states, key, route | {key: staying}))
        # What every trip hands on unchanged is no state, so that sizes stay known.
        changing = [at for at, state in enumerate(states) if at and body.results[at] is not state]
        inner = list(values)
        results = list(values)
        for at in changing:
            inner[at] = Value(values[at].kind)
            results[at] = Value(values[at].kind)
        write = _counted if fork.counter else _conditioned
        steps = write(fork, staying, body, changing, values, inner, results)
        leaving = fork.edges[not staying]
        rest = self._applied(leaving, results)
        return Block([], steps + rest.steps, rest.results), leaving.target

    def _find_loops(self) -> set[tuple[Hashable, Hashable]]:
        """The edges that lead back to the head of a loop. Each loop must have its one exit at its head."""
        back = set()
        finished = set()
        trail = {START: iter(self._targets(START))}
        while trail:
            key = next(reversed(trail))
            target = next(trail[key], None)
            if target is None:
                finished.add(trail.popitem()[0])
            elif target in trail:
                back.add((key, target))
            elif target not in finished:
                trail[target] = iter(self._targets(target))
        for head in {target for _, target in back}:
            body = {head, *(key for key, target in back if target == head)}
            while more := {key for key in self._forks if (body - {head}) & {*self._targets(key)}} - body:
                body |= more
            edges = self._forks[head].edges
            staying = [answer for answer, edge in edges.items() if edge.target in body]
            has_break = any(not body.issuperset(self._targets(key)) for key in body - {head})
            if has_break or len(staying) != 1 or [*map(type, edges)] != [bool, bool]:
                raise Tangled
            self._staying[head] = staying[0]
        return back

    def _find_joins(self, back: set[tuple[Hashable, Hashable]]) -> dict[Hashable, Hashable]:
        """Each fork's immediate post-dominator. Within a loop, every path ends at the loop's head."""
        onward = {
            key: [
                (END, edge.target) if (key, edge.target) in back else edge.target
                for answer, edge in fork.edges.items()
                if key not in self._staying or answer != self._staying[key]
            ]
            for key, fork in self._forks.items()
        }
        order = {key: at for at, key in enumerate(graphlib.TopologicalSorter(onward).static_order())}
        joins: dict[Hashable, Hashable] = {}
        for key in (key for key in order if key in onward):
            ahead = set(onward[key])
            while len(ahead) > 1:
                nearest = max(ahead & joins.keys(), key=order.__getitem__, default=None)
                if nearest is None:
                    raise Tangled
                ahead = ahead - {nearest} | {joins[nearest]}
            joins[key] = ahead.pop()
        heads: dict[Hashable, Hashable] = {(END, head): head for head in self._staying}
        return {key: heads.get(join, join) for key, join in joins.items()}

    def _targets(self, key: Hashable) -> list[Hashable]:
        return [] if key == END else [edge.target for edge in self._forks[key].edges.values()]


def _counted(
    fork: Fork,
    staying: Answer,
    body: Block,
    changing: list[int],
    values: list[Value],
    inner: list[Value],
    results: list[Value],
) -> list[Step]:
    """A `for` loop. It may have had some trips already, which differed from the rest."""
    line = fork.question.line
    index, length = fork.counter or (0, 0)
    changing = [at for at in changing if at != index]
    trips = arithmetic("sub", [values[length], values[index]], int, line)
    last = arithmetic("sub", [values[length], 1], int, line)
    trip = Value(int)
    shifted = arithmetic("add", [trip, values[index]], int, line)
    # TensorRT makes at least one trip, so with none to make it repeats the last index.
    clamped = arithmetic("sym_min", [shifted.results[0], last.results[0]], int, line)
    inner[index] = clamped.results[0]
    results[index] = values[length]
    own = body.applied_to(inner)
    block = Block([trip, *_at(inner, changing)], [shifted, clamped, *own.steps], _at(own.results, changing))
    operands = [trips.results[0], *_at(values, changing)]
    return [trips, last, Repeat(operands, _at(results, changing), [pruned(block)], line)]


def _conditioned(
    fork: Fork,
    staying: Answer,
    body: Block,
    changing: list[int],
    values: list[Value],
    inner: list[Value],
    results: list[Value],
) -> list[Step]:
    """A `while` loop."""
    line = fork.question.line
    own = body.applied_to(inner)
    first, again = (arithmetic("eq", [each[0], staying], bool, line) for each in (values, own.results))
    block = Block(
        [Value(int), *_at(inner, changing)],
        [*own.steps, again],
        [*again.results, *_at(own.results, changing)],
    )
    operands = [*first.results, *_at(values, changing)]
    return [first, While(operands, _at(results, changing), [pruned(block)], line)]


def _at(values: list[Value], positions: list[int]) -> list[Value]:
    return [values[at] for at in positions]
