"""Turns a PyTorch model into a TensorRT engine.

The engine matches PyTorch, or you are told exactly which operator in which module is in the way, and you
need no GPU to find out::

    engine = tch2trt.convert(model, (image,), shapes=["1..8x3x224x224"], precision="fp16")
    engine.save("model.engine")
"""

import importlib
from typing import TYPE_CHECKING

from . import _pickles
from ._base import libraries as _libraries
from ._base.errors import (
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
    from ._arrays import NumpyRunner
    from ._capture.decompositions import decomposition
    from ._conversion.api import convert
    from ._conversion.generation import causal_lm
    from ._engine.engine import Engine, KeptOperator
    from ._engine.language_model import LanguageModel
    from ._engine.loading import load
    from ._engine.parts import Part
    from ._integrations.acceleration.api import accelerate, load_accelerated
    from ._integrations.acceleration.handle import Acceleration
    from ._integrations.torch2trt import TRTModule, tensorrt_converter, torch2trt

__all__ = [
    "Acceleration",
    "Engine",
    "Error",
    "ExportError",
    "FileError",
    "InputError",
    "KeptOperator",
    "LanguageModel",
    "LimitError",
    "MismatchError",
    "ModelError",
    "NoGpuError",
    "NumpyRunner",
    "Operator",
    "Part",
    "TRTModule",
    "TensorRTError",
    "UnsupportedError",
    "__version__",
    "accelerate",
    "causal_lm",
    "convert",
    "decomposition",
    "load",
    "load_accelerated",
    "tensorrt_converter",
    "torch2trt",
]

_libraries.set_up()
_pickles.register()

#: The names that need torch or NumPy. The command can often do without their slow imports.
_MODULES = {
    "Acceleration": "_integrations.acceleration.handle",
    "Engine": "_engine.engine",
    "KeptOperator": "_engine.engine",
    "LanguageModel": "_engine.language_model",
    "NumpyRunner": "_arrays",
    "Part": "_engine.parts",
    "accelerate": "_integrations.acceleration.api",
    "causal_lm": "_conversion.generation",
    "convert": "_conversion.api",
    "decomposition": "_capture.decompositions",
    "load": "_engine.loading",
    "load_accelerated": "_integrations.acceleration.api",
    "TRTModule": "_integrations.torch2trt",
    "tensorrt_converter": "_integrations.torch2trt",
    "torch2trt": "_integrations.torch2trt",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_MODULES[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__
