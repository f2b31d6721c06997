"""What a Python object holds, and how to change or copy that."""

import contextlib
import functools
import sys
import sysconfig
import threading
import types
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

Contents = dict[Any, Any]

#: The classes of the standard library whose attributes are plain data. The others are locks, logs and files.
_PLAIN_CLASSES = {"SimpleNamespace", "Namespace", "UserDict", "UserList", "ChainMap", "Queue", "LifoQueue"}
#: These packages hold PyTorch's machinery and training's data, and no model keeps its state in their objects.
_MACHINERY = tuple(f"torch.{name}" for name in ("_", "distributed", "export", "fx", "optim", "utils.data"))
#: What `accelerate` puts in the place of a method counts its calls, and is no part of the model.
_STAND_INS = "tch2trt._integrations.acceleration"
_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}
#: The values of a larger array of NumPy are not watched.
_LARGEST_ARRAY = 1 << 20

CACHED_FUNCTION = type(functools.lru_cache(print))


@dataclass(frozen=True, eq=False)
class Store:
    """One of the ways in which an object holds others."""

    read: Callable[[Any], Contents]
    #: Replaces the contents in place.
    write: Callable[[Any, Contents], None] | None = None
    #: Makes an immutable object anew, around other contents.
    remake: Callable[[Any, Contents], Any] | None = None
    #: Whether the keys are names, which come and go independently of one another.
    has_names: bool = False
    #: Whether a copy of the object would still hold these very contents.
    is_shared: bool = False


@dataclass(frozen=True)
class Layout:
    """How the objects of one class hold others."""

    stores: tuple[Store, ...] = ()
    #: Makes an object of the same class, for the stores to fill.
    make_empty: Callable[[Any], Any] | None = None


def _update(table: Any, contents: Contents) -> None:
    """Another thread may be reading `table`, so this empties it only if the order of its keys has changed."""
    # A subclass may forbid writes, or mirror them in attributes.
    base: Any = OrderedDict if isinstance(table, OrderedDict) else dict
    for key in [key for key in base.keys(table) if key not in contents]:
        base.__delitem__(table, key)
    if any(own is not key for own, key in zip(base.keys(table), contents)):
        base.clear(table)
    for key, value in contents.items():
        base.__setitem__(table, key, value)


def _collection(base: Any, fill: Callable[[Any, Any], None]) -> Store:
    def write(collection: Any, contents: Contents) -> None:
        base.clear(collection)
        fill(collection, contents.values())

    return Store(lambda collection: dict(enumerate(base.__iter__(collection))), write)


def _descriptors(descriptors: dict[str, Any]) -> Store:
    def read(holder: Any) -> Contents:
        contents = {}
        for name, descriptor in descriptors.items():
            # An empty slot raises the first, and an empty cell the second.
            with contextlib.suppress(AttributeError, ValueError):
                contents[name] = descriptor.__get__(holder)
        return contents

    def write(holder: Any, contents: Contents) -> None:
        for name in read(holder).keys() - contents.keys():
            descriptors[name].__delete__(holder)
        for name, value in contents.items():
            descriptors[name].__set__(holder, value)

    return Store(read, write, has_names=True)


def _members(kind: type, *names: str) -> Store:
    return _descriptors({name: vars(kind)[name] for name in names})


def _references(*names: str) -> Store:
    return Store(lambda holder: {name: getattr(holder, name) for name in names}, is_shared=True)


@functools.lru_cache(4096)
def _is_users(file: str | None) -> bool:
    """Whether code is the user's own. A library's globals and classes are too many to watch."""
    if file is None:
        return False
    path = Path(file)
    libraries = [sysconfig.get_path("stdlib"), str(Path(__file__).parent.parent)]
    is_installed = not _LIBRARY_FOLDERS.isdisjoint(path.parts) or any(map(path.is_relative_to, libraries))
    return not is_installed and not file.startswith("<frozen")


