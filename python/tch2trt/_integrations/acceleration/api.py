"""The way in: record a pipeline's calls, choose what to convert, and put the engines in place."""

import contextlib
import math
import os
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from ... import _native
from ..._base.errors import Error, InputError, TensorRTError
from ..._base.logs import logger
from ..._host import trees
from ..._options import Settings
from . import folder
from .conversion import Converter, Variant
from .handle import Acceleration
from .recording import Record, Recording, now, replay, undone
from .sites import Site, StandIn, modules_in, sites_in

#: These options of `convert` describe one model's tensors, or one file.
_FOR_ONE_MODEL = (
    *("profiles", "samples", "input_names", "output_names", "half_io", "swappable"),
    *("output", "dump_network", "report", "calibration", "scales", "save_scales", "runtime_cache"),
)
#: A module within another is converted only if it takes this share of the modules' time.
_LEAST_SHARE = 0.01


def accelerate(
    target: Any,
    run: Callable[[], Any],
    *,
    shapes: Mapping[str, Any] | None = None,
    evaluate: bool = False,
    compare: bool = False,
    frozen_weights: bool = False,
    **options: Any,
) -> Acceleration:
    """Puts engines in the place of the modules that a pipeline calls, and prints what it did.

    It watches the calls that `run` makes, and converts the largest modules or methods of `target` it can.
    A later call that no engine takes runs in PyTorch, and so does one after a module has changed.

    Args:
        target: A module, or an object that holds modules, such as a pipeline of transformers or diffusers.
        run: Uses `target` on typical inputs. It is called again if its first call adds modules to `target`.
        shapes: `convert`'s `shapes` for some of the modules, by their names in the table. For `generate`,
            a dict of `causal_lm`'s sizes. The default covers the calls that were seen, with room to spare.
        evaluate: Whether to compute on the CPU, as `Engine.evaluate` does.
        compare: Whether to call `run` once more, with the engines, and to compare its two results.
        frozen_weights: A promise that the modules do not change, except through writes that PyTorch's version
            counters see. It saves a copy of the weights, and the comparison with that copy in each call.
        **options: Those of `convert`, such as `precision`, apart from the ones about one model's files.
    """
    for name in options.keys() & _FOR_ONE_MODEL:
        raise InputError(f"`{name}` is for one model, and `accelerate` may convert several; use `convert`")
    settings = Settings(options)
    if not callable(run) or not isinstance(shapes, Mapping | None):
        raise InputError("`run` must be a function with no arguments, and `shapes` a dict by module")
    if not (settings.build or evaluate):
        raise InputError("with `build=False` the engines can only be evaluated, so give `evaluate=True`")
    settings.check()

    with _same_random_numbers() if compare else contextlib.nullcontext():
        sites, recording, seconds, before = _watch(target, run)
    if not recording.records:
        raise InputError("`run` passes no tensor to any module of `target`, so there is nothing to convert")
    for name in (shapes or {}).keys() - {site.name for site in recording.seconds}:
        raise InputError(f"`shapes` names `{name}`, which `run` does not call")
    outcomes = _choose(sites, recording, Converter(options, shapes or {}))
    shares = {site: recording.seconds[site] / seconds for site in outcomes}
    handle = Acceleration(outcomes, shares, evaluate, frozen_weights)
    if compare:
        try:
            handle.error = _difference(run(), before)
        except BaseException:
            handle.restore()
            raise
    print(handle)
    return handle


def load_accelerated(
    target: Any, path: str | os.PathLike[str], *, frozen_weights: bool = False, **options: Any
) -> Acceleration:
    """Puts the engines that `Acceleration.save` wrote in place again, with no conversion.

    The modules of `target` must have the weights and the settings that they had then. The options are those
    of `load`. An engine is code, so load only folders that you trust.
    """
    return Acceleration(folder.read(Path(path), _unaccelerated(target), options), {}, False, frozen_weights)


def _unaccelerated(target: Any) -> dict[torch.nn.Module, str]:
    modules = modules_in(target)
    for module, path in modules.items():
        if any(isinstance(value, StandIn) for value in vars(module).values()):
            raise InputError(f"`{path or 'the target'}` has an engine already; call `restore` first")
    return modules


def _watch(target: Any, run: Callable[[], Any]) -> tuple[list[Site], Recording, float, Any]:
    """The sites, their calls, and the time and the result of `run`."""
    for _ in range(2):
        modules = _unaccelerated(target)
        sites = sites_in(modules)
        recording = Recording()
        with recording.watching(sites):
            started = now()
            result = run()
            seconds = now() - started
        if modules_in(target).keys() <= modules.keys():
            break
    return sites, recording, seconds, result


def _choose(
    sites: Sequence[Site], recording: Recording, converter: Converter
) -> dict[Site, list[Variant] | str]:
    """The engines of each site, or why it has none. Then the sites that it calls are tried in its place."""
    outermost = [(site, record) for site, record in recording.records.items() if _is_worthwhile(site, record)]
    least = _LEAST_SHARE * sum(recording.seconds[site] for site, record in outermost if record.kinds)
    outcomes: dict[Site, list[Variant] | str] = {}
    queue = deque(outermost)
    while queue:
        site, record = queue.popleft()
        if site in outcomes or (recording.seconds[site] < least and site.name not in converter.stated):
            continue
        if not record.kinds:
            outcomes[site] = str(record.obstacle)
            continue
        try:
            outcomes[site] = converter.variants(site, record)
        except Error as error:
            if site.name in converter.stated and isinstance(error, InputError | TensorRTError):
                raise
            logger.info("`%s` stays in PyTorch: %s", site.name, error)
            outcomes[site] = str(error)
            inner = _calls_within(site, record, [other for other in sites if other not in outcomes])
            queue.extendleft(reversed([pair for pair in inner.items() if _is_worthwhile(*pair)]))
    return outcomes


def _is_worthwhile(site: Site, record: Record) -> bool:
    """An engine for a single layer would gain nothing, unless that layer is all there is."""
    return record.has_inner_calls or (site.method == "forward" and not site.path)


def _calls_within(site: Site, record: Record, sites: Sequence[Site]) -> dict[Site, Record]:
    """Repeats the calls that were kept. A text is not generated again, since its streamer would see that."""
    recording = Recording()
    with undone(site), recording.watching(sites):
        for kind in () if site.is_generation else record.kinds.values():
            for call in kind.samples:
                with contextlib.suppress(Exception):
                    replay(site, call)
    return recording.records


def _same_random_numbers() -> contextlib.AbstractContextManager[None]:
    devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    forked: contextlib.AbstractContextManager[None] = torch.random.fork_rng(devices)
    return forked


def _difference(got: Any, expected: Any) -> float | None:
    """The error of the numbers and arrays in a result. Text or a structure that differs makes it infinite."""
    own, theirs = (trees.flatten(result)[0] for result in (got, expected))
    if len(own) != len(theirs):
        return math.inf
    errors = []
    for value, wanted in zip(own, theirs):
        if isinstance(wanted, str | int):
            errors.append(0.0 if value == wanted else math.inf)
        elif (
            isinstance(wanted, float)
            or hasattr(wanted, "__array__")
            or hasattr(wanted, "__array_interface__")
        ):
            errors.append(_native.compare(_as_tensor(value), _as_tensor(wanted))[1])
    return max(errors, default=None)


def _as_tensor(value: Any) -> torch.Tensor:
    if isinstance(value, torch.Tensor | float):
        return torch.as_tensor(value).detach().cpu().double()
    import numpy as np

    return torch.from_numpy(np.array(value, np.float64))
