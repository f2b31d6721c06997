"""The compiler's values that are none of Python's built-in types."""

from dataclasses import dataclass
from typing import Any

import torch

Tensor = torch.Tensor
Device = torch.device
CPU = torch.device("cpu")


@dataclass
class Object:
    """An object of a TorchScript class, such as a module."""

    #: The class's qualified name.
    name: str
    attributes: list[tuple[str, Any]]


@dataclass
class Part:
    """The part of the model at this path, as an argument for one of its own functions."""

    path: str


@dataclass
class Other:
    """Something that the compiler cannot look into."""

    description: str
