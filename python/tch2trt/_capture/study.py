"""What trial calls show of a model, whichever way it is then captured."""

import functools
from typing import Any

import torch
from torch import nn

from .._base.errors import Error, ModelError, refusal
from .._base.logs import logger
from .._host import trees
from .._host.calls import Call, Rules
from .._options import Settings
from . import arguments, shapes, state, survey
from .dataflow import WouldWrite
from .loan import Loan, signature_of
from .original import Doubt, Original
from .rehearsal import FirstCall, Rehearsal
from .state import Carried


class Study:
    """It refuses a model that no program could stand for."""

    def __init__(self, model: nn.Module, call: Call, settings: Settings) -> None:
        _require_rebuildable(call.given(), "arguments")
        self.model = model
        self.call = call
        self.bounds = shapes.bounds_of(call, settings)
        self._own = Loan(model)
        #: `first` is `None` if the model cannot be run on the CPU.
        self.rehearsal, self.first = _rehearse(self._own, shapes.as_engine_takes(call))
        self.carried: list[Carried] = []
        #: Inputs on which an export may have missed something. They are as good a test of a recording.
        self.doubts: list[Doubt] = []
        if self.first is not None:
            _require_rebuildable(self.first.outcome.result, "result")
            arguments.require_unchanged_containers(self.rehearsal, self.first)
            self.carried = state.find(self.rehearsal, self.first)

    @functools.cached_property
    def rules(self) -> Rules:
        return arguments.rules_of(signature_of(self.model), self.rehearsal, self.first)

    @property
    def has_recurrent_layer(self) -> bool:
        return any(isinstance(module, nn.RNNBase) for module in self.model.modules())

    def named_state(self) -> dict[str, Carried]:
        return state.named(self.carried, self.rehearsal.loan.model)

    def original(self, doubts: list[Doubt]) -> Original:
        has_draws = self.first is None or bool(self.first.outcome.record.draws)
        return Original(self._own, self.call, self.named_state(), [*self.doubts, *doubts], has_draws)

    def require_same_state(self, call: Call, where: str) -> None:
        """Refuses a model that keeps more for this call than for the samples."""
        rehearsal = Rehearsal(self.rehearsal.loan, call)
        try:
            first = rehearsal.first_call()
        except (Exception, WouldWrite):
            return
        known = {place for each in self.carried for place in each.places}
        for each in state.find(rehearsal, first):
            if known.isdisjoint(each.places):
                raise refusal("prim::If", f"it changes `{survey.name_of(each.places[0])}` {where}", "")

    def require_no_memory_of_sizes(self, other_shapes: list[list[list[int]]]) -> None:
        if self.first is not None:
            earlier = (shapes.resized(self.rehearsal.call, each) for each in other_shapes)
            state.require_no_memory_of_sizes(self.rehearsal, self.first, self.carried, earlier)


def result_of(model: nn.Module, call: Call) -> Any:
    """What a model returns, with no effect on it or on the arguments."""
    call = call.with_tensors([tensor.detach().to("cpu", copy=True) for _, tensor in call.tensors()])
    with torch.random.fork_rng([]), Loan(model).lent(copies_all=True):
        try:
            return model(*call.args, **call.kwargs)
        except Exception as error:
            raise ModelError(f"PyTorch cannot run the model on these inputs, on the CPU: {error}") from error


def _rehearse(own: Loan, call: Call) -> tuple[Rehearsal, FirstCall | None]:
    """A twin is used unless it fails, or reaches the user's model by a way that no survey can follow."""
    twin = own.twin()
    for names_gpu in (False, True):
        own.names_gpu = twin.names_gpu = names_gpu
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
    own.names_gpu = twin.names_gpu = False
    return Rehearsal(twin, call), None


def _require_rebuildable(value: Any, what: str) -> None:
    if not trees.survives_rebuilding(value):
        reason = f"a container among its {what} changes the values that it is made from; use a plain one"
        raise refusal(f"the model's {what}", reason, "")
