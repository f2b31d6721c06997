"""From a model of transformers to the engines that generate its text."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from .. import _capture, _host, _native
from .._base.errors import InputError, MismatchError
from .._base.logs import Progress, logger
from .._engine import generation_options
from .._engine.engine import Engine
from .._engine.images import takes_images
from .._engine.language_model import LanguageModel, describe
from .._engine.parts import Body
from .._host.streams import Stream
from .._options import Settings
from . import api, bodies, jobs

if TYPE_CHECKING:
    from . import steps

#: The length of a generated sample. Verification needs room for two of them in the cache.
_SAMPLE_TOKENS = 8
_SHORTEST_CACHE = 4
#: These follow from `max_length` and `batch_size`, or would change what `generate` passes and gets.
_OWN_OPTIONS = {"shapes", "profiles", "samples", "input_names", "output_names", "half_io"}


def causal_lm(
    model: torch.nn.Module,
    max_length: int,
    *,
    batch_size: int = 1,
    max_source_length: int = 512,
    sample: Tensor | None = None,
    precision: str | torch.dtype = "fp32",
    **options: Any,
) -> LanguageModel:
    """Converts a decoder or an encoder-decoder of transformers to an engine that generates text.

    The decoder becomes one engine, with a profile for a prompt and another for one token. Its cache is its
    state. An encoder becomes a second engine, which also computes the keys and values of cross-attention.
    So does the vision tower of a model that takes images, such as LLaVA, Idefics3 or Gemma 3.

    Args:
        model: What `AutoModelForCausalLM`, `AutoModelForSeq2SeqLM`, `AutoModelForSpeechSeq2Seq` or
            `AutoModelForImageTextToText` gives. It may be compiled, or have adapters of PEFT such as LoRA.
        max_length: The most tokens in a text, with its prompt.
        batch_size: The rows that one run takes. `generate` takes any number, in as many runs as it needs.
        max_source_length: The most tokens that an encoder of text takes.
        sample: The token ids of a typical prompt, or an encoder's typical input, with one row or more.
            The engine is verified on it, and a reduced precision is tuned to it. The default is random.
        precision: As for `convert`.
        **options: Those of `convert`, apart from the ones about shapes, samples and names.
    """
    settings = Settings({"precision": precision, **options}).for_samples(sample)
    given_model = model
    model = _base_of(model)
    _check(model, max_length, batch_size, max_source_length, _OWN_OPTIONS & options.keys())
    swappable = _swappable(given_model, settings)
    may_have_encoder = model.config.is_encoder_decoder or takes_images(model)
    settings = _with_masks(settings, may_have_encoder, sample is not None)
    settings.check()
    output = settings.given.get("output")
    precision = settings.native.precision
    if output is not None and may_have_encoder:
        _native.check_output(_native.encoder_path(output))
    from . import image_steps, steps, vision

    with (
        api.reporting_failure(settings),
        Progress(settings.progress) as progress,
        _host.plain_pytorch(),
        torch.no_grad(),
    ):
        steps.head_of(model)
        given = None if sample is None else sample.cpu()[torch.arange(batch_size) % len(sample)]
        has_encoder = model.config.is_encoder_decoder
        tokens = _random_tokens(model, batch_size, max_length) if has_encoder or given is None else given
        arguments: list[Any] = [tokens, torch.ones_like(tokens)]
        ranges = {}
        encoder = None
        images = None
        description = describe(model, max_length, batch_size, precision)
        if has_encoder:
            # The keys and values pass from one engine to the other in the type that both compute in.
            settings = settings.replace(half_io=precision != "fp32")
            source = _source(model, batch_size, max_source_length, given)
            plain = dict(zip((model.main_input_name, "attention_mask"), source), decoder_input_ids=tokens)
            encoding = steps.Encoder(model)
            with _borrowed(encoding):
                arguments += [encoding(*source), *source[1:]]
                cache = steps.cache_after(
                    model, source[0], decoder_input_ids=tokens[:, :1]
                ).self_attention_cache
            if len(source) > 1:
                ranges = _source_ranges(arguments[2], batch_size, max_source_length)
            shapes = [f"{batch_size}x1..{max_source_length}"] * 2 if ranges else []
            own = settings.replace(shapes=shapes, dump_network=None, report=None)
            encoder = Engine(_converted(encoding, source, own, progress, None, swappable))
        else:
            plain = {"input_ids": tokens}
            with _borrowed(model):
                cache = steps.cache_after(model, tokens[:, :1])
        like = steps.contents(cache)
        if takes_images(model) and not has_encoder:
            with _borrowed(model):
                found = vision.examine(model, like, max_length)
            if isinstance(found, str):
                logger.warning("the engine will take only text, because %s", found)
                description["why_text_only"] = found
            else:
                images = found
                description |= {"has_encoder": True, "images": dataclasses.asdict(images.format)}
        decoder = steps.Decoder(model, like, max_length)
        if settings.verify:
            with _borrowed(decoder):
                _check_cache(decoder, arguments, model(**plain, use_cache=False).logits[:, -1])
        if images is not None:
            own = settings.replace(dump_network=None, report=None)
            encoder = Engine(_converted(images.encoder, images.sample, own, progress, None, swappable))
            decoder = image_steps.ImageDecoder(model, like, max_length)
            arguments += images.decoder_samples(tokens)
        step, prompt = (
            [f"{name}={batch_size}x{length}" for name in ("input_ids", "attention_mask")]
            + [f"{name}={shape}" for name, shape in ranges.items()]
            + (images.decoder_shapes(f"{batch_size}x{length}") if images else [])
            for length in (1, f"2..{max_length}")
        )
        settings = settings.replace(shapes=prompt, profiles=[step])
        body = _converted(decoder, arguments, settings, progress, description, swappable)
    language_model = LanguageModel(body, encoder, type(model))
    api.write_outputs(language_model, settings)
    return language_model


@contextlib.contextmanager
def _borrowed(module: torch.nn.Module) -> Iterator[None]:
    with jobs.COMPILING, _capture.Loan(module).lent():
        yield


def _base_of(model: Any) -> Any:
    """The model whose `generate` PEFT or `torch.compile` calls. It holds any adapters' layers."""
    if isinstance(model, torch.nn.Module):
        model, _ = _capture.unwrapped(model)
    if not hasattr(model, "get_base_model") or not hasattr(model, "active_peft_config"):
        return model
    config = model.active_peft_config
    if config.is_prompt_learning or getattr(config, "alora_invocation_tokens", None):
        raise InputError(
            f"an adapter with a {type(config).__name__} changes or reads the prompt while it generates, and "
            "`causal_lm` takes only those that change layers, such as LoRA"
        )
    return _base_of(model.get_base_model())


