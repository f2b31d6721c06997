"""Turns a PyTorch model into a TensorRT engine.

The engine matches PyTorch, or you are told exactly which operator in which module is in the way, and you
need no GPU to find out::

    engine = tch2trt.convert(model, (image,), shapes=["1..8x3x224x224"], precision="fp16")
    engine.save("model.engine")
"""

import importlib
from typing import TYPE_CHECKING

from . import _libraries
from ._errors import (
    Error,
    ExportError,
    FileError,
    InputError,
    LimitError,
    MismatchError,
    ModelError,
    NoGpuError,
    Operator,
    TensorRTError,
    UnsupportedError,
)
from ._native import VERSION as __version__

if TYPE_CHECKING:
    from ._convert import convert
    from ._decompositions import decomposition
    from ._engine import Engine, load
    from ._generation.conversion import causal_lm
    from ._generation.language_model import LanguageModel
    from ._parts import Part
    from ._torch2trt import TRTModule, tensorrt_converter, torch2trt

__all__ = [
    "Engine",
    "Error",
    "ExportError",
    "FileError",
    "InputError",
    "LanguageModel",
    "LimitError",
    "MismatchError",
    "ModelError",
    "NoGpuError",
    "Operator",
    "Part",
    "TRTModule",
    "TensorRTError",
    "UnsupportedError",
    "__version__",
    "causal_lm",
    "convert",
    "decomposition",
    "load",
    "tensorrt_converter",
    "torch2trt",
]

_libraries.set_up()

#: The names that need torch, which takes seconds to import and which the command can often do without.
_MODULES = {
    "Engine": "_engine",
    "LanguageModel": "_generation.language_model",
    "Part": "_parts",
    "causal_lm": "_generation.conversion",
    "convert": "_convert",
    "decomposition": "_decompositions",
    "load": "_engine",
    "TRTModule": "_torch2trt",
    "tensorrt_converter": "_torch2trt",
    "torch2trt": "_torch2trt",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_MODULES[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__
