"""The user's own model, as the reference of verification."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from .._base.errors import ModelError
from .._host import trees
from .._host.calls import Call
from . import state, survey
from .loan import Loan, unwrapped
from .state import Carried


@dataclass
class Doubt:
    """Inputs on which the model may do something that export has not recorded."""

    shapes: list[list[int]]
    #: The tensors among the arguments, or none if any values will do.
    samples: list[Tensor]
    #: What the model does there.
    reason: str


class Original:
    """Calls the user's object as they would, and leaves it as it was."""

    def __init__(
        self, loan: Loan, call: Call, carried: Mapping[str, Carried], doubts: list[Doubt], has_draws: bool
    ) -> None:
        """`carried` is by the names of the program's buffers."""
        self.doubts = doubts
        #: The program's buffers that the model keeps as Python's numbers.
        self.numbers = [name for name, each in carried.items() if not isinstance(each.first, Tensor)]
        #: Whether the program's parameters are the model's own memory, which the network must not keep.
        self.owns_weights = any(weight.is_cpu for weight in loan.model.parameters())
        self.is_live = True
        self._loan = loan
        self._call = call
        self._carried = carried
        self._has_draws = has_draws

    def step(self, arguments: list[Any], before: Sequence[tuple[str, Any]]) -> tuple[Any, list[Any]]:
        """The plain result of a call that starts from the state `before`, and the state after it."""
        call = self._call.with_values(arguments)
        with torch.random.fork_rng([], enabled=self._has_draws), self._loan.lent():
            for name, value in before:
                self._put(name, value)
            result = trees.plain(self._loan.model(*call.args, **call.kwargs))
            return result, [self._get(name) for name, _ in before]

    def _put(self, name: str, value: Any) -> None:
        if name in self._carried:
            state.put(self._loan.modules, self._carried[name], value)
        else:
            table, key = _table_of(self._loan.model, name)
            table[key] = value

    def _get(self, name: str) -> Any:
        if name in self._carried:
            return survey.read(self._loan.modules, self._carried[name].places[0])
        table, key = _table_of(self._loan.model, name)
        return table[key]


def _table_of(model: nn.Module, path: str) -> tuple[Any, str]:
    """The dict in which a model keeps the tensor at `path`, and its key there."""
    owner, _, name = path.rpartition(".")
    module = unwrapped(model)[0].get_submodule(owner)
    for table in (module._buffers, module._parameters, vars(module)):
        if name in table:
            return table, name
    raise ModelError(f"the model changes the tensor `{path}` in place; register that as a buffer")
