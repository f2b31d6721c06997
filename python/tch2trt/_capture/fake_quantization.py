"""What PyTorch needs in order to export its own fake quantization."""

import contextlib
import functools
from typing import Any

import torch
from torch import Tensor

_WITH_MASKS = (
    "aten::fake_quantize_per_tensor_affine_cachemask",
    "aten::_fake_quantize_per_tensor_affine_cachemask_tensor_qparams",
    "aten::fake_quantize_per_channel_affine_cachemask",
)


def settle_switches(model: torch.nn.Module) -> None:
    """`FakeQuantize` branches on two buffers, which export can follow only as Python's own values."""
    for module in model.modules():
        if getattr(module.forward, "__qualname__", "") == "FakeQuantize.forward":
            for name in {"observer_enabled", "fake_quant_enabled"} & module._buffers.keys():
                setattr(module, name, module._buffers.pop(name).tolist())


@functools.cache
def register_fake_kernels() -> None:
    """Without these, no size can be dynamic."""
    for name in _WITH_MASKS:
        # It is an error to register one that PyTorch or the user has supplied.
        with contextlib.suppress(RuntimeError):
            torch.library.register_fake(name, _values_and_mask)


def _values_and_mask(x: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return torch.empty_like(x), torch.empty_like(x, dtype=torch.bool)
