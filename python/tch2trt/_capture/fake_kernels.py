"""The shapes of some operators' results, which export lacks or is slow to find."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._subclasses import FakeTensorMode

_WITH_MASKS = (
    "aten::fake_quantize_per_tensor_affine_cachemask",
    "aten::_fake_quantize_per_tensor_affine_cachemask_tensor_qparams",
    "aten::fake_quantize_per_channel_affine_cachemask",
)
_BATCH_NORM = "aten::_native_batch_norm_legit_no_training"


@functools.cache
def register_for_quantization() -> None:
    """Without these, no size can be dynamic."""
    for name in _WITH_MASKS:
        # It is an error to register one that PyTorch or the user has supplied.
        with contextlib.suppress(RuntimeError):
            torch.library.register_fake(name, _values_and_mask)


@contextlib.contextmanager
def quick_batch_norm() -> Iterator[None]:
    """PyTorch traces a dozen operators to find that a batch norm keeps its input's shape."""
    with torch.library._scoped_library("aten", "FRAGMENT") as library:
        torch.library.register_torch_dispatch(_BATCH_NORM, FakeTensorMode, _normalized, lib=library)
        yield


def _values_and_mask(x: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return torch.empty_like(x), torch.empty_like(x, dtype=torch.bool)


def _normalized(mode: FakeTensorMode, operator: Any, types: Any, args: Sequence[Any], kwargs: Any) -> Any:
    x, _, _, mean, *_ = args
    # Any other call may fix the number of channels, or has statistics in its result.
    if not x.is_cpu or type(x.shape[1]) is not int or mean.shape != (x.shape[1],):
        return mode.__torch_dispatch__(operator, types, args, kwargs)
    with mode:
        return torch.empty_like(x), x.new_empty(0), x.new_empty(0)
