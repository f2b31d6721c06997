"""The steps of capturing a module, in order."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.utils import _pytree as pytree

from .._base.errors import Error, ExportError, InputError, ModelError, refusal
from .._base.logs import logger
from .._host import trees
from .._host.calls import CONSTANTS, Call, Defaults, Rules
from .._options import Settings
from . import advice, arguments, decisions, shapes, state, survey
from .dataflow import WouldWrite
from .export import MODEL, CaptureError, Export
from .loan import Loan, signature_of, unwrapped
from .method import Method
from .original import Doubt, Original
from .rehearsal import FirstCall, Rehearsal
from .state import Carried

_CONFIGURED = ("return_dict", "output_attentions", "output_hidden_states")


@dataclass
class Captured:
    """A module's program, and what the compiler needs beside it."""

    program: torch.export.ExportedProgram
    original: Original
    rules: Rules
    #: The containers of the model's result.
    result: pytree.TreeSpec | None


def bind(model: nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Call:
    """Names the arguments after the parameters of `forward`."""
    try:
        return Call.bind(signature_of(model), args, kwargs)
    except InputError:
        if _may_change_arguments(model):
            return Call.by_position(args, kwargs)
        raise


def defaults_of(model: nn.Module, call: Call) -> Defaults:
    """What a later call may pass for the parameters that `call` leaves out."""
    if _may_change_arguments(model):
        return Defaults()
    parameters = signature_of(model).parameters.values()
    values = {each.name: [each.default] for each in parameters if _is_json(each.default)}
    # In transformers these mean what the configuration says, unless they are given.
    config = getattr(unwrapped(model)[0], "config", None)
    for name in _CONFIGURED if type(config).__module__.startswith("transformers") else ():
        if isinstance(getattr(config, name, None), bool) and values.get(name, [None]) == [None]:
            values[name] = [*values.get(name, []), getattr(config, name)]
    positional = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
    omitted = {name: own for name, own in values.items() if name not in call.names}
    is_in_order = positional[: call.positional] == call.names[: call.positional]
    return Defaults(omitted, positional if is_in_order else [])


def _is_json(value: Any) -> bool:
    return type(value) in CONSTANTS and (not isinstance(value, float) or math.isfinite(value))


def _may_change_arguments(model: nn.Module) -> bool:
    """Whether `forward` may get other arguments than the model does."""
    if isinstance(model, Method):
        return False
    inner, _ = unwrapped(model)
    has_own_call = (
        not isinstance(inner, torch.fx.GraphModule) and type(inner).__call__ is not nn.Module.__call__
    )
    return bool(model._forward_pre_hooks or inner._forward_pre_hooks or has_own_call)


def result_of(model: nn.Module, call: Call) -> Any:
    """What a model returns, with no effect on it or on the arguments."""
    call = call.with_tensors([tensor.detach().to("cpu", copy=True) for _, tensor in call.tensors()])
    with torch.random.fork_rng([]), Loan(model).lent(copies_all=True):
        try:
            return model(*call.args, **call.kwargs)
        except Exception as error:
            raise ModelError(f"PyTorch cannot run the model on these inputs, on the CPU: {error}") from error


def capture(model: nn.Module, call: Call, settings: Settings) -> Captured:
    """Exports a model, or refuses one whose program would not compute what it does."""
    _require_rebuildable(call.given(), "arguments")
    bounds = shapes.bounds_of(call, settings)
    own = Loan(model)
    rehearsal, first = _rehearse(own, shapes.as_engine_takes(call))
    carried = []
    if first is not None:
        _require_rebuildable(first.outcome.result, "result")
        arguments.require_unchanged_containers(rehearsal, first)
        carried = state.find(rehearsal, first)
    try:
        export, program = _export(rehearsal, first, bounds, carried)
    except ExportError:
        if first is None:
            # If the model itself objects to the samples, it is the better judge of why.
            result_of(model, call)
        raise
    doubts = _size_doubts(export, rehearsal, bounds)
    if first is not None:
        earlier = (shapes.resized(rehearsal.call, each) for each in export.uses.ends(bounds))
        state.require_no_memory_of_sizes(rehearsal, first, list(export.carried.values()), earlier)
        doubts += decisions.doubts(rehearsal, first, program)
    rules = arguments.rules_of(signature_of(model), rehearsal, first)
    has_draws = first is None or bool(first.outcome.record.draws)
    return Captured(program, Original(own, call, export.carried, doubts, has_draws), rules, export.result)


def _rehearse(own: Loan, call: Call) -> tuple[Rehearsal, FirstCall | None]:
    """A twin is used unless it fails, or reaches the user's model by a way that no survey can follow."""
    twin = own.twin()
    for loan in (twin, own):
        rehearsal = Rehearsal(loan, call)
        try:
            first = rehearsal.first_call()
        except Error:
            raise
        except Exception as error:
            logger.debug("the model cannot be rehearsed: %s", error)
            continue
        if not first.escapes:
            return rehearsal, first
    return Rehearsal(twin, call), None


def _export(
    rehearsal: Rehearsal, first: FirstCall | None, bounds: shapes.Bounds, carried: list[Carried]
) -> tuple[Export, torch.export.ExportedProgram]:
    export = Export(rehearsal.loan, rehearsal.call, bounds, carried)
    try:
        program = export.program()
    except CaptureError as failure:
        names = ", ".join(f"`{name}`" for name, each in export.carried.items() if each.is_replaced)
        note = f"\nnote: the model's state, {names}, is exported as tensors" if names else ""
        raise ExportError(
            advice.explanation(failure.error).replace(f"{MODEL}.", "") + note
        ) from failure.error
    if first is None:
        _require_no_changes(export)
        return export, program
    # With these samples a number may have kept its value, though it depends on them or on the state.
    seen = {change.place for change in first.changes}
    traced = [each.place for each in export.changes if _is_traced_number(each) and each.place not in seen]
    suspects = [*traced, *(each.places[0] for each in carried if not isinstance(each.first, torch.Tensor))]
    more = state.find(rehearsal, first, suspects) if traced else carried
    return _export(rehearsal, first, bounds, more) if len(more) > len(carried) else (export, program)


def _is_traced_number(change: survey.Change) -> bool:
    is_traced = isinstance(change.after, torch.SymInt | torch.SymFloat | torch.Tensor)
    return is_traced and type(change.before) in (int, float)


def _require_no_changes(export: Export) -> None:
    names = [survey.name_of(change.place) for change in export.changes]
    # A recurrent layer lists its weights anew whenever they have been replaced.
    if changed := [name for name in names if "_flat_weight" not in name]:
        raise ModelError(
            f"a call changes `{changed[0]}`, and PyTorch cannot run the model on the CPU to show whether the "
            "next call reads that; give samples that it takes"
        )


def _size_doubts(export: Export, rehearsal: Rehearsal, bounds: shapes.Bounds) -> list[Doubt]:
    uses = export.uses
    carried = list(export.carried.values())
    doubts = list(uses.keys(bounds, rehearsal.loan.survey.texts))
    if uses.ends(bounds) and decisions.asks_if_traced(rehearsal):
        eager = Export(rehearsal.loan, rehearsal.call, bounds, carried)
        doubts += eager.size_uses(as_if_eager=True).other_branches(bounds)
    for symbol, line in uses.symbols_tested_for_one(bounds).items():
        own_shapes = uses.shapes_at({symbol: 1})
        doubts.append(Doubt(own_shapes, [], f"takes another branch at {line}"))
        # That branch may have further ones, and state of its own.
        call = shapes.resized(rehearsal.call, own_shapes)
        own_bounds = uses.bounds_with(symbol, bounds)
        if any(least < greatest for axes in own_bounds for least, greatest in axes):
            doubts += Export(rehearsal.loan, call, own_bounds, carried).size_uses().other_branches(own_bounds)
        _require_same_state(Rehearsal(rehearsal.loan, call), carried, str(line))
    return list({repr(doubt.shapes): doubt for doubt in reversed(doubts)}.values())


def _require_same_state(rehearsal: Rehearsal, carried: list[Carried], line: str) -> None:
    try:
        first = rehearsal.first_call()
    except (Exception, WouldWrite):
        return
    known = {place for each in carried for place in each.places}
    for each in state.find(rehearsal, first):
        if known.isdisjoint(each.places):
            name = survey.name_of(each.places[0])
            reason = f"it changes `{name}` only for a size of 1, in a branch at {line} that export drops"
            raise refusal("prim::If", reason, "")


def _require_rebuildable(value: Any, what: str) -> None:
    if not trees.survives_rebuilding(value):
        reason = f"a container among its {what} changes the values that it is made from; use a plain one"
        raise refusal(f"the model's {what}", reason, "")
