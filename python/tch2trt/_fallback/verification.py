"""Compares a model in several parts with the original, by the compiler's own measure and sizes."""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from .. import _host, _native
from .._errors import Error, InputError, LimitError, MismatchError, ModelError, TensorRTError
from .._logs import logger
from .._options import Settings
from .._program import Reference
from .whole import Gate, Wiring

#: The network of each TensorRT part, by its position.
Networks = Mapping[int, _native.Compiled]

#: The limit on the error of a reduced precision, unless `max_error` gives another.
DEFAULT_MAX_ERROR = 0.02


class Verifier:
    def __init__(
        self,
        original: Reference,
        gate: Gate,
        wiring: Wiring,
        parts: Sequence[Any],
        exact: Networks,
        settings: Settings,
    ) -> None:
        self._original = original
        self._gate = gate
        self._wiring = wiring
        self._parts = parts
        self._exact = exact
        self._precision = settings.precision
        tolerance, self._max_error = _native.limits(settings)
        default = max(network.default_tolerance for network in [gate.network, *exact.values()])
        self._tolerance = default if tolerance is None else tolerance

    def check_exact(self, samples: list[Any], others: Sequence[list[Any]]) -> None:
        """Fails unless the parts agree with the model in its own types, at all of these sizes."""
        self._judge(samples, "")
        skipped = []
        for values in others:
            shapes = [
                list(leaf.shape) for leaf in pytree.tree_leaves(values) if isinstance(leaf, torch.Tensor)
            ]
            try:
                self._judge(values, f" at the shapes {shapes}")
            except _UnfitError as error:
                skipped.append((shapes, error))
        if skipped:
            more = f" and {len(skipped) - 1} more" if len(skipped) > 1 else ""
            logger.warning("the shapes %s%s are not verified: %s", skipped[0][0], more, skipped[0][1])

    def check_reduced(self, samples: list[Any], reduced: Networks) -> None:
        """Fails if the reduced precision costs more than its limit, or makes an output non-finite."""
        got = self._compute(samples, reduced)
        expected = self._expected(samples)
        output, error, detail = _native.compare(got, expected, math.inf, lambda: got)
        pairs = zip(pytree.tree_leaves(got), pytree.tree_leaves(expected))
        # Rounding can change how many rows pass a threshold, and the error is then infinite too.
        has_same_sizes = all(a.shape == b.shape for a, b in pairs if isinstance(b, torch.Tensor))
        if math.isinf(error) and has_same_sizes:
            raise MismatchError(
                f"{self._precision} makes `{output}` non-finite; `keep_fp32` pins where it starts"
            )
        _check_limit(output, error, detail, self._max_error or DEFAULT_MAX_ERROR)

    def _judge(self, values: list[Any], place: str) -> None:
        output, error, detail = self._measure(values, place)
        if error > self._tolerance:
            # PyTorch leaves the order of equal values in a sort open, and a network orders them by
            # their indices.
            with _host.ties_by_index() as ties:
                by_index = self._measure(values, place)
            if not ties.has_changed or by_index[1] > self._tolerance:
                raise MismatchError(
                    f"the engine's parts disagree with PyTorch on `{output}`: {detail} "
                    f"(with a tolerance of {self._tolerance:.1e}{place})"
                )
            logger.warning(
                "the outputs depend on the order of equal values in a sort, which PyTorch leaves open"
            )
            output, error, detail = by_index
        _check_limit(output, error, f"even in the model's own types, {detail}", self._max_error or math.inf)

    def _measure(self, values: list[Any], place: str) -> tuple[str, float, str]:
        def perturbed() -> Any:
            return self._compute(values, {at: network.perturbed() for at, network in self._exact.items()})

        try:
            expected = self._expected(values)
        except ModelError as error:
            # Cropping can make values meaningless, such as indices into what was cut off.
            raise _UnfitError(error) if place else error from None
        try:
            got = self._compute(values, self._exact)
        except (InputError, LimitError, TensorRTError) as error:
            # The engine refuses these sizes, or a count is past its capacity. Neither gives a wrong result.
            raise _UnfitError(error) if place else error from None
        tolerance = self._tolerance if self._max_error is None else min(self._tolerance, self._max_error)
        return _native.compare(got, expected, tolerance, perturbed)

    def _expected(self, values: list[Any]) -> Any:
        own = _copies(values)
        try:
            with same_random_numbers():
                return self._with_writes(self._original.step(own, [])[0], self._gate.admit(own))
        except Exception as error:
            raise ModelError(f"PyTorch cannot run the model on these inputs: {error}") from error

    def _compute(self, values: list[Any], networks: Networks) -> Any:
        with same_random_numbers():
            tensors = self._gate.admit(_copies(values))
            result = self._wiring.run(tensors, self._parts, lambda at, x: networks[at].evaluate(x))
            return self._with_writes(result, tensors)

    def _with_writes(self, result: Any, tensors: Sequence[torch.Tensor]) -> Any:
        written = {name: x for name, x in zip(self._wiring.inputs, tensors) if name in self._wiring.writes}
        return _measurable({"result": result, "written": written} if written else result)


def _check_limit(output: str, error: float, detail: str, limit: float) -> None:
    if error > limit:
        raise MismatchError(
            f"the error of `{output}` cannot be brought within the limit of {limit:.1e}: {detail}"
        )


def _copies(values: list[Any]) -> list[Any]:
    copies: list[Any] = pytree.tree_map_only(torch.Tensor, torch.clone, values)
    return copies


class _UnfitError(Error):
    """Samples that were resized are no fit input."""


@contextlib.contextmanager
def same_random_numbers() -> Iterator[None]:
    """A random operator in a part draws what the model's does, and the user's numbers stay unspent."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        yield


def _measurable(result: Any) -> Any:
    """The measure is of dense and real tensors."""

    def real(x: torch.Tensor) -> torch.Tensor:
        x = x.to_dense().resolve_conj().resolve_neg()
        return torch.view_as_real(x) if x.is_complex() else x

    return pytree.tree_map_only(torch.Tensor, real, result)
