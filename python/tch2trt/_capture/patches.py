"""Changes to PyTorch that hold only while a model is traced."""

import contextlib
import copy
import functools
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType, MethodType
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx.experimental.proxy_tensor import _ModuleStackTracer

from . import source

_TRACING_FLAGS = ("_is_compiling_flag", "_is_exporting_flag")


@contextlib.contextmanager
def rebound(owner: type, name: str, bind: Callable[[Any, Any], Any]) -> Iterator[None]:
    """On this thread, an object's method is what `bind` makes of the object and the usual bound method."""
    original = vars(owner)[name]
    thread = threading.get_ident()

    class Descriptor:
        def __get__(self, instance: Any, kind: type | None = None) -> Any:
            method = original.__get__(instance, kind)
            return (
                bind(instance, method) if instance is not None and threading.get_ident() == thread else method
            )

    setattr(owner, name, Descriptor())
    try:
        yield
    finally:
        setattr(owner, name, original)


def observed(
    owner: type, name: str, observer: Callable[[Any, FrameType], None]
) -> contextlib.AbstractContextManager[None]:
    """`observer` gets the object and the calling frame before each call of a method.

    It has returned by the time of the call, since PyTorch reads the caller's frame to recognise an `assert`.
    """

    def bind(instance: Any, method: Any) -> Any:
        observer(instance, sys._getframe(2))
        return method

    return rebound(owner, name, bind)


@contextlib.contextmanager
def as_if_eager() -> Iterator[None]:
    """Within an export, `torch.compiler.is_compiling` and `is_exporting` are false."""
    flags = {name: value for name, value in vars(torch.compiler).items() if name in _TRACING_FLAGS}
    vars(torch.compiler).update(dict.fromkeys(flags, False))
    try:
        yield
    finally:
        vars(torch.compiler).update(flags)


def quick_stack_traces() -> contextlib.AbstractContextManager[None]:
    """Export would look up the text of the whole stack for each node and weight, to keep a few lines."""

    def bind(tracer: Any, usual: Any) -> Any:
        return functools.partial(_located_node, usual) if isinstance(tracer, _ModuleStackTracer) else usual

    return rebound(torch.fx.proxy.TracerBase, "create_node", bind)


def _located_node(create: MethodType, *args: Any, **kwargs: Any) -> torch.fx.Node:
    vars(create.__self__)["record_stack_traces"] = False
    node = create(*args, **kwargs)
    if node.op not in ("placeholder", "output") and not node.stack_trace:
        node.stack_trace = source.forward_calls()
    return node


def no_listings() -> contextlib.AbstractContextManager[None]:
    """The serialiser prints each graph for its log, whether or not that is on."""
    return rebound(torch.fx.GraphModule, "print_readable", lambda *_: lambda **_: "")


def encoder_with_zero_padding() -> contextlib.AbstractContextManager[None]:
    """In inference `nn.TransformerEncoder` gives zeros at padded positions, by a path that export skips."""
    return rebound(
        nn.TransformerEncoder, "forward", lambda own, usual: functools.partial(_encode, usual, own)
    )


def _encode(
    forward: MethodType,
    encoder: nn.TransformerEncoder,
    src: Tensor,
    mask: Tensor | None = None,
    src_key_padding_mask: Tensor | None = None,
    is_causal: bool | None = None,
) -> Tensor:
    is_enabled = getattr(encoder, "use_nested_tensor", False) and torch.backends.mha.get_fastpath_enabled()
    if (
        not is_enabled
        or encoder.layers[0].training
        or src.dim() != 3
        or mask is not None
        or src_key_padding_mask is None
    ):
        return forward(src, mask, src_key_padding_mask, is_causal)
    # The path is written out here, so PyTorch must not look at the mask to choose it.
    plain = copy.copy(encoder)
    plain.use_nested_tensor = False
    padding = src_key_padding_mask != 0
    # The path cuts each row off at its first padded position.
    cut = padding.cumsum(1) > 0
    if getattr(encoder, "mask_check", True):
        # It is not taken if any row has padding before a token.
        cut = cut & (cut == padding).all()
    else:
        src_key_padding_mask = cut

    def zero_padding(layer: nn.Module, inputs: Any, output: Tensor) -> Tensor:
        return output.masked_fill(cut.unsqueeze(2), 0)

    with encoder.layers[-1].register_forward_hook(zero_padding):
        return forward.__func__(plain, src, None, src_key_padding_mask, is_causal)
