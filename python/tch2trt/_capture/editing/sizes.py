"""The sizes of a graph's tensors as formulas of the inputs' sizes, and the ranges that follow."""

from collections.abc import Sequence
from typing import Any

import sympy
import torch
from torch.fx import Node
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

#: The key in the `meta` of a node that was traced apart, under which the model's formula for each symbol is.
SYMBOLS = "tch2trt_symbols"

#: How often the inputs' ranges may be halved, to prove that a formula stays between its values at their ends.
_MOST_HALVINGS = 200

Range = tuple[int, int, int]


def formula(node: Node, size: Any) -> Any:
    """One of the sizes in a node's value, or that value itself if it is a number."""
    if not isinstance(size, torch.SymInt):
        return sympy.Integer(size)
    return size.node.expr.xreplace(node.meta.get(SYMBOLS, {}))


def formulas(node: Node) -> list[Any]:
    return [formula(node, size) for size in node.meta["val"].shape]


def hint(size: Any) -> int | None:
    """The size when the model was exported, unless it depends on the data."""
    value = size.node.hint if isinstance(size, torch.SymInt) else size
    return None if value is None else int(value)


def storage_order(tensor: torch.Tensor) -> list[int]:
    """The axes from the outermost in memory to the innermost."""
    strides = [hint(stride) for stride in tensor.stride()]
    if not all(strides):
        return list(range(tensor.dim()))
    return sorted(range(tensor.dim()), key=lambda axis: -(strides[axis] or 0))


class Ranges:
    """The least, the tuned and the greatest value of the inputs' symbols, in each optimization profile."""

    def __init__(
        self, inputs: Sequence[Node], profiles: Sequence[Sequence[tuple[str, Sequence[Range]]]]
    ) -> None:
        """`profiles` are the compiler's, of the same tensors and integers."""
        self._profiles: list[dict[Any, Range]] = []
        self._known: dict[Any, list[Range] | None] = {}
        for profile in profiles:
            symbols: dict[Any, Range] = {}
            for node, (_, axes) in zip(inputs, profile):
                for own, values in zip(formulas(node) if axes else [], axes):
                    _solve(own, values, symbols)
            self._profiles.append(symbols)

    def of(self, formula: Any) -> list[Range] | None:
        """A size's range in each profile, unless it has none that TensorRT could be given.

        TensorRT takes all inputs to be at their least together, and at their greatest, so each must
        grow with the model's inputs.
        """
        if formula not in self._known:
            ranges = [_range(formula, symbols) for symbols in self._profiles]
            self._known[formula] = None if None in ranges else [each for each in ranges if each]
        return self._known[formula]

    def shapes(self, inputs: Sequence[Node]) -> list[dict[str, list[Range]]]:
        """For each profile, the shapes of tensors whose sizes all have ranges."""
        ranges = {node.name: [self.of(size) or [] for size in formulas(node)] for node in inputs}
        return [
            {name: [axis[profile] for axis in axes] for name, axes in ranges.items() if axes}
            for profile in range(len(self._profiles))
        ]


def _solve(formula: Any, values: Range, symbols: dict[Any, Range]) -> None:
    """An input's size is a symbol, or is `a * symbol + b`, or follows from others."""
    if len(formula.free_symbols) != 1 or formula.free_symbols <= symbols.keys():
        return
    (symbol,) = formula.free_symbols
    offset = formula.xreplace({symbol: sympy.Integer(0)}) if formula.is_polynomial() else None
    factor = None if offset is None else (formula - offset) / symbol
    if offset is not None and factor is not None and factor.is_Integer:
        least, tuned, greatest = ((value - int(offset)) // int(factor) for value in values)
        symbols[symbol] = least, tuned, greatest


def _range(formula: Any, symbols: dict[Any, Range]) -> Range | None:
    if not formula.free_symbols <= symbols.keys():
        return None
    points = [
        {symbol: sympy.Integer(symbols[symbol][at]) for symbol in formula.free_symbols} for at in range(3)
    ]
    try:
        least, tuned, greatest = (int(formula.xreplace(point)) for point in points)
        ranges = {
            symbol: ValueRanges(points[0][symbol], points[2][symbol]) for symbol in formula.free_symbols
        }
        return (
            (least, tuned, greatest)
            if 0 <= least <= greatest and _stays_within(formula, ranges, least, greatest)
            else None
        )
    except (ArithmeticError, AssertionError, KeyError, TypeError):
        return None


def _stays_within(formula: Any, ranges: dict[Any, ValueRanges], least: int, greatest: int) -> bool:
    """A bound is loose where a symbol occurs twice, as in `n - n // 2`, and is tight on a short range."""
    pending = [ranges]
    for _ in range(_MOST_HALVINGS):
        ranges = pending.pop()
        if not bound_sympy(formula, ranges).issubset(ValueRanges(least, greatest)):
            widest = max(ranges, key=lambda symbol: ranges[symbol].upper - ranges[symbol].lower)
            low, high = ranges[widest].lower, ranges[widest].upper
            if low == high:
                return False
            middle = (low + high) // 2
            pending += [ranges | {widest: ValueRanges(*half)} for half in ((low, middle), (middle + 1, high))]
        if not pending:
            return True
    return False
