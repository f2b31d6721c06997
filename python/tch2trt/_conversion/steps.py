"""The modules that become engines: one step of a decoder, and an encoder."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from transformers import cache_utils
from transformers.cache_utils import Cache, DynamicCache, EncoderDecoderCache
from transformers.modeling_outputs import BaseModelOutput

from .._base.errors import Operator, UnsupportedError

#: The keys and the values of each layer.
KeysAndValues = Sequence[Sequence[Tensor]]
_TOLERANCES = {torch.float32: 1e-3, torch.float16: 2e-2, torch.bfloat16: 1e-1}


class Stored(nn.Module):  # type: ignore[misc]
    """The cache of one layer."""

    def __init__(self, like: Sequence[Tensor], max_length: int) -> None:
        super().__init__()
        for name, x in zip(("keys", "values"), like):
            self.register_buffer(name, x.new_zeros(x.size(0), x.size(1), max_length, x.size(3)))


class StepLayer(cache_utils.StaticLayer):  # type: ignore[misc]
    """What transformers sees of a `Stored` during one step.

    A layer with a sliding window keeps every position too, and its mask hides those that have slid out.
    """

    def __init__(self, stored: Stored, start: Tensor, positions: Tensor) -> None:
        super().__init__(stored.keys.size(2))
        self.keys = stored.keys
        self.values = stored.values
        self.cumulative_length = start
        self.is_initialized = True
        self._positions = positions

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        self.keys.index_copy_(2, self._positions, keys)
        self.values.index_copy_(2, self._positions, values)
        return self.keys, self.values


class Decoder(nn.Module):  # type: ignore[misc]
    """Takes the next tokens and their mask, and gives the logits that follow the last of them."""

    def __init__(self, model: Any, like: KeysAndValues, max_length: int) -> None:
        super().__init__()
        self.model = model
        self.cache = nn.ModuleList(Stored(layer, max_length) for layer in like)
        self.register_buffer("length", torch.zeros((), dtype=torch.int64))
        self.register_buffer("mask", torch.zeros(like[0][0].size(0), max_length, dtype=torch.int32))

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor,
        cross: KeysAndValues = (),
        source_mask: Tensor | None = None,
    ) -> Tensor:
        return self.step(input_ids, attention_mask, cross, source_mask, {})

    def step(
        self,
        input_ids: Tensor,
        attention_mask: Tensor,
        cross: KeysAndValues,
        source_mask: Tensor | None,
        others: dict[str, Tensor],
    ) -> Tensor:
        """`others` go to the model as they are."""
        start = self.length.clone()
        positions = torch.arange(input_ids.size(1)) + start
        # Padding takes a place in the cache, and does not count as a position in the text.
        position_ids = (self.mask.sum(1, keepdim=True) + attention_mask.cumsum(1) - 1).clamp(min=0)
        self.mask.index_copy_(1, positions, attention_mask.int())
        self.length.add_(input_ids.size(1))

        cache = Cache([StepLayer(stored, start, positions) for stored in self.cache])
        prefix = "decoder_" if cross else ""
        inputs = {f"{prefix}input_ids": input_ids, f"{prefix}attention_mask": self.mask}
        inputs |= _accepted(self.model, {f"{prefix}position_ids": position_ids, "cache_position": positions})
        if cross:
            cache = EncoderDecoderCache(cache, _filled(cross))
            # With its keys and values at hand, cross-attention needs only the shape of the encoder's result.
            keys = cross[0][0]
            hidden = keys.new_zeros(keys.size(0), keys.size(2), self.model.config.hidden_size)
            inputs |= {"encoder_outputs": BaseModelOutput(hidden), "attention_mask": source_mask}
        inputs |= _accepted(self.model, {"cache": cache}) or {"past_key_values": cache}
        # The last layer is applied to the last position alone.
        with head_of(self.model).register_forward_pre_hook(lambda _, x: (x[0][:, -1:], *x[1:])):
            return self.model(**inputs, **others, use_cache=True).logits[:, -1]


class Encoder(nn.Module):  # type: ignore[misc]
    """Gives the keys and the values of cross-attention for each layer of the decoder."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, source: Tensor, source_mask: Tensor | None = None) -> KeysAndValues:
        # They do not depend on the token, so the rest of the decoder is left out of the engine.
        token = torch.zeros(source.size(0), 1, dtype=torch.int64)
        cache = cache_after(self.model, source, attention_mask=source_mask, decoder_input_ids=token)
        return contents(cache.cross_attention_cache)


def cache_after(model: Any, main_input: Tensor, **others: Any) -> Any:
    """The cache that transformers itself makes in a call."""
    result = model(**{model.main_input_name: main_input}, **others, use_cache=True)
    cache = next((value for value in result.values() if isinstance(value, Cache)), None)
    if cache is None:
        raise _refusal(f"{type(model).__name__} returns no cache of keys and values")
    return cache


def contents(cache: Any) -> KeysAndValues:
    for layer in cache.layers:
        if type(layer) not in (cache_utils.DynamicLayer, cache_utils.DynamicSlidingWindowLayer):
            raise _refusal(f"its cache has a {type(layer).__name__}, which holds more than keys and values")
    return [[layer.keys, layer.values] for layer in cache.layers if layer.keys is not None]


def head_of(model: Any) -> nn.Module:
    """The layer that gives the logits."""
    head = model.get_output_embeddings()
    if head is None:
        raise _refusal(f"{type(model).__name__} has no layer that gives logits; use AutoModelForCausalLM")
    return head


def excess_error(got: Tensor, expected: Tensor, dtype: torch.dtype) -> float | None:
    """The error as a share of the largest logit, if it is more than rounding in `dtype` explains."""
    error = float((got - expected).abs().max() / expected.abs().max())
    return None if error <= _TOLERANCES.get(dtype, 0) else error


def _filled(layers: KeysAndValues) -> DynamicCache:
    """`update` would copy the tensors."""
    cache = DynamicCache()
    for keys, values in layers:
        layer = cache_utils.DynamicLayer()
        layer.keys = keys
        layer.values = values
        layer.is_initialized = True
        cache.layers.append(layer)
    return cache


def _accepted(model: Any, inputs: dict[str, Any]) -> dict[str, Any]:
    """Those of `inputs` that the model has parameters for. They differ between models and releases."""
    parameters = inspect.signature(model.forward).parameters
    return {name: value for name, value in inputs.items() if name in parameters}


def _refusal(reason: str) -> UnsupportedError:
    operator = Operator("the model's cache", reason, 1, "", None, ())
    return UnsupportedError(f"the model cannot generate through an engine: {reason}", [operator])
