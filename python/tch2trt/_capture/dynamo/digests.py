"""A digest of a graph and all that it refers to, which is the same in every process."""

import dataclasses
import enum
import functools
import hashlib
import os
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from . import checksums

_VERSIONED_OPERATORS = {"aten", "prim", "prims", "quantized_decomposed", "torchvision"}
_PLAIN = (type(None), type(...), int, float, complex, str, bytes, range, enum.Enum)
_PLAIN_IN_TORCH = (torch.dtype, torch.device, torch.layout, torch.memory_format)


class OpaqueError(Exception):
    """A value has no description that would show a change in it."""


def digest(value: Any) -> str:
    """It is the same in every process."""
    return hashlib.sha256(repr(_describe(value, [])).encode()).hexdigest()


def _describe(value: Any, functions: list[Any]) -> Any:
    """Lists and strings with no address in them. `functions` are those that have been described so far."""

    def each(*values: Any) -> list[Any]:
        return [_describe(item, functions) for item in values]

    if isinstance(value, _PLAIN + _PLAIN_IN_TORCH):
        return repr(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, torch.Tensor):
        return checksums.digest(value)
    if isinstance(value, list | tuple):
        return [type(value).__name__, *each(*value)]
    if isinstance(value, set | frozenset):
        return sorted(map(repr, each(*value)))
    if isinstance(value, Mapping):
        return each(*value.items())
    if isinstance(value, slice):
        return ["slice", *each(value.start, value.stop, value.step)]
    if isinstance(value, torch.fx.Node):
        return f"%{value.name}"
    if isinstance(value, torch.fx.GraphModule):
        nodes = [(node.name, node.op, node.target, node.args, node.kwargs) for node in value.graph.nodes]
        paths = [[path for path, _ in n.meta.get("nn_module_stack", {}).values()] for n in value.graph.nodes]
        return each(nodes, paths, value._modules, value._parameters, value._buffers)
    if isinstance(value, torch._ops.OperatorBase | torch._ops.OpOverloadPacket):
        return [str(value), *each(_body_of(value))]
    if isinstance(value, functools.partial):
        return each(value.func, value.args, value.keywords)
    if isinstance(value, types.CodeType):
        return each(value.co_code, value.co_consts, value.co_names)
    if isinstance(value, types.ModuleType) and _is_versioned(value.__name__):
        return value.__name__
    is_named = isinstance(value, type | types.FunctionType | types.BuiltinFunctionType)
    if is_named and _is_versioned(value.__module__ or "") and not hasattr(value, "__wrapped__"):
        return f"{value.__module__}.{value.__qualname__}.{value.__name__}"
    if isinstance(value, types.MethodDescriptorType | types.WrapperDescriptorType):
        return value.__qualname__
    if isinstance(value, types.FunctionType):
        if _is_versioned(value.__globals__.get("__name__", "")) and hasattr(value, "__wrapped__"):
            return [value.__code__.co_name, *each(value.__wrapped__)]
        if value in functions:
            return functions.index(value)
        functions.append(value)
        read = {name: value.__globals__[name] for name in _names(value.__code__) if name in value.__globals__}
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return each(value.__code__, value.__defaults__, value.__kwdefaults__, cells, read)
    if dataclasses.is_dataclass(type(value)):
        return each(type(value).__qualname__, vars(value))
    raise OpaqueError(f"a change in {value!r:.80} would not show")


def _body_of(operator: Any) -> Any:
    """The functions that a custom operator runs. The engine was verified against those, and no others."""
    namespace, _, name = str(operator).partition(".")
    if not name or namespace in _VERSIONED_OPERATORS:
        return None
    custom = torch._library.custom_ops.OPDEFS.get(f"{namespace}::{name.partition('.')[0]}")
    if custom is None:
        raise OpaqueError(f"a change in the kernel of {operator} would not show")
    return custom._init_fn


def _is_versioned(module: str) -> bool:
    """Whether it is part of Python, PyTorch or this package, which change only with their versions."""
    package = module.partition(".")[0]
    return package in ("torch", "tch2trt") or package in sys.stdlib_module_names


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)
