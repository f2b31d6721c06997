"""The limit on what one call of an operator may allocate.

Python cannot limit PyTorch's allocator, so a call that may be large is first tried without data.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

_LARGEST_ELEMENT = 16

#: The operators whose results grow faster than their arguments do.
_SUPERLINEAR = {
    f"aten::{name}"
    for name in "combinations corrcoef cov diag diag_embed diagflat eye linalg_vander pdist vander".split()
}


class TooLargeError(MemoryError):
    """The native module reads `wanted_bytes`."""

    def __init__(self, wanted_bytes: int) -> None:
        self.wanted_bytes = wanted_bytes


def check(
    schema: torch.FunctionSchema, run: Callable[[list[Any]], Any], arguments: list[Any], most_bytes: int
) -> None:
    """Raises if `run(arguments)` would make a tensor of more than `most_bytes`."""
    bound = math.prod(map(_growth, pytree.tree_leaves(arguments))) * _LARGEST_ELEMENT
    try:
        wanted = _bytes_by_data(schema.name, arguments)
        if wanted is None and (bound > most_bytes or schema.name in _SUPERLINEAR):
            wanted = _bytes_without_data(schema, run, arguments)
    except Exception:
        # Its sizes depend on the data, or the real call will say what is wrong.
        return
    if wanted is not None and wanted > most_bytes:
        raise TooLargeError(min(wanted, 2**63))


def _growth(argument: Any) -> float:
    """The most that an argument could multiply the size of a result by, as an operand, a size or a step."""
    if isinstance(argument, torch.Tensor):
        return max(float(argument.numel()), 1.0)
    if isinstance(argument, int | float) and argument and math.isfinite(argument):
        return max(abs(argument), 1 / abs(argument)) + 1.0
    return 1.0


def _bytes_by_data(name: str, arguments: Sequence[Any]) -> int | None:
    """For the operators that take a size from a tensor's values."""
    match name, arguments:
        case "aten::bincount", [values, *rest]:
            return int(max(int(values.max()) + 1, *rest[1:], 0) * torch.int64.itemsize)
        case "aten::one_hot", [values] | [values, -1]:
            return int(values.nbytes) * (int(values.max()) + 1)
        case "aten::repeat_interleave", [values, torch.Tensor() as repeats, *_]:
            return int(values.nbytes * repeats.double().mean())
        case "aten::repeat_interleave", [repeats] | [repeats, None]:
            return int(repeats.double().sum() * repeats.element_size())
    return None


def _bytes_without_data(
    schema: torch.FunctionSchema, run: Callable[[list[Any]], Any], arguments: list[Any]
) -> int:
    on_meta = pytree.tree_map_only(torch.Tensor, _without_data, arguments)
    on_meta += [parameter.default_value for parameter in schema.arguments[len(on_meta) :]]
    for at, parameter in enumerate(schema.arguments):
        if parameter.name == "device":
            on_meta[at] = torch.device("meta")
    if not any(isinstance(leaf, torch.Tensor | torch.device) for leaf in pytree.tree_leaves(on_meta)):
        return 0
    given = _storages(on_meta)
    # A view allocates nothing.
    return max((size for key, size in _storages(run(on_meta)).items() if key not in given), default=0)


def _without_data(tensor: torch.Tensor) -> torch.Tensor:
    """It keeps the strides, so that a broadcast stays small."""
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


def _storages(values: Any) -> dict[int, int]:
    """The size in bytes of each storage."""
    storages = [
        leaf.untyped_storage() for leaf in pytree.tree_leaves(values) if isinstance(leaf, torch.Tensor)
    ]
    return {storage._cdata: storage.nbytes() for storage in storages}
