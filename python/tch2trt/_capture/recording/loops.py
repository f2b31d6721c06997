"""Iteration over a symbolic number of items."""

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from .numbers import node_of, operand_of, symbolic
from .recorder import Recorder

LOOPS = "loops over"


class Trips(Sequence[Any]):
    """The items of a `range`, or the slices of a tensor. Each is a function of its index."""

    def __init__(self, recorder: Recorder, length: Any, item: Callable[[Any], Any]) -> None:
        self.length = length
        self._recorder = recorder
        self._item = item

    @staticmethod
    def of_range(recorder: Recorder, *arguments: Any) -> "Trips":
        start, stop, step = (0, *arguments, 1) if len(arguments) == 1 else (*arguments, 1)[:3]
        step = operator.index(step)
        length = stop if len(arguments) == 1 else -((start - stop) // step)
        is_plain = len(arguments) == 1
        return Trips(recorder, torch.sym_max(length, 0), lambda at: at if is_plain else start + at * step)

    def __iter__(self) -> Iterator[Any]:
        recorder = self._recorder
        node = node_of(self.length)
        is_kept = recorder.lessons.loops.get(recorder.place()[0])
        if node is None or node.is_known or is_kept is None:
            yield from map(self._item, range(self.length if node is None else recorder.ask(node, LOOPS)))
            return
        is_kept &= recorder.lessons.has_cycles
        counter = [self.length * 0 if is_kept else 0, self.length + 0]
        recorder.counters.append(counter)
        try:
            while self._goes_on(counter, is_kept):
                # The model gets a number of its own, since asking for that would make it a constant.
                yield self._item(counter[0] + 0)
                counter[0] += 1
        finally:
            recorder.counters[:] = [each for each in recorder.counters if each is not counter]

    def __reversed__(self) -> Iterator[Any]:
        return iter(Trips(self._recorder, self.length, lambda at: self._item(self.length - 1 - at)))

    def __len__(self) -> int:
        return int(self.length)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return tuple(self._item(at) for at in range(len(self))[index])
        return self._item(index + self.length if index < 0 else index)

    def enumerated(self, start: Any) -> "Trips":
        return Trips(self._recorder, self.length, lambda at: (at + start, self._item(at)))

    def zipped(self, others: Sequence["Trips"]) -> "Trips":
        length = self.length
        for other in others:
            length = torch.sym_min(length, other.length)
        return Trips(self._recorder, length, lambda at: tuple(each._item(at) for each in (self, *others)))

    def _goes_on(self, counter: list[Any], is_kept: bool) -> bool:
        index, length = map(operand_of, counter)
        test = self._recorder.compute("lt", [index, length], getattr(index, "number", index) < length.number)
        return bool(self._recorder.ask(test, LOOPS, counter) if is_kept else symbolic(test))
