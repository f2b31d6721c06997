"""What a call computes, as a formula over its arguments and the model's tensors.

Two calls with the same formula give the same result for any values, so no sample can hide a difference.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from . import source
from .loan import is_dense, memory_of

_TO_PYTHON = {"aten::_local_scalar_dense", "aten::is_nonzero", "aten::item", "aten::equal", "aten::allclose"}
#: These update running statistics, though their schemas do not say so.
_NORMS = {"aten::native_batch_norm", "aten::batch_norm"}


class WouldWrite(BaseException):
    """The model is about to write to a tensor of the user's. It is no error that the model could handle."""


@dataclass(frozen=True)
class Decision:
    """A number that depends on the arguments' values, and that Python has read."""

    line: source.Line
    value: Any


@dataclass
class Record:
    """What one call did."""

    #: The ids of the tensors that it gave to operators.
    used: set[int] = field(default_factory=set)
    #: The memories that it wrote.
    written: set[int] = field(default_factory=set)
    #: A hash of the generator's state before each random operator.
    draws: list[int] = field(default_factory=list)
    decisions: list[Decision] = field(default_factory=list)
    #: The formulas of what Python has read, where that comes from an earlier call.
    recalled: list[int] = field(default_factory=list)


class Dataflow(TorchDispatchMode):  # type: ignore[misc]
    """Gives each memory a hash of the operators and the operands that filled it."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self.record = Record()
        #: The memories that must not be written.
        self.protected: set[int] = set()
        #: Gives the outcome of a decision in place of the real one.
        self.decide: Callable[[Decision], Any] = lambda decision: decision.value
        self._call = ""
        self._formulas: dict[int, int] = {}
        #: The calls whose arguments each memory depends on.
        self._calls: dict[int, frozenset[str]] = {}

    def name(self, tensor: Tensor, name: Any) -> None:
        """Makes a tensor of the model's a variable of the formulas."""
        self._formulas[memory_of(tensor)] = hash(name)
        self._calls.pop(memory_of(tensor), None)

    def start(self, call: str, arguments: Sequence[Tensor]) -> Record:
        """Calls that have the same name have the same variables for their arguments and random numbers."""
        self._call = call
        self.record = Record()
        for position, tensor in enumerate(arguments):
            self.name(tensor, (call, position))
            self._calls[memory_of(tensor)] = frozenset([call])
        return self.record

    def formula(self, value: Any) -> int:
        """A hash of how a nest of tensors and constants was computed."""
        leaves, structure = pytree.tree_flatten(value)
        return hash((repr(structure), *map(self._leaf_formula, leaves)))

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        leaves = pytree.tree_leaves((args, kwargs))
        operands = {memory_of(leaf) for leaf in leaves if isinstance(leaf, Tensor)}
        written = {memory_of(tensor) for tensor in written_by(operator, args, kwargs)}
        if written & self.protected:
            raise WouldWrite
        self.record.used |= {id(leaf) for leaf in leaves if isinstance(leaf, Tensor)}
        self.record.written |= written
        formula = hash((operator.name(), *map(self._leaf_formula, leaves)))
        calls = frozenset[str]().union(*(self._calls.get(memory, ()) for memory in operands))
        generator = kwargs.get("generator") or torch.default_generator
        is_random = torch.Tag.nondeterministic_seeded in getattr(operator, "tags", ())
        before = generator.get_state() if is_random else None

        result = operator(*args, **kwargs)

        # Attention is tagged as random even with no dropout, and another thread may have drawn meanwhile.
        if (
            before is not None
            and "attention" not in operator.name()
            and not before.equal(generator.get_state())
        ):
            self.record.draws.append(hash(tuple(before.tolist())))
            formula = hash((formula, self._call, len(self.record.draws)))
        if operator.name() == "aten::lift_fresh":
            # This is how `torch.tensor` hands over Python's numbers.
            self.name(result, repr(result.tolist()))
        for position, tensor in enumerate(pytree.tree_leaves(result)):
            if isinstance(tensor, Tensor) and memory_of(tensor) not in operands:
                self._formulas[memory_of(tensor)] = hash((formula, position))
                self._calls[memory_of(tensor)] = calls
        for memory in written:
            self._formulas[memory] = hash((formula, self._formulas.get(memory)))
            self._calls[memory] = calls
        if operator.name() in _TO_PYTHON and calls:
            return self._read_by_python(result, formula, calls)
        return result

    def _read_by_python(self, value: Any, formula: int, calls: frozenset[str]) -> Any:
        if calls != {self._call}:
            self.record.recalled.append(formula)
        decision = Decision(source.current_line(), value)
        self.record.decisions.append(decision)
        return self.decide(decision)

    def _leaf_formula(self, leaf: Any) -> Any:
        if not isinstance(leaf, Tensor):
            is_constant = isinstance(leaf, int | float | complex | str | torch.dtype)
            return repr(leaf) if is_constant else type(leaf).__name__
        memory = memory_of(leaf)
        view = (leaf.shape, leaf.stride(), leaf.storage_offset()) if is_dense(leaf) else None
        return self._formulas.get(memory, memory), leaf.dtype, view


def written_by(operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Iterator[Tensor]:
    if not isinstance(operator, torch._ops.OpOverload):
        return
    schema = operator._schema
    if not schema.is_mutable and schema.name not in _NORMS:
        return
    given = {parameter.name: value for parameter, value in zip(schema.arguments, args)} | kwargs
    for parameter in schema.arguments:
        is_statistic = given.get("training") and parameter.name.startswith("running_")
        if is_statistic or (parameter.alias_info is not None and parameter.alias_info.is_write):
            yield from (
                leaf for leaf in pytree.tree_leaves(given.get(parameter.name)) if torch.is_tensor(leaf)
            )
