"""A TorchScript module in the imported torch."""

import functools
import os
from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import IO, Any

import torch

from . import extensions, graphs
from .classes import Classes, describe_value
from .modes import own_gradient_mode
from .schemas import describe_schema
from .traced_numbers import TracedNumbers
from .values import CPU, Object, Part


class Script:
    """A function goes by its qualified name, and a method by `class.name`."""

    def __init__(
        self, unit: torch._C.CompilationUnit, module: Any, classes: Classes, is_on_gpu: bool
    ) -> None:
        self._unit = unit
        self._module = module
        self._classes = classes
        self._is_on_gpu = is_on_gpu
        self._was_training = bool(module.hasattr("training") and module.getattr("training"))
        for each in _modules(module):
            if each.hasattr("training"):
                each.setattr("training", False)
        if not module._has_method("forward"):
            raise RuntimeError("it has no `forward` method")
        if not is_on_gpu:
            for function in unit.get_functions():
                graphs.keep_on_cpu(function.graph)
        TracedNumbers(unit).restore(f"{module.qualified_name}.forward")

    def root(self) -> Any:
        with self._classes:
            return describe_value(self._module)

    def was_training(self) -> bool:
        return self._was_training

    def hooks(self) -> list[list[str]]:
        both = self._module._get_forward_pre_hooks(), self._module._get_forward_hooks()
        return [[hook.qualified_name for hook in hooks] for hooks in both]

    def signature(self, function: str) -> Any:
        with self._classes:
            return describe_schema(self._function(function).schema)

    def body(self, function: str) -> Any:
        with self._classes:
            return graphs.describe_block(self._function(function).graph)

    def call(self, function: str, arguments: Sequence[Any]) -> Any:
        found = self._function(function)
        parameters = found.schema.arguments
        if len(arguments) > len(parameters):
            raise RuntimeError("wrong number of arguments")
        typed = [self._as_type(value, parameter.type) for value, parameter in zip(arguments, parameters)]
        with self._classes, own_gradient_mode(), torch.jit.optimized_execution(self._is_on_gpu):
            return describe_value(found(*typed))

    def set_attribute(self, owner: str, name: str, value: Any) -> None:
        with self._classes:
            self._as_type(Part(owner), None).setattr(name, self._as_type(value, None))

    def _function(self, name: str) -> Any:
        function = self._unit.find_function(name)
        if function is None:
            raise RuntimeError(f"the model has no function {name}")
        return function

    def _as_type(self, value: Any, wanted: Any) -> Any:
        """One of the compiler's values in the form that PyTorch takes for the type `wanted`."""
        if isinstance(value, Part):
            names = filter(None, value.path.split("."))
            return functools.reduce(lambda part, name: part.getattr(name), names, self._module)
        if isinstance(value, Object):
            kind = torch._C.ConcreteModuleType.from_jit_type(self._unit.get_class(value.name))
            types = {name: each for name, (each, _) in kind.get_attributes().items()}
            return SimpleNamespace(
                **{name: self._as_type(item, types.get(name)) for name, item in value.attributes}
            )
        if wanted is None or value is None:
            return value
        contained = wanted.containedTypes()
        match wanted.kind(), value:
            case "OptionalType", _:
                return self._as_type(value, contained[0])
            case "EnumType", (name, own):
                return SimpleNamespace(name=name, value=own)
            case "ListType", list():
                return [self._as_type(item, contained[0]) for item in value]
            case "TupleType", tuple() if len(value) == len(contained):
                return tuple(map(self._as_type, value, contained))
            case "DictType", dict():
                return {key: self._as_type(item, contained[1]) for key, item in value.items()}
            case "DeviceObjType", str():
                return torch.device(value)
        return value


def load_script(file: str | os.PathLike[str] | IO[bytes], gpu: int | None) -> Script:
    """A file object must hold nothing but the model."""
    source = os.fsencode(file) if isinstance(file, str | os.PathLike) else file
    device = CPU if gpu is None else torch.device("cuda", gpu)
    try:
        unit, module = _import(source, device)
    except RuntimeError as error:
        if "Unknown builtin op: torchvision::" not in str(error) or not extensions.import_torchvision():
            raise
        unit, module = _import(source, device)
    return Script(unit, module, Classes(torch._C.PyTorchFileReader(source), unit), gpu is not None)


def _import(source: bytes | IO[bytes], device: torch.device) -> tuple[Any, Any]:
    """`torch.jit.load` would hide the compilation unit, which holds the functions that the methods call."""
    unit = torch._C.CompilationUnit()
    # A model's `__setstate__` runs while it loads.
    with torch.no_grad():
        if isinstance(source, bytes):
            return unit, torch._C.import_ir_module(unit, source, device, {}, False)
        contents = source.read()
        source.seek(0)
        return unit, torch._C.import_ir_module_from_buffer(unit, contents, device, {}, False)


def _modules(module: Any) -> Iterator[Any]:
    yield module
    for _, child in torch._C.ModuleDict(module).items():
        yield from _modules(child)
