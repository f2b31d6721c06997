"""A recorded program: operators, assumptions, branches and loops over named values."""

import functools
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import CodeType
from typing import Any

from ..source import Line

#: The instruction that the model is at, after any of PyTorch's own that it has called.
Site = tuple[tuple[CodeType, int], ...]
#: What Python has learned of a value.
Answer = bool | int | float


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor, a number or a list of tensors in a program."""

    #: `int`, `float`, `bool`, `list`, or a tensor's dtype and rank. Python reads these without asking.
    kind: Any
    #: The name of the weight or the constant that it is.
    name: str | None = None


class Operand:
    """Stands for the next of a call's operands among its arguments."""


@dataclass(frozen=True)
class Question:
    """A place where Python needs the actual number, so that what it does next may depend on that."""

    site: Site
    line: Line
    #: What the model does there, such as `branches on`.
    action: str


@dataclass
class Step:
    operands: list[Value]
    results: list[Value]

    def form(self) -> Hashable:
        """It is equal for two steps that compute the same function of what they read."""
        raise NotImplementedError

    def reads(self) -> list[Value]:
        """Each use of a value from outside the step, in order."""
        return self.operands

    def renamed(self, reads: Iterator[Value], names: dict[Value, Value]) -> "Step":
        """A copy that reads `reads`. The new values that it defines are added to `names`."""
        return replace(
            self, operands=[next(reads) for _ in self.operands], results=fresh(self.results, names)
        )

    def defines(self) -> list[Value]:
        """The values that later steps may read."""
        return self.results


@dataclass
class Call(Step):
    """An operator of PyTorch's, or a function on Python's numbers."""

    #: As in a `.pt2` file.
    target: str
    #: Each by its name, with tuples for lists.
    arguments: tuple[tuple[str, Any], ...]
    #: For each result of the operator, how many tensors it lists. It is `None` if that is no list.
    lengths: tuple[int | None, ...]
    line: Line
    module: str
    is_pure: bool = True
    #: Whether its results share the memory of its first operand.
    is_view: bool = False
    #: The positions of the operands that it writes to.
    writes: tuple[int, ...] = ()
    #: The sizes, the strides and the offset of the first operand, if the operator depends on those.
    layout: Any = None

    def form(self) -> Hashable:
        # In Python, 1 equals 1.0 and True.
        return self.target, repr(self.arguments), self.lengths, self.line, self.module


@dataclass
class Assume(Step):
    """What follows is right only if the one operand is `answer`."""

    question: Question
    answer: Answer
    #: The fork that lacks its other sides, if this is one.
    fork: Hashable = None
    #: The side to take at each fork on the way here.
    route: Mapping[Hashable, Answer] = field(default_factory=dict)

    def form(self) -> Hashable:
        return self.question, self.answer, self.fork


@dataclass
class Block:
    parameters: list[Value]
    steps: list[Step]
    results: list[Value]

    def form(self) -> Hashable:
        """A value from outside shows only by its kind and its name."""
        numbers = {value: number for number, value in enumerate(self.parameters)}

        def numbered(values: Iterable[Value]) -> Hashable:
            return tuple(numbers.get(value, (value.kind, value.name)) for value in values)

        forms = []
        for step in self.steps:
            forms.append((step.form(), numbered(step.reads())))
            numbers.update(zip(step.defines(), range(len(numbers), 1 << 62)))
        return tuple(forms), numbered(self.results)

    def reads(self) -> list[Value]:
        own = {*self.parameters, *self.defines()}
        used = [*(value for step in self.steps for value in step.reads()), *self.results]
        return [value for value in used if value not in own]

    def defines(self) -> list[Value]:
        return [value for step in self.steps for value in step.defines()]

    def renamed(self, reads: Iterator[Value], names: dict[Value, Value]) -> "Block":
        own = {*self.parameters, *self.defines()}
        parameters = fresh(self.parameters, names)

        def mapped(values: Iterable[Value]) -> list[Value]:
            return [names[value] if value in own else next(reads) for value in values]

        steps = [step.renamed(iter(mapped(step.reads())), names) for step in self.steps]
        return Block(parameters, steps, mapped(self.results))

    def applied_to(self, arguments: Sequence[Value]) -> "Block":
        """A copy with `arguments` in place of the parameters."""
        names = dict(zip(self.parameters, arguments))
        steps = [substituted(step, names) for step in self.steps]
        return Block([], steps, [names.get(value, value) for value in self.results])


@dataclass
class Region(Step):
    """A step with blocks of its own."""

    blocks: list[Block]
    line: Line

    def form(self) -> Hashable:
        return self._form

    def reads(self) -> list[Value]:
        return self._reads

    # Regions nest deeply, and one does not change once it is within another.
    @functools.cached_property
    def _form(self) -> Hashable:
        return type(self), *(block.form() for block in self.blocks)

    @functools.cached_property
    def _reads(self) -> list[Value]:
        return [*self.operands, *(value for block in self.blocks for value in block.reads())]

    def renamed(self, reads: Iterator[Value], names: dict[Value, Value]) -> Step:
        operands = [next(reads) for _ in self.operands]
        blocks = [block.renamed(reads, names) for block in self.blocks]
        return replace(self, operands=operands, blocks=blocks, results=fresh(self.results, names))


class Branch(Region):
    """It runs the first block if its one operand is true, and the second otherwise.

    A later branch on the same condition may read what its side of this one has defined.
    """

    def defines(self) -> list[Value]:
        return [*(value for block in self.blocks for value in block.defines()), *self.results]


class Repeat(Region):
    """Its operands are a number of trips and the first states. The block also gets the trip's index."""


class While(Region):
    """Its operands are a condition and the first states. The block gives the next of each."""


def fresh(values: Iterable[Value], names: dict[Value, Value]) -> list[Value]:
    """A new value for each of `values`, which is also noted in `names`."""
    own = [(value, Value(value.kind)) for value in values]
    names.update(own)
    return [new for _, new in own]


def substituted(step: Step, names: dict[Value, Value]) -> Step:
    """A copy of a step that reads what `names` has for its values."""
    return step.renamed(iter([names.get(value, value) for value in step.reads()]), names)


def arithmetic(function: str, operands: Sequence[Value | Answer], kind: type, line: Line) -> Call:
    """A call of one of Python's functions on numbers."""
    arguments = tuple(("", Operand if isinstance(each, Value) else each) for each in operands)
    values = [each for each in operands if isinstance(each, Value)]
    return Call(values, [Value(kind)], function, arguments, (None,), line, "")


def all_steps(steps: Iterable[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        for block in step.blocks if isinstance(step, Region) else ():
            yield from all_steps(block.steps)
