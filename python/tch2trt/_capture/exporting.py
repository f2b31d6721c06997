"""From a study of a model to its exported program, with what export may have missed."""

from dataclasses import dataclass

import torch
from torch.utils import _pytree as pytree

from .._base.errors import ExportError, ModelError
from . import advice, decisions, shapes, state, survey
from .dataflow import WouldWrite
from .description import Exported
from .export import MODEL, CaptureError, Export
from .original import Doubt
from .study import Study, result_of


@dataclass
class Captured:
    model: Exported
    #: The containers of the model's result.
    result: pytree.TreeSpec | None
    #: Whether the model takes some of the sizes in its ranges down a branch that the program lacks.
    lacks_branch: bool


def exported(study: Study) -> Captured:
    """Exports a model, or refuses one whose program would not compute what it does."""
    try:
        attempt, program = _export(study)
    except ExportError:
        if study.first is None:
            # If the model itself objects to the samples, it is the better judge of why.
            result_of(study.model, study.call)
        raise
    study.doubts = _size_doubts(attempt, study)
    if study.first is not None:
        study.require_no_memory_of_sizes(attempt.uses.ends(study.bounds))
        study.doubts += decisions.doubts(study.rehearsal, study.first, program)
    lacks_branch = any(_takes(study, each.shapes) for each in attempt.uses.guarded_branches(study.bounds))
    model = Exported(program, study.call.names, study.original([]), study.rules)
    return Captured(model, attempt.result, lacks_branch)


def _export(study: Study) -> tuple[Export, torch.export.ExportedProgram]:
    first = study.first
    attempt = Export(study.rehearsal.loan, study.rehearsal.call, study.bounds, study.carried)
    try:
        program = attempt.program()
    except CaptureError as failure:
        names = ", ".join(f"`{name}`" for name, each in attempt.carried.items() if each.is_replaced)
        note = f"\nnote: the model's state, {names}, is exported as tensors" if names else ""
        raise ExportError(
            advice.explanation(failure.error).replace(f"{MODEL}.", "") + note
        ) from failure.error
    if first is None:
        _require_no_changes(attempt)
        return attempt, program
    # With these samples a number may have kept its value, though it depends on them or on the state.
    seen = {change.place for change in first.changes}
    traced = [each.place for each in attempt.changes if _is_traced_number(each) and each.place not in seen]
    numbers = (each.places[0] for each in study.carried if not isinstance(each.first, torch.Tensor))
    more = state.find(study.rehearsal, first, [*traced, *numbers]) if traced else []
    if len(more) <= len(study.carried):
        return attempt, program
    study.carried = more
    return _export(study)


def _is_traced_number(change: survey.Change) -> bool:
    is_traced = isinstance(change.after, torch.SymInt | torch.SymFloat | torch.Tensor)
    return is_traced and type(change.before) in (int, float)


def _require_no_changes(attempt: Export) -> None:
    names = [survey.name_of(change.place) for change in attempt.changes]
    # A recurrent layer lists its weights anew whenever they have been replaced.
    if changed := [name for name in names if "_flat_weight" not in name]:
        raise ModelError(
            f"a call changes `{changed[0]}`, and PyTorch cannot run the model on the CPU to show whether the "
            "next call reads that; give samples that it takes"
        )


def _size_doubts(attempt: Export, study: Study) -> list[Doubt]:
    uses = attempt.uses
    rehearsal = study.rehearsal
    bounds = study.bounds
    doubts = list(uses.keys(bounds, rehearsal.loan.survey.texts))
    if uses.ends(bounds) and decisions.asks_if_traced(rehearsal):
        eager = Export(rehearsal.loan, rehearsal.call, bounds, study.carried)
        doubts += eager.size_uses(as_if_eager=True).other_branches(bounds)
    for symbol, line in uses.symbols_tested_for_one(bounds).items():
        own_shapes = uses.shapes_at({symbol: 1})
        doubts.append(Doubt(own_shapes, [], f"takes another branch at {line}"))
        # That branch may have further ones, and state of its own.
        call = shapes.resized(rehearsal.call, own_shapes)
        own_bounds = uses.bounds_with(symbol, bounds)
        if any(least < greatest for axes in own_bounds for least, greatest in axes):
            again = Export(rehearsal.loan, call, own_bounds, study.carried)
            doubts += again.size_uses().other_branches(own_bounds)
        study.require_same_state(call, f"only for a size of 1, in a branch at {line} that export drops")
    return list({repr(doubt.shapes): doubt for doubt in reversed(doubts)}.values())


def _takes(study: Study, sizes: list[list[int]]) -> bool:
    """Whether the model takes these shapes. Most branches on sizes only raise an error."""
    try:
        study.rehearsal.once(shapes.resized(study.rehearsal.call, sizes))
    except (Exception, WouldWrite):
        return False
    return True
