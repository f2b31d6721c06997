"""Making the engines of one site from its recorded calls."""

from collections import defaultdict
from collections.abc import Mapping, MutableMapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from ... import _native
from ..._base.errors import Error, InputError, MismatchError, ModelError
from ..._capture import Method, is_training
from ..._capture.survey import Survey, name_of
from ..._conversion.api import convert, may_depend_on_ranges
from ..._conversion.generation import causal_lm, most_positions
from ..._engine.engine import Engine
from ..._host import trees
from ..._host.calls import Call
from ..._options import Settings
from . import ranges
from .ranges import Ranges
from .recording import MOST_KINDS, Kind, Record, copied, replay, shapes_of, undone
from .sites import Site

#: A cache holds this many times the longest text that was asked for.
_ROOM = 2
_LEAST_CACHE = 128


@dataclass
class Variant:
    """One engine of a site."""

    engine: Engine
    #: What it takes, in words.
    ranges: str
    #: Its largest error against PyTorch, unless it was not verified.
    error: float | None
    #: The position or the keyword of a dict among the arguments that the method fills and returns.
    returned: int | str | None = None


@dataclass
class Converter:
    """It raises an `Error` that says why a site stays in PyTorch."""

    options: Mapping[str, Any]
    #: The `shapes` that the caller states, by the names of sites.
    stated: Mapping[str, Any] = field(default_factory=dict)

    def variants(self, site: Site, record: Record) -> list[Variant]:
        if is_training(site.module):
            raise ModelError("it is in training mode; call `eval()` first")
        if len(record.kinds) > MOST_KINDS:
            raise ModelError(f"its arguments other than tensors have more than {MOST_KINDS} sets of values")
        if site.is_generation:
            return [self._generating(site, record.kinds[""])]
        return [variant for kind in record.kinds.values() for variant in self._covering(site, kind)]

    def _covering(self, site: Site, kind: Kind) -> list[Variant]:
        returned = _check_effects(site, kind.samples[0])
        variants = self._widest(site, kind)
        for variant in variants:
            variant.returned = returned
        return variants

    def _widest(self, site: Site, kind: Kind) -> list[Variant]:
        if site.name in self.stated:
            return [self._checked(site, kind.samples, self.stated[site.name], [])]

        def variant(own: Ranges, samples: list[Call]) -> Variant:
            return self._checked(site, samples, own.shapes, own.ties)

        def fixed(call: Call) -> Variant:
            same = [other for other in kind.samples if shapes_of(other) == shapes_of(call)]
            return variant(ranges.exactly(shapes_of(call)), same)

        largest = None
        for choice in ranges.choices(kind, most_positions(site.module)):
            try:
                return [variant(choice, kind.samples)]
            except Error as error:
                if not may_depend_on_ranges(error):
                    raise
            # If this fails too, then no range is at fault.
            largest = largest or fixed(kind.samples[0])
        others = {repr(shapes_of(call)): call for call in reversed(kind.samples)}
        del others[repr(shapes_of(kind.samples[0]))]
        return [*filter(None, [largest]), *map(fixed, list(others.values())[: MOST_KINDS - 1])]

    def _checked(self, site: Site, samples: list[Call], shapes: Any, ties: list[Any]) -> Variant:
        """An engine that holds on all of `samples`. It is tuned to the first, or else to the worst."""
        options: dict[str, Any] = dict(self.options, shapes=shapes or None)
        settings = Settings(options)
        if settings.native.quantizes_activations and not (
            settings.has("calibration") or settings.has("scales")
        ):
            options["calibration"] = [call.values() for call in samples]
        method = Method(site.module, getattr(site.module, site.method), ties)
        sample = samples[0]
        for _ in range(2):
            engine = convert(method, sample.args, sample.kwargs, **options)
            if engine.get_state():
                raise ModelError("it has state, which a call in PyTorch would not share with its engine")
            if engine.error is None:
                return Variant(engine, _described(shapes), None)
            limit = settings.native.error_limit
            limit = limit if settings.has("max_error") else max(limit, 2 * engine.error)
            others = [(_error_on(site, engine, call), call) for call in samples if call is not sample]
            worst, sample = max([(engine.error, sample), *others], key=lambda pair: pair[0])
            if worst <= max(limit, engine.error):
                return Variant(engine, _described(shapes), worst)
        raise MismatchError(f"its error is {worst:.1e} on one of the calls, and the limit is {limit:.1e}")

    def _generating(self, site: Site, kind: Kind) -> Variant:
        model = site.module
        prompts = [_main_input(model, call) for call in kind.samples]
        length = max(_LEAST_CACHE, *(_ROOM * _longest_text(model, call) for call in kind.samples))
        sizes = {
            "max_length": min(length, most_positions(model) or length),
            "batch_size": min(len(prompt) for prompt in prompts),
        }
        if model.config.is_encoder_decoder and not prompts[0].is_floating_point():
            source = max(_LEAST_CACHE, *(_ROOM * prompt.size(1) for prompt in prompts))
            sizes["max_source_length"] = min(source, most_positions(model) or source)
        sizes |= self.stated.get(site.name, {})
        is_typical = (
            not prompts[0].is_floating_point() and 2 <= prompts[0].size(1) <= sizes["max_length"] // 2
        )
        engine = causal_lm(model, sample=prompts[0] if is_typical else None, **sizes, **self.options)
        return Variant(engine, ", ".join(f"{name}={size}" for name, size in sizes.items()), engine.error)


