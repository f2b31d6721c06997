"""Python numbers that stay symbolic: sizes, what `item()` gives, and all that is computed from those.

Each has its value in the current run too. Python gets that only by asking the recorder, which notes it.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy
import torch

from .steps import Answer, Value

BRANCHES = "branches on"
NEEDS = "needs the value of"


class Listener(Protocol):
    """What a number needs of the recorder."""

    def compute(self, function: str, operands: Sequence["Node | Answer"], result: Answer) -> "Node": ...

    def ask(self, node: "Node", action: str) -> Any: ...

    def text_of(self, node: "Node") -> Answer: ...

    def hash_of(self, node: "Node") -> int: ...


class Node:
    """What a `torch.SymInt` or a `torch.SymFloat` wraps. PyTorch's C++ calls the methods."""

    def __init__(self, listener: Listener, value: Value, number: Answer, sources: frozenset[int]) -> None:
        self.listener = listener
        self.value = value
        self.number = number
        #: The positions of the inputs that it depends on.
        self.sources = sources
        #: Whether Python has asked for it, so that it is a constant from there on.
        self.is_known = False

    def is_int(self) -> bool:
        return self.value.kind is int

    def is_float(self) -> bool:
        return self.value.kind is float

    def is_bool(self) -> bool:
        return False

    is_nested_int = is_constant = has_hint = is_bool

    def maybe_as_int(self) -> None:
        return None

    def guard_int(self, *_: Any) -> Any:
        return self.listener.ask(self, NEEDS)

    guard_float = int_ = guard_int

    def str(self) -> Any:
        return repr(self.number)


def node_of(value: Any) -> Node | None:
    node = value.node if type(value) in _SYMBOLIC else None
    return node if type(node) is Node else None


def operand_of(value: Any) -> Any:
    """The node of a number that is still symbolic, the plain value of one that is known, or else `value`."""
    node = value if type(value) is Node else node_of(value)
    if node is None:
        return value
    return node.number if node.is_known else node


def symbolic(node: Node) -> Any:
    """The number that the model gets for a node. It gets the answer in place of a truth."""
    if node.value.kind is bool:
        return node.listener.ask(node, BRANCHES)
    return Int(node) if node.is_int() else Float(node)


def apply(name: str, function: Callable[..., Any], *operands: Any) -> Any:
    """`function` of numbers, some of which are symbolic. A `.pt2` file has `name` for it."""
    own = [operand_of(each) if node_of(each) else _plain(each) for each in operands]
    if any(each is None for each in own):
        return NotImplemented
    result = function(*(each.number if isinstance(each, Node) else each for each in own))
    listener = next((each.listener for each in own if isinstance(each, Node)), None)
    if listener is None:
        return result
    if name == "pow" and type(result) is float and not isinstance(own[0], float):
        # The compiler takes a power of integers for an integer, which it is not with a negative exponent.
        own[0] = operand_of(to_float(operands[0]))
    return symbolic(listener.compute(name, own, result))


def to_float(number: Any) -> Any:
    return apply("sym_float", float, number) if node_of(number) else float(number)


def _plain(value: Any) -> Any:
    if isinstance(value, int | numpy.integer):
        return int(value)
    return float(value) if isinstance(value, float | numpy.floating) else None


def _methods(name: str, function: Callable[..., Any]) -> tuple[Any, Any]:
    """An operator's method, and that for the other order of its operands."""
    return (lambda *own: apply(name, function, *own)), (lambda b, a: apply(name, function, a, b))


class _Number:
    node: Node

    __add__, __radd__ = _methods("add", operator.add)
    __sub__, __rsub__ = _methods("sub", operator.sub)
    __mul__, __rmul__ = _methods("mul", operator.mul)
    __truediv__, __rtruediv__ = _methods("truediv", operator.truediv)
    __floordiv__, __rfloordiv__ = _methods("floordiv", operator.floordiv)
    __mod__, __rmod__ = _methods("mod", operator.mod)
    __pow__, __rpow__ = _methods("pow", operator.pow)
    __and__, __rand__ = _methods("and_", operator.and_)
    __or__, __ror__ = _methods("or_", operator.or_)
    __xor__, __rxor__ = _methods("xor", operator.xor)
    __lshift__, __rlshift__ = _methods("lshift", operator.lshift)
    __rshift__, __rrshift__ = _methods("rshift", operator.rshift)
    __lt__, __gt__ = _methods("lt", operator.lt)
    __le__, __ge__ = _methods("le", operator.le)
    __eq__, _ = _methods("eq", operator.eq)
    __ne__, _ = _methods("ne", operator.ne)
    __neg__, _ = _methods("neg", operator.neg)
    __abs__, _ = _methods("abs", abs)
    __floor__, _ = _methods("floor", math.floor)
    __ceil__, _ = _methods("ceil", math.ceil)
    __trunc__, _ = _methods("trunc", math.trunc)
    __sym_int__, _ = _methods("trunc", math.trunc)
    __sym_max__, _ = _methods("sym_max", max)
    __sym_min__, _ = _methods("sym_min", min)
    __sym_sqrt__, _ = _methods("sqrt", math.sqrt)
    __sym_float__ = to_float

    def __pos__(self) -> Any:
        return self

    def __divmod__(self, divisor: Any) -> Any:
        return self // divisor, self % divisor

    def __rdivmod__(self, dividend: Any) -> Any:
        return dividend // self, dividend % self

    def __round__(self, digits: int | None = None) -> Any:
        if digits is not None:
            return round(self._asked(), digits)
        return self if self.node.is_int() else math.trunc(apply("round", lambda x: float(round(x)), self))

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __int__(self) -> int:
        return int(self._asked())

    def __float__(self) -> float:
        return float(self._asked())

    def __hash__(self) -> int:
        return self.node.listener.hash_of(self.node)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return numpy.array(self._asked(), dtype)

    def __repr__(self) -> str:
        return repr(self.node.listener.text_of(self.node))

    def __format__(self, specification: str) -> str:
        return format(self.node.listener.text_of(self.node), specification)

    def __deepcopy__(self, _: Any) -> Any:
        return self

    def _asked(self) -> Any:
        return self.node.listener.ask(self.node, NEEDS)


class Int(_Number, torch.SymInt):  # type: ignore[misc]
    __index__ = _Number.__int__

    def bit_length(self) -> int:
        return int(self).bit_length()


class Float(_Number, torch.SymFloat):  # type: ignore[misc]
    def is_integer(self) -> Any:
        return self == math.floor(self)


#: A number comes back from PyTorch's C++ in one of its own classes.
_SYMBOLIC = (Int, Float, torch.SymInt, torch.SymFloat)
