"""Finding every path through a model.

The first run assumes each answer that Python gets. The compiler's walk proves most of those for the whole
range, and gives back the rest, with sizes at which they fail. Further runs take the other answers, until
the walk has nothing left to give back, or only what the engine can check.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass

from ... import _native
from ..._base.errors import Error, ExportError, LimitError, refusal
from ..._host.calls import Call
from ..._host.program import Program
from .. import advice, decisions, shapes, survey
from ..original import Doubt
from ..rehearsal import with_other_values
from ..study import Study
from .functions import LEAVES
from .loops import LOOPS
from .paths import Paths, Tangled
from .recorder import READS, Again, Lessons
from .runs import Recipe, Run, RunError, Runner
from .steps import Answer, Assume
from .writing import Writer

#: The most runs of a model that one conversion makes, all attempts together.
MOST_RUNS = 256
#: A plain number may have up to this many values, each of which gets a path of its own.
_MOST_VALUES = 32
#: A run on false comparisons may take this many times the steps of all known paths.
_GROWTH = 64
#: A loop of up to this many trips is unrolled.
_FEW_TRIPS = 2

#: Gives the assumptions of a program that the compiler cannot prove.
Walk = Callable[[Program], "Sequence[_native.Unproved]"]


class OpenQuestionError(ExportError):
    """Python needs a number that has too many values to follow."""


@dataclass
class _Verdict:
    """Why no run takes a side of a fork."""

    #: Whether the model itself raises an error there.
    is_assertion: bool
    requirement: str
    warning: str | None


class Search:
    def __init__(self, study: Study, walk: Walk) -> None:
        #: The inputs on whose values Python has read numbers.
        self.read_inputs: set[int] = set()
        self.runs_left = MOST_RUNS
        self._study = study
        self._walk = walk
        self._runner = Runner(study.rehearsal.loan, study.bounds, study.named_state())
        self._lessons = Lessons()
        self._paths = Paths()
        self._recipes: list[Recipe] = []
        self._first: Run | None = None
        self._verdicts: dict[Hashable, _Verdict] = {}
        self._doubts: list[Doubt] = []
        self._on_data: set[Hashable] = set()
        #: For each fork, the first run that came to it.
        self._arrivals: dict[Hashable, Recipe] = {}

    def program(self, lessons: Lessons) -> tuple[Program, Run]:
        """The model's program, and its run on the samples. Unsuitable `lessons` raise `Tangled`."""
        self._lessons = lessons
        self._on_data = set()
        self._recipes = [Recipe(self._study.rehearsal.call)]
        self._doubts = []
        while True:
            try:
                self._replay()
                while (program := self._advance()) is None:
                    pass
            except Again:
                continue
            assert self._first is not None
            return program, self._first

    def has_loops(self) -> bool:
        """Whether the last program may have had a loop that is decided at run time."""
        return any(self._lessons.loops.values()) or self._paths.has_cycle

    def warnings(self) -> list[str]:
        """One for each branch that the last program has only one side of."""
        return [*dict.fromkeys(each.warning for each in self._verdicts.values() if each.warning)]

    def other_shapes(self) -> list[list[list[int]]]:
        """The inputs' shapes at the start of each range, and on each path that sizes have chosen."""
        least = [[max(low, min(high, 1)) for low, high in axes] for axes in self._study.bounds]
        return [least, *(doubt.shapes for doubt in self._doubts)]

    def _replay(self) -> None:
        self._paths = Paths()
        self._verdicts = {}
        self._arrivals = {}
        self._first = None
        try:
            self._run(self._recipes[0])
        except RunError as failure:
            if isinstance(failure.error, Error):
                raise failure.error from None
            raise ExportError(advice.of_recording(failure.error)) from failure.error
        for recipe in self._recipes[1:]:
            try:
                self._run(recipe)
            except RunError:
                self._recipes = [each for each in self._recipes if each is not recipe]

    def _advance(self) -> Program | None:
        """The program if it is complete. Otherwise this adds to the paths, or starts again."""
        program, assumptions = self._written()
        unproved = [(assumptions[each.number], each) for each in self._walk(program)]
        if new := [(own, found) for own, found in unproved if own.fork is None]:
            # What comes after the first of these was walked with its answer taken for a constant.
            self._learn(*new[0])
            for own, found in new[1:]:
                if type(own.answer) is bool or own.question.action in (LOOPS, READS):
                    self._learn(own, found)
            raise Again
        known = {own.fork: len(self._paths.forks[own.fork].edges) for own, _ in unproved}
        self._on_data |= {own.fork for own, found in unproved if found.is_on_data}
        for own, found in unproved:
            if len(self._paths.forks[own.fork].edges) == known[own.fork] and own.fork not in self._verdicts:
                self._take_other_side(own, found)
        return None if unproved else program

    def _learn(self, assumption: Assume, found: "_native.Unproved") -> None:
        question = assumption.question
        lessons = self._lessons
        if question.action == READS and lessons.symbolic_reads is not None:
            lessons.symbolic_reads.add(question.site)
        elif question.action == LOOPS and type(assumption.answer) is int:
            lessons.loops[question.site] = found.bounds is None or found.bounds[1] > _FEW_TRIPS
            lessons.forks.add(question.site)
            # A loop shows that its trips are alike only if it has several.
            for witness in found.witnesses[-1:]:
                self._add_recipe(Recipe(shapes.resized(self._recipes[0].call, witness)), assumption)
        else:
            _require_few_values(assumption, found)
            lessons.forks.add(question.site)

    def _take_other_side(self, assumption: Assume, found: "_native.Unproved") -> None:
        _require_few_values(assumption, found)
        edges = self._paths.forks[assumption.fork].edges
        count = len(self._paths.edges())
        failures = []
        answers = _other_answers(assumption, found, list(edges))
        for answer in answers:
            for recipe in self._recipes_for(assumption, found, answer):
                try:
                    self._run(recipe)
                except RunError as failure:
                    if isinstance(failure.error, Error) and recipe.truth is None:
                        raise failure.error from None
                    failures.append(failure)
                    if failure.is_deliberate:
                        break
                    continue
                if len(self._paths.edges()) > count:
                    self._add_recipe(recipe, assumption)
                    return
        line = assumption.question.line
        is_assertion = bool(failures) and failures[-1].is_deliberate
        warning = None
        if not answers:
            requirement = f"{found.subject} at {line} to be within its bounds"
        elif is_assertion:
            message = " ".join(str(failures[-1].error).split())[:100]
            requirement = f"the check at {line} to pass" + (f" ({message})" if message else "")
        else:
            why = (
                f"fails there: {advice.in_brief(failures[0].error)}"
                if failures
                else "cannot be made to go there"
            )
            requirement = f"{found.subject} to take the same side at {line} as in the recorded calls"
            warning = f"the engine has one side of the branch at {line}, since the model {why}"
        self._verdicts[assumption.fork] = _Verdict(is_assertion, requirement, warning)

    def _recipes_for(
        self, assumption: Assume, found: "_native.Unproved", answer: Answer | None
    ) -> Iterator[Recipe]:
        most_steps = _GROWTH * sum(len(edge.block.steps) + 1 for edge in self._paths.edges())
        # Forcing a branch on sizes would only contradict the tensors.
        forced = {key: own for key, own in assumption.route.items() if key in self._on_data}
        calls = [shapes.resized(self._recipes[0].call, witness) for witness in found.witnesses]
        if answer is not None:
            arrival = self._arrivals[assumption.fork]
            forced = {**arrival.forced, assumption.fork: answer}
            calls = [arrival.call]
        for call in calls:
            for truth in (None, True, False) if forced else (None,):
                yield Recipe(call, forced, truth, None if truth is None else most_steps)

    def _add_recipe(self, recipe: Recipe, assumption: Assume) -> None:
        self._recipes.append(recipe)
        sizes = [list(tensor.shape) for _, tensor in recipe.call.tensors()]
        if not recipe.forced:
            self._doubts.append(Doubt(sizes, [], f"takes another path at {assumption.question.line}"))

    def _run(self, recipe: Recipe) -> None:
        if not self.runs_left:
            lines = sorted({str(fork.question.line) for fork in list(self._paths.forks.values())[1:]})
            raise LimitError(
                f"the model's paths take more than the limit of {MOST_RUNS} recorded calls; they part at "
                f"{', '.join(lines[:5])}, so narrow the shapes, or write that with `torch.where`"
            )
        self.runs_left -= 1
        run = self._runner.run(recipe, self._lessons)
        self.read_inputs |= run.read_inputs
        self._arrivals = dict.fromkeys((leg.key for leg in run.legs), recipe) | self._arrivals
        first = self._first = self._first or run
        _require_same_result(first, run)
        self._require_known_changes(first, run, recipe)
        try:
            self._paths.add(run.legs)
        except Tangled as tangle:
            if tangle.question is None or tangle.question.site in self._lessons.forks:
                raise
            self._learn_from_conflict(tangle, recipe)

    def _learn_from_conflict(self, tangle: Tangled, recipe: Recipe) -> None:
        """Two runs have answered a question differently before any walk has seen that it varies."""
        assert tangle.question is not None
        site = tangle.question.site
        if tangle.question.action == READS and self._lessons.symbolic_reads is not None:
            self._lessons.symbolic_reads.add(site)
        else:
            self._lessons.forks.add(site)
        if tangle.question.action == LOOPS:
            self._lessons.loops[site] = True
        raise Again

    def _require_known_changes(self, first: Run, run: Run, recipe: Recipe) -> None:
        """State is found from a call on the samples, so it must not change on other paths alone."""
        new = [place for place in run.changed if place not in first.changed]
        if new and recipe.forced:
            reason = f"it changes `{survey.name_of(new[0])}` only for some values of its inputs"
            raise refusal("prim::SetAttr", reason, "")
        if new:
            self._study.require_same_state(recipe.call, "only for some sizes")

    def _written(self) -> tuple[Program, list[Assume]]:
        assert self._first is not None
        block = self._paths.program()
        writer = Writer(self._wording)
        weights = self._runner.weights
        study = self._study
        text = writer.text(block, study.rehearsal.call, study.bounds, self._first.result, weights.parameters)
        used = {value.name: weights.tensors[value.name] for value in block.reads() if value.name}
        original = study.original([*self._doubts, *self._other_values(study.rehearsal.call)])
        return Program(text, used, [], original, study.rules), writer.assumptions

    def _wording(self, assumption: Assume) -> tuple[str, bool, bool]:
        question = assumption.question
        verdict = self._verdicts.get(assumption.fork)
        if verdict is not None:
            return verdict.requirement, True, verdict.is_assertion
        if not question.site:
            return question.action, True, False
        return f"what the model {question.action} at {question.line} to be {assumption.answer}", False, False

    def _other_values(self, call: Call) -> Iterator[Doubt]:
        """Code in C++ may have read the samples unseen. And a branch on values has more than one side."""
        probes = decisions.probes(call) if self._on_data else [with_other_values(call, 0)]
        return (decisions.doubt(each, "gets other values than it was recorded with") for each in probes)


