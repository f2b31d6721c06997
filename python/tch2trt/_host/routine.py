"""The parts that run in PyTorch: lists of calls, in a form that JSON holds and that any PyTorch can run."""

import contextlib
import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

import torch

from .._base.errors import Error, ModelError


class PyTorchPart:
    """Operators that `fallback=True` left to PyTorch."""

    kind: Literal["pytorch"] = "pytorch"

    def __init__(self, routine: dict[str, Any], weights: dict[str, torch.Tensor]) -> None:
        self.routine = routine
        self.weights = weights
        self._on_device = {torch.device("cpu"): weights}

    @property
    def operators(self) -> list[str]:
        """Their names, such as `aten::linalg_svd`, in the order of first use."""
        names = (call["target"].partition(".")[0] for call in self.routine["calls"] if "::" in call["target"])
        return [name for name in dict.fromkeys(names) if not name.startswith(("aten::sym_", "aten::_assert"))]

    def compute(self, values: Sequence[Any], device: torch.device) -> list[Any]:
        if device not in self._on_device:
            self._on_device[device] = {name: weight.to(device) for name, weight in self.weights.items()}
        weights = self._on_device[device]
        rest = iter(values)
        inputs = [weights[name] if name in weights else next(rest) for name in self.routine["inputs"]]
        return list(_run(self.routine, device, *inputs))

    def __repr__(self) -> str:
        return f"pytorch({', '.join(self.operators)})"


def decode(encoded: Any, values: dict[str, Any], device: torch.device) -> Any:
    match encoded:
        case list():
            return [decode(item, values, device) for item in encoded]
        case {"value": name}:
            return values[name]
        case {"torch": name}:
            return getattr(torch, name)
        case {"device": _}:
            return device
        case {"complex": parts}:
            return complex(*parts)
        case {"routine": routine}:
            return functools.partial(_run, routine, device)
    return encoded


def _run(routine: dict[str, Any], device: torch.device, *inputs: Any) -> Any:
    values = dict(zip(routine["inputs"], inputs))
    for call in routine["calls"]:
        function = function_named(call["target"])
        args = decode(call["args"], values, device)
        kwargs = {name: decode(value, values, device) for name, value in call["kwargs"].items()}
        if function is _autocast:
            args[0] = device.type
        with _located(call):
            values[call["name"]] = function(*args, **kwargs)
        for name in call["frees"]:
            del values[name]
    return decode(routine["result"], values, device)


@contextlib.contextmanager
def _located(call: dict[str, Any]) -> Iterator[None]:
    try:
        yield
    except (Error, MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        name = call["target"].partition(".")[0]
        raise ModelError(f"PyTorch fails at {name} in {call['module'] or 'forward'}: {error}") from error


def function_named(name: str) -> Callable[..., Any]:
    """An operator, or one of the functions that export records for Python's arithmetic."""
    namespace, is_operator, rest = name.partition("::")
    found: Callable[..., Any] | None
    if name in _FUNCTIONS:
        found = _FUNCTIONS[name]
    elif is_operator:
        path = [namespace, *rest.split(".")]
        found = functools.reduce(lambda owner, part: getattr(owner, part, None), path, torch.ops)
    elif name.lstrip("_").startswith("sym_"):
        found = getattr(torch, name, None) or getattr(torch, f"_{name}", None)
    else:
        found = getattr(operator, name, None) or getattr(math, name, None)
    if found is None:
        raise ModelError(
            f"the engine leaves {name.partition('.')[0]} to PyTorch, which does not have it; "
            "import the module or load the library that defines it"
        )
    return found


def _cond(truth: Any, then: Callable[..., Any], otherwise: Callable[..., Any], operands: list[Any]) -> Any:
    return (then if truth else otherwise)(*operands)


def _while_loop(
    test: Callable[..., Any], body: Callable[..., Any], states: list[Any], more: list[Any]
) -> Any:
    while torch.as_tensor(test(*states, *more)):
        states = body(*states, *more)
    return states


def _autocast(device: str, dtype: torch.dtype, enabled: bool, cache: bool, body: Any, *operands: Any) -> Any:
    with torch.autocast(device, dtype, enabled, cache):
        return body(*operands)


#: PyTorch's own branches and loops would trace their graphs anew at each call.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "higher_order::cond": _cond,
    "higher_order::while_loop": _while_loop,
    "higher_order::wrap_with_autocast": _autocast,
    "higher_order::wrap_with_set_grad_enabled": lambda _, body, *operands: body(*operands),
    "round": round,
}
