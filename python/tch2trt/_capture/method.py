"""One method of a module, as a module of its own."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn

from .._host.calls import Call

#: The name of the module within a `Method`.
OWNER = "tch2trt_owner"
#: Axes that have one size, each as the path of a tensor among the arguments and an index.
Tie = Sequence[tuple[str, int]]


class Method(nn.Module):  # type: ignore[misc]
    """Calls `method`, which computes with `owner`. The owner's own hooks take no part, as in such a call."""

    def __init__(self, owner: nn.Module, method: Callable[..., Any], ties: Sequence[Tie] = ()) -> None:
        super().__init__()
        self.training = owner.training
        self.add_module(OWNER, owner)
        self.method = method
        self.signature = inspect.signature(method)
        self.ties = ties

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        tensors = dict(Call.bind(self.signature, args, kwargs).tensors()) if self.ties else {}
        for tie in self.ties:
            first, *others = (tensors[path].size(axis) for path, axis in tie)
            for size in others:
                torch._check(size == first)
        return self.method(*args, **kwargs)
