"""The modules that become the engines of a model with images: its vision tower, and a step of its decoder."""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from transformers.masking_utils import ALL_MASK_ATTENTION_FUNCTIONS

from . import steps


class ImageEncoder(nn.Module):  # type: ignore[misc]
    """Takes one image, and gives a vector of features for each of its tokens."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model.base_model

    def forward(self, pixel_values: Tensor) -> Tensor:
        features = self.model.get_image_features(pixel_values=pixel_values, return_dict=True).pooler_output
        return features[0].flatten(0, -2)


class MaskedImageEncoder(nn.Module):  # type: ignore[misc]
    """An `ImageEncoder` for a model that pads its images, as Idefics3 does.

    Its `get_image_features` drops the images that are all zero, so every size after that depends on the data.
    `ImageFormat` drops them before the engine runs, and this computes the rest.
    """

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.tower = model.base_model.vision_model
        self.connector = model.base_model.connector
        self._patch = model.config.vision_config.patch_size

    def forward(self, pixel_values: Tensor, pixel_attention_mask: Tensor) -> Tensor:
        rows, columns = (size // self._patch for size in pixel_values.shape[2:])
        covered = pixel_attention_mask[:, : rows * self._patch, : columns * self._patch]
        patches = covered.reshape(1, rows, self._patch, columns, self._patch).any(4).any(2)
        hidden = self.tower(pixel_values=pixel_values, patch_attention_mask=patches).last_hidden_state
        return self.connector(hidden)[0]


class ImageDecoder(steps.Decoder):
    """A `Decoder` that takes `image_features` in place of the embeddings wherever `image_mask` is set."""

    def forward(  # type: ignore[override]
        self,
        input_ids: Tensor,
        attention_mask: Tensor,
        image_features: Tensor,
        image_mask: Tensor,
        token_type_ids: Tensor | None = None,
    ) -> Tensor:
        others = {}
        if token_type_ids is not None:
            # The model looks a type up by its position in the cache. Types only let a token see later ones,
            # so those of earlier steps no longer matter.
            positions = torch.arange(input_ids.size(1)) + self.length
            others["token_type_ids"] = torch.zeros_like(self.mask).index_copy(
                1, positions, token_type_ids.int()
            )

        def merge(_module: nn.Module, _inputs: Any, embeddings: Tensor) -> Tensor:
            return torch.where(image_mask[..., None], image_features, embeddings)

        # Unlike `inputs_embeds`, a hook leaves the model whatever else it does with the ids.
        with self.model.get_input_embeddings().register_forward_hook(merge), _masks_by_broadcasting():
            return self.step(input_ids, attention_mask, (), None, others)


@contextlib.contextmanager
def _masks_by_broadcasting() -> Iterator[None]:
    """transformers makes Gemma 3's mask with `vmap`, which cannot be exported, unless it is told not to."""
    usual = {name: ALL_MASK_ATTENTION_FUNCTIONS[name] for name in ("sdpa", "eager")}
    thread = threading.get_ident()

    def make(name: str, *args: Any, **options: Any) -> Any:
        # The table is the whole process's, and another thread's model may need `vmap`.
        if threading.get_ident() == thread:
            options["use_vmap"] = False
        return usual[name](*args, **options)

    for name in usual:
        ALL_MASK_ATTENTION_FUNCTIONS[name] = functools.partial(make, name)
    try:
        yield
    finally:
        for name, function in usual.items():
            # An entry that is set here hides any that is registered later, so it must go if it was not there.
            del ALL_MASK_ATTENTION_FUNCTIONS[name]
            if ALL_MASK_ATTENTION_FUNCTIONS[name] is not function:
                ALL_MASK_ATTENTION_FUNCTIONS[name] = function
