"""Trial calls of a model in plain PyTorch, which show what export does not record."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .._host import trees
from .._host.calls import Call
from .dataflow import Dataflow, Record, WouldWrite
from .loan import Loan, is_dense, memory_of
from .survey import Change, Place, Survey, assign

#: The name of the call whose formula is compared.
NOW = "now"


@dataclass
class Outcome:
    """What a call gave."""

    #: The arguments, as the call left them.
    call: Call
    #: The tensors that were passed in them.
    arguments: Sequence[Tensor]
    result: Any
    #: A hash of how the result and the arguments' new values were computed.
    formula: int
    record: Record


@dataclass
class FirstCall:
    """What a model that is called as it stands does to itself."""

    outcome: Outcome
    changes: list[Change]
    #: The tensors that it writes to, as they were lent, with the places of each.
    written: list[tuple[Tensor, list[Place]]]
    #: The places of the tensors whose `data` it replaces.
    reseated: list[Place]
    #: The model as it was lent.
    before: Survey
    fills_caches: bool
    #: Whether it is a twin, and has changed a part of the user's model that it does not know as its own.
    escapes: bool


class Rehearsal:
    """Calls a borrowed model with copies of the samples."""

    def __init__(self, loan: Loan, call: Call) -> None:
        self.loan = loan
        self.call = call
        self.dataflow = Dataflow()
        self._has_drawn = False

    @contextlib.contextmanager
    def fresh(self, copies_all: bool = False) -> Iterator[dict[int, Tensor]]:
        """The calls within start from the model as the user gave it."""
        random_state = torch.get_rng_state()
        self._has_drawn = False
        try:
            with self.loan.lent(copies_all) as stand_ins:
                for tensor in self.loan.tensors:
                    self.dataflow.name(stand_ins[id(tensor)], id(tensor))
                self.dataflow.protected = {memory_of(x) for x in self.loan.tensors if is_dense(x)}
                yield stand_ins
        finally:
            # Other threads may be drawing too, so the generator is set back only if it has to be.
            if self._has_drawn:
                torch.set_rng_state(random_state)

    def run(self, name: str = NOW, call: Call | None = None) -> Outcome:
        """One call within `fresh`. It gets copies of the tensors of `call`, or of the samples."""
        given = call or self.call
        return self.run_on(name, given.with_tensors([tensor.clone() for _, tensor in given.tensors()]))

    def run_on(self, name: str, call: Call, variables: Sequence[Tensor] | None = None) -> Outcome:
        """One call with these very arguments. `variables` are their tensors, if not in their own order."""
        variables = variables or [tensor for _, tensor in call.tensors()]
        record = self.dataflow.start(name, variables)
        try:
            with self.dataflow:
                result = self.loan.model(*call.args, **call.kwargs)
        finally:
            self._has_drawn |= bool(record.draws)
        formula = self.dataflow.formula([trees.plain(result), list(variables), record.recalled])
        return Outcome(call, variables, result, formula, record)

    def once(self, call: Call | None = None) -> Outcome:
        """A call of the model as the user gave it."""
        with self.fresh():
            return self.run(NOW, call)

    def first_call(self) -> FirstCall:
        """It also tells the loan which memories need a copy. It raises whatever the model does."""
        try:
            return self._first_call(False)
        except WouldWrite:
            return self._first_call(True)

    def _first_call(self, copies_all: bool) -> FirstCall:
        loan = self.loan
        with self.fresh(copies_all) as stand_ins:
            self._tell_places_apart(stand_ins)
            before = Survey(loan.modules)
            dense = [(x, stand_ins[id(x)], stand_ins[id(x)].data) for x in loan.tensors if is_dense(x)]
            outcome = self.run()
            changes = [] if before.is_intact() else before.changes(Survey(loan.modules))
            written = [(x, lent) for x, _, lent in dense if memory_of(lent) in outcome.record.written]
            loan.written |= {memory_of(x) for x, _ in written}
            reseated = [x for x, own, lent in dense if not own.is_meta and memory_of(own) != memory_of(lent)]
            loan.written |= set(map(memory_of, reseated))
            return FirstCall(
                outcome,
                changes,
                [(lent, loan.places_of(x)) for x, lent in written],
                [loan.places_of(x)[0] for x in reseated],
                before,
                bool(before.grown_caches()),
                loan.has_escaped(),
            )

    def _tell_places_apart(self, stand_ins: dict[int, Tensor]) -> None:
        """Gives each place its own tensor. A shift along `[zeros] * 9` would otherwise change only one."""
        for tensor in self.loan.tensors:
            if type(tensor) is Tensor and is_dense(tensor):
                for place in self.loan.places_of(tensor)[1:]:
                    assign(self.loan.modules, place, stand_ins[id(tensor)].data)


def is_close(got: Any, expected: Any, share: float) -> bool:
    """Whether two results differ by at most a share of each tensor's largest value."""
    own, theirs = ([x for x in trees.flatten(each)[0] if isinstance(x, Tensor)] for each in (got, expected))
    if [x.shape for x in own] != [x.shape for x in theirs]:
        return False
    pairs = [(a.cdouble().nan_to_num(), b.cdouble().nan_to_num()) for a, b in zip(own, theirs) if b.numel()]
    return all((a - b).abs().max() <= share * b.abs().max() for a, b in pairs)


def with_other_values(call: Call, seed: int) -> Call:
    """Random floats take the place of the samples', which may be all zeros."""
    generator = torch.Generator().manual_seed(seed)

    def other(x: Tensor) -> Tensor:
        return torch.rand(x.shape, generator=generator).to(x.dtype) if x.is_floating_point() else x

    return call.with_tensors([other(tensor) for _, tensor in call.tensors()])
