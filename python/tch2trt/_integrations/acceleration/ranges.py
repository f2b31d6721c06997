"""From the shapes that were seen to the ranges that an engine is built for."""

from collections import defaultdict
from dataclasses import dataclass, field
from statistics import mode

from ..._capture.method import Tie
from .recording import Kind, Shapes

#: A range reaches this many times the largest size that was seen.
_ROOM = 2
#: The least that the ranges of a batch and of a text reach.
_BATCH = 8
_TOKENS = 128


@dataclass
class Ranges:
    #: The minimum, optimum and maximum of each axis of each tensor.
    shapes: dict[str, list[tuple[int, int, int]]]
    ties: list[Tie] = field(default_factory=list)


@dataclass(frozen=True)
class _Size:
    """One size, which may be that of several axes."""

    #: Its value in each of the calls.
    seen: tuple[int, ...]
    is_batch: bool
    is_text: bool


def exactly(shapes: Shapes) -> Ranges:
    return Ranges({path: [(size, size, size) for size in shape] for path, shape in shapes.items() if shape})


def choices(kind: Kind, most_tokens: int | None) -> list[Ranges]:
    """The ranges to try, from the widest to those that only cover the calls."""
    sizes = _dynamic_sizes(kind)

    def widest(size: _Size) -> tuple[int, int]:
        greatest = max(_ROOM * max(size.seen), _BATCH if size.is_batch else _TOKENS if size.is_text else 0)
        if size.is_text and most_tokens:
            greatest = max(min(greatest, most_tokens), *size.seen)
        return min(1, *size.seen), greatest

    all_ranges = []
    # A model most often objects to a small size, then to a large one, and seldom to a batch.
    for starts_low, ends_high, has_any_batch in [(1, 1, 1), (0, 1, 1), (0, 0, 1), (0, 0, 0)]:
        ranges = exactly(kind.shapes[0])
        for size, axes in sizes.items():
            is_wide = [has_any_batch] * 2 if size.is_batch else [starts_low, ends_high]
            least = widest(size)[0] if is_wide[0] else min(size.seen)
            greatest = widest(size)[1] if is_wide[1] else max(size.seen)
            for path, axis in axes:
                ranges.shapes[path][axis] = (least, mode(size.seen), greatest)
            if least < greatest and len(axes) > 1:
                ranges.ties.append(axes)
        if ranges not in all_ranges:
            all_ranges.append(ranges)
    return all_ranges


def _dynamic_sizes(kind: Kind) -> dict[_Size, list[tuple[str, int]]]:
    """The batch, the length of a text, and whatever varied, each with the axes that always had that size."""
    tensors = dict(kind.samples[0].tensors())
    seen = {
        (path, axis): tuple(shapes[path][axis] for shapes in kind.shapes)
        for path, tensor in tensors.items()
        for axis in range(tensor.dim())
    }
    batch = next((seen[path, 0] for path, tensor in tensors.items() if tensor.dim() >= 2), None)
    texts = {
        seen[path, 1]
        for path, tensor in tensors.items()
        if tensor.dim() == 2 and not tensor.is_floating_point()
    }
    sizes = defaultdict(list)
    for (path, axis), values in seen.items():
        varies = len(set(values)) > 1
        is_batch = values == batch and (axis == 0 or varies and values not in texts)
        is_text = values in texts and (axis == 1 or varies) and not is_batch
        if varies or is_batch or is_text:
            sizes[_Size(values, is_batch, is_text)].append((path, axis))
    return sizes
