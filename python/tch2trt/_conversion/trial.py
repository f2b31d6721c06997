"""Running a model in several parts, and its original, for the compiler's verification."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from .. import _native
from .._base.errors import InputError, LimitError, TensorRTError
from .._engine.whole import Gate, Wiring
from .._host import trees
from .._host.program import Program, Reference, Samples
from .._options import Settings

#: The network of each TensorRT part, by its position.
Networks = Mapping[int, _native.Compiled]
#: The plain result, or else why a part does not take the arguments.
Ran = tuple[Any, str | None]


class Trial:
    """The native module calls the `run` methods, and judges their results as it would a network's."""

    def __init__(
        self, gate: Gate, wiring: Wiring, parts: Sequence[Any], exact: Networks, final: Networks
    ) -> None:
        self.exact = list(exact.values())
        self.is_reduced = final is not exact
        self.written = [at for at, name in enumerate(wiring.inputs) if name in wiring.writes]
        self._gate = gate
        self._wiring = wiring
        self._parts = parts
        self._exact = exact
        self._final = final

    def verify(self, guards: Program, samples: Samples, settings: Settings) -> tuple[bool, float]:
        """It says whether the model tells one tensor that is passed twice from two, and gives the error."""
        seeded = dataclasses.replace(guards, original=guards.original and _Seeded(guards.original))
        return _native.verify_parts(seeded, samples, settings.for_part(), self)

    def run_exact(self, values: list[Any]) -> Ran:
        return self._run(values, self._exact)

    def run_perturbed(self, values: list[Any]) -> Ran:
        return self._run(values, {at: network.perturbed() for at, network in self._exact.items()})

    def run_reduced(self, values: list[Any]) -> Ran:
        return self._run(values, self._final)

    def _run(self, values: list[Any], networks: Networks) -> Ran:
        try:
            with same_random_numbers():
                tensors = self._gate.admit(values)
                return _dense(
                    self._wiring.run(tensors, self._parts, lambda at, x: networks[at].evaluate(x))
                ), None
        except (InputError, LimitError, TensorRTError) as error:
            return None, str(error)


@dataclass
class _Seeded:
    """The original, with the random numbers that the parts get."""

    original: Reference

    def __getattr__(self, name: str) -> Any:
        return getattr(self.original, name)

    def step(self, arguments: list[Any], before: Sequence[tuple[str, Any]]) -> tuple[Any, list[Any]]:
        with same_random_numbers():
            return _dense(self.original.step(arguments, before)[0]), []


@contextlib.contextmanager
def same_random_numbers() -> Iterator[None]:
    """A random operator in a part draws what the model's does, and the user's numbers stay unspent."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        yield


def _dense(result: Any) -> Any:
    return trees.map_tensors(lambda x: x.to_dense().resolve_conj().resolve_neg(), result)
