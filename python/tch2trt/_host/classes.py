"""Objects and enums of the classes that a TorchScript file defines."""

import ast
import re
import threading
from typing import Any, ClassVar

import torch
from torch.jit import _state

from .values import Object, Other

#: A class that is no module, with its body. PyTorch writes these files, and always in this layout.
_CLASS = re.compile(r"^class (\w+)(\(Enum\))?:\n((?: .*\n?)*)", re.MULTILINE)
_MEMBER = re.compile(r"^ +(\w+) = (.*)$", re.MULTILINE)


class _Instance:
    """PyTorch makes one of these, and sets its attributes in order."""

    __qualified_name__: ClassVar[str]


class Classes:
    """Within this context, PyTorch can hand a file's objects and enums to Python.

    It looks their classes up by name, in a table and a compilation unit that hold only those that this
    process has scripted.
    """

    _lock = threading.RLock()

    def __init__(self, archive: Any, unit: torch._C.CompilationUnit) -> None:
        self._unit = unit
        self._stand_ins: dict[str, Any] = {}
        self._hidden: list[tuple[Any, dict[str, Any]]] = []
        for record in archive.get_all_records():
            if not (record.startswith("code/") and record.endswith(".py")):
                continue
            scope = record.removeprefix("code/").removesuffix(".py").replace("/", ".")
            for name, is_enum, body in _CLASS.findall(archive.get_record(record).decode(errors="replace")):
                qualified = f"{scope}.{name}"
                if is_enum:
                    members = {member: (member, _literal(text)) for member, text in _MEMBER.findall(body)}
                    self._stand_ins[qualified] = type(name, (), members)
                else:
                    self._stand_ins[qualified] = type(name, (_Instance,), {"__qualified_name__": qualified})

    def __enter__(self) -> None:
        if self._stand_ins:
            self._lock.acquire()
            table = _state._name_to_pyclass
            hidden = {name: table[name] for name in self._stand_ins if name in table}
            self._hidden.append((_state._python_cu, hidden))
            _state._python_cu = self._unit
            table.update(self._stand_ins)

    def __exit__(self, *error: object) -> None:
        if self._stand_ins:
            for name in self._stand_ins:
                _state._name_to_pyclass.pop(name, None)
            _state._python_cu, hidden = self._hidden.pop()
            _state._name_to_pyclass.update(hidden)
            self._lock.release()


def _literal(text: str) -> Any:
    """An enum's value: a number, which may be `inf`, or a string with an escape for each byte past ASCII."""
    if text.startswith('"'):
        return ast.literal_eval(f"b{text}").decode(errors="replace")
    return int(text) if text.lstrip("-").isdecimal() else float(text)


def describe_value(value: Any) -> Any:
    """What TorchScript gave Python, as the compiler takes it. An enum's member is already `(name, value)`."""
    if isinstance(value, list):
        return [describe_value(item) for item in value]
    if isinstance(value, tuple):
        return tuple(map(describe_value, value))
    if isinstance(value, dict):
        return {key: describe_value(item) for key, item in value.items()}
    if isinstance(value, _Instance):
        return _describe_object(value.__qualified_name__, vars(value).items())
    if isinstance(value, torch._C.ScriptModule):
        # Nothing else lists a module's attributes in their order.
        attributes = torch._C._jit_debug_module_iterators(value)["named_attributes"]
        return _describe_object(value.qualified_name, attributes)
    if isinstance(value, torch._C.ScriptObject):
        return Other("an object of a C++ class")
    return value


def _describe_object(name: str, attributes: Any) -> Object:
    return Object(name, [(attribute, describe_value(item)) for attribute, item in attributes])
