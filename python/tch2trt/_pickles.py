"""Lets `torch.load` read the engines that earlier releases pickled, which name their classes' modules."""

import importlib
import sys
import types
from typing import Any

#: Where each class that such a file names is now.
_MOVED = {
    "_generation": "_engine",
    "_generation.language_model": "_engine.language_model",
    "_torch2trt": "_integrations.torch2trt",
}


def register() -> None:
    for old, new in _MOVED.items():
        module = sys.modules[f"{__package__}.{old}"] = types.ModuleType(f"{__package__}.{old}")
        vars(module)["__getattr__"] = lambda name, new=new: _class_in(new, name)


def _class_in(module: str, name: str) -> Any:
    # Tools that look through all modules ask for the likes of `__file__`, which must not import torch.
    if name not in ("LanguageModel", "_Generator", "TRTModule"):
        raise AttributeError(name)
    return getattr(importlib.import_module(f".{module}", __package__), name)
