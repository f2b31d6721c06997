"""Nested values.

The compiler knows lists, tuples and dicts. Any other container that PyTorch can flatten is handed to it as
the nearest of those, with its leaves in the same order, and is rebuilt from them afterwards.
"""

import dataclasses
import importlib
import json
from collections import defaultdict, namedtuple
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils._pytree import TreeSpec as TreeSpec

from .._base.logs import logger


class _Instance:
    """Stands for a dataclass or a mapping, so that PyTorch flattens one whose class is not registered."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _flatten_instance(instance: _Instance) -> tuple[list[Any], Any]:
    value = instance.value
    if _is_mapping(type(value)):
        return list(value.values()), [list(value), [], type(value)]
    fields = {
        each.name: getattr(value, each.name)
        for each in dataclasses.fields(value)
        if hasattr(value, each.name)
    }
    attributes = fields | getattr(value, "__dict__", {})
    names = [name for name, item in attributes.items() if item is not None]
    nones = [name for name, item in attributes.items() if item is None]
    return [attributes[name] for name in names], [names, nones, type(value)]


def _unflatten_instance(items: Any, context: Any) -> Any:
    """`__init__` would run `__post_init__` a second time, and takes no field that has `init=False`."""
    names, nones, kind = context
    if _is_mapping(kind):
        return kind(dict(zip(names, items)))
    value = object.__new__(kind)
    for name, item in (dict(zip(names, items)) | dict.fromkeys(nones)).items():
        object.__setattr__(value, name, item)
    return value


pytree.register_pytree_node(_Instance, _flatten_instance, _unflatten_instance)


def _is_mapping(kind: type) -> bool:
    """Whether it is a mapping that PyTorch cannot flatten, such as transformers' `BatchEncoding`."""
    return issubclass(kind, Mapping) and kind not in pytree.SUPPORTED_NODES


def _is_instance(kind: type) -> bool:
    """Whether it is a class that PyTorch cannot flatten, or would not put together as it was."""
    if _is_mapping(kind):
        return True
    if not dataclasses.is_dataclass(kind) or issubclass(kind, dict | list | tuple):
        return False
    is_simple = not hasattr(kind, "__post_init__") and all(each.init for each in dataclasses.fields(kind))
    return kind not in pytree.SUPPORTED_NODES or not is_simple


def flatten(value: Any) -> tuple[list[Any], TreeSpec]:
    """As PyTorch's function does, and through dataclasses and all mappings too."""
    leaves, spec = pytree.tree_flatten(value, is_leaf=lambda leaf: _is_instance(type(leaf)))
    if not any(_is_instance(type(leaf)) for leaf in leaves):
        return leaves, spec
    parts = [flatten(_Instance(leaf) if _is_instance(type(leaf)) else leaf) for leaf in leaves]
    inner = (own for _, own in parts)

    def graft(spec: TreeSpec) -> TreeSpec:
        return (
            next(inner)
            if spec.is_leaf()
            else TreeSpec(spec.type, spec.context, [*map(graft, _children(spec))])
        )

    return [leaf for own, _ in parts for leaf in own], graft(spec)


def survives_rebuilding(value: Any) -> bool:
    """Whether its containers can be made anew around the same leaves. A constructor may change those."""
    leaves, spec = flatten(value)
    try:
        again, _ = flatten(pytree.tree_unflatten(leaves, spec))
    except Exception:
        return False
    return len(again) == len(leaves) and all(a is b for a, b in zip(again, leaves))


def field_names(value: Any) -> list[list[str]]:
    """The fields of each named tuple in `value`."""

    def names(spec: TreeSpec) -> Iterator[list[str]]:
        if spec.type is namedtuple:
            yield list(spec.context._fields)
        for child in _children(spec):
            yield from names(child)

    return list(names(flatten(value)[1]))


def leaves(value: Any) -> list[Any]:
    """Those of a plain value."""
    return list(pytree.tree_leaves(value))


