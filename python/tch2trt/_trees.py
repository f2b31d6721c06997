"""Nested values.

The compiler knows lists, tuples and dicts. Any other container that PyTorch can flatten is handed to it as
the nearest of those, with its leaves in the same order, and is rebuilt from them afterwards.
"""

import importlib
import json
from collections import defaultdict, namedtuple
from collections.abc import Iterator
from typing import Any

from torch.utils import _pytree as pytree
from torch.utils._pytree import TreeSpec

from ._logs import logger


def plain(value: Any) -> Any:
    """`value` as lists, tuples and dicts."""
    leaves, spec = pytree.tree_flatten(value)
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


def describe(spec: TreeSpec) -> Any:
    """`spec` as JSON's values, with each class by its name. It is `None` if there is no such form."""

    def node(spec: TreeSpec) -> Any:
        if spec.is_leaf():
            return None
        is_named = spec.type is namedtuple
        kind = spec.context if is_named else spec.type
        context = None if is_named else spec.context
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
        if kind in pytree.SUPPORTED_NODES:
            return TreeSpec(kind, context, [node(child) for child in children])
        if hasattr(kind, "_fields"):
            return TreeSpec(namedtuple, kind, [node(child) for child in children])
        raise ImportError(f"PyTorch cannot flatten {name}")

    try:
        return None if description is None else node(description)
    except (ImportError, AttributeError) as error:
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
