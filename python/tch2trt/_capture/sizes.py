"""Python that depends on a size in a way of which export keeps no record.

Export takes each dynamic size to be at least 2, so it drops a branch for a size of 1. And a size that becomes
a string is the name of a symbol, which matches no key.
"""

import contextlib
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import FrameType
from typing import Any

import torch

from . import source
from .original import Doubt
from .patches import observed
from .shapes import Bounds

Shapes = list[list[int]]
#: A value for each symbol.
Sizes = dict[Any, int]

#: A condition is tried at up to about this many values of a symbol.
_TRIED_VALUES = 256
#: The most strings that are tried for one line that makes a string of sizes.
_TRIED_KEYS = 16
#: A trial call may have sizes of up to this many times the samples'.
_GROWTH = 3


class SizeUses:
    """What the model's Python does with the symbolic sizes of one export."""

    def __init__(self) -> None:
        #: The sizes of each tensor among the arguments.
        self.shapes: list[Sequence[Any]] = []
        self._conditions: list[tuple[source.Line, Any]] = []
        self._printed: dict[source.Line, list[Any]] = defaultdict(list)
        self._literals: list[str] = []

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with (
            observed(torch.SymBool, "__bool__", self._note_condition),
            observed(torch.SymInt, "__repr__", self._note_text),
        ):
            yield

    def symbols_tested_for_one(self, bounds: Bounds) -> dict[Any, source.Line]:
        """The symbols that can be 1, and for which the model then takes another branch."""
        samples = self._samples()
        ranges = self._ranges(bounds)
        found: dict[Any, source.Line] = {}
        for line, condition in self._expressions():
            for symbol in condition.free_symbols & ranges.keys():
                if 1 in ranges[symbol] and _flips(condition, samples, {symbol: 1}):
                    found.setdefault(symbol, line)
        return found

    def shapes_at(self, sizes: Sizes) -> Shapes:
        """The shapes of the samples, with some symbols at other values."""
        values = self._samples() | sizes
        return [[int(_value(_expression(size), values)) for size in shape] for shape in self.shapes]

    def ends(self, bounds: Bounds) -> list[Shapes]:
        """The shapes at the least sizes, and at larger ones than the samples'."""
        samples = self._samples()
        ranges = self._ranges(bounds)
        least = {symbol: max(own[0], 1) for symbol, own in ranges.items()}
        larger = {symbol: min(own[-1], _GROWTH * samples[symbol]) for symbol, own in ranges.items()}
        return [self.shapes_at(sizes) for sizes in (least, larger) if ranges]

    def bounds_with(self, symbol: Any, bounds: Bounds) -> Bounds:
        """`bounds` with a symbol fixed at 1."""
        return [
            [
                (fixed, fixed) if symbol in getattr(_expression(size), "free_symbols", ()) else own
                for size, fixed, own in zip(*axes)
            ]
            for axes in zip(self.shapes, self.shapes_at({symbol: 1}), bounds)
        ]

    def other_branches(self, bounds: Bounds) -> Iterator[Doubt]:
        """For each condition, the least sizes at which it goes the other way."""
        samples = self._samples()
        ranges = self._ranges(bounds)
        for line, condition in self._expressions():
            for symbol in condition.free_symbols & ranges.keys():
                values = _candidates(ranges[symbol], condition)
                value = next((v for v in values if _flips(condition, samples, {symbol: v})), None)
                if value is not None:
                    yield Doubt(self.shapes_at({symbol: value}), [], f"takes another branch at {line}")

    def guarded_branches(self, bounds: Bounds) -> Iterator[Doubt]:
        """The same, once each, among the sizes from 2 up. A program rules those out by a guard."""
        from_two = [[(min(max(least, 2), greatest), greatest) for least, greatest in axes] for axes in bounds]
        return iter({repr(doubt.shapes): doubt for doubt in self.other_branches(from_two)}.values())

    def keys(self, bounds: Bounds, texts: Callable[[], Iterable[str]]) -> Iterator[Doubt]:
        """Sizes at which a string of sizes may equal one that the model holds."""
        ranges = self._ranges(bounds)
        known = {*texts(), *self._literals} if self._printed else set()
        numbers = sorted({tuple(map(int, re.findall(r"[0-9]{1,9}", text))) for text in known})
        for line, printed in self._printed.items():
            symbols = [size.node.expr for size in printed]
            keys = [key for key in numbers if len(key) >= len(symbols)]
            fitting = [
                dict(zip(symbols, key[-len(symbols) :]))
                for key in keys
                if all(
                    value in ranges.get(symbol, ()) for symbol, value in zip(symbols, key[-len(symbols) :])
                )
            ]
            for sizes in fitting[-_TRIED_KEYS:]:
                yield Doubt(self.shapes_at(sizes), [], f"makes a string of a size at {line}")

    def _note_condition(self, condition: Any, frame: FrameType) -> None:
        if line := _line_of(frame):
            self._conditions.append((line, condition))

    def _note_text(self, size: Any, frame: FrameType) -> None:
        line = _line_of(frame)
        if line and all(size.node.expr != known.node.expr for known in self._printed[line]):
            self._printed[line].append(size)
            self._literals += _strings_in(frame.f_code.co_consts)

    def _expressions(self) -> list[tuple[source.Line, Any]]:
        """The conditions on sizes alone, each once."""
        lines = {condition.node.expr: line for line, condition in reversed(self._conditions)}
        known = self._samples().keys()
        return [(line, each) for each, line in lines.items() if each.free_symbols <= known]

    def _symbols(self) -> Iterator[tuple[int, int, Any]]:
        for position, shape in enumerate(self.shapes):
            for axis, size in enumerate(shape):
                if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol:
                    yield position, axis, size.node

    def _samples(self) -> Sizes:
        return {node.expr: node.hint for _, _, node in self._symbols()}

    def _ranges(self, bounds: Bounds) -> dict[Any, range]:
        return {
            node.expr: range(bounds[position][axis][0], bounds[position][axis][1] + 1)
            for position, axis, node in self._symbols()
        }


def _line_of(frame: FrameType) -> source.Line | None:
    """The line that a frame is at, if it is the model's."""
    # An integer's truth is a comparison with 0.
    if frame.f_code.co_name == "__bool__" and frame.f_back is not None:
        frame = frame.f_back
    file = frame.f_code.co_filename
    return source.Line(file, frame.f_lineno) if source.is_models(file) else None


def _strings_in(constants: Iterable[Any]) -> Iterator[str]:
    for constant in constants:
        if isinstance(constant, tuple | frozenset):
            yield from _strings_in(constant)
        elif isinstance(constant, str):
            yield constant


def _expression(size: Any) -> Any:
    return size.node.expr if isinstance(size, torch.SymInt) else size


def _value(expression: Any, sizes: Sizes) -> Any:
    return expression if isinstance(expression, int) else expression.subs(sizes)


def _flips(condition: Any, samples: Sizes, changed: Sizes) -> bool:
    try:
        return bool(_value(condition, samples | changed)) != bool(_value(condition, samples))
    except (ArithmeticError, AssertionError, TypeError):
        # The model itself would fail there, as by a division by zero.
        return False


def _candidates(values: range, condition: Any) -> list[int]:
    """All the values of a short range. Of a long one, a spread and those near the condition's constants."""
    constants = [abs(int(atom)) for atom in condition.atoms() if atom.is_Integer]
    near = {constant + step for constant in constants for step in (-1, 0, 1)}
    spread = values[:: len(values) // _TRIED_VALUES + 1]
    return sorted(value for value in {*spread, values[-1], *near} if value in values)
