"""How a model depends on the way that it is called, beyond the values of its arguments."""

import dataclasses
import inspect
from typing import Any

from torch import Tensor

from .._base.errors import refusal
from .._host import trees
from .._host.calls import Call, Rules
from . import survey
from .loan import memory_of
from .rehearsal import NOW, FirstCall, Rehearsal
from .survey import ABSENT, Change, Survey


def rules_of(signature: inspect.Signature, rehearsal: Rehearsal, first: FirstCall | None) -> Rules:
    """`first` is `None` if the model cannot be rehearsed. Every order then counts."""
    call = rehearsal.call
    required = []
    ordered = []
    for position, (name, value) in enumerate(zip(call.names, call.given())):
        parameter = signature.parameters.get(name)
        if parameter is None or not _is_default(value, parameter.default):
            required.append(name)
        values = call.given()
        values[position] = _rotated(value)
        if values[position] is not value and _differs(call.with_given(values), rehearsal, first):
            ordered.append(name)
    keywords = [name for name in call.kwargs if name not in signature.parameters]
    if len(keywords) < 2:
        return Rules(required, ordered, [])
    rotated = {name: call.kwargs[name] for name in [*keywords[1:], *call.kwargs]}
    other = Call(call.args, rotated, [*call.names[: len(call.args)], *rotated], call.positional)
    return Rules(required, ordered, keywords if _differs(other, rehearsal, first) else [])


def require_unchanged_containers(rehearsal: Rehearsal, first: FirstCall) -> None:
    """An engine writes to its caller's tensors, but cannot leave a new one in a list or a dict of theirs."""
    outcome = first.outcome
    returned = Survey(outcome.result).places
    for name, before, after in zip(outcome.call.names, rehearsal.call.given(), outcome.call.given()):
        if id(after) in returned or isinstance(after, Tensor):
            continue
        passed = {memory_of(tensor) for tensor in outcome.arguments}
        for change in Survey(before).changes(Survey(after)):
            is_new = any(memory_of(tensor) not in passed for tensor in Survey(change.after).leaves(Tensor))
            if is_new and (not _only_adds_keys(change, passed) or _reads_new_keys(rehearsal, first)):
                place = ".".join([name, *survey.words_of(change.place)])
                reason = f"it stores a tensor in `{place}`, where its caller would find it; return it instead"
                raise refusal("the model's arguments", reason, "")


def _only_adds_keys(change: Change, passed: set[int]) -> bool:
    """Models pass values from one of their parts to the next like that."""
    if change.before is ABSENT:
        return True
    if not isinstance(change.before, dict) or not isinstance(change.after, dict):
        return False
    kept = [value for key, value in change.after.items() if key in change.before]
    return all(memory_of(tensor) in passed for tensor in Survey(kept).leaves(Tensor))


def _reads_new_keys(rehearsal: Rehearsal, first: FirstCall) -> bool:
    with rehearsal.fresh():
        earlier = rehearsal.run("earlier")
    with rehearsal.fresh():
        try:
            return rehearsal.run_on(NOW, earlier.call, earlier.arguments).formula != first.outcome.formula
        except Exception:
            # The model takes an entry out, so nobody passes it the same container twice.
            return False


def _differs(other: Call, rehearsal: Rehearsal, first: FirstCall | None) -> bool:
    """Whether the model computes something else for the same tensors in another order."""
    if first is None:
        return True
    other = other.with_tensors([tensor.clone() for _, tensor in other.tensors()])
    by_path = dict(other.tensors())
    with rehearsal.fresh():
        try:
            outcome = rehearsal.run_on(NOW, other, [by_path[path] for path, _ in rehearsal.call.tensors()])
        except Exception:
            return True
    return outcome.formula != first.outcome.formula


def _rotated(value: Any) -> Any:
    """`value` with every entry of each dict at another position, or `value` itself if it has no such dict."""
    own = Survey([value]).copy()
    inner = Survey(own)
    tables = [survey.read(own, places[0]) for places in inner.places.values()]
    tables = [x for x in tables if isinstance(x, dict) and len(x) > 1 and not dataclasses.is_dataclass(x)]
    for table in tables:
        key = next(iter(table))
        table[key] = table.pop(key)
    return own[0] if tables else value


def _is_default(value: Any, default: Any) -> bool:
    leaves, structure = trees.flatten(value)
    defaults, own = trees.flatten(default)
    is_plain = not any(isinstance(leaf, Tensor) for leaf in (*leaves, *defaults))
    return is_plain and structure == own and all(map(survey.is_same, leaves, defaults))
