"""Watching the calls that a pipeline makes of its modules."""

import contextlib
import inspect
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from ..._capture.survey import Survey
from ..._host import trees
from ..._host.calls import CONSTANTS, Call
from .sites import Site, StandIn

#: How many calls of one kind are kept whole, beside the largest.
_SAMPLES = 8
#: A method that is called in more ways than this, as with another number each time, stays in PyTorch.
MOST_KINDS = 4

#: The shape of each tensor among the arguments, by its path.
Shapes = dict[str, tuple[int, ...]]


@dataclass
class Kind:
    """The calls that differ only in their tensors' sizes and values, and so can share an engine."""

    #: The first is the largest.
    samples: list[Call] = field(default_factory=list)
    shapes: list[Shapes] = field(default_factory=list)

    def add(self, call: Call) -> None:
        shapes = shapes_of(call)
        is_largest = not self.samples or _elements(call) > _elements(self.samples[0])
        if is_largest:
            self.samples = [copied(call), *self.samples[:_SAMPLES]]
        elif len(self.samples) <= _SAMPLES:
            self.samples.append(copied(call))
        if shapes not in self.shapes:
            self.shapes.append(shapes)


@dataclass
class Record:
    """What was seen of one site, outside any other call that was recorded."""

    kinds: dict[str, Kind] = field(default_factory=dict)
    #: Why some calls were not recorded, so that those within them were.
    obstacle: str | None = None
    #: Whether it called other modules.
    has_inner_calls: bool = False


class Recording:
    """The outermost calls that have tensors and constants as their arguments, and the time of all."""

    def __init__(self) -> None:
        self.records: dict[Site, Record] = defaultdict(Record)
        self.seconds: dict[Site, float] = defaultdict(float)
        self._thread = threading.local()

    @contextlib.contextmanager
    def watching(self, sites: Sequence[Site]) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for site in sites:
                stack.callback(_Recorder(site, self).remove)
            yield

    def call(self, recorder: StandIn, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        site = recorder.site
        open_calls: list[tuple[Site, bool]] = vars(self._thread).setdefault("open_calls", [])
        for outer, _ in open_calls if site.method == "forward" else ():
            if outer in self.records:
                self.records[outer].has_inner_calls = True
        is_within = any(is_recorded for _, is_recorded in open_calls)
        open_calls.append((site, not is_within and self._record(recorder, args, kwargs)))
        started = now()
        try:
            return recorder.original(*args, **kwargs)
        finally:
            self.seconds[site] += now() - started
            open_calls.pop()

    def _record(self, recorder: StandIn, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
        site = recorder.site
        leaves, structure = trees.flatten([list(args), dict(sorted(kwargs.items()))])
        if not any(isinstance(leaf, Tensor) for leaf in leaves):
            return False
        record = self.records[site]
        strange = [type(leaf).__name__ for leaf in leaves if type(leaf) not in (Tensor, *CONSTANTS)]
        if not site.is_generation and (strange or not trees.survives_rebuilding([args, kwargs])):
            record.obstacle = (
                f"an engine cannot take the {next(iter(strange), 'container')} among its arguments"
            )
            return False
        described = [(leaf.dtype, leaf.dim()) if isinstance(leaf, Tensor) else leaf for leaf in leaves]
        key = "" if site.is_generation else repr([structure, described])
        if key in record.kinds or len(record.kinds) <= MOST_KINDS:
            call = Call.bind(inspect.signature(recorder.original), args, kwargs)
            record.kinds.setdefault(key, Kind()).add(call)
        return True


class _Recorder(StandIn):
    def __init__(self, site: Site, recording: Recording) -> None:
        super().__init__(site)
        self._recording = recording

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._recording.call(self, args, kwargs)


@contextlib.contextmanager
def undone(site: Site) -> Iterator[None]:
    """Calls within this leave the site's module and the random generator as they were."""
    survey = Survey(site.module)
    buffers = [(buffer, buffer.clone()) for buffer in site.module.buffers()]
    devices = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    with torch.no_grad(), torch.random.fork_rng(devices):
        try:
            yield
        finally:
            survey.restore()
            for buffer, before in buffers:
                if not torch.equal(buffer, before):
                    buffer.copy_(before)


def replay(site: Site, call: Call) -> Any:
    own = copied(call)
    return getattr(site.module, site.method)(*own.args, **own.kwargs)


def copied(call: Call) -> Call:
    """The call with containers and tensors of its own, which are ordinary ones even in inference mode."""
    with torch.inference_mode(False):
        return call.with_tensors([tensor.detach().clone() for _, tensor in call.tensors()])


def shapes_of(call: Call) -> Shapes:
    return {path: tuple(tensor.shape) for path, tensor in call.tensors()}


def now() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def _elements(call: Call) -> int:
    return sum(tensor.numel() for _, tensor in call.tensors())