def _is_users_class(kind: type) -> bool:
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    return kind.__module__ == "__main__" or _is_users(file)


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)


def _global_places(function: types.FunctionType) -> dict[str, tuple[Contents, str]]:
    """The globals that a function of the user's can name, in its own module and in those that it imports."""
    if not _is_users(function.__code__.co_filename):
        return {}
    names = list(dict.fromkeys(_names_in(function.__code__)))
    places = {name: (function.__globals__, name) for name in names}
    for prefix in names:
        module = function.__globals__.get(prefix)
        if type(module) is types.ModuleType and _is_users(vars(module).get("__file__")):
            places |= {f"{prefix}.{name}": (vars(module), name) for name in names}
    return places


def names_used_by(function: types.FunctionType) -> set[str]:
    """The globals and the attributes that a function names, if it is the user's."""
    return set(_names_in(function.__code__)) if _is_users(function.__code__.co_filename) else set()


def _read_globals(function: types.FunctionType) -> Contents:
    return {key: table[name] for key, (table, name) in _global_places(function).items() if name in table}


def _write_globals(function: types.FunctionType, contents: Contents) -> None:
    for key, (table, name) in _global_places(function).items():
        if key in contents:
            table[name] = contents[key]
        else:
            table.pop(name, None)


def _read_class(kind: type) -> Contents:
    if not _is_users_class(kind):
        return {}
    members = vars(kind).items()
    own = {name: value for name, value in members if not name.startswith("__") or callable(value)}
    return own | {"__bases__": kind.__bases__}


def _write_class(kind: type, contents: Contents) -> None:
    present = _read_class(kind)
    for name in present.keys() - contents.keys():
        type.__delattr__(kind, name)
    for name, value in contents.items():
        if name not in present or present[name] is not value:
            type.__setattr__(kind, name, value)


def _read_bytes(array: Any) -> Contents:
    """They are a key, so that any change in them is one of the whole array."""
    with contextlib.suppress(TypeError, ValueError), memoryview(array) as view:
        if view.c_contiguous and not view.readonly and 0 < view.nbytes <= _LARGEST_ARRAY:
            return {view.tobytes(): None}
    return {}


def _write_bytes(array: Any, contents: Contents) -> None:
    memoryview(array).cast("B")[:] = next(iter(contents))


def _read_referent(reference: Any) -> Contents:
    """A weak reference to a tensor only serves to notice that the tensor was replaced."""
    return {} if isinstance(reference(), torch.Tensor) else {"__call__": reference()}


def _write_partial(partial: Any, contents: Contents) -> None:
    partial.__setstate__((contents["func"], contents["args"], contents["keywords"], vars(partial)))


def _empty_instance(holder: Any) -> Any:
    kind = type(holder)
    base: Any = next((base for base in _BUILT_IN_BASES if issubclass(kind, base)), object)
    instance = base.__new__(kind)
    if base is deque:
        deque.__init__(instance, (), holder.maxlen)
    return instance


ITEMS = Store(lambda table: dict(table.items()), _update)
ATTRIBUTES = Store(
    lambda holder: dict(vars(holder)), lambda holder, new: _update(vars(holder), new), has_names=True
)
#: The cells of a function by their variables' names. A copy of the function is made around its own.
CLOSURE = Store(lambda function: dict(zip(function.__code__.co_freevars, function.__closure__ or ())))
#: Its code is a key, so that a function with other code is one change.
_CODE = Store(lambda function: {function.__code__: None})
CLASS = Store(
    lambda holder: {"__class__": type(holder)},
    lambda holder, new: object.__setattr__(holder, "__class__", new["__class__"]),
    is_shared=True,
)
GLOBALS = Store(_read_globals, _write_globals, has_names=True, is_shared=True)
TUPLE = Store(
    lambda items: dict(enumerate(items)), remake=lambda old, new: tuple.__new__(type(old), new.values())
)

