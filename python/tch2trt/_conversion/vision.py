"""Finds out how a model takes images, and checks that the engines' modules do the same."""

import inspect
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from .._base.errors import MismatchError
from .._engine.images import ImageFormat
from . import steps
from .image_steps import ImageDecoder, ImageEncoder, MaskedImageEncoder

#: The tokens of text that the checked prompt has beside its image: one before it, and two after.
_TEXT_TOKENS = 3


@dataclass
class Vision:
    format: ImageFormat
    encoder: nn.Module
    #: The encoder's inputs for a random image, and its result.
    sample: list[Tensor]
    features: Tensor

    def decoder_samples(self, tokens: Tensor) -> list[Tensor]:
        """The first half of each row is an image, so that verification sees both kinds of input."""
        positions = torch.arange(tokens.size(1)).repeat(len(tokens), 1)
        places = positions < tokens.size(1) // 2
        types = [places.long()] if self.format.has_token_types else []
        return [self.features[positions % len(self.features)], places, *types]

    def decoder_shapes(self, size: str) -> list[str]:
        """`size` is that of `input_ids`."""
        types = [f"token_type_ids={size}"] if self.format.has_token_types else []
        return [f"image_features={size}x{self.format.width}", f"image_mask={size}", *types]


def examine(model: Any, cache: steps.KeysAndValues, max_length: int) -> Vision | str:
    """Gives the reason instead, if the engine can take only text."""
    try:
        vision = _vision_of(model)
        if len(vision.features) >= max_length:
            return f"an image takes {len(vision.features)} tokens, and `max_length` is {max_length}"
        _check(model, vision, [[x[:1] for x in layer] for layer in cache])
    except MismatchError as error:
        return str(error)
    # A model that needs other inputs, such as a grid of patches, may fail in any way on these.
    except Exception as error:
        return f"the model does not take plain images of one size ({type(error).__name__}: {error})"
    return vision


def _vision_of(model: Any) -> Vision:
    config = model.config.vision_config
    parameters = inspect.signature(model.forward).parameters
    size = config.image_size
    shape = [getattr(config, "num_channels", 3), *([size, size] if isinstance(size, int) else size)]
    sample = [torch.randn(1, *shape, generator=torch.Generator().manual_seed(0)).to(model.dtype)]
    is_padded = "pixel_attention_mask" in parameters
    if is_padded:
        # The image is narrower than its frame, so that a mask which is ignored shows.
        sample.append((torch.arange(shape[2]) < shape[2] // 2).repeat(1, shape[1], 1))
    encoder = MaskedImageEncoder(model) if is_padded else ImageEncoder(model)
    features = encoder(*sample)
    image_format = ImageFormat(
        token=model.config.image_token_id,
        shape=shape,
        width=features.size(1),
        dtype=str(model.dtype).removeprefix("torch."),
        is_padded=is_padded,
        has_token_types="token_type_ids" in parameters,
    )
    return Vision(image_format, encoder, sample, features)


def _check(model: Any, vision: Vision, cache: steps.KeysAndValues) -> None:
    """The engines are verified against these modules, so they must in turn compute what the model does."""
    token = vision.format.token
    first, *rest = [each for each in range(1, _TEXT_TOKENS + 2) if each != token][:_TEXT_TOKENS]
    tokens = torch.tensor([[first, *[token] * len(vision.features), *rest]])
    mask = torch.ones_like(tokens)
    images = dict(zip(("pixel_values", "pixel_attention_mask"), vision.sample))
    if vision.format.is_padded:
        images = {name: torch.stack([x, torch.zeros_like(x)], 1) for name, x in images.items()}
    calls = [images]
    if vision.format.has_token_types:
        calls.append(images | {"token_type_ids": (tokens == token).long()})
    for call in calls:
        expected = model(input_ids=tokens, attention_mask=mask, **call, use_cache=False).logits[:, -1]
        inputs = [tokens, mask, *vision.format.prompt_inputs(tokens, dict(call), vision.encoder)]
        decoder = ImageDecoder(model, cache, tokens.size(1))
        decoder(*(x[:, :-1] for x in inputs))
        error = steps.excess_error(decoder(*(x[:, -1:] for x in inputs)), expected, model.dtype)
        if error is not None:
            raise MismatchError(
                "the model does more with an image than put its features in place of its tokens: that "
                f"changes the logits by {error:.1e} of the largest"
            )
