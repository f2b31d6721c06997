"""The functions of PyTorch's that take a tensor to Python, or Python's numbers to a tensor."""

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from . import indexing
from .loops import LOOPS, Trips
from .numbers import node_of
from .operators import Operators
from .recorder import VARIES, Recorder

aten = torch.ops.aten

LEAVES = "takes out of PyTorch"

#: These take a tensor of one integer for a size, which their C++ would read as a plain number.
_FACTORIES = {getattr(torch, name) for name in "arange empty eye full ones rand randn zeros".split()}
_SIZED = "expand narrow new_empty new_full new_ones new_zeros repeat reshape topk view".split()
_METHODS = {getattr(owner, name) for owner in (Tensor, torch) for name in _SIZED if hasattr(owner, name)}


class Functions(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, recorder: Recorder, operators: Operators, fixed_axes: Sequence[set[int]]) -> None:
        """`fixed_axes` are those of each input."""
        super().__init__()
        self._recorder = recorder
        self._operators = operators
        self._fixed_axes = {id(x): (x.shape, axes) for x, axes in zip(recorder.inputs, fixed_axes)}
        self._own: dict[Any, Callable[..., Any]] = {
            Tensor.shape.__get__: self._size,
            Tensor.size: self._size,
            Tensor.numel: self._numel,
            Tensor.nelement: self._numel,
            torch.numel: self._numel,
            Tensor.stride: self._stride,
            Tensor.item: self._item,
            Tensor.tolist: self._tolist,
            Tensor.numpy: self._numpy,
            Tensor.data.__get__: aten.detach.default,
            Tensor.unbind: self._unbind,
            torch.unbind: self._unbind,
            Tensor.__getitem__: indexing.get,
            Tensor.__setitem__: indexing.put,
        }

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in self._own:
            with self if func in (Tensor.__getitem__, Tensor.__setitem__) else contextlib.nullcontext():
                return self._own[func](*args, **kwargs)
        if func in (torch.tensor, torch.as_tensor, Tensor.new_tensor) and args:
            data = args[-1]
            if not isinstance(data, Tensor) and _is_symbolic(data):
                return _tensor_of(data, kwargs.get("dtype") or (args[0].dtype if args[1:] else None))
        if func in (torch.linspace, torch.logspace) and not any(map(torch.is_tensor, args)):
            # Its number of steps is a plain integer to PyTorch, though not to the compiler.
            with self._operators.suspended():
                return self._operators.record(getattr(aten, func.__name__).default, args, kwargs)
        if func is torch.stack and self._recorder.whole_list(args[0][::-1]) and len(args[0]) > 1:
            axis = kwargs.get("dim", args[1] if args[1:] else 0)
            return torch.stack(args[0][::-1], axis).flip(axis)
        if func in _FACTORIES or func in _METHODS:
            first = int(func in _METHODS)
            args = [*args[:first], *map(self._as_sizes, args[first:])]
        return func(*args, **kwargs)

    def slices(self, x: Tensor, axis: int = 0) -> Trips:
        return Trips(self._recorder, self._size(x, axis), lambda at: x.select(axis, at))

    def _size(self, x: Tensor, dim: int | None = None) -> Any:
        with torch._C.DisableTorchFunction():
            if dim is None:
                return torch.Size([self._size(x, axis) for axis in range(x.dim())])
            size = x.size(dim)
            axis = dim % x.dim()
            shape, fixed = self._fixed_axes.get(id(x), (None, ()))
            if self._recorder.has_fixed_size(x) or (axis in fixed and shape == x.shape):
                return size
            return self._recorder.read("torch.ops.aten.sym_size.int", {"self": x, "dim": axis}, size, VARIES)

    def _as_sizes(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return [*map(self._as_sizes, value)]
        is_size = isinstance(value, Tensor) and value.dim() == 0 and value.dtype in (torch.int32, torch.int64)
        return self._item(value) if is_size else value

    def _numel(self, x: Tensor) -> Any:
        return math.prod(self._size(x))

    def _stride(self, x: Tensor, dim: int | None = None) -> Any:
        sizes = self._size(x)
        if order := self._order_in_memory(x):
            inner = {axis: order[at + 1 :] for at, axis in enumerate(order)}
            strides = tuple(math.prod(sizes[each] for each in inner[axis]) for axis in range(x.dim()))
        else:
            # They hold only for these sizes, which Python therefore asks for.
            strides = x.stride()[: len([*map(int, sizes)])]
        return strides if dim is None else strides[dim]

    def _order_in_memory(self, x: Tensor) -> list[int] | None:
        """The order of the axes in which a tensor is contiguous, if there is one."""
        with self._operators.suspended():
            axes = list(range(x.dim()))
            order = axes if x.is_contiguous() else sorted(axes, key=x.stride, reverse=True)
            return order if x.permute(order).is_contiguous() else None

    def _item(self, x: Tensor) -> Any:
        with self._operators.suspended():
            return self._operators.record(aten.item.default, [x], {})

    def _tolist(self, x: Tensor) -> Any:
        if self._recorder.is_muted or not self._recorder.sources_of(x):
            with self._operators.suspended():
                return x.tolist()
        if x.dim() == 0:
            return self._item(x)
        return [self._tolist(x.select(0, at)) for at in range(self._size(x, 0))]

    def _numpy(self, x: Tensor, force: bool = False) -> Any:
        """The array is right only if the tensor is these very values, which the compiler must prove."""
        recorder = self._recorder
        if recorder.sources_of(x):
            for size in self._size(x):
                int(size)
            with self._operators.suspended():
                values = x.clone()
            is_same = x.eq(values).all()
            recorder.read_inputs |= recorder.sources_of(x) - VARIES
            node = node_of(self._item(is_same.long()))
            assert node is not None
            recorder.ask(node, LEAVES)
        with self._operators.suspended():
            return x.detach().numpy()

    def _unbind(self, x: Tensor, dim: int = 0) -> Any:
        slices = self.slices(x, dim)
        node = node_of(slices.length)
        if self._recorder.place()[0] in self._recorder.lessons.loops:
            return slices
        return tuple(slices[at] for at in range(self._recorder.ask(node, LOOPS) if node else slices.length))


def _is_symbolic(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_is_symbolic, value))
    return isinstance(value, Tensor) or node_of(value) is not None


def _tensor_of(data: Any, dtype: torch.dtype | None) -> Tensor:
    if isinstance(data, list | tuple):
        return torch.stack([_tensor_of(item, dtype) for item in data])
    if isinstance(data, Tensor):
        return data.reshape(()).to(dtype or data.dtype)
    node = node_of(data)
    if node is None:
        return torch.tensor(data, dtype=dtype)
    usual = torch.int64 if node.is_int() else torch.get_default_dtype()
    return torch.scalar_tensor(data, dtype=dtype or usual)
