"""An exported program, as the native module takes one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch

from .calls import Rules

#: Plain values in the order of the arguments, or tensors by their paths.
Samples = list[Any] | dict[str, torch.Tensor]


class Reference(Protocol):
    """What a program must compute. `_capture.Original` says what each member is."""

    @property
    def numbers(self) -> Sequence[str]: ...

    @property
    def doubts(self) -> Sequence[Any]: ...

    @property
    def owns_weights(self) -> bool: ...

    @property
    def is_live(self) -> bool: ...

    def step(self, arguments: list[Any], before: Sequence[tuple[str, Any]]) -> tuple[Any, list[Any]]: ...


@dataclass
class Program:
    """What `_native.compile` takes."""

    #: In the JSON of a `.pt2` file.
    graph: str
    weights: dict[str, torch.Tensor]
    samples: list[torch.Tensor]
    #: The model that it was exported from, for verification.
    original: Reference | None = None
    rules: Rules | None = None
