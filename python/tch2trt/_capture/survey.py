"""Everything that a model can reach, as it is at one moment."""

import operator
import types
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from . import objects
from .objects import Contents, Layout, Store

#: The way from the root to a value: a store of each object along it, and the key there.
Place = tuple[tuple[Store, Any], ...]

#: What a place holds if there is no such place.
ABSENT: Any = object()

_PLAIN = (int, float, bool, str, bytes, type(None), torch.Size, torch.dtype, torch.device)
#: A larger container is data, such as a vocabulary. It is watched, and the objects in it are not.
_MOST_ENTRIES = 10_000
_MODULE_TABLES = ("_modules", "_parameters", "_buffers")


@dataclass
class Change:
    """A place that holds another value than it did."""

    place: Place
    before: Any
    after: Any


@dataclass(slots=True)
class _Holder:
    value: Any
    layout: Layout
    contents: list[Contents]


class Survey:
    """The objects that `root` leads to, with what each holds. Tensors are leaves, whose values it ignores."""

    def __init__(self, root: Any) -> None:
        self.root = root
        #: Every place of each object that is not a number or the like, by its id. The nearest is first.
        self.places: dict[int, list[Place]] = defaultdict(list)
        self._leaves: dict[int, Any] = {}
        self._holders: dict[int, _Holder] = {}
        layouts: dict[type, Layout] = {}
        queue: deque[tuple[Place, Any]] = deque([((), root)])
        while queue:
            place, value = queue.popleft()
            self.places[id(value)].append(place)
            kind = type(value)
            layout = layouts.get(kind) or layouts.setdefault(kind, objects.layout_of(kind))
            if not layout.stores:
                self._leaves[id(value)] = value
                continue
            # To change a tuple is to replace it, and each of its places needs that.
            if id(value) in self._holders and layout.stores != (objects.TUPLE,):
                continue
            holder = self._holders[id(value)] = _Holder(value, layout, [s.read(value) for s in layout.stores])
            for store, contents in zip(layout.stores, holder.contents):
                if not contents or (len(contents) > _MOST_ENTRIES and place):
                    continue
                inner = ((key, item) for key, item in contents.items() if type(item) not in _PLAIN)
                queue.extend(((*place, (store, key)), item) for key, item in inner)
        caches = [
            each.value for each in self._holders.values() if type(each.value) is objects.CACHED_FUNCTION
        ]
        self._cache_misses = {cache: cache.cache_info().misses for cache in caches}
        self._empty_caches = [cache for cache in caches if not cache.cache_info().currsize]

    def leaves(self, kind: type) -> list[Any]:
        """The opaque objects of a class, such as the tensors."""
        return [leaf for leaf in self._leaves.values() if issubclass(type(leaf), kind)]

    def texts(self) -> Iterator[str]:
        """The strings among the keys and the values."""
        for holder in self._holders.values():
            for contents in holder.contents:
                yield from (item for item in (*contents, *contents.values()) if type(item) is str)

    def mentions(self, names: set[str]) -> bool:
        """Whether the user's own code has any of these names in it."""
        functions = (each.value for each in self._holders.values() if type(each.value) is types.FunctionType)
        return any(names & objects.names_used_by(function) for function in functions)

    def grown_caches(self) -> list[Any]:
        """The functions under `lru_cache` that have computed a value since."""
        return [cache for cache, misses in self._cache_misses.items() if cache.cache_info().misses != misses]

    def is_intact(self) -> bool:
        return next(self._changed_stores(), None) is None

    def changed_objects(self) -> list[Any]:
        return [value for value, _, _ in self._changed_stores()]

    def changed_entries(self) -> Iterator[tuple[Any, Any, Any]]:
        """Each object that has changed, with a key at which it has, and what is there now."""
        for value, store, before in self._changed_stores():
            now = store.read(value)
            for key in before | now:
                if not is_same(before.get(key, ABSENT), now.get(key, ABSENT)):
                    yield value, key, now.get(key, ABSENT)

    def restore(self) -> None:
        """Puts back whatever has changed since."""
        for value, store, contents in list(self._changed_stores()):
            if store.write is not None:
                store.write(value, contents)
        for cache in self._empty_caches:
            cache.cache_clear()

    def changes(self, later: "Survey") -> list[Change]:
        """The places that differ in `later`. A container with other keys or another length is one place."""
        found = []
        compared = set()
        queue: deque[tuple[Place, Any, Any]] = deque([((), self.root, later.root)])
        while queue:
            place, before, after = queue.popleft()
            old = self._holders.get(id(before))
            new = later._holders.get(id(after))
            if old is None or new is None or not _are_alike(place, old, new):
                if old is not None or not is_same(before, after):
                    found.append(Change(place, before, after))
                continue
            if (id(before), id(after)) in compared and type(before) is not tuple:
                continue
            compared.add((id(before), id(after)))
            for store, first, second in zip(old.layout.stores, old.contents, new.contents):
                for key in first | second:
                    queue.append(((*place, (store, key)), first.get(key, ABSENT), second.get(key, ABSENT)))
        return found

    def copy(self) -> Any:
        """A copy of the root. It shares the tensors, and whatever code reaches through a global."""
        shared = self._shared()
        own = {key: holder for key, holder in self._holders.items() if key not in shared}
        empties = ((key, holder.value, holder.layout.make_empty) for key, holder in own.items())
        copies = {key: make_empty(value) for key, value, make_empty in empties if make_empty}

        def copy_of(value: Any) -> Any:
            if id(value) in own and id(value) not in copies:
                holder = own[id(value)]
                remake = holder.layout.stores[0].remake or _function_around
                copies[id(value)] = remake(value, _mapped(holder.contents[0], copy_of))
            return copies.get(id(value), value)

        for holder in own.values():
            for store, contents in zip(holder.layout.stores, holder.contents):
                if store.write is not None and not store.is_shared:
                    store.write(copy_of(holder.value), _mapped(contents, copy_of))
        return copy_of(self.root)

    def _shared(self) -> set[int]:
        """The holders that cannot be copied or be replaced by a copy, and all that they hold."""
        pending = []
        for holder in self._holders.values():
            layout = holder.layout
            is_function = type(holder.value) is types.FunctionType
            if not (layout.make_empty or layout.stores[0].remake or is_function):
                pending.append(holder.value)
            for store, contents in zip(layout.stores, holder.contents):
                pending += contents.values() if store.is_shared else ()
                # A key is found by its identity.
                pending += contents if store is objects.ITEMS else ()
        shared = set()
        while pending:
            key = id(pending.pop())
            if key in self._holders and key not in shared:
                shared.add(key)
                pending += (item for contents in self._holders[key].contents for item in contents.values())
        return shared

    def _changed_stores(self) -> Iterator[tuple[Any, Store, Contents]]:
        for holder in self._holders.values():
            for store, before in zip(holder.layout.stores, holder.contents):
                now = store.read(holder.value)
                if (before or now) and not _have_same_contents(before, now):
                    yield holder.value, store, before


