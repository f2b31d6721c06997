"""Dynamo's symbolic sizes: their values in a call, and ranges for them."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch

#: A SymPy expression, or a plain number.
Expression = Any
#: The value of each symbol.
Values = Mapping[Any, Any]

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)

#: A size with no bound of its own may be at least this.
_LEAST_MAXIMUM = 16
#: How many sizes are tried at an end of a range, to find one that meets the guards.
_TRIES = 64


def example(node: torch.fx.Node) -> Any:
    """The fake value that Dynamo traced with."""
    return node.meta.get("example_value")


def expression(value: Any) -> Expression:
    if not isinstance(value, SYMBOLIC):
        return value
    found = value.node.expr
    return int(found) if found.is_Integer else found


def symbols(expressions: Iterable[Expression]) -> set[Any]:
    return {symbol for each in expressions for symbol in getattr(each, "free_symbols", ())}


def evaluate(each: Expression, values: Values) -> Any:
    if isinstance(each, int | float):
        return each
    if each in values:
        return values[each]
    return _substituted(each, tuple((symbol, values[symbol]) for symbol in each.free_symbols))


@functools.lru_cache(maxsize=4096)
def _substituted(each: Expression, values: tuple[tuple[Any, Any], ...]) -> Any:
    result = each.subs(values, simultaneous=True)
    if result.is_Boolean:
        return bool(result)
    return int(result) if result.is_Integer else float(result)


class Bounds:
    """What Dynamo's guards, and the user's `mark_dynamic`, say of the symbols."""

    def __init__(self, fakes: Sequence[Any], examples: Sequence[Any], computed: Iterable[Any]) -> None:
        """`fakes` and `examples` are the graph's arguments, and `computed` are its other fake values."""
        sizes = [size for fake in fakes for size in (fake.shape if torch.is_tensor(fake) else [fake])]
        known = next((size.node.shape_env for size in sizes if isinstance(size, torch.SymInt)), None)
        self._ranges = dict(known.var_to_range) if known else {}
        self._guards = {known.replace(guard.expr) for guard in known.guards} if known else set()
        # Export takes each size that varies to be at least 2, even where Dynamo had no need to.
        inner = {expression(size) for fake in computed if torch.is_tensor(fake) for size in fake.shape}
        self._guards |= {size >= 2 for size in inner if not isinstance(size, int)}
        self._marked = {
            expression(fake.size(marked.dim))
            for fake, example in zip(fakes, examples)
            for marked in getattr(example, "_dynamo_dynamic_range", ())
            if marked.max is not None
        }

    def choose(self, varying: set[Any], values: Values) -> tuple[Values, Values]:
        """The least and the greatest value for each of `varying`, around the present ones.

        An end that the user did not give leaves room to double, so a growing size needs few builds.
        """
        least = {}
        greatest = {}
        for symbol in sorted(varying, key=str):
            size = values[symbol]
            known = self._ranges[symbol]
            roomy = max(_LEAST_MAXIMUM, 1 << (2 * size - 1).bit_length())
            least[symbol] = min(size, int(max(known.lower, 2)))
            greatest[symbol] = int(known.upper if symbol in self._marked else min(known.upper, roomy))
        guards = [guard for guard in self._guards if self._hold([guard], values)]
        return self._towards(least, values, guards), self._towards(greatest, values, guards)

    def _towards(self, wanted: Values, values: Values, guards: Sequence[Expression]) -> Values:
        """TensorRT needs the ends of the ranges to be valid, so one that breaks a guard moves inwards."""
        if self._hold(guards, {**values, **wanted}):
            return {**values, **wanted}
        reached = dict(values)
        for symbol, end in wanted.items():
            own = [guard for guard in guards if symbol in guard.free_symbols]
            size = values[symbol]
            nearest = range(end, size, 1 if end < size else -1)[:_TRIES]
            scaled = [other for other in (size // 2, size * 2) if min(end, size) < other < max(end, size)]
            valid = (other for other in [*nearest, *scaled] if self._hold(own, reached | {symbol: other}))
            reached[symbol] = next(valid, size)
        return reached

    @staticmethod
    def _hold(guards: Iterable[Expression], values: Values) -> bool:
        try:
            return all(evaluate(guard, values) for guard in guards if guard.free_symbols <= values.keys())
        except (ArithmeticError, AssertionError, TypeError):
            # At this size a guard divides by zero, or by a negative number where PyTorch expects none.
            return False
