"""One run of a model on real tensors, written down as steps from fork to fork."""

import sys
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from ..._base.errors import LimitError
from .. import source
from ..loan import is_dense, memory_of
from ..survey import Survey
from . import bytecode, numbers, steps
from .numbers import Node, node_of, operand_of
from .paths import END, START, Edge, Fork, Leg, Tangled
from .snapshot import Snapshot
from .steps import Answer, Assume, Block, Call, Operand, Question, Site, Step, Value

READS = "reads"
#: This is among the sources of whatever may vary though it follows from no input's values.
VARIES = frozenset([-1])
_MOST_STEPS = 250_000
_MOST_FORKS = 4096


class Again(BaseException):
    """The run has added to the lessons, and must start again. It is no error that the model could handle."""


@dataclass
class Lessons:
    """How to record a model. Each run and each walk may add to it."""

    #: The questions whose answers vary.
    forks: set[Site] = field(default_factory=set)
    #: The `for` loops whose number of trips varies, each with whether it becomes one of TensorRT's.
    loops: dict[Site, bool] = field(default_factory=dict)
    #: The lists that such loops append to.
    growing: set[Hashable] = field(default_factory=set)
    #: The places that fail unless a symbolic number has a hash.
    hashing: set[Site] = field(default_factory=set)
    #: If this is a set, only these reads give symbolic numbers, and all others give plain ones.
    symbolic_reads: set[Site] | None = None
    #: Whether a run may come round to the same fork, and whether two runs may join.
    has_cycles: bool = True
    has_joins: bool = True
    #: The positions of the inputs that are taken for constants.
    frozen: frozenset[int] = frozenset()
    #: The names of the operators that are written in others.
    decomposed: frozenset[str] = frozenset()
    #: The names of the functions whose own converters do not take them.
    inlined: frozenset[str] = frozenset()


@dataclass
class _GrowingList:
    items: list[Any]
    #: The items that the program's list has so far.
    known: list[Any]
    value: Value
    #: Whether it had an item before its loop, so that every trip can read the last.
    has_last: bool