def _other_answers(assumption: Assume, found: "_native.Unproved", known: list[Answer]) -> list[Answer | None]:
    """The answers to force. Sizes need no forcing, since a run can be given them."""
    if not found.is_on_data:
        return [None]
    if type(assumption.answer) is bool:
        return [not assumption.answer]
    least, greatest = found.bounds or (0, 0)
    return [value for value in range(least, greatest + 1) if value not in known]


def _require_few_values(assumption: Assume, found: "_native.Unproved") -> None:
    question = assumption.question
    if type(assumption.answer) is bool:
        return
    if found.bounds and question.action != LEAVES and found.bounds[1] - found.bounds[0] < _MOST_VALUES:
        return
    if question.action == LEAVES:
        problem = "it takes a tensor out of PyTorch, as to NumPy"
        help = "Write that part in PyTorch's operators, or make a custom operator of it."
    else:
        span = " from {} to {}".format(*found.bounds) if found.bounds else ""
        problem = f"it {question.action} {found.subject}, which is {assumption.answer} here and varies{span}"
        help = "Keep it in a tensor, or compute with it only by Python's operators and `math`."
        help += "" if found.is_on_data else f" Or give it at most {_MOST_VALUES} values in `shapes`."
    raise OpenQuestionError(f"the model cannot be captured, at {question.line}: {problem}\nhelp: {help}")


def _require_same_result(first: Run, run: Run) -> None:
    kinds = [[value.kind for value in each.legs[-1].edge.block.results] for each in (first, run)]
    if first.spec == run.spec and repr(first.result) == repr(run.result) and kinds[0] == kinds[1]:
        return
    parted = (own for own, theirs in zip(run.legs, first.legs) if own.answer != theirs.answer)
    line = next(parted, run.legs[-1]).fork.question.line
    reason = (
        f"the branch at {line} decides the containers, the types or the ranks of its result, and an "
        "engine has one set of outputs; return tensors of the same types and ranks on both sides"
    )
    raise refusal("the model's result", reason, "")