def map_tensors(function: Callable[[torch.Tensor], Any], value: Any) -> Any:
    return pytree.tree_map_only(torch.Tensor, function, value)


def plain(value: Any) -> Any:
    """`value` as lists, tuples and dicts."""
    leaves, spec = flatten(value)
    return fill(spec, iter(leaves))


def fill(spec: TreeSpec, leaves: Iterator[Any]) -> Any:
    """The lists, tuples and dicts that stand for `spec`, around `leaves`."""
    if spec.is_leaf():
        return next(leaves)
    items = [fill(child, leaves) for child in _children(spec)]
    keys = _keys(spec)
    if keys is not None:
        return dict(zip(keys, items))
    return items if spec.type is list else tuple(items)


def rebuild(spec: TreeSpec, value: Any) -> Any:
    """The inverse of `plain`."""
    return pytree.tree_unflatten(pytree.tree_leaves(value), spec)


def paths(value: Any, root: str) -> Iterator[tuple[str, Any]]:
    """The leaves of a plain value, each with `root`, then list indices and dict keys, joined by dots."""
    if isinstance(value, list | tuple | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from paths(item, f"{root}.{key}")
    else:
        yield root, value


def exported(spec: TreeSpec) -> str:
    """The plain form of `spec`, as a `.pt2` file records one."""
    return str(pytree.treespec_dumps(pytree.tree_structure(fill(spec, iter([0] * spec.num_leaves)))))


def exported_like(value: Any) -> str:
    """The same for the containers of a value."""
    return exported(pytree.tree_structure(value))


def imported(text: str) -> TreeSpec:
    """The inverse of `exported`."""
    return pytree.treespec_loads(text)


def describe(spec: TreeSpec) -> Any:
    """`spec` as JSON's values, with each class by its name. It is `None` if there is no such form."""

    def node(spec: TreeSpec) -> Any:
        if spec.is_leaf():
            return None
        kind = spec.type
        context = spec.context
        if kind is namedtuple:
            kind = context
            context = None
        elif kind is _Instance:
            *context, kind = context
        return [kind.__module__, kind.__qualname__, context, [node(child) for child in _children(spec)]]

    try:
        return json.loads(json.dumps(node(spec)))
    except TypeError:
        return None


def restore(description: Any) -> TreeSpec | None:
    """The inverse of `describe`, if all of its classes can be imported."""

    def node(description: Any) -> TreeSpec:
        if description is None:
            return pytree.tree_structure(0)
        module, name, context, children = description
        kind: Any = importlib.import_module(module)
        for part in name.split("."):
            kind = getattr(kind, part)
        if _is_instance(kind):
            names, nones = context
            return TreeSpec(_Instance, [names, nones, kind], [node(child) for child in children])
        if kind in pytree.SUPPORTED_NODES:
            return TreeSpec(kind, context, [node(child) for child in children])
        if hasattr(kind, "_fields"):
            return TreeSpec(namedtuple, kind, [node(child) for child in children])
        raise ImportError(f"PyTorch cannot flatten {name}")

    try:
        return None if description is None else node(description)
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        logger.warning(
            "the engine will return plain dicts and tuples, and not the model's classes: %s", error
        )
        return None


def _children(spec: TreeSpec) -> list[TreeSpec]:
    return list(spec.children() if hasattr(spec, "children") else spec.children_specs)


def _keys(spec: TreeSpec) -> list[str | int] | None:
    """Those of a dict, or of a class that is laid out as one: a dataclass, or a `ModelOutput`."""
    context = spec.context[1] if spec.type is defaultdict else spec.context
    if not isinstance(context, list | tuple):
        return None
    for keys in [context, *context[:1]]:
        is_list = isinstance(keys, list | tuple) and len(keys) == spec.num_children
        if is_list and all(isinstance(key, str | int) for key in keys):
            return list(keys)
    return None
