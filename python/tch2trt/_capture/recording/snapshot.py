"""Everything on which the rest of a run depends, at one moment.

Two runs that have equal snapshots go on alike, whatever the values of their tensors and symbolic numbers.
That is where two sides of a branch join, and where a loop comes round.
"""

import hashlib
import types
from collections import deque
from collections.abc import Callable, Container, Hashable, Iterable
from typing import Any

import numpy
import torch

from .. import source
from . import bytecode
from .numbers import operand_of

_PLAIN = (int, float, bool, complex, str, bytes, type(None), range, torch.dtype, torch.device, numpy.generic)
_SHARED = (type, types.ModuleType, types.BuiltinFunctionType, types.CodeType)


def digest(tensor: torch.Tensor) -> str:
    """It is the same for equal tensors."""
    raw = tensor.detach().resolve_conj().contiguous().view(-1).view(torch.uint8).numpy()
    return hashlib.sha256(f"{tensor.dtype}{tensor.shape}".encode() + raw.tobytes()).hexdigest()[:16]


class Snapshot:
    """A description in which each symbolic value is its position among `slots`."""

    def __init__(self, fixed: Container[int], slot_for: Callable[[Any], Any]) -> None:
        """`fixed` has the ids of the model's own objects, which are the same in every run.

        `slot_for` gives what the recorder keeps of a symbolic value, the name of a weight, or else `None`.
        """
        self.slots: list[Any] = []
        self.words: list[Hashable] = []
        #: Each list that was met, by the variable that leads to it and its position among the lists there.
        self.lists: dict[Hashable, list[Any]] = {}
        self._fixed = fixed
        self._slot_for = slot_for
        self._seen: dict[int, int] = {}
        # An id is unique only while its object lives.
        self._held: list[Any] = []

    def add_frames(self, frames: Iterable[types.FrameType]) -> list[Any]:
        """It returns what the other variables hold, which the rest of the run does not read."""
        dead = []
        for frame in frames:
            self.words.append((frame.f_code, frame.f_lasti))
            if not source.computes_like_model(frame.f_code.co_filename):
                continue
            live = bytecode.live_variables(frame.f_code, frame.f_lasti)
            for name, value in sorted(frame.f_locals.items()):
                if name in live:
                    self.add((frame.f_code, name), value)
                else:
                    dead.append(value)
        return dead

    def add(self, name: Hashable, root: Any) -> None:
        self.words.append(name)
        pending = deque([root])
        lists = 0
        while pending:
            value = pending.popleft()
            value = operand_of(value)
            slot = self._slot_for(value)
            value = value if slot is None else slot
            if isinstance(value, _PLAIN):
                self.words.append(repr(value))
            elif id(value) in self._seen:
                self.words.append(self._seen[id(value)])
            else:
                if type(value) is list:
                    self.lists[name, lists] = value
                    lists += 1
                pending += self._describe(value, slot is not None)

    def has(self, value: Any) -> bool:
        return id(value) in self._seen

    def _describe(self, value: Any, is_slot: bool) -> list[Any]:
        """Adds the words for an object, and returns the objects in it."""
        if not is_slot and (id(value) in self._fixed or isinstance(value, _SHARED)):
            self.words.append(("the object", id(value)))
            return []
        # Whether two equal tuples are one object makes no difference.
        if not isinstance(value, tuple):
            self._seen[id(value)] = len(self._seen)
            self._held.append(value)
        if is_slot:
            self.slots.append(value)
            self.words.append("a slot")
            return []
        parts = _parts(value)
        self.words.append((type(value).__qualname__, len(parts)))
        return parts


def _parts(value: Any) -> list[Any]:
    if isinstance(value, torch.Tensor):
        # No operator has been given it yet, so it is a constant.
        return [digest(value)]
    if isinstance(value, numpy.ndarray):
        return [value.shape, hash(value.tobytes())]
    if isinstance(value, slice):
        return [value.start, value.stop, value.step]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, types.FunctionType):
        cells = [cell for cell in value.__closure__ or () if cell != types.CellType()]
        return [value.__code__, *(cell.cell_contents for cell in cells)]
    attributes = list(getattr(value, "__dict__", {}).items())
    if isinstance(value, dict):
        return [*dict.items(value), *attributes]
    return [*value, *attributes] if isinstance(value, list | tuple | set | frozenset | deque) else attributes
