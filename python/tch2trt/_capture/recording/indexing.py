"""Indexing as operators. PyTorch's own leaves out a slice that happens to take all of an axis."""

from typing import Any

import numpy
import torch
from torch import Tensor

aten = torch.ops.aten
_MASKS = (torch.bool, torch.uint8)


def get(x: Tensor, index: Any) -> Tensor:
    view, tensors = _resolved(x, index)
    if tensors:
        return aten.index.Tensor(view, tensors)
    return aten.alias.default(x) if view is x else view


def put(x: Tensor, index: Any, value: Any) -> None:
    view, tensors = _resolved(x, index)
    if not isinstance(value, Tensor):
        is_number = isinstance(value, int | float | complex | torch.SymInt | torch.SymFloat)
        value = (
            torch.scalar_tensor(value, dtype=x.dtype) if is_number else torch.as_tensor(value, dtype=x.dtype)
        )
    if tensors:
        aten.index_put_.default(view, tensors, value)
        return
    while value.dim() > view.dim():
        value = value.select(0, 0)
    view.copy_(value)


def _resolved(x: Tensor, index: Any) -> tuple[Tensor, list[Tensor | None]]:
    """The view that the plain indices give, and the tensors that index that."""
    items = [_as_index(item) for item in (index if _is_several(index) else [index])]
    unnamed = x.dim() - sum(map(_axes_of, items))
    if unnamed < 0:
        raise IndexError(f"too many indices for tensor of dimension {x.dim()}")
    tensors: list[Tensor | None] = []
    axis = 0
    covered = 0
    for item in items:
        if item is Ellipsis:
            axis += unnamed
        elif item is None:
            x = x.unsqueeze(axis)
            axis += 1
        elif isinstance(item, slice):
            start, stop, step = map(_as_number, (item.start, item.stop, item.step))
            if any(each is not None for each in (start, stop, step)):
                x = aten.slice.Tensor(x, axis, start, stop, 1 if step is None else step)
            axis += 1
        elif isinstance(item, Tensor):
            if item.dim() == 0:
                x = x.unsqueeze(axis)
                item = item.reshape(1)
            tensors += [*[None] * (axis - covered), item]
            covered = axis = axis + _axes_of(item)
        else:
            x = x.select(axis, item)
    return x, tensors


def _is_several(index: Any) -> bool:
    """PyTorch also takes a short list for a tuple, unless it is all numbers."""
    parts = (Tensor, list, tuple, slice, type(None), type(Ellipsis))
    is_short_list = isinstance(index, list) and len(index) < 32
    return isinstance(index, tuple) or (is_short_list and any(isinstance(item, parts) for item in index))


def _as_index(item: Any) -> Any:
    if isinstance(item, bool | list | tuple | range | numpy.ndarray):
        tensor = torch.tensor(item)
        item = tensor.long() if tensor.is_floating_point() else tensor
    is_integer = isinstance(item, Tensor) and item.dim() == 0 and item.dtype not in _MASKS
    return item.item() if is_integer else item


def _as_number(bound: Any) -> Any:
    return bound.item() if isinstance(bound, Tensor | numpy.integer) else bound


def _axes_of(item: Any) -> int:
    if item is None or item is Ellipsis:
        return 0
    return int(item.dim()) if isinstance(item, Tensor) and item.dtype in _MASKS else 1
