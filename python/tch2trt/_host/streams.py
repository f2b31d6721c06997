"""Calibration data, as the compiler takes it one item at a time."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from typing import Any

import torch
from torch.utils import _pytree as pytree

from . import trees


class Stream:
    """An iterable or a dataset. Each item is a tensor, or the model's arguments in a sequence or a dict."""

    def __init__(self, items: Any, adapt: Callable[[Any], Any] = lambda item: item) -> None:
        self.items = items
        self._adapt = adapt
        self._rest: Iterator[Any] = iter(())

    def open(self) -> int | None:
        """Starts from the first item, and says how many there are if that is known."""
        if not isinstance(self.items, Iterable):
            self._rest = (self.items[index] for index in range(len(self.items)))
            return len(self.items)
        self._rest = iter(self.items)
        try:
            return len(self.items) if isinstance(self.items, Sized) else None
        except TypeError:
            # A loader of an iterable dataset has the method, and no length.
            return None

    def take(self) -> list[Any] | dict[str, Any] | None:
        """The next item's values in order, or its tensors by their paths. `None` ends the stream."""
        for item in self._rest:
            item = self._adapt(item)
            values = (
                dict(item)
                if isinstance(item, Mapping)
                else item
                if isinstance(item, list | tuple)
                else [item]
            )
            plain = pytree.tree_map_only(
                lambda leaf: hasattr(leaf, "__array__"), torch.as_tensor, trees.plain(values)
            )
            if not isinstance(plain, dict):
                return list(plain)
            paths = (pair for name, value in plain.items() for pair in trees.paths(value, name))
            return {path: leaf for path, leaf in paths if isinstance(leaf, torch.Tensor)}
        return None


def sources(given: Any) -> list[str | Stream]:
    """From a path, a list of paths, one tensor or dict of any number of rows, or else items."""
    listed = given if isinstance(given, list | tuple) and given else [given]
    if all(isinstance(each, str | os.PathLike | Stream) for each in listed):
        return [each if isinstance(each, Stream) else os.fspath(each) for each in listed]
    if isinstance(given, Mapping) or hasattr(given, "shape"):
        return [Stream([given])]
    if not isinstance(given, Iterable) and not hasattr(given, "__getitem__"):
        raise TypeError("expected a path or an iterable")
    return [Stream(given)]
