"""A model of transformers that has no weights, and whose `forward` runs engines.

Its own `generate` then does the rest as the original's would: sampling, stopping, streaming, and whatever is
particular to its class, such as Whisper's detection of the language.
"""

import functools
import json
from collections.abc import Mapping
from typing import Any

import torch
import transformers
from torch import Tensor
from transformers.modeling_outputs import BaseModelOutput, CausalLMOutput

from .._base.errors import Error, InputError
from .._host import trees
from . import images
from .engine import Engine
from .generation_options import check as check_options
from .parts import Body

#: The engine computes these itself.
_POSITIONS = {"position_ids", "decoder_position_ids", "cache_position"}
#: These models compute their cache anew when a text outgrows `original_max_position_embeddings`.
_RECOMPUTING = {"phi3", "phi4_multimodal", "phimoe"}


class Rows:
    """As many rows of a batch as one run takes, with a cache of their own."""

    def __init__(self, decoder: Body, encoder: Engine | None, switch: int | None) -> None:
        """The cache is computed anew when the text grows longer than `switch`."""
        self._switch = switch
        self._decoder = Engine(decoder.with_own_state(takes_turns=True))
        self._encoder = encoder
        self._cross: list[Any] = []
        #: The encoder's inputs that `_cross` is for, and the tokens and the mask that the cache holds.
        self._source: list[Tensor] = []
        self._seen: list[Tensor] = []

    def forget(self) -> None:
        self._source = []
        self._seen = []

    def logits(
        self, text: list[Tensor], source: list[Tensor], prompt: list[Tensor], evaluate: bool
    ) -> Tensor:
        """`text` is all the tokens so far and their mask. The engine is given only those that are new.

        `prompt` is the inputs that the prompt's images add. They are zero for every generated token.
        """
        run = functools.partial(_run, evaluate)
        if self._encoder is not None and not _are_equal(self._source, source):
            self.forget()
            self._cross = [run(self._encoder, *source), *source[1:]]
            self._source = source
        known = self._seen[0].size(1) if self._seen else 0
        is_switching = self._switch is not None and known <= self._switch < text[0].size(1)
        if (
            is_switching
            or known >= text[0].size(1)
            or not _are_equal(self._seen, [x[:, :known] for x in text])
        ):
            self._decoder.reset()
            known = 0
        self._seen = []
        new = [x[:, known:] for x in text]
        new += [_padded(x[:, known:], new[0].size(1)) for x in prompt]
        logits: Tensor = run(self._decoder, *new, *self._cross)
        self._seen = text
        return logits


