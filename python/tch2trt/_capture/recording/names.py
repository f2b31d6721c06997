"""Python's own functions, for symbolic numbers.

Python lets `len` and `int` give only plain numbers, and `range` and `math` take only those. So while one of
the model's functions runs, its module has other functions under those names. On anything else they do as
usual, which other threads rely on. A use that escapes this asks for the plain number, and so is still right.
"""

import builtins
import contextlib
import functools
import math
import threading
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from . import bytecode, numbers
from .calls import Ending, Watcher
from .functions import Functions
from .loops import Trips
from .numbers import node_of
from .recorder import Recorder

_MATH = {
    name: getattr(math, name)
    for name in "sqrt pow log log2 exp sin cos tan sinh cosh asin acos atan floor ceil".split()
}


@contextlib.contextmanager
def replaced(recorder: Recorder, functions: Functions) -> Iterator[Watcher]:
    """It gives what must see each call of a function."""
    pairs = _Replacements(recorder, functions).pairs()
    replacements = {id(original): replacement for original, replacement in pairs}
    originals = {id(replacement): original for original, replacement in pairs}
    recorder.replacements = {*replacements, *originals}

    def watch(frame: types.FrameType) -> Ending | None:
        own = frame.f_globals
        called = bytecode.globals_called(frame.f_code)
        before = {}
        for name in frame.f_code.co_names:
            # A function that only passes `int` on gets the real one, even if its caller has replaced it.
            other = (replacements if name in called else originals).get(
                id(own.get(name, frame.f_builtins.get(name)))
            )
            if other is not None:
                before[name] = own.get(name)
                own[name] = other
        return functools.partial(_put_back, own, before) if before else None

    vars(math).update({name: replacements[id(usual)] for name, usual in _MATH.items()})
    try:
        yield watch
    finally:
        vars(math).update(_MATH)


def _put_back(names: dict[str, Any], before: dict[str, Any], _: Any) -> None:
    for name, value in before.items():
        if value is None:
            del names[name]
        else:
            names[name] = value


def _like_class(original: type, make: Callable[..., Any]) -> type:
    """It is a class too, since a function may both call `int` and test for it."""

    class Kind(type):
        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            return make(*args, **kwargs)

        def __instancecheck__(cls, value: Any) -> bool:
            return _isinstance(value, original)

        def __subclasscheck__(cls, other: type) -> bool:
            return issubclass(other, original)

        def __getattr__(cls, name: str) -> Any:
            return getattr(original, name)

        def __eq__(cls, other: object) -> bool:
            return other is cls or other is original

        def __hash__(cls) -> int:
            return hash(original)

    return Kind(original.__name__, (), {})


def _isinstance(value: Any, kinds: Any) -> bool:
    node = node_of(value)
    if isinstance(value, Trips):
        return isinstance(range(0), kinds)
    return isinstance(value if node is None else node.number, kinds)


def _extreme(usual: Callable[..., Any], of_two: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    items = args[0] if len(args) == 1 and isinstance(args[0], list | tuple) else args
    are_numbers = all(type(item) in (int, float) or node_of(item) for item in items)
    if kwargs or not are_numbers or not any(map(node_of, items)):
        return usual(*args, **kwargs)
    return functools.reduce(lambda a, b: of_two(a, b) if node_of(a) or node_of(b) else usual(a, b), items)


class _Replacements:
    def __init__(self, recorder: Recorder, functions: Functions) -> None:
        self._recorder = recorder
        self._functions = functions
        self._thread = threading.get_ident()

    def pairs(self) -> list[tuple[Any, Any]]:
        """Each original, and its replacement."""
        pairs: list[tuple[Any, Any]] = [
            (len, self._len),
            (isinstance, _isinstance),
            (min, functools.partial(_extreme, min, functools.partial(numbers.apply, "sym_min", min))),
            (max, functools.partial(_extreme, max, functools.partial(numbers.apply, "sym_max", max))),
            *((usual, functools.partial(self._math, name)) for name, usual in _MATH.items()),
        ]
        for name in ("int", "float", "range", "enumerate", "zip", "type"):
            original = getattr(builtins, name)
            pairs.append((original, _like_class(original, getattr(self, f"_{name}"))))
        # PyTorch's functions in Python would hand themselves to the mode, which is off while they then run.
        for name in ("has_torch_function", "has_torch_function_unary", "has_torch_function_variadic"):
            test = getattr(torch.overrides, name)
            pairs.append((test, functools.partial(self._elsewhere, test)))
        return pairs

    def _is_tensor(self, value: Any) -> bool:
        return isinstance(value, Tensor) and threading.get_ident() == self._thread

    def _number(self, value: Any) -> Any:
        return value.item() if self._is_tensor(value) else value

    def _elsewhere(self, test: Callable[..., bool], *args: Any) -> bool:
        return threading.get_ident() != self._thread and test(*args)

    def _len(self, value: Any) -> Any:
        if self._is_tensor(value) and value.dim():
            return value.size(0)
        return value.length if isinstance(value, Trips) else self._recorder.length_of(value)

    def _int(self, value: Any = 0, /, *args: Any, **kwargs: Any) -> Any:
        value = self._number(value)
        return math.trunc(value) if node_of(value) else int(value, *args, **kwargs)

    def _float(self, value: Any = 0.0, /) -> Any:
        return numbers.to_float(self._number(value))

    def _type(self, *args: Any, **kwargs: Any) -> Any:
        node = node_of(args[0]) if args else None
        return type(*args, **kwargs) if node is None else type(node.number)

    def _math(self, name: str, *args: Any) -> Any:
        usual = _MATH[name]
        args = tuple(map(self._number, args))
        if name in ("floor", "ceil") or not any(map(node_of, args)):
            return usual(*args)
        if name == "log" and len(args) == 2:
            return self._math("log", args[0]) / self._math("log", args[1])
        return numbers.apply(name, usual, *map(numbers.to_float, args))

    def _range(self, *args: Any) -> Any:
        args = tuple(map(self._number, args))
        return Trips.of_range(self._recorder, *args) if any(map(node_of, args)) else range(*args)

    def _trips(self, value: Any) -> Any:
        return self._functions.slices(value) if self._is_tensor(value) and value.dim() else value

    def _enumerate(self, iterable: Any, start: Any = 0) -> Any:
        trips = self._trips(iterable)
        return iter(trips.enumerated(start)) if isinstance(trips, Trips) else enumerate(iterable, start)

    def _zip(self, *iterables: Any, **kwargs: Any) -> Any:
        if not iterables or not all(self._is_tensor(each) or isinstance(each, Trips) for each in iterables):
            return zip(*iterables, **kwargs)
        first, *others = map(self._trips, iterables)
        return iter(first.zipped(others))
