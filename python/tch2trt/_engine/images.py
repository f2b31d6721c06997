"""From the images of a prompt to the inputs that the decoder takes beside its tokens."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .._base.errors import InputError

#: These parameters of a model's `forward` say nothing about images, and are checked as for any model.
_TEXT_INPUTS = {
    "attention_mask",
    "decoder_attention_mask",
    "decoder_input_ids",
    "labels",
    "logits_to_keep",
    "output_attentions",
    "output_hidden_states",
    "position_ids",
    "return_dict",
    "use_cache",
}


@dataclass(frozen=True)
class ImageFormat:
    """How a model takes its images. The manifest holds these fields."""

    #: The id that stands in a prompt for one vector of an image's features.
    token: int
    #: The channels, the height and the width of an image.
    shape: list[int]
    #: The length of a vector of features.
    width: int
    #: The type of the pixels and of the features.
    dtype: str
    #: Whether each row has its own list of images, filled up with all-zero ones, and a mask of their pixels.
    is_padded: bool
    has_token_types: bool

    def prompt_inputs(
        self, tokens: Tensor, options: dict[str, Any], encode: Callable[..., Tensor]
    ) -> list[Tensor]:
        """Takes the images out of `options`, and gives the decoder's further inputs for each of `tokens`."""
        images = self._images(options, tokens.device)
        features = tokens.new_zeros((*tokens.shape, self.width), dtype=getattr(torch, self.dtype))
        # As in transformers, an image token is an ordinary one in a call that has no `pixel_values`.
        places = torch.zeros_like(tokens, dtype=torch.bool) if images is None else tokens == self.token
        vectors = [encode(*image) for image in images or []]
        wanted = int(places.sum())
        got = sum(map(len, vectors))
        if got != wanted:
            raise InputError(
                f"the prompts have {wanted} image tokens, whose id is {self.token}, and the {len(vectors)} "
                f"images in `pixel_values` need {got}"
            )
        if vectors:
            features[places] = torch.cat(vectors)
        if not self.has_token_types:
            return [features, places]
        types = _take(options, "token_type_ids", list(tokens.shape), torch.zeros_like(tokens))
        return [features, places, types.to(tokens.device, torch.int64)]

    def _images(self, options: dict[str, Any], device: torch.device) -> list[list[Tensor]] | None:
        """The encoder's inputs for each image."""
        pixels = options.pop("pixel_values", None)
        if pixels is None:
            return None
        leading = ["rows", "images"] if self.is_padded else ["images"]
        if not isinstance(pixels, Tensor) or list(pixels.shape[len(leading) :]) != self.shape:
            raise _wrong_shape("pixel_values", [*leading, *self.shape], pixels)
        pixels = pixels.to(device, getattr(torch, self.dtype))
        if not self.is_padded:
            return [[image[None]] for image in pixels]
        whole = torch.ones_like(pixels[:, :, 0], dtype=torch.bool)
        masks = _take(options, "pixel_attention_mask", list(whole.shape), whole).to(device, torch.bool)
        pairs = zip(pixels.flatten(0, 1), masks.flatten(0, 1))
        return [[image[None], mask[None]] for image, mask in pairs if image.any()]


def takes_images(model: Any) -> bool:
    """Whether the model has images as well as text in its prompt."""
    return model.main_input_name == "input_ids" and "pixel_values" in _parameters(model)


def refuse_the_rest(model: Any, options: Mapping[str, Any], why_text_only: str | None) -> None:
    """transformers would give these inputs to the stand-in's own vision tower, which has no weights."""
    given = [name for name in _parameters(model) if options.get(name) is not None]
    if why_text_only and "pixel_values" in given:
        raise InputError(f"the engine takes only text and no `pixel_values`, because {why_text_only}")
    for name in sorted(given, key=lambda name: name != "pixel_values"):
        if name not in _TEXT_INPUTS:
            raise InputError(f"the engine takes no `{name}`")


def _parameters(model: Any) -> list[str]:
    return list(inspect.signature(model.forward).parameters)


def _take(options: dict[str, Any], name: str, shape: list[int], default: Tensor) -> Tensor:
    given = options.pop(name, None)
    if given is None:
        return default
    if not isinstance(given, Tensor) or list(given.shape) != shape:
        raise _wrong_shape(name, shape, given)
    return given


def _wrong_shape(name: str, shape: list[Any], given: Any) -> InputError:
    found = f"has the shape {list(given.shape)}" if isinstance(given, Tensor) else "is not a tensor"
    return InputError(f"`{name}` {found}, and the engine takes [{', '.join(map(str, shape))}]")
