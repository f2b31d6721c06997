"""State that a live module keeps in plain attributes.

`torch.export` records what a model does to its buffers, and takes any other attribute for a constant. So an
attribute that one call leaves for the next is moved into buffers first, or else is refused.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils import _pytree as pytree

from . import _snapshot
from ._calls import Call
from ._errors import Operator, UnsupportedError

#: The path of a module, and the name of one of its attributes.
Place = tuple[str, str]
#: The leaves of an attribute, and the containers around them.
Flat = tuple[list[Any], pytree.TreeSpec]
#: Runs a copy of the model on a call.
Run = Callable[[torch.nn.Module, Call], Any]

_BOOKKEEPING = frozenset(vars(torch.nn.Module()))
_ABSENT: Flat = pytree.tree_flatten(None)


@dataclass
class Carried:
    """A tensor or a number in an attribute, which each call reads and replaces."""

    place: Place
    #: Its position among the leaves of the attribute.
    leaf: int
    first: torch.Tensor | int | float
    #: The name of the buffer that holds it, in the same module.
    buffer: str

    @property
    def path(self) -> str:
        return f"{self.place[0]}.{self.buffer}".lstrip(".")


class Changes:
    """Notes which attributes a call of a model replaces, and puts them back, as export may object to that."""

    def __init__(self, model: torch.nn.Module) -> None:
        self.places: list[Place] = []
        self._before: dict[Place, Flat] = {}
        model.register_forward_pre_hook(self._start, prepend=True)
        model.register_forward_hook(self._finish)

    def _start(self, model: torch.nn.Module, _: Any) -> None:
        self._before = dict(_attributes(model))

    def _finish(self, model: torch.nn.Module, *_: Any) -> None:
        after = _attributes(model)
        self.places = [place for place, flat in after if not _is_same(self._before.get(place, _ABSENT), flat)]
        for path, name in self.places:
            attributes = vars(model.get_submodule(path))
            if (path, name) in self._before:
                attributes[name] = pytree.tree_unflatten(*self._before[path, name])
            else:
                del attributes[name]


def find_carried(snapshot: torch.nn.Module, call: Call, suspects: list[Place], run: Run) -> list[Carried]:
    """Those of `suspects` that are state. One that is state and that no buffer can hold is refused."""
    model = _snapshot.scratch(snapshot)
    before = dict(_attributes(model))
    read: set[Place] = set()
    for path in {path for path, _ in suspects}:
        _note_reads(model.get_submodule(path), path, read)
    run(model, call)
    after = dict(_attributes(model))
    changed = [
        place for place in suspects if not _is_same(before.get(place, _ABSENT), after.get(place, _ABSENT))
    ]

    first = dict(_attributes(snapshot))
    carried = []
    others = {}
    for place in changed:
        leaves = _changed_leaves(before.get(place, _ABSENT), after[place]) if place in read else None
        if leaves is None:
            others[place] = pytree.tree_unflatten(*after[place])
            continue
        values, structure = first[place]
        for leaf in leaves:
            name = place[1] if structure.is_leaf() else f"{place[1]}_{leaf}"
            carried.append(Carried(place, leaf, values[leaf], name))
    if culprits := [place for place in others if place in read]:
        _require_no_effect(snapshot, call, others, culprits[0], run)
    return carried


def with_buffers(snapshot: torch.nn.Module, carried: list[Carried]) -> torch.nn.Module:
    """A copy of the model that keeps each of `carried` in a buffer between calls."""
    model = _snapshot.share(snapshot)
    for place in dict.fromkeys(each.place for each in carried):
        module = model.get_submodule(place[0])
        own = [each for each in carried if each.place == place]
        leaves, structure = pytree.tree_flatten(vars(module)[place[1]])
        if structure.is_leaf():
            delattr(module, place[1])
        else:
            mirror = _Mirror(place, leaves, structure, {each.leaf: each.buffer for each in own})
            model.register_forward_pre_hook(mirror.load)
            model.register_forward_hook(mirror.store)
        for each in own:
            module.register_buffer(each.buffer, torch.as_tensor(each.first).clone())
    return model


def is_idle(program: torch.export.ExportedProgram, carried: Carried) -> bool:
    """Whether it is a number that only counts, so that nothing else in the program depends on it."""
    if isinstance(carried.first, torch.Tensor):
        return False
    signature = program.graph_signature
    names = {name for name, path in signature.inputs_to_buffers.items() if path == carried.path}
    for node in program.graph.nodes:
        if node.op != "call_function" or not any(source.name in names for source in node.all_input_nodes):
            continue
        is_write = getattr(getattr(node.target, "_schema", None), "is_mutable", False)
        changes_another = signature.buffers_to_mutate.get(node.name, carried.path) != carried.path
        if changes_another or (is_write and node.all_input_nodes[0].name not in names):
            return False
        names.add(node.name)
    return names.isdisjoint(signature.user_outputs)


@dataclass
class _Mirror:
    """Hooks that fill a tuple, a list or a dict from buffers before a call, and the buffers from it after."""

    place: Place
    leaves: list[Any]
    structure: pytree.TreeSpec
    #: The buffer for each leaf that changes.
    buffers: dict[int, str]

    def __deepcopy__(self, _: Any) -> "_Mirror":
        return self

    def load(self, model: torch.nn.Module, _: Any) -> None:
        module = model.get_submodule(self.place[0])
        values = {leaf: module.get_buffer(name).clone() for leaf, name in self.buffers.items()}
        leaves = [values.get(position, leaf) for position, leaf in enumerate(self.leaves)]
        vars(module)[self.place[1]] = pytree.tree_unflatten(leaves, self.structure)

    def store(self, model: torch.nn.Module, *_: Any) -> None:
        module = model.get_submodule(self.place[0])
        leaves = pytree.tree_leaves(vars(module)[self.place[1]])
        vars(module)[self.place[1]] = pytree.tree_unflatten(self.leaves, self.structure)
        for leaf, name in self.buffers.items():
            buffer = module.get_buffer(name)
            # While it exports, PyTorch 2.6 gives the state of an LSTM one axis too many.
            buffer.copy_(leaves[leaf].reshape(buffer.shape))


def _attributes(model: torch.nn.Module) -> Iterator[tuple[Place, Flat]]:
    for path, module in model.named_modules():
        for name, value in vars(module).items():
            if name not in _BOOKKEEPING:
                yield (path, name), pytree.tree_flatten(value)


def _is_same(before: Flat, after: Flat) -> bool:
    return before[1] == after[1] and all(map(_is_same_leaf, before[0], after[0]))


def _is_same_leaf(before: Any, after: Any) -> bool:
    is_plain = type(before) is type(after) and isinstance(before, int | float | str)
    return before is after or (is_plain and before == after)


def _changed_leaves(before: Flat, after: Flat) -> list[int] | None:
    """Their positions, unless an attribute has changed in a way that buffers cannot follow."""
    if before[1] != after[1]:
        return None
    pairs = {at: pair for at, pair in enumerate(zip(before[0], after[0])) if not _is_same_leaf(*pair)}
    return [*pairs] if all(_fits_one_buffer(*pair) for pair in pairs.values()) else None


def _fits_one_buffer(before: Any, after: Any) -> bool:
    if isinstance(before, torch.Tensor) and isinstance(after, torch.Tensor):
        return bool(before.shape == after.shape and before.dtype == after.dtype)
    return type(before) is type(after) and type(before) in (int, float)


def _note_reads(module: torch.nn.Module, path: str, read: set[Place]) -> None:
    """Adds to `read` each attribute that is read before it is set."""
    written = set()
    base: Any = type(module)

    def get(self: torch.nn.Module, name: str) -> Any:
        if name not in written:
            read.add((path, name))
        return base.__getattribute__(self, name)

    def put(self: torch.nn.Module, name: str, value: Any) -> None:
        written.add(name)
        base.__setattr__(self, name, value)

    module.__class__ = type(base.__name__, (base,), {"__getattribute__": get, "__setattr__": put})


def _require_no_effect(
    snapshot: torch.nn.Module, call: Call, left: dict[Place, Any], culprit: Place, run: Run
) -> None:
    """What a call has `left` may be a cache of constants or a log, which changes no later result."""
    other = call.with_tensors(
        [x.flip([*range(x.dim())]) if x.is_floating_point() else x for _, x in call.tensors()]
    )
    used = _snapshot.scratch(snapshot)
    for (path, name), value in left.items():
        vars(used.get_submodule(path))[name] = value
    results = []
    for model in (_snapshot.scratch(snapshot), used):
        with torch.random.fork_rng([]):
            results.append([x for x in pytree.tree_leaves(run(model, other)) if isinstance(x, torch.Tensor)])
    try:
        torch.testing.assert_close(*results, equal_nan=True)
    except AssertionError:
        name = ".".join(culprit).lstrip(".")
        reason = (
            f"it changes the module's state, and `{name}` is not a tensor or a number of one type and shape "
            "before and after a call; give it such a first value"
        )
        operator = Operator("prim::SetAttr", reason, 1, culprit[0], None, ())
        raise UnsupportedError(f"the model cannot be converted: {reason}", [operator]) from None
