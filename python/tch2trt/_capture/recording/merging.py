"""The two sides of a branch as one sequence, in which what they have in common stands once."""

import difflib
from collections.abc import Hashable, Iterable, Iterator

from ..source import Line
from .steps import Assume, Block, Branch, Call, Step, Value, all_steps, substituted


def merged(condition: Value, then: Block, otherwise: Block, line: Line) -> Block:
    """A block that computes `then` where the condition holds, and `otherwise` elsewhere."""
    merger = _Merger(condition, line)
    done = [0, 0]
    for first, second in _without_writes_to_choices(_common(then.steps, otherwise.steps), then, otherwise):
        merger.add_apart(then.steps[done[0] : first], otherwise.steps[done[1] : second])
        merger.add_shared(then.steps[first], otherwise.steps[second])
        done = [first + 1, second + 1]
    merger.add_apart(then.steps[done[0] :], otherwise.steps[done[1] :])
    results = [merger.chosen(*values) for values in zip(then.results, otherwise.results)]
    return Block([], merger.steps, results)


def _common(then: list[Step], otherwise: list[Step]) -> Iterator[tuple[int, int]]:
    """The positions on both sides of the steps worth sharing: those near weights, and the last ones."""
    numbers: dict[Hashable, int] = {}

    def number(step: Step) -> int:
        form = step.form(), *((value.kind, value.name) for value in step.reads())
        return numbers.setdefault(form, len(numbers))

    # From the back, so that the ends pair up where a step recurs.
    sides = [[number(step) for step in reversed(steps)] for steps in (then, otherwise)]
    runs = difflib.SequenceMatcher(None, sides[0], sides[1], autojunk=False).get_matching_blocks()
    for first, second, length in reversed(runs[:-1]):
        start = len(then) - first - length
        has_weights = any(value.name for step in then[start : start + length] for value in step.reads())
        if has_weights or first == second == 0:
            yield from ((start + at, len(otherwise) - second - length + at) for at in range(length))


def _without_writes_to_choices(
    pairs: Iterable[tuple[int, int]], then: Block, otherwise: Block
) -> Iterator[tuple[int, int]]:
    """A choice between two tensors is a copy, so each side keeps its own views of them and its writes."""
    sides = _Memories(then), _Memories(otherwise)
    same: dict[Value, Value] = {}
    for first, second in pairs:
        steps = then.steps[first], otherwise.steps[second]
        touched = (side.written_through(step) for side, step in zip(sides, steps))
        changed = set().union(*touched)
        choices = [(a, b) for a, b in zip(steps[0].reads(), steps[1].reads()) if same.get(a, a) is not b]
        if changed.isdisjoint(side.base(value) for choice in choices for side, value in zip(sides, choice)):
            same.update(zip(steps[0].defines(), steps[1].defines()))
            yield first, second


class _Memories:
    """Which tensors of a block are views of which, and which it writes to."""

    def __init__(self, block: Block) -> None:
        self._bases: dict[Value, Value] = {}
        self._written: set[Value] = set()
        for call in (step for step in all_steps(block.steps) if isinstance(step, Call)):
            if call.is_view:
                self._bases.update(dict.fromkeys(call.results, self.base(call.operands[0])))
            self._written.update(self.base(call.operands[at]) for at in call.writes)

    def base(self, value: Value) -> Value:
        return self._bases.get(value, value)

    def written_through(self, step: Step) -> set[Value]:
        """The bases that the block writes to, and that this step writes to or makes a view of."""
        calls = [each for each in all_steps([step]) if isinstance(each, Call)]
        used = (call.operands[at] for call in calls for at in ((0,) if call.is_view else call.writes))
        return {self.base(value) for value in used} & self._written


class _Merger:
    def __init__(self, condition: Value, line: Line) -> None:
        self.steps: list[Step] = []
        self._condition = condition
        self._line = line
        #: For each side, the values that stand for its own.
        self._names: tuple[dict[Value, Value], dict[Value, Value]] = ({}, {})
        self._chosen: dict[tuple[Value, Value], Value] = {}
        #: The last branch, while it can take further results, and the values that have been defined since.
        self._branch: Branch | None = None
        self._later: set[Value] = set()

    def add_apart(self, then: list[Step], otherwise: list[Step]) -> None:
        if then or otherwise:
            sides = zip((then, otherwise), self._names)
            self._open([[substituted(step, names) for step in steps] for steps, names in sides])
        if any(isinstance(step, Call) and step.writes for step in all_steps([*then, *otherwise])):
            self._chosen.clear()

    def add_shared(self, then: Step, otherwise: Step) -> None:
        reads = [self.chosen(*values) for values in zip(then.reads(), otherwise.reads())]
        step = then.renamed(iter(reads), self._names[0])
        self._names[1].update(zip(otherwise.defines(), step.defines()))
        self.steps.append(step)
        self._later.update(step.defines())
        if any(isinstance(each, Call) and not each.is_pure for each in all_steps([step])):
            self._branch = None

    def chosen(self, then: Value, otherwise: Value) -> Value:
        """The value that is one or the other, by the condition."""
        pair = self._names[0].get(then, then), self._names[1].get(otherwise, otherwise)
        if pair[0] is pair[1]:
            return pair[0]
        if pair not in self._chosen:
            is_open = self._branch is not None and self._later.isdisjoint(pair)
            branch = self._branch if self._branch is not None and is_open else self._open([[], []])
            for block, value in zip(branch.blocks, pair):
                block.results.append(value)
            branch.results.append(Value(then.kind))
            self._chosen[pair] = branch.results[-1]
        return self._chosen[pair]

    def _open(self, sides: list[list[Step]]) -> Branch:
        self._branch = Branch([self._condition], [], [Block([], steps, []) for steps in sides], self._line)
        self._later = set()
        self.steps.append(self._branch)
        return self._branch


def pruned(block: Block, needed: set[Value] | None = None) -> Block:
    """A block without what has no effect. `needed` has what later steps read, and gains its own reads."""
    needed = set() if needed is None else needed
    needed.update(block.results)
    kept = []
    for step in reversed(block.steps):
        if isinstance(step, Branch):
            used = [at for at, value in enumerate(step.results) if value in needed]
            sides = [Block([], side.steps, [side.results[at] for at in used]) for side in step.blocks]
            sides = [pruned(side, needed) for side in sides]
            step = Branch(step.operands, [step.results[at] for at in used], sides, step.line)
            if not used and not any(side.steps for side in sides):
                continue
        elif isinstance(step, Call) and step.is_pure and needed.isdisjoint(step.results):
            continue
        needed.update(step.operands if isinstance(step, Assume | Branch) else step.reads())
        kept.append(step)
    return Block(block.parameters, kept[::-1], block.results)
