"""Operators that PyTorch does not come with: loaded from a library, or declared."""

import contextlib
import importlib
import os
import sys
from collections.abc import Callable
from typing import Any

import torch

#: What undoes each declaration, by its schema.
_declared: dict[str, torch.library.Library] = {}


def declare(schema: str, source: str | None) -> None:
    parsed = torch._C.parse_schema(schema)
    namespace, has_namespace, name = parsed.name.partition("::")
    if not has_namespace:
        raise ValueError("an operator needs a namespace")
    if namespace == "torchvision":
        import_torchvision()
    others = torch._C._jit_get_schemas_for_operator(parsed.name)
    if any(other.overload_name == parsed.overload_name for other in others):
        raise ValueError(f"libtorch already has {parsed.name}")
    kernel = _scripted(source, name) if source else _missing(parsed.name)
    library = torch.library.Library(namespace, "FRAGMENT")
    # Of an operator that we cannot see into, any result may alias any argument, unless its schema says which.
    is_annotated = any(each.alias_info for each in [*parsed.arguments, *parsed.returns])
    # PyTorch 2.6 cannot undo a definition that repeats the namespace.
    overload = library.define(schema.partition("::")[2], "FROM_SCHEMA" if is_annotated else "CONSERVATIVE")
    library.impl(overload, kernel, "CompositeImplicitAutograd")
    _declared[schema] = library


def retract(schema: str) -> None:
    if schema in _declared:
        _declared.pop(schema)._destroy()


def load_library(path: str | os.PathLike[str]) -> None:
    try:
        torch.ops.load_library(os.fspath(path))
    except OSError as error:
        # Newer versions of PyTorch hide the loader's reason behind a message of their own.
        raise OSError(str(error.__cause__ or error)) from error


def import_torchvision() -> bool:
    """Brings in torchvision's own operators, and says whether that is news.

    Importing it later would fail if we had declared one of them.
    """
    if "torchvision" in sys.modules or any(schema.startswith("torchvision::") for schema in _declared):
        return False
    # One that was built for another PyTorch fails in many ways, and is then as good as absent.
    with contextlib.suppress(Exception):
        importlib.import_module("torchvision")
        return True
    return False


def _scripted(source: str, name: str) -> Callable[..., Any]:
    function = getattr(torch.jit.CompilationUnit(source), name)

    def kernel(*arguments: Any) -> Any:
        with torch.jit.optimized_execution(False):
            return function(*arguments)

    return kernel


def _missing(name: str) -> Callable[..., Any]:
    def kernel(*arguments: Any, **keywords: Any) -> Any:
        raise RuntimeError(f"the library of {name} is not loaded")

    return kernel
