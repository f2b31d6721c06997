"""torchao's quantized weights, as plain tensors and the operators that dequantize them."""

import importlib
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from .._base.errors import refusal
from .._base.logs import logger


class _Dequantized(nn.Module):  # type: ignore[misc]
    """Computes a matrix of weights from its levels, with a scale for each row or for each block of one."""

    def __init__(self, weight: Any) -> None:
        super().__init__()
        zeros = getattr(weight, "zero_point", None)
        self.register_buffer("scales", weight.scale.float().reshape(len(weight), -1))
        self.register_buffer("zeros", torch.zeros_like(self.scales).int() if zeros is None else zeros.int())
        self.dtype = weight.dtype
        self.range = (-8, 7) if weight.qdata.min() >= -8 and weight.qdata.max() <= 7 else (-128, 127)

    def forward(self, levels: Tensor) -> Tensor:
        operators = torch.ops.quantized_decomposed
        if self.scales.size(1) == 1:
            grid = (self.scales.flatten(), self.zeros.flatten(), 0, *self.range, torch.int8)
            return operators.dequantize_per_channel(levels, *grid, out_dtype=self.dtype)
        block = levels.size(1) // self.scales.size(1)
        grid = (self.scales, self.zeros.view_as(self.scales), *self.range, torch.int8, block)
        return operators.dequantize_per_channel_group(levels, *grid, self.dtype)


def unwrap(model: nn.Module) -> None:
    """Replaces each of torchao's tensors in a borrowed model."""
    for path, module in list(model.named_modules()):
        for name, weight in list(module._parameters.items()):
            if type(weight).__module__.startswith("torchao."):
                _replace(module, name, weight, path)


def _replace(module: nn.Module, name: str, weight: Any, path: str) -> None:
    what = f"`{path}.{name}`, a {type(weight).__name__}".replace("`.", "`")
    dynamic = ("act_quant_kwargs", "activation_quantization", "input_quant_func", "act_pre_scale")
    if any(getattr(weight, attribute, None) is not None for attribute in dynamic):
        reason = f"{what}, also changes its layer's input, and only torchao's weight-only tensors convert"
        raise refusal("torchao", reason, path)
    values = weight.dequantize()
    levels = getattr(weight, "qdata", None)
    is_unpacked = levels is not None and levels.dtype is torch.int8 and levels.shape == values.shape
    if not is_unpacked or values.dim() != 2 or weight.block_size[0] != 1:
        logger.warning("%s, is simulated in floating point, and gains no speed", what)
        module._parameters[name] = nn.Parameter(values, requires_grad=False)
        return
    # Importing this defines the operators.
    importlib.import_module("torch.ao.quantization.fx._decomposed")
    module._parameters[name] = nn.Parameter(levels, requires_grad=False)
    parametrize.register_parametrization(module, name, _Dequantized(weight), unsafe=True)
    torch.testing.assert_close(getattr(module, name), values, msg=f"{what}, is in a layout that is not known")
