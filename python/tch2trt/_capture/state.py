"""Whatever one call of a model changes and a later call reads.

Export records writes to buffers, and takes everything else for a constant. A tensor or a number that keeps
its type and shape is carried in a buffer. Anything else must be a cache of constants or a log, or is refused.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from .._base.errors import refusal
from .._host import trees
from .._host.calls import Call
from . import survey, tripwire
from .loan import memory_of, unwrapped
from .rehearsal import NOW, FirstCall, Rehearsal, is_close, with_other_values
from .survey import ABSENT, Change, Place, Survey

#: A refusal names at most this many places.
_NAMED = 3
#: A table that was computed for another size may differ by this share in its last digits.
_ROUNDING = 1e-3


@dataclass
class Carried:
    """A tensor or a number that each call reads and changes."""

    #: It has several only if it is a tensor that is written in place.
    places: list[Place]
    first: Tensor | int | float
    #: Whether a call puts another object in its place.
    is_replaced: bool

    @property
    def is_registered(self) -> bool:
        return survey.is_registered(self.places[0])


@dataclass
class _Sequel:
    """How a model behaves once it has been called, if what is carried is set back before each call."""

    #: Whether it computes the formula of its first call.
    is_same: bool
    #: The places that differ from their first values, and those that every call goes on changing.
    changed: list[Place]
    unsettled: list[Place]


def find(rehearsal: Rehearsal, first: FirstCall, suspects: Sequence[Place] = ()) -> list[Carried]:
    """The state of a model. `suspects` are numbers that may change, though the first call left them equal."""
    carried = _written(first, rehearsal) + _replaced(first)
    changes = {change.place: change for change in first.changes}
    has_draws = bool(first.outcome.record.draws)
    if not (changes or suspects or first.reseated or first.fills_caches or has_draws):
        return carried
    if has_draws:
        _require_fresh_draws(rehearsal)

    sequel = _sequel(rehearsal, carried)
    doubtful = [*sequel.unsettled, *suspects]
    read = _read_among(doubtful if sequel.is_same else doubtful + sequel.changed, rehearsal, carried)
    numbers = [place for place in read if _is_number(place, first, changes)]
    if numbers:
        carried += [Carried([place], survey.read(rehearsal.loan.modules, place), True) for place in numbers]
        sequel = _sequel(rehearsal, carried)
    others = [place for place in read if place not in numbers]
    culprits = [place for place in others if place in sequel.unsettled or not sequel.is_same]
    if first.reseated and not sequel.is_same and not culprits:
        reason = f"a call replaces the `data` of {_listed(first.reseated)}; write to it with `copy_` instead"
        raise refusal("prim::SetAttr", reason, _module_of(first.reseated[0]))
    if culprits or not sequel.is_same:
        _refuse(culprits or sequel.changed)
    return carried


def require_no_memory_of_sizes(
    rehearsal: Rehearsal, first: FirstCall, carried: list[Carried], earlier: Iterable[Call]
) -> None:
    """A cache of constants may be state after all, if it keeps what suited the sizes of an `earlier` call."""
    known = {place for each in carried for place in each.places}
    cached = [change.place for change in first.changes if change.place not in known]
    if not cached or first.outcome.record.draws:
        return
    now = with_other_values(rehearsal.call, 0)
    expected = rehearsal.once(now).result
    for call in earlier:
        with rehearsal.fresh():
            try:
                rehearsal.run("earlier", call)
                _reset(rehearsal, carried)
                result = rehearsal.run(NOW, now).result
            except Exception:
                # The model itself fails on such calls, so it gives no result that could differ.
                continue
        if not is_close(result, expected, _ROUNDING):
            _refuse(_read_among(cached, rehearsal, carried) or cached)


def _written(first: FirstCall, rehearsal: Rehearsal) -> list[Carried]:
    """The tensors that are written in place."""
    sharers = Counter(memory_of(tensor) for tensor, _ in first.written)
    carried = []
    for tensor, places in first.written:
        if sharers[memory_of(tensor)] > 1:
            own = [each[0] for other, each in first.written if memory_of(other) == memory_of(tensor)]
            reason = (
                f"it writes to memory that {_listed(own)} share; keep one tensor, and slice it in `forward`"
            )
            raise refusal("prim::SetAttr", reason, _module_of(own[0]))
        replaced = [change for change in first.changes if change.place in places]
        if replaced and not all(map(_fits_a_buffer, replaced)):
            _refuse(places)
        # A call may write to one tensor, and then put it or another in only one of its places.
        groups = [[place] for place in places] if replaced else [sorted(places, key=_is_unregistered)]
        for group in groups:
            value = survey.read(rehearsal.loan.modules, group[0])
            carried.append(Carried(group, value.detach().to("cpu"), bool(replaced)))
    return carried


def _replaced(first: FirstCall) -> list[Carried]:
    """The tensors that are read and then replaced, or that move to another place to be read later."""
    outcome = first.outcome
    passed_on = [trees.plain(outcome.result), [change.after for change in first.changes]]
    tensors = Survey(passed_on).leaves(Tensor)
    read = outcome.record.used | set(map(id, tensors))
    written = {place for _, places in first.written for place in places}
    return [
        Carried([change.place], change.before, True)
        for change in first.changes
        if _fits_a_buffer(change) and id(change.before) in read and change.place not in written
    ]


def _sequel(rehearsal: Rehearsal, carried: list[Carried]) -> _Sequel:
    modules = rehearsal.loan.modules
    with rehearsal.fresh():
        _reset(rehearsal, carried)
        formula = rehearsal.run().formula
    with rehearsal.fresh():
        _reset(rehearsal, carried)
        surveys = [Survey(modules)]
        try:
            for seed in range(2):
                rehearsal.run(f"earlier {seed}", with_other_values(rehearsal.call, seed))
                _reset(rehearsal, carried)
                surveys.append(Survey(modules))
            is_same = rehearsal.run().formula == formula
        except Exception:
            is_same = False
            surveys.append(Survey(modules))
    known = {place for each in carried for place in each.places}
    changed = [change.place for later in surveys[1:] for change in surveys[0].changes(later)]
    unsettled = [change.place for change in surveys[-2].changes(surveys[-1]) if not _fits_a_buffer(change)]
    return _Sequel(
        is_same, *([place for place in each if place not in known] for each in (changed, unsettled))
    )


def _reset(rehearsal: Rehearsal, carried: list[Carried]) -> None:
    for position, each in enumerate(carried):
        value = each.first.clone() if isinstance(each.first, Tensor) else each.first
        if isinstance(value, Tensor):
            rehearsal.dataflow.name(value, ("state", position))
        put(rehearsal.loan.modules, each, value)


def put(modules: Any, carried: Carried, value: Any) -> None:
    for place in carried.places:
        survey.assign(modules, place, value)


def first_buffer(modules: Any, carried: Carried) -> Tensor:
    """The tensor in which a program keeps a part of the state."""
    if carried.is_registered:
        return survey.read(modules, carried.places[0])
    return torch.as_tensor(carried.first).clone()


def load(modules: Any, carried: Iterable[Carried], buffers: Sequence[Tensor]) -> None:
    """Gives the model its state, before a call that is captured."""
    for each, buffer in zip(carried, buffers):
        put(modules, each, buffer.clone() if each.is_replaced else buffer)


def store(modules: Any, carried: Iterable[Carried], buffers: Sequence[Tensor]) -> None:
    """Copies to the buffers what that call has put in their places."""
    for each, buffer in zip(carried, buffers):
        value = survey.read(modules, each.places[0]) if each.is_replaced else None
        if isinstance(value, Tensor):
            # While it exports, PyTorch 2.6 gives the state of an LSTM one axis too many.
            buffer.copy_(value.reshape(buffer.shape))
        elif value is not None:
            buffer.copy_(torch.scalar_tensor(value, dtype=buffer.dtype))


def named(carried: Sequence[Carried], model: nn.Module) -> dict[str, Carried]:
    """A name is the path of a module, and then the rest of the place, as in `cell.state_0`."""
    inner, wrappers = unwrapped(model)
    taken = {name for name, _ in (*inner.named_buffers(), *inner.named_parameters(), *inner.named_modules())}
    by_name = {}
    for each in carried:
        module = str(each.places[0][0][1])
        own = "_".join(survey.words_of(each.places[0][1:])).replace(".", "_")
        name = ".".join([*filter(None, module.split(".")[len(wrappers) :]), own])
        while name in by_name or (name in taken and not each.is_registered):
            name += "_"
        by_name[name] = each
    return by_name


def _read_among(places: list[Place], rehearsal: Rehearsal, carried: list[Carried]) -> list[Place]:
    """Those of `places` that a second call reads. It may add to the others, as to a log."""
    places = list(dict.fromkeys(places))
    read: list[Place] = []
    while unread := [place for place in places if place not in read]:
        tripped = _tripped(unread, rehearsal, carried)
        if not tripped:
            break
        read += [place for place in unread if place in tripped]
    return read


def _tripped(wired: list[Place], rehearsal: Rehearsal, carried: list[Carried]) -> Collection[Place]:
    modules = rehearsal.loan.modules
    with rehearsal.fresh():
        rehearsal.run("earlier")
        _reset(rehearsal, carried)
        now = Survey(modules)
        aliases = set()
        for place in wired:
            value = survey.read(modules, place)
            # A hook may reach a list through its closure, and `forward` through an attribute.
            is_shared = isinstance(value, Collection) and not isinstance(value, Tensor)
            for alias in now.places.get(id(value), [place]) if is_shared else [place]:
                if survey.read(modules, alias) is value and value is not ABSENT:
                    aliases.add(alias)
                    survey.assign(modules, alias, tripwire.Tripwire(frozenset([place])))
        try:
            result = rehearsal.run().result
        except tripwire.Tripped as tripped:
            return tripped.places
        except Exception:
            return wired
        # What has moved to another place may be read there, some calls later.
        moved = [change.after for change in now.changes(Survey(modules)) if change.place not in aliases]
        return tripwire.places_in([trees.plain(result), moved])


def _require_fresh_draws(rehearsal: Rehearsal) -> None:
    with rehearsal.fresh():
        first, second = (set(rehearsal.run().record.draws) for _ in range(2))
    if first & second:
        reason = (
            "it sets the seed of its random numbers, so they are the same in every call, and an engine's are "
            "new each time; draw them once, and keep them in a buffer"
        )
        raise refusal("aten::manual_seed", reason, "")


def _is_unregistered(place: Place) -> bool:
    return not survey.is_registered(place)


def _fits_a_buffer(change: Change) -> bool:
    before = change.before
    after = change.after
    are_tensors = isinstance(before, Tensor) and isinstance(after, Tensor)
    return are_tensors and before.shape == after.shape and before.dtype == after.dtype


def _is_number(place: Place, first: FirstCall, changes: dict[Place, Change]) -> bool:
    """Whether it holds an integer before and after a call, or a float."""
    change = changes.get(place)
    if change is None:
        return type(survey.read(first.before.root, place)) in (int, float)
    return type(change.before) in (int, float) and type(change.after) is type(change.before)


def _listed(places: Sequence[Place]) -> str:
    names = list(dict.fromkeys(f"`{survey.name_of(place)}`" for place in places))
    return ", ".join(names[:_NAMED]) + (f" and {len(names) - _NAMED} more" if len(names) > _NAMED else "")


def _module_of(place: Place) -> str:
    return str(place[0][1])


def _refuse(places: Sequence[Place]) -> NoReturn:
    if not places:
        reason = "a second call computes something else than the first, through a cache or a hidden object"
        raise refusal("prim::SetAttr", f"{reason}; keep what it remembers in a buffer", "")
    reason = (
        f"a call changes {_listed(places)} and the next reads that, but only a tensor or a number that keeps "
        "its type and shape can be an engine's state; give it such a first value, or if it is only made in "
        "the first call, call the model once before converting it"
    )
    raise refusal("prim::SetAttr", reason, _module_of(places[0]))
