"""Branches on a tensor's values that a model takes only when it is not being exported."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from .._base.errors import refusal
from .._host.calls import Call
from . import source
from .dataflow import Decision, WouldWrite
from .original import Doubt
from .rehearsal import FirstCall, Outcome, Rehearsal, is_close

_READERS = (torch.ops.aten.item.default, torch.ops.aten._local_scalar_dense.default)
_OTHER_FLOATS: list[Callable[[Tensor], Tensor]] = [
    lambda x: x * 255,
    lambda x: (x - 0.5) * 2e4,
    lambda x: x * 1e-3,
    lambda x: x - 1,
    torch.zeros_like,
]
#: Two results that differ by more than this share of the largest value are not one result rounded twice.
_ROUNDING = 0.02


def doubts(rehearsal: Rehearsal, first: FirstCall, program: torch.export.ExportedProgram) -> list[Doubt]:
    """Inputs that take the other side of each such branch. One that no input is found for may be refused.

    Most are shortcuts, such as skipping a mask of all ones, and verification then finds no difference.
    """
    # Where export has followed values into Python, reading one is no sign of a dropped branch.
    is_followed = any(node.target in _READERS for node in program.graph.nodes)
    decisions = first.outcome.record.decisions
    numbers = {each.line for each in decisions if type(each.value) is float and not is_followed}
    forced = {each.line: None for each in decisions if type(each.value) is bool}
    outcomes = {line: _with_opposite(line, rehearsal) for line in forced}
    branches = {
        line: each for line, each in outcomes.items() if each and each.formula != first.outcome.formula
    }
    found = []
    for call in probes(rehearsal.call) if numbers or branches else ():
        outcome = _attempt(rehearsal, call)
        new = [each for each in outcome.record.decisions if each not in decisions] if outcome else []
        if lines := [each.line for each in new if each.line in numbers or each.line in branches]:
            found.append(doubt(call, f"reads a tensor's values at {lines[0]}, but not while it is exported"))
            branches = {line: each for line, each in branches.items() if line not in lines}
        if not numbers and not branches:
            break
    for line, outcome in {} if is_followed else branches.items():
        if not source.is_pytorchs(line.file) and not is_close(
            outcome.result, first.outcome.result, _ROUNDING
        ):
            reason = (
                f"at {line} it branches on a tensor's values, but not while it is exported, so the engine "
                "would always take one side; write the branch with `torch.where` or `torch.cond`"
            )
            raise refusal("prim::If", reason, "")
    if asks_if_traced(rehearsal):
        # It may read values in ways that show in no operator, as through NumPy.
        found += [doubt(call, "asks whether it is being exported") for call in probes(rehearsal.call)]
    return found


def asks_if_traced(rehearsal: Rehearsal) -> bool:
    return rehearsal.loan.survey.mentions({"is_compiling", "is_exporting"})


def doubt(call: Call, reason: str) -> Doubt:
    tensors = [tensor for _, tensor in call.tensors()]
    return Doubt([list(tensor.shape) for tensor in tensors], tensors, reason)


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


def probes(call: Call) -> Iterator[Call]:
    """The samples with other masks, and then with integers and floats of other sizes and signs."""
    tensors = [tensor for _, tensor in call.tensors()]
    masks = [x.dim() > 0 and x.numel() > 1 and bool(((x == 0) | (x == 1)).all()) for x in tensors]
    for change in (_with_padding, torch.ones_like) if any(masks) else ():
        yield call.with_tensors([change(x) if is_mask else x for x, is_mask in zip(tensors, masks)])
    integers = [x.dtype in (torch.int32, torch.int64) and not is_mask for x, is_mask in zip(tensors, masks)]
    for factor in (1000, -1, 0) if any(integers) else ():
        yield call.with_tensors([x * factor if is_integer else x for x, is_integer in zip(tensors, integers)])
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
