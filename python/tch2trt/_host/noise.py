"""Gives PyTorch's random operators the numbers that a network gets as inputs."""

from collections import deque
from collections.abc import Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

_NORMAL = {"aten::randn", "aten::randn_like", "aten::normal", "aten::normal_", "aten::normal_functional"}
_UNIFORM = {"aten::rand", "aten::rand_like", "aten::uniform", "aten::uniform_"}


class SuppliedNoise(TorchDispatchMode):  # type: ignore[misc]
    """Each of `draws` is whether it is normal rather than uniform, and its standard values."""

    supports_higher_order_operators = True

    def __init__(self, draws: Sequence[tuple[bool, torch.Tensor]]) -> None:
        super().__init__()
        self._draws = deque(draws)
        self.has_changed = False

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        own = operator(*args, **(kwargs or {}))
        if not self._draws or not isinstance(operator, torch._ops.OpOverload):
            return own
        is_normal, values = self._draws[0]
        schema = operator._schema
        given = {parameter.name: value for parameter, value in zip(schema.arguments, args)} | (kwargs or {})
        if schema.name == "aten::multinomial" and not is_normal:
            return self._multinomial(given["self"], given["num_samples"], given.get("replacement", False))
        if schema.name not in (_NORMAL if is_normal else _UNIFORM) or values.dim() != own.dim():
            return own
        if any(supplied < wanted for supplied, wanted in zip(values.shape, own.shape)):
            return own
        self._draws.popleft()
        self.has_changed = True
        shift = given.get("mean" if is_normal else "from", 0.0)
        scale = given.get("std", 1.0) if is_normal else given.get("to", 1.0) - shift
        return own.copy_(values[tuple(map(slice, own.shape))] * scale + shift)

    def _multinomial(self, weights: torch.Tensor, count: int, replacement: bool) -> torch.Tensor:
        """The formula is that of PyTorch's own kernel, whose exponential draws cannot be supplied."""
        is_repeated = replacement and count != 1
        if is_repeated:
            weights = weights.unsqueeze(-2).expand(*weights.shape[:-1], count, -1)
        self.has_changed = True
        uniform = self._draws.popleft()[1][tuple(map(slice, weights.shape))]
        quotients = weights.float() / -uniform.log()
        return quotients.argmax(-1) if is_repeated else quotients.topk(count).indices
