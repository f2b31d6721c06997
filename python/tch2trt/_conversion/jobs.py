"""From whatever the user gave to the compiler's source, and from that to one TensorRT engine."""

import inspect
import io
import json
import os
import threading
from collections.abc import Mapping, Sequence
from concurrent import futures
from dataclasses import dataclass
from typing import Any

import torch

from .. import _capture, _host, _native
from .._base.errors import InputError, ModelError
from .._base.garbage import young_collections_only
from .._base.logs import Progress, logger
from .._capture import description
from .._capture.description import Exported
from .._engine.parts import Calling, TensorRTPart
from .._host import calls, trees
from .._host.calls import Call
from .._host.program import Samples
from .._options import Settings

_SECONDS_PER_POLL = 0.1

#: Export changes PyTorch for the whole process, and so does declaring an operator. Builds need no lock.
COMPILING = threading.RLock()


@dataclass
class Job:
    """A model and its samples."""

    model: Exported | _host.Script | str
    samples: Samples
    calling: Calling


@dataclass
class Live:
    """A module that is not captured yet, and its samples."""

    study: _capture.Study
    samples: Samples
    calling: Calling


def prepare(
    model: Any, args: Sequence[Any], kwargs: Mapping[str, Any], settings: Settings, progress: Progress
) -> Job | Live:
    is_called = bool(args or kwargs)
    if is_called and settings.has("samples"):
        raise InputError("give either arguments or `samples`, and not both")
    from_files = _native.read_samples(settings.native)

    if isinstance(model, str | os.PathLike):
        if kwargs:
            return Job(os.fspath(model), dict(Call.by_position(args, kwargs).tensors()), Calling())
        return Job(os.fspath(model), Call.by_position(args, {}).values() or from_files, Calling())

    if isinstance(model, torch.jit.ScriptModule | torch.jit.ScriptFunction):
        progress("copying the model")
        script = _copy_script(model)
        samples = calls.in_order(_script_arguments(model), None, args, kwargs) if is_called else from_files
        return Job(script, samples, Calling())

    if isinstance(model, torch.export.ExportedProgram):
        names = description.argument_names(model)
        samples = (
            calls.in_order([(name, None) for name in names], None, args, kwargs) if is_called else from_files
        )
        positional = len(description.arguments(model)[0])
        return Job(Exported(model, names), samples, Calling(positional, model.call_spec.out_spec))

    if inspect.ismethod(model) and isinstance(model.__self__, torch.nn.Module):
        model = _capture.Method(model.__self__, model)
    if not isinstance(model, torch.nn.Module):
        raise InputError(
            f"the model is a {type(model).__name__}, and must be an nn.Module, a method of one, a "
            "ScriptModule, an ExportedProgram or the path of a saved one"
        )
    if from_files:
        args = [from_files.pop(position) for position in sorted(filter(str.isdecimal, from_files), key=int)]
        kwargs = from_files
    if _capture.is_training(model):
        logger.warning("the model is in training mode; converting it as if after `model.eval()`")
    progress("trying the model")
    if is_called or settings.has("samples"):
        call = _capture.bind(model, args, kwargs)
        return live(model, call, call.values(), settings)
    for sizes in settings.native.sample_sizes:
        job = live(model, _capture.bind(model, *_capture.stand_ins(model, settings, sizes)), {}, settings)
        if job.study.first is not None:
            break
    return job


def live(model: torch.nn.Module, call: Call, samples: Samples, settings: Settings) -> Live:
    study = _capture.Study(model, call, settings)
    fields = {name: trees.field_names(value) for name, value in zip(call.names, call.given())}
    calling = Calling(
        call.positional,
        fields={name: own for name, own in fields.items() if own},
        keywords=study.rules.keywords,
        defaults=_capture.defaults_of(model, call),
    )
    return Live(study, samples, calling)


def verified_network(job: Job, settings: Settings, progress: Progress) -> _native.Compiled:
    with COMPILING, young_collections_only():
        source = job.model.source() if isinstance(job.model, Exported) else job.model
        return _native.compile(source, job.samples, settings.native, progress)


def build(
    network: _native.Compiled, calling: Calling, settings: Settings, progress: Progress
) -> TensorRTPart:
    if not settings.build:
        return TensorRTPart(None, network.apart_from_model(), calling, settings)
    progress("building the engine")
    # The builder has a thread of its own, so that this one can answer Ctrl-C, and copy the weights.
    builder = futures.ThreadPoolExecutor(1, "tch2trt-builder")
    try:
        plan = builder.submit(network.build, settings.native, json.dumps(calling.describe()))
        own = network.apart_from_model()
        while not plan.done():
            futures.wait([plan], _SECONDS_PER_POLL)
        return TensorRTPart(plan.result(), own, calling, settings)
    except BaseException as error:
        network.cancel()
        if settings.has("report"):
            vars(error)["_account"] = network.account
        raise
    finally:
        builder.shutdown(wait=False)


def _copy_script(model: torch.jit.ScriptModule | torch.jit.ScriptFunction) -> _host.Script:
    if isinstance(model, torch.jit.ScriptModule):
        _capture.require_no_python_hooks(model)
    try:
        saved = io.BytesIO(model.save_to_buffer())
        return _host.load_script(saved, None)
    except RuntimeError as error:
        raise ModelError(f"PyTorch cannot copy the scripted model: {error}") from error


def _script_arguments(
    model: torch.jit.ScriptModule | torch.jit.ScriptFunction,
) -> list[tuple[str, tuple[Any] | None]]:
    is_function = isinstance(model, torch.jit.ScriptFunction)
    arguments = model.schema.arguments if is_function else model.forward.schema.arguments[1:]
    return [(each.name, (each.default_value,) if each.has_default_value() else None) for each in arguments]
