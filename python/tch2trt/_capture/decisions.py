"""Branches on a tensor's values that a model takes only when it is not being exported."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from .. import _trees
from .._calls import Call
from .._errors import refusal
from . import source
from .dataflow import Decision, WouldWrite
from .original import Doubt
from .rehearsal import FirstCall, Outcome, Rehearsal

_OTHER_FLOATS: list[Callable[[Tensor], Tensor]] = [
    lambda x: x * 255,
    lambda x: (x - 0.5) * 2e4,
    lambda x: x * 1e-3,
    lambda x: x - 1,
    torch.zeros_like,
]
#: Two results that differ by more than this share of the largest value are not one result rounded twice.
_ROUNDING = 0.02


def doubts(rehearsal: Rehearsal, first: FirstCall) -> list[Doubt]:
    """Inputs that take the other side of each such branch. One that no input is found for may be refused.

    Most are shortcuts, such as skipping a mask of all ones, and verification then finds no difference.
    """
    decisions = first.outcome.record.decisions
    numbers = {each.line for each in decisions if type(each.value) is float}
    forced = {each.line: None for each in decisions if type(each.value) is bool}
    outcomes = {line: _with_opposite(line, rehearsal) for line in forced}
    branches = {
        line: each for line, each in outcomes.items() if each and each.formula != first.outcome.formula
    }
    found = []
    for call in _probes(rehearsal.call) if numbers or branches else ():
        outcome = _attempt(rehearsal, call)
        new = [each for each in outcome.record.decisions if each not in decisions] if outcome else []
        if lines := [each.line for each in new if each.line in numbers or each.line in branches]:
            tensors = [tensor for _, tensor in call.tensors()]
            reason = f"reads a tensor's values at {lines[0]}, which it does not while it is exported"
            found.append(Doubt([list(tensor.shape) for tensor in tensors], tensors, reason))
            branches = {line: each for line, each in branches.items() if line not in lines}
        if not numbers and not branches:
            break
    for line, outcome in branches.items():
        if not source.is_pytorchs(line.file) and not _is_close(outcome.result, first.outcome.result):
            reason = (
                f"at {line} it branches on a tensor's values, but not while it is exported, so the engine "
                "would always take one side; write the branch with `torch.where` or `torch.cond`"
            )
            raise refusal("prim::If", reason, "")
    return found


def _with_opposite(line: source.Line, rehearsal: Rehearsal) -> Outcome | None:
    """A call in which the branch at `line` goes the other way, unless that raises an error."""
    dataflow = rehearsal.dataflow
    usual = dataflow.decide

    def decide(decision: Decision) -> Any:
        return (
            not decision.value if decision.line == line and type(decision.value) is bool else decision.value
        )

    dataflow.decide = decide
    try:
        return _attempt(rehearsal, rehearsal.call)
    finally:
        dataflow.decide = usual


def _attempt(rehearsal: Rehearsal, call: Call) -> Outcome | None:
    try:
        return rehearsal.once(call)
    except (Exception, WouldWrite):
        return None


def _probes(call: Call) -> Iterator[Call]:
    """The samples with other masks, and then with floats of other sizes and signs."""
    tensors = [tensor for _, tensor in call.tensors()]
    masks = [x.dim() > 0 and x.numel() > 1 and bool(((x == 0) | (x == 1)).all()) for x in tensors]
    for change in (_with_padding, torch.ones_like) if any(masks) else ():
        yield call.with_tensors([change(x) if is_mask else x for x, is_mask in zip(tensors, masks)])
    generator = torch.Generator().manual_seed(0)
    floats = [torch.rand(x.shape, generator=generator) if x.is_floating_point() else None for x in tensors]
    for change in _OTHER_FLOATS if any(x is not None for x in floats) else ():
        yield call.with_tensors(
            [x if own is None else change(own).to(x.dtype) for x, own in zip(tensors, floats)]
        )


def _with_padding(mask: Tensor) -> Tensor:
    """The mask with its last entry turned over."""
    other = mask.clone()
    other.view(-1)[-1] = not mask.view(-1)[-1]
    return other


def _is_close(got: Any, expected: Any) -> bool:
    both = [
        [x for x in _trees.flatten(each)[0] if isinstance(x, Tensor) and x.numel()]
        for each in (got, expected)
    ]
    if [x.shape for x in both[0]] != [x.shape for x in both[1]]:
        return False
    pairs = [(a.double().nan_to_num(), b.double().nan_to_num()) for a, b in zip(*both)]
    return all((a - b).abs().max() <= _ROUNDING * b.abs().max() for a, b in pairs)