def _check_effects(site: Site, call: Call) -> int | str | None:
    """An engine leaves nothing behind but its result. This gives the dict that the method returns, if any."""
    own = copied(call)
    arguments: dict[int | str, Any] = dict([*enumerate(own.args), *own.kwargs.items()])
    surveys = {key: Survey(value) for key, value in arguments.items()}
    with undone(site):
        try:
            # The first call may fill a cache.
            replay(site, call)
            before = Survey(site.module)
            result = getattr(site.module, site.method)(*own.args, **own.kwargs)
        except Exception as error:
            raise ModelError(f"its call cannot be repeated: {error}") from error
        if not before.is_intact():
            places = [name_of(change.place) for change in before.changes(Survey(site.module))]
            raise ModelError(
                f"each call changes `{next(iter(places), 'the module')}`, which other code may read"
            )
    returned = next((key for key, value in arguments.items() if value is result), None)
    if not isinstance(result, MutableMapping):
        returned = None
    if any(key != returned and not survey.is_intact() for key, survey in surveys.items()):
        raise ModelError("it changes a container among its arguments, which its caller may read")
    return returned


def _error_on(site: Site, engine: Engine, call: Call) -> float:
    """It is 0 for a call that draws random numbers, or that the engine leaves to PyTorch."""
    with undone(site):
        expected, again = (trees.map_tensors(Tensor.cpu, trees.plain(replay(site, call))) for _ in range(2))
    if _native.compare(again, expected)[1] > 0:
        return 0.0
    own = copied(call)
    try:
        with torch.no_grad():
            return _native.compare(trees.plain(engine.evaluate(*own.args, **own.kwargs)), expected)[1]
    except InputError:
        return 0.0


def _described(shapes: Any) -> str:
    """Ranges in the syntax of `shapes`, with those that are equal given once."""
    names = defaultdict(list)
    for name, shape in shapes.items() if isinstance(shapes, Mapping) else [("", shapes)]:
        is_chosen = isinstance(shape, list) and all(isinstance(axis, tuple) for axis in shape)
        axes = (f"{axis[0]}..{axis[-1]}" if axis[0] < axis[-1] else str(axis[0]) for axis in shape)
        names["x".join(axes) if is_chosen else str(shape)].append(name)
    return "; ".join(f"{', '.join(own)} {shape}".strip() for shape, own in names.items())


def _main_input(model: Any, call: Call) -> Tensor:
    given = dict(zip(call.names, call.given()))
    prompt = next(
        (given[name] for name in ("inputs", model.main_input_name) if given.get(name) is not None), None
    )
    if not isinstance(prompt, Tensor) or prompt.dim() < 2:
        raise ModelError(f"it is called without `{model.main_input_name}`")
    return prompt


def _longest_text(model: Any, call: Call) -> int:
    given = dict(zip(call.names, call.given()))
    sources = [
        given,
        *(vars(each) for each in (given.get("generation_config"), model.generation_config) if each),
    ]

    def setting(name: str) -> int | None:
        return next((source[name] for source in sources if source.get(name) is not None), None)

    prompt = 1 if model.config.is_encoder_decoder else _main_input(model, call).size(1)
    new = setting("max_new_tokens")
    # With neither setting, transformers generates 20 tokens.
    return prompt + new if new else max(setting("max_length") or 0, prompt + 20)
