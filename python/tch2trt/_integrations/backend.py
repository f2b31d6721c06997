"""The backend of `torch.compile`.

Dynamo shares a graph among all instances of a class and passes the weights as arguments, so a graph is
converted when it is called: once for each set of weights, and again when a size leaves its range.
"""

import threading
import weakref
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from .._base.errors import Error, InputError
from .._base.logs import logger
from .._capture.dynamo import checksums, digests, sizes
from .._capture.dynamo.effects import Effects
from .._capture.dynamo.floats import Feed
from .._capture.dynamo.graph import Graph, Role
from .._conversion.api import convert, may_depend_on_ranges
from .._engine.engine import Engine
from .._options import CONVERTING, LOADING, Settings
from . import cache
from .gradients import NoGradients

_OWN_OPTIONS = ("evaluate", "cache", "cache_dir", "cache_bytes", "frozen_weights")
#: These keywords of `convert` describe one model's tensors or one file, and Dynamo makes many graphs.
_NOT_FOR_GRAPHS = (
    "shapes",
    "profiles",
    "samples",
    "input_names",
    "output_names",
    "output",
    "report",
    "swappable",
)
#: An integer varies as the length of a tensor. PyTorch fixes a length below 2, and a long one takes memory.
_VARYING_INTEGERS = range(2, 1 << 16)
#: Only one value of a float is verified, so in fp16 it varies only among those that keep their digits.
_HALF = torch.finfo(torch.float16)
#: A buffer that has changed this often, while the parameters did not, is state and becomes an input.
_CHANGES_OF_STATE = 2
#: After this many conversions of one graph, the user is told why there are so many.
_MANY_CONVERSIONS = 8

#: The least and the greatest size of each axis of each input.
_Ranges = list[list[tuple[int, int]]]


def backend(
    graph: torch.fx.GraphModule,
    examples: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
    name: str | None = None,
) -> Callable[..., Any]:
    """What `torch.compile(model, backend="tch2trt", options=...)` calls with each graph.

    The options are the keywords of `convert`, and these:

    - `evaluate`: compute the network on the CPU, as `Engine.evaluate` does.
    - `cache`: keep engines on disk. The default is to.
    - `cache_dir`: where. The default is `TCH2TRT_CACHE_DIR`, or else `tch2trt` in the user's cache folder.
    - `cache_bytes`: the most that the folder's engines may take. Those that were used longest ago go first.
      The default is `TCH2TRT_CACHE_BYTES`, or else 10 GiB.
    - `frozen_weights`: promise that no weight is written in a way that its version counter misses, such as
      through `.data`. This saves a copy of the weights, and comparing them with it in each call.
    """
    if mode is not None:
        raise InputError(f"`mode` cannot be {mode!r} with this backend; give `options`")
    return _Compiled(Graph(graph, examples), _Options(options or {}))


class _Options:
    def __init__(self, given: Mapping[str, Any]) -> None:
        own = Settings(given, [*CONVERTING, *_OWN_OPTIONS])
        for name in filter(own.has, _NOT_FOR_GRAPHS):
            raise InputError(
                f"`{name}` cannot be honoured, because torch.compile chooses each graph's inputs; "
                "use `torch._dynamo.mark_dynamic` for ranges, or `tch2trt.convert`"
            )
        if own.has("half_io"):
            raise InputError("`half_io` cannot be honoured, because the code around a graph fixes its types")
        self.evaluate = own.switch("evaluate", False)
        self.frozen_weights = own.switch("frozen_weights", False)
        self.settings = Settings({name: value for name, value in own.given.items() if name in CONVERTING})
        self.loading = {name: value for name, value in own.given.items() if name in LOADING}
        self.settings.check()
        self.is_fp16 = given.get("precision") in ("fp16", torch.float16)
        folder = cache.Cache(given.get("cache_dir"), given.get("cache_bytes"))
        self.cache = folder if own.switch("cache", True) and own.build else None


@dataclass
class _Variant:
    """An engine, and the calls that it is for."""

    engine: Engine
    #: The positions of the arguments that it takes, and the numbers that it holds.
    signature: tuple[list[int], str]
    ranges: _Ranges

    def fits(self, signature: tuple[list[int], str], inputs: Sequence[torch.Tensor]) -> bool:
        return signature == self.signature and all(
            least <= size <= greatest
            for tensor, axes in zip(inputs, self.ranges)
            for size, (least, greatest) in zip(tensor.shape, axes)
        )


