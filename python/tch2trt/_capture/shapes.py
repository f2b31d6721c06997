"""From ranges of shapes to the dynamic dimensions and the samples that `torch.export` wants."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from .. import _host, _native
from .._base.errors import InputError, LimitError
from .._host.calls import Call
from .._options import Settings

#: The least and the greatest size of each axis of each tensor among the arguments.
Bounds = list[list[tuple[int, int]]]

#: PyTorch exports any smaller size as fixed.
_SMALLEST_DYNAMIC = 2
_MOST_SAMPLE_BYTES = 2 << 30


def bounds_of(call: Call, settings: Settings) -> Bounds:
    """They take in the samples and every profile."""
    bounds = [[(size, size) for size in tensor.shape] for _, tensor in call.tensors()]
    for shapes in settings.native.profiles:
        for index, ranges in _assign(call, shapes, settings.native.input_names):
            bounds[index] = [(min(a[0], b[0]), max(a[1], b[1])) for a, b in zip(bounds[index], ranges)]
    return bounds


def as_engine_takes(call: Call) -> Call:
    """The call with a contiguous CPU tensor of its own for each input."""

    def own(x: torch.Tensor) -> torch.Tensor:
        # TensorRT has no f64, and verification finds out whether that matters.
        dtype = torch.float32 if x.dtype is torch.float64 else x.dtype
        return x.detach().to("cpu", dtype, copy=True, memory_format=torch.contiguous_format)

    return call.with_tensors([own(tensor) for _, tensor in call.tensors()])


def resized(call: Call, shapes: Sequence[Sequence[int]]) -> Call:
    """The call with each tensor cropped or repeated."""
    tensors = []
    for (_, tensor), shape in zip(call.tensors(), shapes):
        for axis, size in enumerate(shape):
            tensor = _with_size(tensor, axis, size)
        tensors.append(tensor)
    return call.with_tensors(tensors)


def for_export(call: Call, bounds: Bounds) -> tuple[Call, torch.export.ShapesCollection | None]:
    """The call with a tensor of its own for each input, and the axes of those that vary."""
    samples = []
    dynamic = torch.export.ShapesCollection()
    is_static = True
    for (_, tensor), widest in zip(call.tensors(), bounds):
        sample = tensor.clone()
        axes = [axis for axis, (least, greatest) in enumerate(widest) if least < greatest]
        for axis in axes:
            sample = _with_size(sample, axis, max(sample.size(axis), _SMALLEST_DYNAMIC))
        if axes:
            dynamic[sample] = dict.fromkeys(axes, torch.export.Dim.DYNAMIC)
            is_static = False
        samples.append(sample)
    return call.with_tensors(samples), None if is_static else dynamic


def stand_ins(
    model: torch.nn.Module, settings: Settings, shapes: Sequence[Sequence[int]]
) -> tuple[list[Any], dict[str, Any]]:
    """Arguments that are zeros of `shapes`, for a model that was given no samples."""
    floats = (weight.dtype for weight in model.parameters() if weight.is_floating_point())
    default = next(floats, torch.float32)
    args: list[torch.Tensor] = []
    kwargs = {}
    for (name, _, code, _), sizes in zip(settings.native.profiles[0], shapes):
        if (needed := math.prod(sizes) * 4) > _MOST_SAMPLE_BYTES:
            raise LimitError(
                f"a sample of the shape {list(sizes)} takes {needed} bytes, and the limit is "
                f"{_MOST_SAMPLE_BYTES >> 30} GiB for samples"
            )
        zeros = torch.zeros((), dtype=default if code is None else _host.DTYPES[code]).expand(sizes)
        if name is None or name == str(len(args)):
            args.append(zeros)
        else:
            kwargs[name] = zeros
    return args, kwargs


def _assign(
    call: Call, shapes: "Sequence[_native.Shape]", input_names: Sequence[str]
) -> Iterator[tuple[int, list[tuple[int, int]]]]:
    """The index of the tensor that each shape is for, and the bounds of its axes."""
    tensors = call.tensors()
    paths = [path for path, _ in tensors]
    unnamed = iter(range(len(paths)))
    for name, axes, _, shape in shapes:
        if name is None:
            index = next(unnamed, None)
        elif name in input_names[: len(paths)]:
            index = input_names.index(name)
        else:
            head, dot, rest = name.partition(".")
            by_position = {str(position): argument for position, argument in enumerate(call.names)}
            path = by_position.get(head, head) + dot + rest
            index = paths.index(path) if path in paths else None
        if index is None:
            known = ", ".join(f"`{path}`" for path in paths)
            raise InputError(f"the shape `{shape}` matches none of the engine's inputs, which are {known}")
        path, tensor = tensors[index]
        if len(axes) != tensor.dim():
            raise InputError(
                f"the shape `{shape}` does not fit `{path}`, whose sample is {list(tensor.shape)}"
            )
        yield index, [(least, greatest) for least, _, greatest in axes]


def _with_size(sample: torch.Tensor, axis: int, size: int) -> torch.Tensor:
    if sample.size(axis) == size:
        return sample
    if sample.size(axis) == 0:
        return sample.new_zeros([*sample.shape[:axis], size, *sample.shape[axis + 1 :]])
    return sample.index_select(axis, torch.arange(size) % sample.size(axis))
