"""Python's garbage collector, while a model is captured."""

import contextlib
import gc
from collections.abc import Iterator

_NEVER = 2**30


@contextlib.contextmanager
def young_collections_only() -> Iterator[None]:
    """Capture makes so many objects that Python would search all of PyTorch's for garbage several times.

    The setting is the whole process's, so two threads must not be within this at once.
    """
    young, middle, old = gc.get_threshold()
    gc.set_threshold(young, middle, _NEVER)
    try:
        yield
    finally:
        gc.set_threshold(young, middle, old)
