"""The way in."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch

from . import _compile, _decompositions, _host, _native
from ._engine import Engine
from ._errors import InputError, UnsupportedError
from ._logs import Progress
from ._options import Keywords, Path, Settings, Shapes
from ._parts import Body

if TYPE_CHECKING:
    from typing_extensions import Unpack


def convert(
    model: torch.nn.Module | torch.export.ExportedProgram | Path,
    args: Sequence[Any] | torch.Tensor = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    shapes: Shapes | None = None,
    precision: str | torch.dtype = "fp32",
    fallback: bool = False,
    **options: Unpack[Keywords],
) -> Engine:
    """Converts a model, compares the result with PyTorch on the CPU, and builds a TensorRT engine.

    The model is left as it is, and may be on a GPU. TensorRT-RTX builds with no GPU.

    Args:
        model: An `nn.Module`, a `ScriptModule`, an `ExportedProgram`, or the path of a saved one.
        args: Sample positional arguments, which may nest in lists, tuples, dicts and dataclasses. Whatever
            is not a tensor is fixed in the engine. With no samples, they are generated from `shapes`.
        kwargs: Sample keyword arguments.
        shapes: The shapes that the inputs may have, as a list by position or a dict by name. Each is like
            `"1..8x3x224x224"`, where a range is `min..max` or `min..opt..max`. The default is the samples'.
        precision: `"fp32"`, `"fp16"` or `"bf16"`. Without `half_io`, inputs and outputs keep their types.
        fallback: Whether to leave to PyTorch the operators that cannot be converted, even by a
            `decomposition`. `Engine.parts` then lists what runs where.
        **options: The command's other options, such as `keep_fp32`, `max_error`, `tensorrt` and `gpus`.

    Raises:
        UnsupportedError: Some operators cannot be converted. It lists them all.
        ExportError: `torch.export` cannot capture the model.
        MismatchError: The network does not compute what PyTorch does.
        Error: Anything else went wrong. It is the base of the others.
    """
    settings = Settings()
    settings.update({"shapes": shapes, "precision": precision, "fallback": fallback, **options})
    if isinstance(args, torch.Tensor):
        args = (args,)
    if not isinstance(args, tuple | list | None) or not isinstance(kwargs, Mapping | None):
        raise InputError("`args` must be a tuple of positional arguments, and `kwargs` a dict of the others")
    _native.check(settings, model if isinstance(model, str | os.PathLike) else None)

    with Progress(settings.progress) as progress, _host.plain_pytorch():
        with _compile.COMPILING:
            job = _compile.prepare(model, args or (), dict(kwargs or {}), settings, progress)
        engine = Engine(body_of(job, settings, progress))
    if settings.output is not None:
        engine.save(settings.output)
    return engine


def body_of(job: _compile.Job, settings: Settings, progress: Progress) -> Body:
    """Only a model that needs them pays for decompositions and the fallback."""
    if isinstance(job.model, _compile.Exported):
        has_decompositions = _decompositions.apply_to(job.model.program)
    else:
        has_decompositions = isinstance(job.model, str) and _decompositions.apply_to_file(job.model)
    refusal = None
    if not has_decompositions:
        try:
            network = _compile.verified_network(job, settings, progress)
            return _compile.build(network, job.calling, settings, progress)
        except UnsupportedError as error:
            refusal = error
    from ._fallback.recovery import recover

    with _compile.COMPILING:
        return recover(job, refusal, settings, progress)
