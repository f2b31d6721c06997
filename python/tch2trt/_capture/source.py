"""Where in the model's code something happens."""

import functools
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path
from types import FrameType

import torch

_TORCH = str(Path(torch.__file__).parent)
_LAYERS = str(Path(torch.nn.__file__).parent)
_OWN = str(Path(__file__).parent.parent)
_STANDARD = sysconfig.get_path("stdlib")
#: The parts of PyTorch that compute with tensors in Python, as a model does.
_LIKE_MODELS = [Path(_TORCH, name) for name in ("nn", "distributions", "functional.py", "_tensor.py")]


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


@functools.lru_cache(4096)
def computes_like_model(file: str) -> bool:
    """Whether a file's code may compute with sizes and tensors on a model's behalf."""
    path = Path(file)
    is_standard = file.startswith("<frozen") or (
        path.is_relative_to(_STANDARD) and "site-packages" not in file
    )
    is_machinery = is_pytorchs(file) and not any(map(path.is_relative_to, _LIKE_MODELS))
    return not (is_standard or is_machinery or is_ours(file))


def current_line() -> Line:
    """The innermost line of the model's that is running."""
    frame: FrameType = sys._getframe()
    while frame.f_back is not None and not is_models(frame.f_code.co_filename):
        frame = frame.f_back
    return Line(frame.f_code.co_filename, frame.f_lineno)


def forward_calls() -> str:
    """The line that each running `forward` of the model is at, as in a traceback."""
    lines = []
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        code = frame.f_code
        if code.co_name == "forward" and not is_ours(code.co_filename):
            lines.append(f'File "{code.co_filename}", line {frame.f_lineno}, in forward')
        frame = frame.f_back
    return "\n".join(reversed(lines))
