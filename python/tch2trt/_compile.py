"""From whatever the user gave to the compiler's source, and from that to one TensorRT engine."""

import io
import json
import os
import threading
import warnings
from collections.abc import Mapping, Sequence
from concurrent import futures
from dataclasses import dataclass
from typing import Any

import torch

from . import _calls, _export, _host, _native, _program, _shapes, _snapshot
from ._calls import Call
from ._errors import InputError, ModelError
from ._logs import Progress
from ._options import Settings
from ._parts import Calling, TensorRTPart

_SECONDS_PER_POLL = 0.1

#: Plain values in the order of the arguments, or tensors by their paths.
Samples = list[Any] | dict[str, torch.Tensor]

#: Operators are declared for the whole process, and retracted when a compilation ends.
COMPILING = threading.RLock()


@dataclass
class Exported:
    """A model that `torch.export` has captured."""

    program: torch.export.ExportedProgram
    names: list[str]
    #: Our copy of the module that it came from, if it came from one.
    snapshot: torch.nn.Module | None


@dataclass
class Job:
    """A model and its samples."""

    model: Exported | _host.Script | str
    samples: Samples
    calling: Calling


def prepare(
    model: Any, args: Sequence[Any], kwargs: Mapping[str, Any], settings: Settings, progress: Progress
) -> Job:
    is_called = bool(args or kwargs)
    if is_called and settings.samples:
        raise InputError("give either arguments or `samples`, and not both")
    _export.register_dataclasses((args, kwargs))
    from_files = _native.read_samples(settings.samples)

    if isinstance(model, str | os.PathLike):
        if kwargs:
            return Job(os.fspath(model), dict(_by_name(args, kwargs).tensors()), Calling())
        return Job(os.fspath(model), _by_name(args, {}).values() or from_files, Calling())

    if isinstance(model, torch.jit.ScriptModule | torch.jit.ScriptFunction):
        progress("copying the model")
        script = _copy_script(model)
        samples = _calls.in_order(_script_arguments(model), None, args, kwargs) if is_called else from_files
        return Job(script, samples, Calling())

    if isinstance(model, torch.export.ExportedProgram):
        names = _program.argument_names(model)
        samples = (
            _calls.in_order([(name, None) for name in names], None, args, kwargs) if is_called else from_files
        )
        positional = len(_program.arguments(model)[0])
        return Job(Exported(model, names, None), samples, Calling(positional, model.call_spec.out_spec))

    if not isinstance(model, torch.nn.Module):
        raise InputError(
            f"the model is a {type(model).__name__}, and must be an nn.Module, a ScriptModule, an "
            "ExportedProgram or the path of a saved one"
        )
    model = _unwrapped(model)
    if is_called:
        call = Call.bind(model, args, kwargs)
    elif from_files:
        positions = sorted(filter(str.isdecimal, from_files), key=int)
        call = Call.bind(model, [from_files.pop(position) for position in positions], from_files)
    else:
        call = _shapes.stand_ins(model, settings.shapes)
    progress("exporting the model")
    return exported(
        _snapshot.take(model), call, call.values() if is_called or settings.samples else {}, settings
    )


def exported(snapshot: torch.nn.Module, call: Call, samples: Samples, settings: Settings) -> Job:
    """Nothing but the conversion may write to the tensors of `snapshot`."""
    program, snapshot = _export.export(snapshot, call, settings)
    return Job(
        Exported(program, call.names, snapshot), samples, Calling(call.positional, program.call_spec.out_spec)
    )


def verified_network(job: Job, settings: Settings, progress: Progress) -> _native.Compiled:
    model = job.model
    source = (
        _program.describe(model.program, model.names, model.snapshot)
        if isinstance(model, Exported)
        else model
    )
    with COMPILING:
        return _native.compile(source, job.samples, settings, progress)


def build(
    network: _native.Compiled, calling: Calling, settings: Settings, progress: Progress
) -> TensorRTPart:
    if not settings.build:
        return TensorRTPart(None, network, calling, settings)
    progress("building the engine")
    # The builder has a thread of its own, so that this one can answer Ctrl-C.
    builder = futures.ThreadPoolExecutor(1, "tch2trt-builder")
    try:
        plan = builder.submit(network.build, json.dumps(calling.describe()))
        while not plan.done():
            futures.wait([plan], _SECONDS_PER_POLL)
    except BaseException:
        network.cancel()
        raise
    finally:
        builder.shutdown(wait=False)
    return TensorRTPart(plan.result(), network, calling, settings)


def _by_name(args: Sequence[Any], kwargs: Mapping[str, Any]) -> Call:
    """A call of a model whose signature only the compiler will see."""
    return Call(tuple(args), dict(kwargs), [*map(str, range(len(args))), *kwargs], len(args))


def _unwrapped(model: torch.nn.Module) -> torch.nn.Module:
    """The model inside `torch.compile`'s and the parallel wrappers."""
    if isinstance(model, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
        return _unwrapped(model.module)
    return _unwrapped(model._orig_mod) if "_orig_mod" in model._modules else model


def _copy_script(model: torch.jit.ScriptModule | torch.jit.ScriptFunction) -> _host.Script:
    saved = io.BytesIO()
    try:
        with warnings.catch_warnings():
            # The user has heard already that TorchScript is deprecated.
            warnings.simplefilter("ignore")
            torch.jit.save(model, saved)
        saved.seek(0)
        return _host.load_script(saved, None)
    except RuntimeError as error:
        raise ModelError(f"PyTorch cannot copy the scripted model: {error}") from error


def _script_arguments(
    model: torch.jit.ScriptModule | torch.jit.ScriptFunction,
) -> list[tuple[str, tuple[Any] | None]]:
    is_function = isinstance(model, torch.jit.ScriptFunction)
    arguments = model.schema.arguments if is_function else model.forward.schema.arguments[1:]
    return [(each.name, (each.default_value,) if each.has_default_value() else None) for each in arguments]
