"""Ways of computing that a thread takes on for a while."""

import contextlib
import contextvars
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

_records_gradients = contextvars.ContextVar("records_gradients", default=False)


@contextlib.contextmanager
def gradients() -> Iterator[None]:
    token = _records_gradients.set(True)
    try:
        yield
    finally:
        _records_gradients.reset(token)


def own_gradient_mode() -> contextlib.AbstractContextManager[Any]:
    """The host records gradients only within `gradients`, though PyTorch starts each thread with them on."""
    mode: contextlib.AbstractContextManager[Any] = torch.set_grad_enabled(_records_gradients.get())
    return mode


@contextlib.contextmanager
def plain_pytorch(keeps_inference_mode: bool = False) -> Iterator[None]:
    """No gradients and no autocast, whatever the caller has turned on.

    A tensor that was made in inference mode can be written only in that mode.
    """
    is_inference = keeps_inference_mode and torch.is_inference_mode_enabled()
    with torch.inference_mode(is_inference), torch.no_grad(), torch.autocast("cpu", enabled=False):
        yield


class _TiesByIndex(TorchDispatchMode):  # type: ignore[misc]
    """Orders equal values by their indices, as the compiler's networks do. PyTorch promises no order."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self.has_changed = False

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        own = operator(*args, **(kwargs or {}))
        order = _ORDERS.get(operator)
        if order is None:
            return own
        parameters = operator._schema.arguments
        arguments = {parameter.name: parameter.default_value for parameter in parameters}
        arguments |= {parameter.name: value for parameter, value in zip(parameters, args)} | (kwargs or {})
        x = arguments.pop("self")
        if x.dim() == 0 or x.numel() == 0:
            return own
        indices = order(x, own, **arguments).reshape(own[1].shape).contiguous()
        self.has_changed |= not indices.equal(own[1])
        is_unsorted = not arguments.get("sorted", True)
        return x.gather(arguments["dim"], indices) if is_unsorted else own[0], indices


def _sort(x: torch.Tensor, own: Any, dim: int, descending: bool, stable: bool | None = None) -> torch.Tensor:
    return x.argsort(stable=True, dim=dim, descending=descending)


def _topk(x: torch.Tensor, own: Any, k: int, dim: int, largest: bool, sorted: bool) -> torch.Tensor:
    return _sort(x, own, dim, largest).narrow(dim, 0, k)


def _kthvalue(x: torch.Tensor, own: Any, k: int, dim: int, keepdim: bool) -> torch.Tensor:
    return _sort(x, own, dim, False).narrow(dim, k - 1, 1)


def _mode(x: torch.Tensor, own: Any, dim: int, keepdim: bool) -> torch.Tensor:
    """The last of the equal values, which is what PyTorch gives for short rows."""
    if x.isnan().any():
        return own[1]
    value = own[0] if keepdim else own[0].unsqueeze(dim)
    return x.size(dim) - 1 - x.eq(value).flip(dim).int().argmax(dim)


_ORDERS: dict[Any, Any] = {
    torch.ops.aten.sort.default: _sort,
    torch.ops.aten.sort.stable: _sort,
    torch.ops.aten.topk.default: _topk,
    torch.ops.aten.kthvalue.default: _kthvalue,
    torch.ops.aten.mode.default: _mode,
}

ties_by_index = _TiesByIndex
