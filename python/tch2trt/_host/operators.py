"""Operators: their schemas, and calling them."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from . import allocation, generic
from .extensions import import_torchvision
from .modes import own_gradient_mode
from .schemas import describe_schema
from .values import CPU

_TENSOR_TYPES = ("Tensor", "Optional[Tensor]")


class _Operator:
    def __init__(self, name: str, overload: str) -> None:
        self.schema = torch._C._get_schema(name, overload)
        self._kernel, _, self.tags = torch._C._get_operation_overload(name, overload)
        self._is_generic = generic.is_generic(self.schema)
        arguments = self.schema.arguments
        self._keywords = [argument.name for argument in arguments if argument.kwarg_only]
        self._positional = len(arguments) - len(self._keywords)
        self._results = len(self.schema.returns)
        tensors = [at for at, argument in enumerate(arguments) if str(argument.type) in _TENSOR_TYPES]
        takes_numbers = torch._C._should_allow_numbers_as_tensors(name.removeprefix("aten::"))
        self._strict_tensors = [] if takes_numbers else tensors

    def __call__(self, arguments: list[Any]) -> Sequence[Any]:
        for at in self._strict_tensors:
            if at < len(arguments) and isinstance(arguments[at], int | float | complex):
                arguments[at] = _as_tensor(arguments[at], arguments)
        if self._is_generic:
            return generic.call(self.schema, arguments)
        keywords = dict(zip(self._keywords, arguments[self._positional :]))
        results = self._kernel(*arguments[: self._positional], **keywords)
        return [results] if self._results == 1 else results or []


_built_in = functools.cache(_Operator)


def find(name: str, overload: str) -> _Operator:
    """Only PyTorch's own operators are remembered, since any other may be withdrawn or defined anew."""
    if name.startswith(("aten::", "prim::")):
        return _built_in(name, overload)
    if name.startswith("torchvision::") and not torch._C._jit_get_schemas_for_operator(name):
        import_torchvision()
    return _Operator(name, overload)


def schema(name: str, overload: str) -> Any:
    try:
        operator = find(name, overload)
    except RuntimeError:
        return None
    return describe_schema(operator.schema, torch.Tag.nondeterministic_seeded in operator.tags)


def call(name: str, overload: str, arguments: list[Any], most_bytes: int | None) -> Sequence[Any]:
    operator = find(name, overload)
    with own_gradient_mode():
        if most_bytes is not None:
            allocation.check(operator.schema, operator, arguments, most_bytes)
        return operator(arguments)


def _as_tensor(number: complex, others: Sequence[Any]) -> torch.Tensor:
    """A tensor that takes part in type promotion as the number would."""
    tensor = next((other for other in others if isinstance(other, torch.Tensor)), None)
    return torch.tensor(
        number, dtype=None if tensor is None else torch.result_type(tensor, number), device=CPU
    )