def _check(
    model: Any, max_length: int, batch_size: int, max_source_length: int, own_options: set[str]
) -> None:
    if not hasattr(model, "generate") or not hasattr(model, "config"):
        raise InputError(f"a {type(model).__name__} is not a model of transformers that can generate")
    for name, value, least in [
        ("max_length", max_length, _SHORTEST_CACHE),
        ("batch_size", batch_size, 1),
        ("max_source_length", max_source_length, 2),
    ]:
        if not isinstance(value, int) or value < least:
            raise InputError(f"`{name}` cannot be {value!r}: it must be an integer from {least}")
    most = most_positions(model)
    if most is not None and max_length > most:
        raise InputError(f"`max_length` cannot be {max_length}: the model has only {most} positions")
    generation_options.check(model.generation_config.to_dict(), {})
    if own_options:
        raise InputError(f"`causal_lm` chooses `{min(own_options)}` itself")


def most_positions(model: Any) -> int | None:
    """The length of the longest text that a model of transformers takes, if its configuration says."""
    config: Any = getattr(model, "config", None)
    if not hasattr(config, "get_text_config"):
        return None
    text = config.get_text_config(decoder=True)
    return getattr(text, "max_target_positions", None) or getattr(text, "max_position_embeddings", None)


def _with_masks(settings: Settings, has_encoder: bool, has_sample: bool) -> Settings:
    """An item of calibration data is token ids, or what a tokenizer returns."""

    def with_mask(item: Any) -> list[Tensor]:
        tokens = torch.as_tensor(item["input_ids"] if isinstance(item, Mapping) else item)
        mask = item.get("attention_mask") if isinstance(item, Mapping) else None
        return [tokens, torch.ones_like(tokens) if mask is None else torch.as_tensor(mask)]

    has_activations = settings.native.quantizes_activations
    has_data = settings.has("calibration") or settings.has("scales")
    if has_encoder and (has_activations or has_data or settings.has("save_scales")):
        raise InputError(
            "only the weights of an encoder-decoder or of a model with images can be quantized, with no "
            "calibration or file"
        )
    if has_activations and not (has_data or has_sample):
        scheme = settings.given["quantize"]
        raise InputError(f"{scheme} needs real text to calibrate on; give token ids as `calibration`")
    sources = settings.given.get("calibration", [])
    adapted = [Stream(each.items, with_mask) if isinstance(each, Stream) else each for each in sources]
    return settings.replace(calibration=adapted or None)


