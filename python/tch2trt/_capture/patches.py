"""Changes to PyTorch that hold only while a model is traced."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

_TRACING_FLAGS = ("_is_compiling_flag", "_is_exporting_flag")


@contextlib.contextmanager
def patched(owner: type, name: str, replacement: Callable[..., Any]) -> Iterator[None]:
    """On this thread, a method is `replacement`, which gets the method itself before the arguments."""
    original = vars(owner)[name]
    thread = threading.get_ident()

    @functools.wraps(original)
    def method(*args: Any, **kwargs: Any) -> Any:
        is_ours = threading.get_ident() == thread
        return replacement(original, *args, **kwargs) if is_ours else original(*args, **kwargs)

    setattr(owner, name, method)
    try:
        yield
    finally:
        setattr(owner, name, original)


@contextlib.contextmanager
def as_if_eager() -> Iterator[None]:
    """Within an export, `torch.compiler.is_compiling` and `is_exporting` are false."""
    flags = {name: value for name, value in vars(torch.compiler).items() if name in _TRACING_FLAGS}
    vars(torch.compiler).update(dict.fromkeys(flags, False))
    try:
        yield
    finally:
        vars(torch.compiler).update(flags)


def encoder_with_zero_padding() -> contextlib.AbstractContextManager[None]:
    """In inference `nn.TransformerEncoder` gives zeros at padded positions, by a path that export skips."""
    return patched(nn.TransformerEncoder, "forward", _encode)


def _encode(
    forward: Callable[..., Tensor],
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
        return forward(encoder, src, mask, src_key_padding_mask, is_causal)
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
        return forward(encoder, src, None, src_key_padding_mask, is_causal)
