"""Watching the calls that the model makes: which module is running, and which functions convert whole."""

import contextlib
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from types import CodeType, FrameType
from typing import Any

from torch import Tensor, nn

from ... import _native
from .. import source
from .numbers import node_of
from .operators import Operators
from .recorder import Recorder

#: It gets a call's result, or `None` if that raises an error.
Ending = Callable[[Any], None]
#: It sees a call begin, and gives what is to be done at its end.
Watcher = Callable[[FrameType], Ending | None]

_CALL = nn.Module._call_impl.__code__


@contextlib.contextmanager
def watched(*watchers: Watcher) -> Iterator[None]:
    """On this thread, each Python function that is called is shown to the watchers."""
    running: list[list[Ending]] = []

    def end(result: Any) -> None:
        for ending in reversed(running.pop()):
            ending(result)

    def trace_inside(frame: FrameType, event: str, result: Any) -> Any:
        if event == "return" and running:
            end(result)
        return trace_inside

    def trace(frame: FrameType, event: str, _: Any) -> Any:
        if not source.computes_like_model(frame.f_code.co_filename):
            return None
        endings = [ending for watcher in watchers if (ending := watcher(frame))]
        frame.f_trace_lines = False
        frame.f_trace = trace_inside if endings else None
        running.extend([endings] if endings else [])
        return frame.f_trace

    tracer = sys.gettrace()
    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(tracer)
        while running:
            end(None)


def modules(recorder: Recorder, paths: Mapping[int, str]) -> Watcher:
    """Tells the recorder which module is running. `paths` are by the modules' ids."""

    def watch(frame: FrameType) -> Ending | None:
        if frame.f_code is not _CALL:
            return None
        outer = recorder.modules[-1] if recorder.modules else ""
        recorder.modules.append(paths.get(id(frame.f_locals["self"]), outer))
        return lambda _: recorder.modules.__delitem__(-1)

    return watch


def whole_functions(recorder: Recorder, operators: Operators) -> Watcher:
    """Records a function that has a converter of its own, such as `batched_nms`, as one call."""
    wanted = [name for name in _native.function_converters() if name not in recorder.lessons.inlined]
    names = {code: name for name in wanted if (code := _code_of(name))}

    def watch(frame: FrameType) -> Ending | None:
        name = names.get(frame.f_code)
        if name is None or recorder.is_muted:
            return None
        arguments = dict(_arguments_of(frame))
        line = recorder.place()[1]
        recorder.is_muted = True

        def end(result: Any) -> None:
            recorder.is_muted = False
            if isinstance(result, Tensor):
                operators.record_function(name, arguments, result, line)

        return end

    return watch


def _code_of(name: str) -> CodeType | None:
    """That of a function or a method, if its module has been imported."""
    words = name.split(".")
    length = max((at for at in range(len(words)) if ".".join(words[:at]) in sys.modules), default=0)
    found: Any = sys.modules.get(".".join(words[:length]))
    for word in words[length:]:
        found = getattr(found, word, None)
    return getattr(found, "__code__", None)


def _arguments_of(frame: FrameType) -> Iterator[tuple[str, Any]]:
    """An object is passed as its attributes."""
    for name in inspect.getargs(frame.f_code).args:
        value = frame.f_locals[name]
        if isinstance(value, Tensor) or node_of(value) or not hasattr(value, "__dict__"):
            yield name, value
        else:
            yield from ((f"{name}.{key}", item) for key, item in vars(value).items())
