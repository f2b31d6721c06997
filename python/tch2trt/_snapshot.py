"""Copies of a model, so that converting leaves the user's as it was, and training it changes no engine."""

import copy
import itertools
from collections.abc import Iterator
from typing import Any

import torch

from . import _fake_quantization, _torchao
from ._errors import ModelError
from ._logs import logger


def on_cpu(name: str, tensor: torch.Tensor) -> torch.Tensor:
    """A copy of one of a model's tensors."""
    if torch.nn.parameter.is_lazy(tensor):
        raise ModelError(f"`{name}` is not initialised yet; call the model once before converting it")
    if tensor.is_meta:
        raise ModelError(f"`{name}` is on the meta device, which holds no values; load the model's weights")
    return tensor.detach().clone() if tensor.is_cpu else tensor.detach().to("cpu")


def take(model: torch.nn.Module) -> torch.nn.Module:
    """The model on the CPU and in evaluation mode, with tensors of its own."""
    if any(module.training for module in model.modules()):
        logger.warning("the model is in training mode; converting it as if after `model.eval()`")
    return for_inference(model)


def for_inference(model: torch.nn.Module, shares_weights: bool = False) -> torch.nn.Module:
    """`take`, with no warning. With `shares_weights`, matrices that are on the CPU are not copied."""
    copies: dict[int, Any] = {}
    for name, tensor in _tensors(model):
        if id(tensor) not in copies:
            is_parameter = isinstance(tensor, torch.nn.Parameter)
            is_shared = shares_weights and is_parameter and tensor.is_cpu and tensor.dim() > 1
            own = tensor.detach() if is_shared else on_cpu(name, tensor)
            copies[id(tensor)] = torch.nn.Parameter(own, requires_grad=False) if is_parameter else own
    snapshot = _copy(model, copies)
    _torchao.unwrap(snapshot)
    _fake_quantization.settle_switches(snapshot)
    snapshot.eval()
    return snapshot


def share(snapshot: torch.nn.Module) -> torch.nn.Module:
    """Other modules around the same tensors. Export can leave its fake tensors in a module's attributes."""
    return _copy(snapshot, {id(tensor): tensor for _, tensor in _tensors(snapshot)})


def scratch(snapshot: torch.nn.Module) -> torch.nn.Module:
    """A copy that can be run with no effect on the snapshot's state. Only the parameters are shared."""
    return _copy(snapshot, {id(parameter): parameter for parameter in snapshot.parameters()})


def _tensors(model: torch.nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
    for path, module in model.named_modules():
        attributes = itertools.chain(
            module._parameters.items(), module._buffers.items(), vars(module).items()
        )
        for name, value in attributes:
            if isinstance(value, torch.Tensor):
                yield f"{path}.{name}".lstrip("."), value


def _copy(model: torch.nn.Module, known: dict[int, Any]) -> torch.nn.Module:
    """A deep copy, in which the objects with the ids in `known` are replaced by its values."""
    try:
        return copy.deepcopy(model, dict(known))
    except Exception as error:
        logger.debug("some of the model's attributes cannot be copied, and are shared: %s", error)
    # Such an attribute is a lock, an open file or a cached activation.
    modules = {id(module): module for module in model.modules()}
    for module in modules.values():
        for value in vars(module).values():
            try:
                copy.deepcopy(value, known | modules)
            except Exception:
                known[id(value)] = value
    try:
        return copy.deepcopy(model, known)
    except Exception as error:
        advice = "export it with `torch.export.export`, and convert that"
        raise ModelError(f"the model cannot be copied ({error}); {advice}") from error