_BUILT_IN_BASES = (OrderedDict, defaultdict, dict, list, deque, set, types.SimpleNamespace)
_COLLECTIONS = {
    dict: ITEMS,
    list: _collection(list, list.extend),
    deque: _collection(deque, deque.extend),
    set: _collection(set, set.update),
    defaultdict: _members(defaultdict, "default_factory"),
}
_FIXED_LAYOUTS = {
    types.CellType: Layout((_members(types.CellType, "cell_contents"),), lambda _: types.CellType()),
    types.FunctionType: Layout(
        (
            CLOSURE,
            _CODE,
            _members(types.FunctionType, "__defaults__", "__kwdefaults__"),
            ATTRIBUTES,
            GLOBALS,
        )
    ),
    types.MethodType: Layout(
        (
            Store(
                lambda method: {"__func__": method.__func__, "__self__": method.__self__},
                remake=lambda _, new: types.MethodType(*new.values()),
            ),
        )
    ),
    functools.partial: Layout(
        (Store(_references("func", "args", "keywords").read, _write_partial), ATTRIBUTES),
        lambda partial: functools.partial(partial.func),
    ),
    types.BuiltinMethodType: Layout((_references("__self__"),)),
    property: Layout((_references("fget", "fset"),)),
    staticmethod: Layout((_references("__func__"),)),
    classmethod: Layout((_references("__func__"),)),
    CACHED_FUNCTION: Layout((_references("__wrapped__"),)),
    weakref.ref: Layout((Store(_read_referent, is_shared=True),)),
}


def layout_of(kind: type) -> Layout:
    """A class with no stores is opaque: a tensor, a number, a lock, or what only C understands."""
    if kind in _FIXED_LAYOUTS:
        return _FIXED_LAYOUTS[kind]
    if issubclass(kind, type):
        return Layout((Store(_read_class, _write_class, has_names=True, is_shared=True),))
    if kind is bytearray or f"{kind.__module__}.{kind.__name__}" in ("numpy.ndarray", "array.array"):
        return Layout((Store(_read_bytes, _write_bytes),))
    if issubclass(kind, threading.local):
        return Layout((ATTRIBUTES,))
    if kind is tuple or (issubclass(kind, tuple) and hasattr(kind, "_fields")):
        return Layout((TUPLE,))
    if _is_opaque(kind):
        return Layout()
    stores = [store for base, store in _COLLECTIONS.items() if issubclass(kind, base)]
    slotted = [base for base in kind.__mro__ if "__slots__" in vars(base)]
    members = (member for base in slotted for member in vars(base).items())
    if slots := {name: member for name, member in members if isinstance(member, types.MemberDescriptorType)}:
        stores.append(_descriptors(slots))
    if kind.__dictoffset__:
        stores.append(ATTRIBUTES)
    if issubclass(kind, torch.nn.Module) or _is_users_class(kind):
        stores.append(CLASS)
    # A copy would release what the original still uses.
    return Layout(tuple(stores), None if hasattr(kind, "__del__") else _empty_instance)


def _is_opaque(kind: type) -> bool:
    if issubclass(kind, torch.nn.Module):
        return issubclass(kind, torch.jit.ScriptModule)
    if issubclass(kind, _BUILT_IN_BASES):
        return False
    if issubclass(kind, torch.Tensor | torch.SymInt | torch.SymFloat | torch.SymBool):
        return True
    packages = [(base, str(base.__module__)) for base in kind.__mro__]
    for base, package in packages:
        is_standard = package.partition(".")[0] in sys.stdlib_module_names and not _is_users_class(base)
        is_plain = (
            base is object
            or base.__name__ in _PLAIN_CLASSES
            or package in ("abc", "typing", "collections.abc")
        )
        is_native = isinstance(vars(base).get("__new__"), types.BuiltinFunctionType) and base is not object
        if (is_standard and not is_plain) or is_native or package.startswith((*_MACHINERY, _STAND_INS)):
            return True
    return False
