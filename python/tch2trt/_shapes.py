"""From ranges of shapes to the dynamic dimensions and the samples that `torch.export` wants."""

from collections.abc import Iterator, Sequence

import torch

from . import _host, _native
from ._calls import Call
from ._errors import InputError
from ._options import Settings

#: PyTorch exports any smaller size as fixed.
_SMALLEST_DYNAMIC = 2


def for_export(call: Call, settings: Settings) -> tuple[Call, torch.export.ShapesCollection | None]:
    """The call with a CPU tensor of its own for each input, and the axes of those that vary."""
    tensors = call.tensors()
    bounds = [[[size, size] for size in tensor.shape] for _, tensor in tensors]
    for shapes in [settings.shapes, *settings.profiles]:
        for index, ranges in _assign(call, shapes, settings.input_names):
            for own, (least, greatest) in zip(bounds[index], ranges):
                own[:] = min(own[0], least), max(own[1], greatest)

    samples = []
    dynamic = torch.export.ShapesCollection()
    is_static = True
    for (_, tensor), widest in zip(tensors, bounds):
        # TensorRT has no f64, and the compiler says so when it narrows the sample.
        dtype = torch.float32 if tensor.dtype is torch.float64 else tensor.dtype
        sample = tensor.detach().to("cpu", dtype, copy=True, memory_format=torch.contiguous_format)
        axes = [axis for axis, (least, greatest) in enumerate(widest) if least < greatest]
        for axis in axes:
            sample = _enlarged(sample, axis)
        if axes:
            dynamic[sample] = dict.fromkeys(axes, torch.export.Dim.DYNAMIC)
            is_static = False
        samples.append(sample)
    return call.with_tensors(samples), None if is_static else dynamic


def stand_ins(model: torch.nn.Module, shapes: Sequence[str]) -> Call:
    """A call with zeros of these shapes, for a model that was given no samples."""
    floats = (weight.dtype for weight in model.parameters() if weight.is_floating_point())
    default = next(floats, torch.float32)
    args: list[torch.Tensor] = []
    kwargs = {}
    for name, axes, code in map(_native.parse_shape, shapes):
        sizes = [greatest if tuned is None else tuned for _, tuned, greatest in axes]
        zeros = torch.zeros((), dtype=default if code is None else _host.DTYPES[code]).expand(sizes)
        if name is None or name == str(len(args)):
            args.append(zeros)
        else:
            kwargs[name] = zeros
    return Call.bind(model, args, kwargs)


def _assign(
    call: Call, shapes: Sequence[str], input_names: Sequence[str]
) -> Iterator[tuple[int, list[tuple[int, int]]]]:
    """The index of the tensor that each shape is for, and the bounds of its axes."""
    tensors = call.tensors()
    paths = [path for path, _ in tensors]
    unnamed = iter(range(len(paths)))
    for shape in shapes:
        name, axes, _ = _native.parse_shape(shape)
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


def _enlarged(sample: torch.Tensor, axis: int) -> torch.Tensor:
    if sample.size(axis) >= _SMALLEST_DYNAMIC:
        return sample
    sizes = list(sample.shape)
    sizes[axis] = _SMALLEST_DYNAMIC
    return sample.expand(sizes).contiguous() if sample.size(axis) else sample.new_zeros(sizes)
