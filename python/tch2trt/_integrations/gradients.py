"""The results of an engine, in grad mode."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch

from .._base.errors import Error


class NoGradients(torch.autograd.Function):  # type: ignore[misc]
    """Lets inference run in grad mode, and stops training at its first `backward`."""

    @staticmethod
    def forward(context: Any, run: Callable[[], tuple[Any, ...]], wanted: Sequence[bool], *args: Any) -> Any:
        # Autograd forbids writing to a view that a function returns, and a detached tensor is not one.
        outputs = tuple(x.detach() if torch.is_tensor(x) else x for x in run())
        plain = [x for x, is_wanted in zip(outputs, wanted) if torch.is_tensor(x) and not is_wanted]
        context.mark_non_differentiable(*plain)
        return outputs

    @staticmethod
    def backward(context: Any, *gradients: Any) -> NoReturn:
        raise Error("a TensorRT engine records no gradients; train the model in PyTorch alone")
