"""The sizes of a graph's tensors as formulas of the inputs' sizes, and the ranges that follow."""

import json
from collections.abc import Sequence
from typing import Any

import sympy
import torch
from torch.fx import Node

#: The key in the `meta` of a node that was traced apart, under which the model's formula for each symbol is.
SYMBOLS = "tch2trt_symbols"

#: How many sizes from each end of a range are tried, to see that a formula stays between its values at
#: the ends.
_NEAR_THE_ENDS = 24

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

    def __init__(self, inputs: Sequence[Node], description: str) -> None:
        """`description` is the compiler's, of the same tensors and integers."""
        described = json.loads(description)
        self._profiles: list[dict[Any, Range]] = []
        self._known: dict[Any, list[Range] | None] = {}
        for profile in described["profiles"] or [{}]:
            symbols: dict[Any, Range] = {}
            for node, spec in zip(inputs, described["inputs"]):
                for own, size in zip(formulas(node) if spec["shape"] else [], spec["shape"]):
                    _solve(own, range_in(profile, size), symbols)
            self._profiles.append(symbols)

    def of(self, formula: Any) -> list[Range] | None:
        """A size's range in each profile, unless it has none that TensorRT could be given.

        TensorRT takes all inputs to be at their least together, and at their greatest, so each must
        grow with the
        model's inputs.
        """
        if formula not in self._known:
            ranges = [_range(formula, symbols) for symbols in self._profiles]
            self._known[formula] = None if None in ranges else [each for each in ranges if each]
        return self._known[formula]

    def shapes(self, inputs: Sequence[Node]) -> list[list[str]]:
        """For each profile, the shapes of tensors whose sizes all have ranges."""
        ranges = {node.name: [self.of(size) or [] for size in formulas(node)] for node in inputs}
        return [
            [shape_text(name, [axis[profile] for axis in axes]) for name, axes in ranges.items() if axes]
            for profile in range(len(self._profiles))
        ]


def range_in(profile: dict[str, list[int]], size: Any) -> Range:
    """The range of an axis as a manifest describes it."""
    if isinstance(size, int):
        return size, size, size
    least, tuned, greatest = profile.get(size["expr"], [size["min"], size["opt"], size["max"]])
    return least, tuned, greatest


def shape_text(name: str, axes: Sequence[Range]) -> str:
    return f"{name}=" + "x".join("..".join(map(str, axis)) for axis in axes)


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
    points = [{symbol: symbols[symbol][at] for symbol in formula.free_symbols} for at in range(3)]
    for symbol in formula.free_symbols:
        least, _, greatest = symbols[symbol]
        steps = range(min(_NEAR_THE_ENDS, greatest - least + 1))
        points += [points[0] | {symbol: least + step} for step in steps]
        points += [points[2] | {symbol: greatest - step} for step in steps]
    try:
        values = [
            int(formula.xreplace({symbol: sympy.Integer(value) for symbol, value in point.items()}))
            for point in points
        ]
    except (ArithmeticError, AssertionError, TypeError):
        return None
    least, tuned, greatest = values[:3]
    return (least, tuned, greatest) if 0 <= least == min(values) and greatest == max(values) else None