class StandIn:
    def __init__(
        self, description: Mapping[str, Any], kind: Any, decoder: Body, encoder: Engine | None
    ) -> None:
        self._max_length = description["max_length"]
        self._batch_size = description["batch_size"]
        self._rows: list[Rows] = []
        self._feature_type = getattr(torch, description["feature_type"])
        self._images = images.ImageFormat(**description["images"]) if "images" in description else None
        self._why_text_only = description.get("why_text_only")
        self._encoder = encoder
        #: What the images of the current call add to the decoder's inputs, for each token of each prompt.
        self._prompt: list[Tensor] = []
        self._evaluates = False
        self._device = torch.device("cpu")
        self._model = self._without_weights(
            description, kind or getattr(transformers, description["class"], None)
        )
        config = self._model.config
        switch = getattr(config, "original_max_position_embeddings", None)
        self._new_rows = functools.partial(
            Rows,
            decoder,
            encoder if config.is_encoder_decoder else None,
            switch if config.model_type in _RECOMPUTING else None,
        )
        rope = getattr(config, "rope_parameters", None) or {}
        #: Past this length, the longest text of a batch decides how all its rows are computed.
        self._long_rope = (
            rope["original_max_position_embeddings"] if rope.get("rope_type") == "longrope" else None
        )

    def generate(self, inputs: Tensor | None, evaluate: bool, options: dict[str, Any]) -> Any:
        model = self._model
        given = options.get("generation_config")
        stated = {} if given is None else {k: v for k, v in given.to_dict().items() if v is not None}
        check_options(model.generation_config.to_dict() | stated, options)
        inputs = options.pop(model.main_input_name, None) if inputs is None else inputs
        if not isinstance(inputs, Tensor) or inputs.dim() < 2 or inputs.numel() == 0:
            raise InputError(f"`generate` needs `{model.main_input_name}`: a tensor with a row for each text")
        self._check_length(0 if model.config.is_encoder_decoder else inputs.size(1), stated | options)
        _check_positions(options)
        self._evaluates = evaluate
        self._device = torch.device("cpu")
        if not evaluate and torch.cuda.is_available():
            self._device = (
                inputs.device if inputs.is_cuda else torch.device("cuda", torch.cuda.current_device())
            )
        for rows in self._rows:
            rows.forget()
        if self._images is not None:
            encode = functools.partial(_run, evaluate, self._encoder)
            self._prompt = self._images.prompt_inputs(inputs.to(self._device), options, encode)
        if images.takes_images(model):
            images.refuse_the_rest(model, options, self._why_text_only)
        moved = {name: x.to(self._device) if isinstance(x, Tensor) else x for name, x in options.items()}
        # With no cache of its own, transformers passes the whole text in every step.
        result = model.generate(inputs.to(self._device), **(moved | {"use_cache": False}))
        return trees.map_tensors(lambda x: x.to(inputs.device), result)

    def _check_length(self, prompt: int, options: Mapping[str, Any]) -> None:
        """A length that the caller has not stated is an error only once a text does reach it."""
        if options.get("max_new_tokens") is not None:
            wanted = prompt + options["max_new_tokens"]
        else:
            wanted = max(prompt + 1, options.get("max_length") or 0)
        if wanted > self._max_length:
            raise InputError(
                f"the text may reach {wanted} tokens, and the engine's `max_length` is {self._max_length}"
            )

    def _forward(self, **inputs: Any) -> CausalLMOutput:
        has_encoder = self._model.config.is_encoder_decoder
        prefix = "decoder_" if has_encoder else ""
        text = _with_mask(inputs.pop(f"{prefix}input_ids"), inputs.pop(f"{prefix}attention_mask", None))
        source = self._source(inputs) if has_encoder else []
        unused = [name for name, x in inputs.items() if isinstance(x, Tensor) and name not in _POSITIONS]
        if unused:
            raise InputError(f"the engine takes no `{unused[0]}`")
        count, length = text[0].shape
        if length > self._max_length:
            raise InputError(
                f"the text is past the engine's `max_length` of {self._max_length}; give `max_new_tokens`"
            )
        if self._long_rope and length > self._long_rope and count > self._batch_size and not text[1].all():
            raise InputError(
                f"past {self._long_rope} tokens the rows of a padded batch depend on one another, so the "
                f"engine's `batch_size` must be at least {count}"
            )
        if self._prompt and len(self._prompt[0]) != count:
            # transformers repeats each prompt for its beams or its samples, and never mixes two prompts.
            self._prompt = [x.repeat_interleave(count // len(x), 0) for x in self._prompt]
        logits = []
        for index, start in enumerate(range(0, count, self._batch_size)):
            if index == len(self._rows):
                self._rows.append(self._new_rows())
            own_text, own_source, own_prompt = (
                [self._batch_from(x, start) for x in part] for part in (text, source, self._prompt)
            )
            logits.append(self._rows[index].logits(own_text, own_source, own_prompt, self._evaluates))
        return CausalLMOutput(logits=torch.cat(logits)[:count, None])

    def _source(self, inputs: dict[str, Any]) -> list[Tensor]:
        """Takes the encoder's inputs out of `inputs`."""
        encoded = inputs.pop("encoder_outputs", None)
        given = inputs.pop(self._model.main_input_name, None)
        source = given if encoded is None else encoded[0]
        mask = inputs.pop("attention_mask", None)
        return [source.to(self._feature_type)] if source.is_floating_point() else _with_mask(source, mask)

    def _batch_from(self, x: Tensor, start: int) -> Tensor:
        """The last batch is filled up with copies of its last row."""
        rows = x[start : start + self._batch_size]
        missing = self._batch_size - len(rows)
        return torch.cat([rows, *[rows[-1:]] * missing]) if missing else rows

    def _without_weights(self, description: Mapping[str, Any], kind: Any) -> Any:
        if kind is None:
            raise Error(f"transformers has no {description['class']}, whose `generate` the engine needs")
        with torch.device("meta"):
            model = kind(kind.config_class.from_dict(json.loads(description["config"]))).eval()
        model.generation_config = transformers.GenerationConfig.from_dict(
            json.loads(description["generation_config"])
        )
        model.generation_config.cache_implementation = None
        members = {
            "forward": functools.wraps(kind.forward)(lambda _, **inputs: self._forward(**inputs)),
            "device": property(lambda _: self._device),
        }
        model.__class__ = type(kind.__name__, (kind,), members | {"__module__": kind.__module__})
        if model.config.is_encoder_decoder:
            # The encoder's input travels in place of its result, and `Rows` runs the engine on it.
            encoder = model.get_encoder()
            encoder.forward = functools.wraps(encoder.forward)(
                lambda **inputs: BaseModelOutput(inputs[model.main_input_name])
            )
        return model


def _check_positions(options: dict[str, Any]) -> None:
    """The engine counts positions from the mask, so it can honour only the same ones."""
    for prefix in ("", "decoder_"):
        given = options.pop(f"{prefix}position_ids", None)
        if given is None:
            continue
        mask = options.get(f"{prefix}attention_mask")
        mask = torch.ones_like(given) if mask is None else mask.to(given.device)
        if given.size(-1) != mask.size(-1) or ((given != mask.cumsum(-1) - 1) & (mask != 0)).any():
            raise InputError(
                f"`{prefix}position_ids` cannot be honoured, since the engine counts positions from the mask"
            )


def _run(evaluate: bool, engine: Any, *inputs: Any) -> Any:
    return engine.evaluate(*inputs) if evaluate else engine(*inputs)


def _padded(x: Tensor, length: int) -> Tensor:
    return torch.cat([x, x.new_zeros(len(x), length - x.size(1), *x.shape[2:])], 1)


def _with_mask(tokens: Tensor, mask: Tensor | None) -> list[Tensor]:
    return [tokens.long(), torch.ones_like(tokens).long() if mask is None else mask.long()]


def _are_equal(known: list[Tensor], given: list[Tensor]) -> bool:
    return len(known) == len(given) and all(map(torch.equal, known, given))
