"""Capturing a live module with `torch.export`, and saying what to try if that fails."""

import contextlib
import dataclasses
import inspect
import io
import traceback
import warnings
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree

from . import _attributes, _decompositions, _fake_quantization, _shapes, _snapshot
from ._calls import Call
from ._errors import ExportError, ModelError
from ._logs import logger
from ._options import Settings

#: Words in PyTorch's message or in the name of its exception, and what to try then.
_ADVICE = [
    (
        ("DataDependent", "data-dependent"),
        "The model decides something in Python by a tensor's values. Write that with `torch.where` or "
        "`torch.cond`, or convert `torch.jit.script(model)`, which keeps branches and loops.",
    ),
    (
        ("Constraints violated", "ConstraintViolation"),
        "The model fixes a size that `shapes` lets vary. Give a range to every input that shares that size, "
        "fix the size in `shapes`, or keep the model from making a Python `int` of it, as `len(x)` does.",
    ),
    (
        ("Cache",),
        "A cache of keys and values cannot be an input or an output. To generate text, use "
        "`tch2trt.causal_lm`. Otherwise pass `use_cache=False` in `kwargs`.",
    ),
    (
        ("not a known type", "Unsupported input type", "Expected only supported"),
        "Inputs and outputs must be tensors and constants, in lists, tuples, dicts or dataclasses. Register "
        "any other class with `torch.utils._pytree.register_pytree_node`.",
    ),
    (
        ("register_fake", "fake impl", "Meta kernel"),
        "A custom operator must say what shapes it returns. Give it `torch.library.register_fake`, or "
        "a `tch2trt.decomposition`.",
    ),
    (
        ("numpy", "data pointer"),
        "The model leaves PyTorch, as for NumPy. Write that part in PyTorch's operators.",
    ),
]
_GENERAL_ADVICE = (
    "Make `torch.export.export` take the model, or convert `torch.jit.script(model)` or a trace."
)
_LONGEST_REASON = 600


def export(
    snapshot: torch.nn.Module, call: Call, settings: Settings
) -> tuple[torch.export.ExportedProgram, torch.nn.Module]:
    """The program of `snapshot`, with a dynamic dimension wherever the settings let a size vary.

    It also gives the module that was exported, which is a copy if some state had to move into buffers.
    """
    _fake_quantization.register_fake_kernels()
    changed: list[_attributes.Place] = []
    failure = None
    try:
        program = _program_of(snapshot, call, settings, changed)
    except ExportError as error:
        failure = error
    carried = _attributes.find_carried(snapshot, call, changed, _run) if changed else []
    while carried:
        model = _attributes.with_buffers(snapshot, carried)
        try:
            stateful = _program_of(model, call, settings, [])
        except ExportError as error:
            names = ", ".join(f"`{each.path}`" for each in carried)
            raise ExportError(f"{error}\nnote: the model's state, {names}, is exported as tensors") from error
        needed = [each for each in carried if not _attributes.is_idle(stateful, each)]
        if len(needed) == len(carried):
            return stateful, model
        carried = needed
    if failure is not None:
        raise failure
    return program, snapshot


def _program_of(
    snapshot: torch.nn.Module, call: Call, settings: Settings, changed: list[_attributes.Place]
) -> torch.export.ExportedProgram:
    """`changed` gets the attributes that the model replaces while it is traced."""
    try:
        return _capture(snapshot, call, settings, changed)
    except _CaptureError as failure:
        error = failure.error
    if _decompositions.Inlining.may_help():
        try:
            with _decompositions.Inlining():
                return _capture(snapshot, call, settings, changed)
        except _CaptureError as failure:
            error = failure.error
    if register_dataclasses(_run(_snapshot.scratch(snapshot), call)):
        return _program_of(snapshot, call, settings, changed)
    raise ExportError(_explanation(error)) from error


def register_dataclasses(value: Any) -> bool:
    """Lets PyTorch flatten the dataclasses in `value`, and says whether any was new to it."""
    kinds = {type(leaf) for leaf in pytree.tree_leaves(value) if dataclasses.is_dataclass(type(leaf))}
    for kind in kinds:
        torch.export.register_dataclass(kind, serialized_type_name=f"{kind.__module__}.{kind.__qualname__}")
    if kinds:
        register_dataclasses(value)
    return bool(kinds)


class _CaptureError(Exception):
    def __init__(self, error: Exception) -> None:
        self.error = error


class _Opaque(list[Any]):
    """A list that PyTorch does not look into.

    An RNN lists its weights anew while it is traced, which older versions take for a change of its state.
    """


def _capture(
    snapshot: torch.nn.Module, call: Call, settings: Settings, changed: list[_attributes.Place]
) -> torch.export.ExportedProgram:
    sample, dynamic = _shapes.for_export(call, settings)
    model = _snapshot.share(snapshot)
    for module in model.modules():
        if isinstance(module, torch.nn.RNNBase):
            module._flat_weights = _Opaque(module._flat_weights)
    if dynamic is not None:
        _spell_out_keywords(model, call)
    changes = _attributes.Changes(model)
    # When it fails, PyTorch prints the whole graph so far.
    printed = io.StringIO()
    try:
        with warnings.catch_warnings(), contextlib.redirect_stderr(printed):
            warnings.simplefilter("ignore")
            return torch.export.export(
                model, sample.args, sample.kwargs, dynamic_shapes=dynamic, strict=False
            )
    except Exception as error:
        raise _CaptureError(error) from None
    finally:
        changed[:] = changes.places
        if printed.tell():
            logger.debug("torch.export printed:\n%s", printed.getvalue())


def _spell_out_keywords(model: torch.nn.Module, call: Call) -> None:
    """Gives `forward` a parameter for each keyword, since PyTorch 2.8 cannot vary a size in `**kwargs`."""
    original = model.forward
    if set(call.kwargs) <= set(inspect.signature(original).parameters):
        return
    try:
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        signature = inspect.Signature([inspect.Parameter(name, kind) for name in call.names])
    except ValueError:
        # A keyword may be any string, but a parameter's name may not.
        return

    def forward(*args: Any, **kwargs: Any) -> Any:
        return original(*args, **kwargs)

    vars(forward)["__signature__"] = signature
    vars(model)["forward"] = forward


def _run(model: torch.nn.Module, call: Call) -> Any:
    """If the model itself objects to the samples, it is the better judge of why."""
    on_cpu = call.with_tensors([tensor.detach().to("cpu", copy=True) for _, tensor in call.tensors()])
    try:
        return model(*on_cpu.args, **on_cpu.kwargs)
    except Exception as error:
        raise ModelError(f"PyTorch cannot run the model on these inputs, on the CPU: {error}") from error


def _explanation(error: Exception) -> str:
    reason = str(error).strip().split("\n\n")[0][:_LONGEST_REASON]
    text = f"{type(error).__name__}: {reason}"
    advice = next((advice for words, advice in _ADVICE if any(w in text for w in words)), _GENERAL_ADVICE)
    libraries = [Path(module.__file__ or "").parent for module in (torch, _shapes)]
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not any(Path(frame.filename).is_relative_to(library) for library in libraries)
        and Path(frame.filename).name not in ("contextlib.py", "<string>")
    ]
    place = f", at {Path(frames[-1].filename).name}:{frames[-1].lineno}" if frames else ""
    return f"torch.export cannot capture the model{place}: {text}\nhelp: {advice}"