class Recorder:
    def __init__(
        self, lessons: Lessons, model: Survey, fixed: set[int], forced: Mapping[Hashable, Answer]
    ) -> None:
        """`model` is as it is before the call. `fixed` has the ids of the objects that outlast the run."""
        self.lessons = lessons
        self.legs: list[Leg] = []
        #: The paths of the modules that are running.
        self.modules: list[str] = []
        #: The numbers that the running `for` loops keep.
        self.counters: list[list[Any]] = []
        #: The inputs on whose values Python has read numbers.
        self.read_inputs: set[int] = set()
        #: The last place that was denied a hash.
        self.unhashed: Site | None = None
        #: The arguments, which the model can reach only through its own variables.
        self.inputs: list[Tensor] = []
        #: The ids of what stands in for Python's own functions, which is no change that the model has made.
        self.replacements: set[int] = set()
        #: Whether the model is within a function that is recorded as one call.
        self.is_muted = False
        self.most_steps = _MOST_STEPS
        self._model = model
        self._fixed = fixed
        self._forced = dict(forced)
        self._values = WeakIdKeyDictionary()
        self._sources: dict[int, frozenset[int]] = {}
        self._growing: dict[int, _GrowingList] = {}
        self._lengths: dict[Hashable, int] = {}
        self._visits: Counter[Hashable] = Counter()
        self._count = 0
        self._repeats = 0
        self._root = sys._getframe(1)
        self._leg = Leg(START, Fork(self.question("starts")), True, Edge(Block([], [], []), END))
        self._defined: set[Value] = set()

    def add_input(self, tensor: Tensor, sources: frozenset[int]) -> None:
        self.inputs.append(tensor)
        self._block.parameters.append(self.define(tensor, sources))

    def add_weight(self, tensor: Tensor, value: Value, sources: frozenset[int]) -> None:
        self._values[tensor] = value
        self._sources[memory_of(tensor)] = sources

    def define(self, tensor: Tensor, sources: frozenset[int]) -> Value:
        """Gives a tensor a new value, which a step must define."""
        value = self._values[tensor] = Value((tensor.dtype, tensor.dim()))
        self._defined.add(value)
        self._sources[memory_of(tensor)] = sources
        return value

    def knows(self, tensor: Tensor) -> bool:
        return tensor in self._values

    def alias_of(self, tensor: Tensor) -> Tensor | None:
        """A known tensor that is the same elements of the same memory."""
        place = _place_of(tensor)
        return next((x for x in self._values if isinstance(x, Tensor) and _place_of(x) == place), None)

    def value_of(self, operand: Tensor | Node) -> Value:
        value: Value = operand.value if isinstance(operand, Node) else self._values[operand]
        if value.name is None and value not in self._defined:
            # It was made before the last fork, and has come by a way that no snapshot shows.
            raise Tangled
        return value

    def sources_of(self, operand: Any) -> frozenset[int]:
        """The inputs that a tensor or a number depends on. A constant has none."""
        if isinstance(operand, Tensor):
            return self._sources.get(memory_of(operand), frozenset()) if self.knows(operand) else frozenset()
        node = node_of(operand)
        return node.sources if node else frozenset()

    def note_write(self, tensor: Tensor, sources: frozenset[int]) -> None:
        self._sources[memory_of(tensor)] = sources

    def has_fixed_size(self, tensor: Tensor) -> bool:
        return self.is_muted or not self.sources_of(tensor) or self._values[tensor].name is not None

    def add(self, step: Step) -> None:
        self._count += 1
        if self._count > self.most_steps:
            raise LimitError(
                f"one call of the model takes more than the limit of {self.most_steps} operators"
            )
        self._block.steps.append(step)
        self._defined.update(step.results)

    def call(self, target: str, arguments: Mapping[str, Any], results: list[Value], **fields: Any) -> None:
        """Adds a call of an operator that has no list among its results, unless `fields` say so."""
        operands: list[Value] = []

        def form(argument: Any) -> Any:
            if isinstance(argument, list | tuple):
                return tuple(map(form, argument))
            own = operand_of(argument)
            if not isinstance(own, Tensor | Node | Value):
                return own
            operands.append(own if isinstance(own, Value) else self.value_of(own))
            return Operand

        forms = tuple((name, form(argument)) for name, argument in arguments.items())
        fields.setdefault("lengths", (None,) * len(results))
        written = [*map(self.value_of, fields.pop("written", ()))]
        fields["writes"] = tuple(at for at, operand in enumerate(operands) if operand in written)
        module = self.modules[-1] if self.modules else ""
        line = fields.pop("line", None) or self.place()[1]
        self.add(Call(operands, results, target, forms, line=line, module=module, **fields))

    def read(self, target: str, arguments: Mapping[str, Any], number: Answer, sources: frozenset[int]) -> Any:
        """The number that an operator gives of a tensor, as the model gets it."""
        node = self._node(number, sources)
        self.call(target, arguments, [node.value])
        self.read_inputs |= sources - VARIES
        symbolic = self.lessons.symbolic_reads
        if symbolic is not None and type(number) is not bool and self.place()[0] not in symbolic:
            return self.ask(node, READS)
        return numbers.symbolic(node)

    def compute(self, function: str, operands: Sequence[Node | Answer], result: Answer) -> Node:
        nodes = [each for each in operands if isinstance(each, Node)]
        node = self._node(result, VARIES.union(*(each.sources for each in nodes)))
        if self.is_muted:
            return node
        values = [self.value_of(each) if isinstance(each, Node) else each for each in operands]
        step = steps.arithmetic(function, values, node.value.kind, self.place()[1])
        step.results = [node.value]
        self.add(step)
        return node

    def ask(self, node: Node, action: str, counter: list[Any] | None = None) -> Any:
        """The actual number, or the one that this run is told to take."""
        if self.is_muted or node.is_known:
            return node.number
        question = self.question(action)
        if counter is None and question.site not in self.lessons.forks:
            self.add(Assume([self.value_of(node)], [], question, node.number))
        else:
            with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
                node.number = self._fork(node, question, counter)
        node.is_known = True
        return node.number

    def text_of(self, node: Node) -> Answer:
        for frame in self._frames():
            if bytecode.makes_message(frame.f_code, frame.f_lasti):
                return node.number
            if not source.is_pytorchs(frame.f_code.co_filename):
                break
        answer: Answer = self.ask(node, "makes text of")
        return answer

    def hash_of(self, node: Node) -> int:
        """There is none at first, as with PyTorch's symbolic numbers, so that a library skips its cache."""
        site = self.place()[0]
        if site not in self.lessons.hashing and not node.is_known:
            self.unhashed = site
            raise TypeError("unhashable type: a symbolic number")
        return hash(self.ask(node, "makes a key of"))

    def whole_list(self, tensors: Sequence[Any]) -> tuple[int, int, Value] | None:
        """Where among `tensors` the items of a list stand that a loop has appended to, and its value."""
        ids = [*map(id, tensors)]
        for growing in self._growing.values():
            own = [*map(id, growing.items)]
            starts = (at for at in range(len(ids)) if own and ids[at] == own[0])
            start = next((at for at in starts if ids[at : at + len(own)] == own), None)
            if start is not None:
                self._append_new_items(growing)
                return start, start + len(own), growing.value
        return None

    def length_of(self, value: Any) -> int:
        """The length of a list that a loop appends to is not the same in every run."""
        if id(value) in self._growing:
            raise Tangled
        return len(value)

    def finish(self, results: Sequence[Tensor | Node]) -> None:
        self._block.results = [self.value_of(each) for each in results]
        self.legs.append(self._leg)

    def place(self) -> tuple[Site, source.Line]:
        """Where the model is. The line is the user's own if possible."""
        site = []
        line = None
        for frame in self._frames():
            site.append((frame.f_code, frame.f_lasti))
            own = source.Line(frame.f_code.co_filename, frame.f_lineno)
            if not source.is_pytorchs(own.file):
                return tuple(site), own
            line = line or own
        return tuple(site), line or source.Line("", 0)

    def question(self, action: str) -> Question:
        return Question(*self.place(), action)

    @property
    def _block(self) -> Block:
        return self._leg.edge.block

    def _frames(self) -> Iterator[FrameType]:
        """Those of the model's call that are not our own, from the innermost on."""
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and frame is not self._root:
            if not source.is_ours(frame.f_code.co_filename):
                yield frame
            frame = frame.f_back

    def _node(self, number: Answer, sources: frozenset[int]) -> Node:
        node = Node(self, Value(type(number)), number, sources)
        self._values[node] = None
        return node

    def _fork(self, node: Node, question: Question, counter: list[Any] | None) -> Answer:
        if len(self.legs) > _MOST_FORKS:
            raise LimitError(f"at {question.line}, one call passes the limit of {_MOST_FORKS} branches")
        snapshot = self._snapshot(node, question, counter is not None)
        values = [
            each.value if isinstance(each, _GrowingList) else self.value_of(each) for each in snapshot.slots
        ]
        self._repeats = self._repeats + 1 if self._is_same_instruction(question, values[1:]) else 0
        key: Hashable = (*snapshot.words, *(value.kind for value in values), self._repeats)
        if not self.lessons.has_joins:
            key = self._leg.key, self._leg.answer
        elif not self.lessons.has_cycles:
            self._visits[key] += 1
            key = key, self._visits[key]
        key = _Key(key)
        self._block.results = values
        self._leg.edge.target = key
        self.legs.append(self._leg)

        parameters = [Value(value.kind) for value in values]
        self._defined = set(parameters)
        for slot, value in zip(snapshot.slots, parameters):
            if isinstance(slot, Tensor):
                self.note_write(slot, self.sources_of(slot) | VARIES)
                self._values[slot] = value
            else:
                slot.value = value
        fork = Fork(question)
        if counter is not None:
            ids = [*map(id, snapshot.slots)]
            fork.counter = ids.index(id(counter[0].node)), ids.index(id(counter[1].node))
        answer = self._forced.pop(key, node.number)
        self._leg = Leg(key, fork, answer, Edge(Block(parameters, [], []), END))
        return answer

    def _is_same_instruction(self, question: Question, state: list[Value]) -> bool:
        """Python's C code may ask many times, as to compare tuples. Unlike a loop, that changes nothing."""
        has_effect = any(isinstance(step, Call) and not step.is_pure for step in self._block.steps)
        is_changed = has_effect or not {*state} <= {*self._block.parameters}
        return question.site == self._leg.fork.question.site and not is_changed

    def _snapshot(self, node: Node, question: Question, heads_loop: bool) -> Snapshot:
        snapshot, dead = self._named(node)
        if heads_loop and self._track_lists(snapshot, question):
            snapshot, dead = self._named(node)
        for growing in self._growing.values():
            self._append_new_items(growing)
        # What is left lies on the interpreter's stack, or in an object that Python cannot look into.
        unread = Snapshot(self._fixed, self._slot_for(hides_items=False))
        if self.lessons.has_joins:
            unread.add("", [dead, self.inputs, [each.known for each in self._growing.values()]])
        for each in list(self._values):
            if isinstance(each, Node) and each.is_known:
                continue
            value = each.value if isinstance(each, Node) else self._values[each]
            if value in self._defined and not snapshot.has(each) and not unread.has(each):
                snapshot.add("unnamed", each)
        return snapshot

    def _named(self, node: Node) -> tuple[Snapshot, list[Any]]:
        snapshot = Snapshot(self._fixed, self._slot_for(hides_items=True))
        snapshot.add("question", node)
        snapshot.add("counters", [tuple(each) for each in self.counters])
        dead = snapshot.add_frames(self._frames())
        for holder, key, value in self._model.changed_entries():
            if id(value) not in self.replacements:
                snapshot.add((id(holder), key), value)
        for growing in self._growing.values():
            if growing.has_last and snapshot.has(growing):
                snapshot.add("last item", growing.items[-1])
        return snapshot, dead

    def _slot_for(self, hides_items: bool) -> Callable[[Any], Any]:
        def slot_for(value: Any) -> Any:
            if isinstance(value, Tensor):
                own = self._values.get(value)
                return None if own is None else own.name or value
            if value is self:
                return "the recorder"
            if hides_items and id(value) in self._growing:
                return self._growing[id(value)]
            return value if isinstance(value, Node) else None

        return slot_for

    def _track_lists(self, snapshot: Snapshot, question: Question) -> bool:
        """Makes values of the lists that the loop appends to, and says whether there are new ones."""
        count = len(self._growing)
        for name, items in snapshot.lists.items():
            if not all(isinstance(item, Tensor) and self.knows(item) for item in items):
                continue
            if (question.site, name) in self.lessons.growing:
                value = Value(list)
                self.call("recorded.list", {str(at): item for at, item in enumerate(items)}, [value])
                self._growing[id(items)] = _GrowingList(items, list(items), value, bool(items))
            elif len(items) == self._lengths.setdefault((question.site, name, id(items)), len(items)) + 1:
                self.lessons.growing.add((question.site, name))
                raise Again
        return len(self._growing) > count

    def _append_new_items(self, growing: _GrowingList) -> None:
        count = len(growing.known)
        if [*map(id, growing.items[:count])] != [*map(id, growing.known)]:
            raise Tangled
        for item in growing.items[count:]:
            if not isinstance(item, Tensor) or not self.knows(item):
                raise Tangled
            # A loop may append only a tensor that it has made itself.
            copy = Value((item.dtype, item.dim()))
            self.call("torch.ops.aten.clone.default", {"self": item}, [copy])
            self.call("torch.ops.aten.append.t", {"self": growing.value, "el": copy}, [], is_pure=False)
        growing.known = list(growing.items)


class _Key:
    """A long tuple, whose hash is computed once."""

    def __init__(self, words: Hashable) -> None:
        self._words = words
        self._hash = hash(words)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Key) and self._hash == other._hash and self._words == other._words


def _place_of(tensor: Tensor) -> Hashable:
    view = (
        (tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset()) if is_dense(tensor) else None
    )
    return memory_of(tensor), view