@dataclass
class _Instance:
    """The engines for one set of weights."""

    constants: list[int]
    watch: checksums.Watch
    #: References to its parameters, which drop it when one of them goes.
    owners: list[Any]
    variants: list[_Variant] = field(default_factory=list)
    #: The first value of each float that has had no other.
    steady: dict[int, str] | None = None
    #: The floats that have changed, and that an engine can take as inputs.
    feed: Feed = field(default_factory=Feed)


class _Compiled:
    """What Dynamo calls in place of a graph."""

    def __init__(self, graph: Graph, options: _Options) -> None:
        self._graph = graph
        self._options = options
        self._effects: Effects | None = None
        self._instances: dict[tuple[int, ...], _Instance] = {}
        self._changes: Counter[int] = Counter()
        self._conversions = 0
        self._lock = threading.RLock()

    def __call__(self, *given: Any) -> Any:
        graph = self._graph
        args = graph.unwrapped(given)
        values = graph.values(args)
        with self._lock:
            effects = self._effects = self._effects or Effects(graph, args, values)
        if not effects.outputs or not (effects.written or graph.positions(Role.TENSOR)):
            # Either nothing is computed, or there is no tensor for an engine to take.
            return graph.module(*given)
        effects.check(args)

        def run() -> tuple[Any, ...]:
            return effects.as_traced(self._run(effects, args, values), values)

        wanted = [getattr(sizes.example(node), "requires_grad", False) for node in effects.outputs]
        with torch.set_grad_enabled(any(wanted)):
            outputs = NoGradients.apply(run, wanted, *args) if any(wanted) else run()
        results = effects.finish(args, outputs, values)
        if graph.final_grad_mode is not None:
            torch.set_grad_enabled(graph.final_grad_mode)
        return results

    def _run(self, effects: Effects, args: Sequence[Any], values: sizes.Values) -> Any:
        graph = self._graph
        with self._lock:
            instance = self._instance(effects, args)
            feed = self._feed(instance, effects, args)
        floats = graph.floats.values(feed.inputs, args, values)
        if self._options.is_fp16 and any(x and not _HALF.tiny <= abs(x) <= _HALF.max for x in floats):
            feed = Feed()
            floats = []
        tensors = graph.positions(Role.TENSOR, Role.PARAMETER, Role.BUFFER)
        positions = sorted(set(tensors) - set(instance.constants))
        inputs = [args[position].detach() for position in positions]
        for position in graph.positions(Role.INTEGER):
            if args[position] in _VARYING_INTEGERS:
                positions.append(position)
                inputs.append(torch.zeros(args[position], device=inputs[0].device))
        inputs += [torch.tensor(x, dtype=torch.float32, device="cpu") for x in floats]
        varying = positions + feed.positions
        numbers = [args[each] for each in graph.positions(Role.INTEGER, Role.NUMBER) if each not in varying]
        signature = (varying, repr(numbers))

        def add(choices: Sequence[_Ranges]) -> _Variant:
            module = graph.rewritten(args, positions, effects.written, effects.outputs, feed)
            engine, ranges = self._engine(module, inputs, choices)
            instance.variants.insert(0, _Variant(engine, signature, ranges))
            return instance.variants[0]

        exact = [[(size, size) for size in tensor.shape] for tensor in inputs]
        with self._lock:
            fitting = (each for each in instance.variants if each.fits(signature, inputs))
            variant = next(fitting, None) or add([*self._ranges(positions, len(floats), values), exact])
        try:
            return self._call(variant.engine, inputs)
        except InputError as error:
            if variant.ranges == exact:
                raise
            # Export can require more of the sizes than Dynamo did.
            logger.info("these sizes need an engine of their own: %s", error)
        with self._lock:
            variant = add([exact])
        return self._call(variant.engine, inputs)

    def _call(self, engine: Engine, inputs: Sequence[torch.Tensor]) -> Any:
        if self._options.evaluate:
            # The evaluator may return one of its inputs or constants, and the caller may write to a result.
            outputs = engine.evaluate(*(tensor.cpu() for tensor in inputs))
            return [x.clone() if torch.is_tensor(x) else x for x in outputs]
        # PyTorch lets a scalar on the CPU meet tensors on a GPU.
        device = next((tensor.device for tensor in inputs if tensor.is_cuda), "cpu")
        return engine(*(tensor.to(device) for tensor in inputs))

    def _instance(self, effects: Effects, args: Sequence[Any]) -> _Instance:
        """The engines for the values that the weights have now."""
        parameters = self._graph.positions(Role.PARAMETER)
        identity = tuple(id(args[position]) for position in parameters)
        old = self._instances.get(identity)
        if old is not None and old.watch.matches([args[position] for position in old.constants]):
            return old
        if old is not None:
            logger.info("the weights have changed")
            before = zip(old.constants, old.watch.digests)
            changed = {position for position, digest in before if digest != checksums.digest(args[position])}
            if changed.isdisjoint(parameters):
                self._changes.update(changed)
        constants = [
            position
            for position in self._graph.positions(Role.PARAMETER, Role.BUFFER)
            if position not in effects.written and self._changes[position] < _CHANGES_OF_STATE
        ]
        watch = checksums.Watch([args[position] for position in constants], self._options.frozen_weights)
        instances = self._instances
        # A reference to a tensor itself would stop `torch.utils.swap_tensors`.
        storages = [args[position].untyped_storage() for position in parameters]
        owners = [weakref.ref(storage, lambda _: instances.pop(identity, None)) for storage in storages]
        instance = instances[identity] = _Instance(constants, watch, owners)
        return instance

    def _feed(self, instance: _Instance, effects: Effects, args: Sequence[Any]) -> Feed:
        """A float stays a constant until it changes, because an epsilon or a scale fuses only as one."""
        numbers = self._graph.positions(Role.NUMBER)
        now = {position: repr(args[position]) for position in numbers if isinstance(args[position], float)}
        before = now if instance.steady is None else instance.steady
        instance.steady = dict(before.items() & now.items())
        if instance.steady != before:
            instance.feed = self._graph.floats.feed(now.keys() - instance.steady.keys(), effects.outputs)
        return instance.feed

    def _ranges(self, positions: Sequence[int], floats: int, values: sizes.Values) -> list[_Ranges]:
        """The ranges to try, widest first. A model's smallest sizes are the likeliest to be invalid."""
        shapes = [self._graph.shapes[position] for position in positions] + [[]] * floats
        varying = sizes.symbols(size for shape in shapes for size in shape)
        if not varying <= values.keys():
            return []
        least, greatest = self._graph.bounds.choose(varying, values)
        return [
            [[(sizes.evaluate(s, start), sizes.evaluate(s, greatest)) for s in shape] for shape in shapes]
            for start in (least, values)
        ]

    def _engine(
        self, module: torch.fx.GraphModule, inputs: Sequence[torch.Tensor], choices: Sequence[_Ranges]
    ) -> tuple[Engine, _Ranges]:
        """An engine for the first of `choices` that the cache has, or else the first that converts."""
        options = self._options
        choices = [ranges for index, ranges in enumerate(choices) if ranges not in choices[:index]]
        self._conversions += 1
        if self._conversions == _MANY_CONVERSIONS * max(1, len(self._instances)):
            logger.warning(
                "one graph has needed %d engines; each change of a weight, or of a number that an operator "
                "must know in advance, needs another, so pass what changes as a tensor",
                self._conversions,
            )

        def converted(ranges: _Ranges, **overrides: Any) -> Engine:
            shapes = [[a if a == b else (a, b) for a, b in axes] or None for axes in ranges]
            keywords: dict[str, Any] = options.settings.given | overrides | {"shapes": shapes}
            return convert(module, tuple(inputs), **keywords)

        keys = self._keys(module, inputs, choices)
        for key, ranges in zip(keys, choices):
            cached = options.cache.load(key, options.loading) if options.cache else None
            if cached is not None:
                return converted(ranges, build=False) if options.evaluate else cached, ranges
        if keys:
            logger.info("cache miss: %s", keys[0])

        for ranges in choices:
            try:
                engine = converted(ranges)
                break
            except Error as error:
                if ranges is choices[-1] or not may_depend_on_ranges(error):
                    raise
                reason = error
        if ranges is not choices[0]:
            logger.warning("the engine takes only the sizes %s, because with wider ones: %s", ranges, reason)
        if options.cache and keys:
            options.cache.store(keys[choices.index(ranges)], engine)
        return engine, ranges

    def _keys(
        self, module: torch.fx.GraphModule, inputs: Sequence[torch.Tensor], choices: Sequence[_Ranges]
    ) -> list[str]:
        """The cache's key for each of `choices`, or none if the engine is not to be cached."""
        if self._options.cache is None:
            return []
        try:
            settings = self._options.settings.for_samples(inputs)
            common = cache.key([module, [tensor.dtype for tensor in inputs]], settings)
        except digests.OpaqueError as error:
            logger.warning("the engine is not cached, because %s", error)
            return []
        return [digests.digest([common, ranges]) for ranges in choices]
