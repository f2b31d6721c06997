"""The way in."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from .. import _host, _native
from .._base.errors import Error, InputError, MismatchError, UnsupportedError
from .._base.garbage import young_collections_only
from .._base.logs import Progress
from .._engine.engine import Engine
from .._options import CONVERTING, Path, Settings, Shapes, documentation
from . import jobs
from .bodies import body_of


def convert(
    model: torch.nn.Module | Callable[..., Any] | torch.export.ExportedProgram | Path,
    args: Sequence[Any] | torch.Tensor = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    shapes: Shapes | None = None,
    precision: str | torch.dtype = "fp32",
    fallback: bool = False,
    **options: Any,
) -> Engine:
    """Converts a model, compares the result with PyTorch on the CPU, and builds a TensorRT engine.

    The model is left as it is, and may be on a GPU. TensorRT-RTX builds with no GPU.

    Args:
        model: An `nn.Module`, a method of one such as `vae.decode`, a `ScriptModule`, an `ExportedProgram`,
            or the path of a saved one.
        args: Sample positional arguments, which may nest in lists, tuples, mappings and dataclasses. What
            is not a tensor is fixed in the engine. With no samples, they are generated from `shapes`.
        kwargs: Sample keyword arguments.
        shapes: The shapes that the inputs may have, as a list by position or a dict by name. Each is like
            `"1..8x3x224x224"`, where a range is `min..max` or `min..opt..max`. The default is the samples'.
        precision: `"fp32"`, `"fp16"` or `"bf16"`. Without `half_io`, inputs and outputs keep their types.
        fallback: Whether to leave to PyTorch the operators that cannot be converted, even by a
            `decomposition`. `Engine.parts` then lists what runs where.
        **options: Those below, which are also the command's. One whose flag repeats takes a list.

    Raises:
        UnsupportedError: Some operators cannot be converted. It lists them all.
        ExportError: The model's Python cannot be captured. It names the line.
        MismatchError: The network does not compute what PyTorch does.
        Error: Anything else went wrong. It is the base of the others.
    """
    settings = Settings({"shapes": shapes, "precision": precision, "fallback": fallback, **options})
    if isinstance(args, torch.Tensor):
        args = (args,)
    if not isinstance(args, tuple | list | None) or not isinstance(kwargs, Mapping | None):
        raise InputError("`args` must be a tuple of positional arguments, and `kwargs` a dict of the others")
    settings = settings.for_samples([args, kwargs])
    settings.check(model if isinstance(model, str | os.PathLike) else None)

    with reporting_failure(settings), Progress(settings.progress) as progress, _host.plain_pytorch():
        with jobs.COMPILING, young_collections_only():
            job = jobs.prepare(model, args or (), dict(kwargs or {}), settings, progress)
        engine = Engine(body_of(job, settings, progress))
    write_outputs(engine, settings)
    return engine


convert.__doc__ = f"{convert.__doc__}{documentation(CONVERTING)}"


@contextlib.contextmanager
def reporting_failure(settings: Settings) -> Iterator[None]:
    """Writes any report of a conversion that fails within this."""
    try:
        yield
    except Error as error:
        account = vars(error).pop("_account", None)
        if settings.has("report"):
            (account or _native.Account(settings.native)).save(settings.given["report"], None, str(error))
        raise


def write_outputs(engine: Engine, settings: Settings) -> None:
    if settings.has("output"):
        with reporting_failure(settings):
            engine.save(settings.given["output"])
    if settings.has("report"):
        part = engine._only_part()
        part.account.save(settings.given["report"], part.plan, None)


def may_depend_on_ranges(error: Error) -> bool:
    """Whether a conversion that failed so could succeed with narrower ranges."""
    if isinstance(error, UnsupportedError):
        return all(operator.reason is not None for operator in error.operators)
    return not isinstance(error, MismatchError)