def is_same(before: Any, after: Any) -> bool:
    return before is after or (type(before) is type(after) and type(before) in _PLAIN and before == after)


def read(root: Any, place: Place) -> Any:
    """What is at a place now, or `ABSENT`."""
    value = root
    for store, key in place:
        try:
            value = store.read(value)[key]
        except (AttributeError, KeyError, TypeError):
            return ABSENT
    return value


def assign(holder: Any, place: Place, value: Any) -> Any:
    """Puts `value` at a place within `holder`. It returns `holder`, or a new one if that is immutable."""
    if not place:
        return value
    store, key = place[0]
    contents = store.read(holder)
    old = contents.get(key, ABSENT)
    contents[key] = assign(old, place[1:], value)
    if contents[key] is old:
        return holder
    if store.write is not None:
        store.write(holder, contents)
    return store.remake(holder, contents) if store.remake else holder


def is_registered(place: Place) -> bool:
    """Whether it is that of a module's parameter or buffer."""
    return len(place) == 3 and place[1][1] in ("_parameters", "_buffers")


def words_of(place: Place) -> list[str]:
    """The names and the indices that lead to a place, as the model's code would spell them."""
    words: list[str] = []
    for store, key in place:
        if store in (objects.CLOSURE, objects.GLOBALS):
            words = [str(key)]
        elif key not in _MODULE_TABLES and key != "cell_contents" and not str(key).startswith("__"):
            words.append(str(key) if type(key) in _PLAIN else type(key).__name__)
    return [word for word in words if word]


def name_of(place: Place) -> str:
    return ".".join(words_of(place))


def _are_alike(place: Place, old: _Holder, new: _Holder) -> bool:
    """Whether two holders can be compared place by place."""
    if type(old.value) is not type(new.value):
        return False
    is_table = bool(place) and place[-1][1] in _MODULE_TABLES
    stores = zip(old.layout.stores, old.contents, new.contents)
    return all(store.has_names or is_table or _have_same_keys(a, b) for store, a, b in stores)


def _have_same_keys(before: Contents, after: Contents) -> bool:
    return len(before) == len(after) and all(map(is_same, before, after))


def _have_same_contents(before: Contents, after: Contents) -> bool:
    if len(before) == len(after) and all(map(operator.is_, before.values(), after.values())):
        return _have_same_keys(before, after)
    return _have_same_keys(before, after) and all(map(is_same, before.values(), after.values()))


def _mapped(contents: Contents, function: Callable[[Any], Any]) -> Contents:
    return {key: function(value) for key, value in contents.items()}


def _function_around(function: types.FunctionType, cells: Contents) -> types.FunctionType:
    closure = tuple(cells.values())
    copy = types.FunctionType(function.__code__, function.__globals__, function.__name__, None, closure)
    copy.__qualname__ = function.__qualname__
    return copy
