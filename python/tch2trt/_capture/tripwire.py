"""A value that tells whether a model reads it, or only adds to it as to a log or a counter."""

from typing import Any, NoReturn

from torch.utils import _pytree as pytree

from .survey import Place

_ARITHMETIC = "add sub mul truediv floordiv mod pow and or xor lshift rshift matmul".split()
#: These give another such value, so what they compute counts as read only when that is.
_DERIVING = [
    *(f"{side}{name}" for name in _ARITHMETIC for side in ("", "r")),
    *"lt le gt ge eq ne neg pos abs invert round call getitem setitem delitem getattr".split(),
]
#: These must give Python a real value.
_READING = "bool len iter next reversed contains index int float complex hash str format".split()


class Tripped(BaseException):
    """The model has read these places. It is no error that the model could handle."""

    def __init__(self, places: frozenset[Place]) -> None:
        self.places = places


class Tripwire:
    """It stands in for whatever was at some places."""

    __slots__ = ("_places",)
    _places: frozenset[Place]

    def __init__(self, places: frozenset[Place]) -> None:
        object.__setattr__(self, "_places", places)

    def __setattr__(self, name: str, value: Any) -> None:
        pass

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> NoReturn:
        raise Tripped(places_in((args, kwargs)))


def places_in(value: Any) -> frozenset[Place]:
    """The places that a nest of values was derived from."""
    wires = [leaf for leaf in pytree.tree_leaves(value) if type(leaf) is Tripwire]
    return frozenset().union(*(wire._places for wire in wires))


def _derive(*operands: Any, **keywords: Any) -> Tripwire:
    return Tripwire(places_in((operands, keywords)))


def _trip(wire: Tripwire, *_: Any) -> NoReturn:
    raise Tripped(wire._places)


for _name in _DERIVING:
    setattr(Tripwire, f"__{_name}__", _derive)
for _name in _READING:
    setattr(Tripwire, f"__{_name}__", _trip)
