"""Logs, which go to the logger `tch2trt`, and the progress line."""

import contextlib
import logging
import sys
import threading
import time
from collections.abc import Iterator
from types import TracebackType

logger = logging.getLogger("tch2trt")
_tensorrt = logger.getChild("tensorrt")

_ERASE_LINE = "\r\x1b[K"
_BAR_WIDTH = 30
_SECONDS_PER_UPDATE = 0.5


def lowest_level() -> int:
    return min(logger.getEffectiveLevel(), _tensorrt.getEffectiveLevel())


def emit(level: int, is_tensorrts: bool, message: str) -> None:
    if is_tensorrts:
        # TensorRT's first error comes back in an exception, and the rest follow from it.
        _tensorrt.log(logging.DEBUG if level == logging.ERROR else level, "%s", message)
    else:
        logger.log(level, "%s", message)


@contextlib.contextmanager
def held_logs(logger: logging.Logger = logger) -> Iterator[list[str]]:
    """Keeps this thread's logs back, and gives the warnings among them."""
    thread = threading.get_ident()
    warnings: list[str] = []

    def passes(record: logging.LogRecord) -> bool:
        if threading.get_ident() != thread:
            return True
        if record.levelno >= logging.WARNING:
            warnings.append(record.getMessage())
        return False

    # The innermost of these must be the one that gets a record.
    logger.filters.insert(0, passes)
    try:
        yield warnings
    finally:
        logger.removeFilter(passes)


class Progress:
    """Logs each activity, and shows it with the time so far in a terminal or a notebook."""

    def __init__(self, is_shown: bool | None = None) -> None:
        is_watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        self._is_shown = is_watched if is_shown is None else is_shown
        self._stage = self._activity = "starting"
        self._finished = threading.Event()
        self._thread = threading.Thread(target=self._show, daemon=True)

    def __call__(self, activity: str) -> None:
        self._stage = self._activity = activity
        logger.info("%s", activity)

    def count(self, done: int, total: int | None) -> None:
        """Shows how many steps of the activity are done."""
        filled = _BAR_WIDTH * done // (total or 1)
        bar = f"[{'#' * filled:{_BAR_WIDTH}}] {done}/{total}" if total else done
        self._activity = f"{self._stage} {bar}"

    def __enter__(self) -> "Progress":
        if self._is_shown:
            self._thread.start()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._finished.set()
        if self._is_shown:
            self._thread.join()

    def _show(self) -> None:
        started = time.monotonic()
        while not self._finished.is_set():
            seconds = time.monotonic() - started
            # The cursor goes back to the start, so that a log line replaces this one.
            print(f"{_ERASE_LINE}tch2trt: {self._activity} ({seconds:.0f} s)\r", end="", file=sys.stderr)
            sys.stderr.flush()
            self._finished.wait(_SECONDS_PER_UPDATE)
        print(_ERASE_LINE, end="", file=sys.stderr, flush=True)