def _swappable(model: torch.nn.Module, settings: Settings) -> dict[Tensor, str]:
    """The parameters that are chosen, with the names that the user's own object has for them."""
    chosen: dict[Tensor, str] = {}
    for pattern in settings.native.swappable:
        matching = {weight: name for name, weight in model.named_parameters() if fnmatchcase(name, pattern)}
        if not matching:
            raise InputError(f"`{pattern}` matches none of the model's parameters")
        chosen |= matching
    return chosen


def _random_tokens(model: Any, batch_size: int, max_length: int) -> Tensor:
    length = max(2, min(_SAMPLE_TOKENS, max_length // 4))
    vocabulary = model.get_input_embeddings().weight.size(0)
    return torch.randint(vocabulary, (batch_size, length), generator=torch.Generator().manual_seed(0))


def _source(model: Any, batch_size: int, max_source_length: int, given: Tensor | None) -> list[Tensor]:
    """The encoder's inputs: tokens and their mask, or features of a fixed size."""
    if model.main_input_name == "input_ids":
        tokens = _random_tokens(model, batch_size, max_source_length) if given is None else given
        return [tokens, torch.ones_like(tokens)]
    if given is not None:
        return [given.to(model.dtype)]
    if not hasattr(model.config, "num_mel_bins"):
        raise InputError(f"give a typical `{model.main_input_name}` as `sample`, which fixes its shape")
    # The encoder of a speech model has one position for every two frames.
    shape = (batch_size, model.config.num_mel_bins, 2 * model.config.max_source_positions)
    return [torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(model.dtype)]


def _source_ranges(cross: steps.KeysAndValues, batch_size: int, max_source_length: int) -> dict[str, str]:
    lengths = f"1..{max_source_length}"
    return {"source_mask": f"{batch_size}x{lengths}"} | {
        f"cross.{layer}.{part}": f"{batch_size}x{x.size(1)}x{lengths}x{x.size(3)}"
        for layer, pair in enumerate(cross)
        for part, x in enumerate(pair)
    }


def _check_cache(decoder: torch.nn.Module, arguments: list[Any], expected: Tensor) -> None:
    """The engine is verified against `decoder`, so that must in turn compute what the model does."""
    from . import steps

    tokens, mask, *rest = arguments
    if not 2 <= tokens.size(1) <= decoder.mask.size(1):
        raise InputError(f"`sample` has {tokens.size(1)} tokens, and must have from 2 to `max_length`")
    decoder(tokens[:, :-1], mask[:, :-1], *rest)
    got = decoder(tokens[:, -1:], mask[:, -1:], *rest)
    error = steps.excess_error(got, expected, decoder.model.dtype)
    if error is not None:
        raise MismatchError(
            f"in PyTorch itself, the model's logits change by {error:.1e} of the largest when it is given a "
            "cache of a fixed size, so it cannot generate through an engine"
        )


def _converted(
    module: torch.nn.Module,
    arguments: list[Any],
    settings: Settings,
    progress: Progress,
    generation: dict[str, Any] | None,
    swappable: Mapping[Tensor, str],
) -> Body:
    weights = {swappable[weight]: path for path, weight in module.named_parameters() if weight in swappable}
    settings = settings.replace(swappable=list(weights.values()))
    call = _capture.bind(module, arguments, {})
    with jobs.COMPILING:
        job = jobs.live(module, call, call.values(), settings)
    job.calling.generation = generation
    job.calling.weights = weights
    return bodies.body_of(job, settings, progress)
