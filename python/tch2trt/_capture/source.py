"""Where in the model's code something happens."""

import functools
import sys
from dataclasses import dataclass
from pathlib import Path
from types import FrameType

import torch

_TORCH = str(Path(torch.__file__).parent)
_LAYERS = str(Path(torch.nn.__file__).parent)
_OWN = str(Path(__file__).parent.parent)


@dataclass(frozen=True)
class Line:
    file: str
    number: int

    def __str__(self) -> str:
        return f"{Path(self.file).name}:{self.number}"


def is_models(file: str) -> bool:
    """Whether a file has code of a model, and not the machinery that runs or traces one."""
    return not is_ours(file) and (not is_pytorchs(file) or Path(file).is_relative_to(_LAYERS))


@functools.lru_cache(4096)
def is_pytorchs(file: str) -> bool:
    return Path(file).is_relative_to(_TORCH)


@functools.lru_cache(4096)
def is_ours(file: str) -> bool:
    return Path(file).is_relative_to(_OWN)


def current_line() -> Line:
    """The innermost line of the model's that is running."""
    frame: FrameType = sys._getframe()
    while frame.f_back is not None and not is_models(frame.f_code.co_filename):
        frame = frame.f_back
    return Line(frame.f_code.co_filename, frame.f_lineno)
