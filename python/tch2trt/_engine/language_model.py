"""An engine that generates text."""

from __future__ import annotations

import json
import threading
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from .. import _native
from .._base.errors import Error, InputError
from .._options import Path
from .engine import Engine
from .parts import Body, TensorRTPart

_HALF_TYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}


class LanguageModel(Engine):
    """What `causal_lm` makes, and `load` reads back.

    As an `Engine` it is the decoder: a call takes the next `input_ids` and their `attention_mask`, and gives
    the logits that follow them. `reset` empties its cache. `generate` has caches of its own.
    """

    def __init__(
        self, body: Body | None = None, encoder: Engine | None = None, kind: type | None = None
    ) -> None:
        super().__init__(body)
        #: The engine of an encoder-decoder's encoder, which gives the keys and values of cross-attention.
        #: For a model with images it is the vision tower, which gives the features of one image.
        self.encoder = encoder
        self._kind = kind
        self._generator = _Generator()

    def generate(
        self,
        inputs: Tensor | None = None,
        generation_config: Any = None,
        *,
        evaluate: bool = False,
        **options: Any,
    ) -> Any:
        """Runs the `generate` of the model's own class, with the engine in the model's place.

        It takes the same arguments, such as `attention_mask`, `max_new_tokens`, `temperature`, `top_k`,
        `top_p`, `eos_token_id` and `streamer`, and returns the same. One that the engine cannot
        honour is an error.

        Args:
            inputs: The token ids of the prompts, padded on the left, or what the encoder takes.
            generation_config: A `GenerationConfig` for this call, as in transformers.
            evaluate: Whether to compute on the CPU, as `Engine.evaluate` does.
            **options: Those of transformers.
        """
        from . import stand_in

        body = self._filled()
        description = body.calling.generation if isinstance(body, TensorRTPart) else None
        if description is None:
            raise Error("the engine was not made by `causal_lm`")
        if generation_config is not None:
            options["generation_config"] = generation_config
        with self._generator.lock:
            if self._generator.model is None:
                self._generator.model = stand_in.StandIn(description, self._kind, body, self.encoder)
            return self._generator.model.generate(inputs, evaluate, options)

    def set_weights(self, weights: Mapping[str, Tensor]) -> None:
        """As `Engine.set_weights`, for the encoder too. The names are those of the model that was given."""
        parts = [self._only_part(), *([self.encoder._only_part()] if self.encoder else [])]
        known = [name for part in parts for name in part.calling.weights]
        for name in weights.keys() - set(known):
            hint = f"; the names are like `{known[0]}`" if known else ""
            raise InputError(f"the engine has no swappable weight `{name}`{hint}")
        shares = {
            part: {name: torch.as_tensor(x) for name, x in weights.items() if name in part.calling.weights}
            for part in parts
        }
        for part, own in shares.items():
            part.checked_weights(own)
        with self._generator.lock:
            # Its caches were computed with the old weights.
            self._generator.model = None
            for part, own in shares.items():
                part.set_weights(own)

    def save(self, path: Path) -> str | None:
        """As `Engine.save`. Any encoder goes beside it, to `NAME.engine.encoder` or `NAME.encoder.onnx`."""
        parts = [(self._only_part(), path)]
        if self.encoder is not None:
            parts.append((self.encoder._only_part(), _native.encoder_path(path)))
        return TensorRTPart.save_all(parts)


class _Generator:
    """What `generate` keeps between calls. A copy or a pickle of it starts empty."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.model: Any = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Generator, ()


def describe(model: Any, max_length: int, batch_size: int, precision: str) -> dict[str, Any]:
    """What the manifest needs for `generate`. The configurations are text, as they may hold infinities."""
    own = model.dtype
    ends = model.generation_config.eos_token_id
    return {
        "class": type(model).__name__,
        "config": model.config.to_json_string(use_diff=False),
        "generation_config": json.dumps(model.generation_config.to_dict(), default=str),
        "end_tokens": [] if ends is None else torch.as_tensor(ends).flatten().tolist(),
        "has_encoder": bool(model.config.is_encoder_decoder),
        "feature_type": str(_HALF_TYPES.get(precision, own) if own is torch.float32 else own).split(".")[1],
        "max_length": max_length,
        "batch_size": batch_size,
    }
