"""Running a model that names a GPU on the CPU."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from . import patches

_GPUS = ("cuda", "mps", "xpu")
#: What a model may call around its work. None of it changes a value.
_HOUSEKEEPING = {
    "synchronize": lambda *_, **__: None,
    "set_device": lambda *_: None,
    "current_device": lambda: 0,
    "device": lambda *_: contextlib.nullcontext(),
}
_TENSOR_TYPES = [
    f"{kind}Tensor" for kind in "Float Half BFloat16 Double Long Int Short Char Byte Bool".split()
]


@contextlib.contextmanager
def gpus_as_cpu() -> Iterator[None]:
    """On this thread, a tensor that is made on a GPU or moved to one is on the CPU."""
    # With no GPU these only raise errors, so no other thread can be relying on them.
    replaced = _HOUSEKEEPING | {name: getattr(torch, name) for name in _TENSOR_TYPES}
    replaced = {} if torch.cuda.is_available() else replaced
    usual = {name: getattr(torch.cuda, name) for name in replaced}
    vars(torch.cuda).update(replaced)
    try:
        # Under any such mode, the encoder would leave its usual path.
        with _OnCpu(), patches.encoder_with_zero_padding():
            yield
    finally:
        vars(torch.cuda).update(usual)


class _OnCpu(TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if func in (Tensor.cuda, Tensor.pin_memory):
            return args[0]
        if func is Tensor.to and len(args) > 1:
            args = (args[0], _on_cpu(args[1]), *args[2:])
        if func is Tensor.type and len(args) > 1 and isinstance(args[1], str):
            args = (args[0], args[1].replace(".cuda", ""), *args[2:])
        if "device" in kwargs:
            kwargs["device"] = _on_cpu(kwargs["device"])
        kwargs.pop("pin_memory", None)
        return func(*args, **kwargs)


def _on_cpu(device: Any) -> Any:
    """An integer is the index of a GPU."""
    is_named = isinstance(device, str | torch.device) and str(device).startswith(_GPUS)
    return torch.device("cpu") if is_named or type(device) is int else device
