"""Calling a borrowed model with a recorder."""

import contextlib
import traceback
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from ..._host import trees
from ..._host.calls import CONSTANTS, Call
from .. import fake_quantization, patches, state, survey, torchao
from ..loan import Loan, is_dense, memory_of, unwrapped
from ..shapes import Bounds
from ..state import Carried
from ..survey import Place, Survey
from . import bytecode, calls, names
from .functions import Functions
from .numbers import Node, operand_of
from .operators import Operators, Weights
from .paths import Leg
from .recorder import VARIES, Again, Lessons, Recorder
from .steps import Answer, Assume, Operand, Question


@dataclass
class Recipe:
    """How to make a run take a path."""

    call: Call
    #: The answers to give at forks, whatever the values are.
    forced: Mapping[Hashable, Answer] = field(default_factory=dict)
    #: What every comparison of tensors gives, if not the truth.
    truth: bool | None = None
    #: A loop may never end on such values, so the run fails past this many steps.
    most_steps: int | None = None


@dataclass
class Run:
    legs: list[Leg]
    spec: trees.TreeSpec
    #: The plain result, with `Operand` for what the program computes.
    result: Any
    #: What the model did to itself, beyond its state.
    changed: list[Place]
    #: The inputs on whose values Python has read numbers.
    read_inputs: set[int]


class RunError(Exception):
    """The model has raised `error`."""

    def __init__(self, error: Exception) -> None:
        self.error = error

    @property
    def is_deliberate(self) -> bool:
        """Whether it comes from a `raise` or an `assert`, as opposed to an operator."""
        frame = self.error.__traceback__
        while frame is not None and frame.tb_next is not None:
            frame = frame.tb_next
        return frame is not None and bytecode.raises(frame.tb_frame.f_code, frame.tb_lasti)


class Runner:
    def __init__(self, loan: Loan, bounds: Bounds, carried: Mapping[str, Carried]) -> None:
        self.weights = Weights()
        self._loan = loan
        self._carried = carried
        self._fixed_axes = [{axis for axis, (low, high) in enumerate(own) if low == high} for own in bounds]

    def run(self, recipe: Recipe, lessons: Lessons) -> Run:
        """It raises a `RunError` if the model fails."""
        loan = self._loan
        call = recipe.call.with_tensors([tensor.clone() for _, tensor in recipe.call.tensors()])
        _require_plain(trees.leaves(call.values()))
        with torch.random.fork_rng([]), loan.lent() as stand_ins:
            torchao.unwrap(loan.model)
            fake_quantization.settle_switches(loan.model)
            buffers = [state.first_buffer(loan.modules, each) for each in self._carried.values()]
            untouched = Survey(loan.modules)
            recorder = Recorder(lessons, untouched, set(loan.survey.places), recipe.forced)
            recorder.most_steps = recipe.most_steps or recorder.most_steps
            protected = {memory_of(tensor) for tensor in loan.tensors if is_dense(tensor)}
            operators = Operators(recorder, self.weights, protected, recipe.truth)
            self._add_weights(recorder, buffers, stand_ins)
            for position, (_, tensor) in enumerate(call.tensors()):
                recorder.add_input(tensor, frozenset([position]))
            functions = operators.functions = Functions(recorder, operators, self._fixed_axes)
            paths = {id(module): path for path, module in unwrapped(loan.model)[0].named_modules()}
            try:
                with torch.inference_mode(), _scripts_in_python(), patches.encoder_with_zero_padding():
                    watchers = calls.modules(recorder, paths), calls.whole_functions(recorder, operators)
                    with (
                        operators,
                        functions,
                        names.replaced(recorder, functions) as replace_names,
                        calls.watched(replace_names, *watchers),
                    ):
                        call = _with_frozen_inputs(call, recorder, operators)
                        state.load(loan.modules, self._carried.values(), buffers)
                        result = loan.model(*call.args, **call.kwargs)
                        state.store(loan.modules, self._carried.values(), buffers)
                known = {place for each in self._carried.values() for place in each.places}
                changes = [] if untouched.is_intact() else untouched.changes(Survey(loan.modules))
            except TypeError as error:
                if recorder.unhashed is None or "unhashable" not in str(error):
                    raise RunError(error) from None
                lessons.hashing.add(recorder.unhashed)
                raise Again from None
            except Exception as error:
                traceback.clear_frames(error.__traceback__)
                raise RunError(error) from None
            finally:
                # A function under `lru_cache` may have kept a symbolic number.
                for cache in untouched.grown_caches():
                    cache.cache_clear()
                untouched.restore()
        leaves, spec = trees.flatten(result)
        leaves = [operand_of(leaf) for leaf in leaves]
        _require_plain(leaves)
        computed = [leaf for leaf in leaves if isinstance(leaf, Tensor | Node)]
        for leaf in filter(torch.is_tensor, computed):
            operators.adopt(leaf)
        recorder.finish(computed)
        plain = trees.fill(spec, (Operand if any(leaf is x for x in computed) else leaf for leaf in leaves))
        changed = [change.place for change in changes if change.place not in known]
        return Run(recorder.legs, spec, plain, changed, recorder.read_inputs)

    def _add_weights(
        self, recorder: Recorder, buffers: list[Tensor], stand_ins: Mapping[int, Tensor]
    ) -> None:
        loan = self._loan
        model = unwrapped(loan.model)[0]
        others = ((survey.name_of(loan.places_of(x)[0]), stand_ins[id(x)]) for x in loan.tensors)
        named = [*zip(self._carried, buffers), *model.named_parameters(), *model.named_buffers(), *others]
        taken = set()
        for name, tensor in named:
            if recorder.knows(tensor) or not is_dense(tensor) or tensor.is_meta:
                continue
            while name in taken:
                name += "_"
            taken.add(name)
            is_parameter = isinstance(tensor, nn.Parameter) and name not in self._carried
            self.weights.parameters |= {name} if is_parameter else set()
            value = self.weights.named(name, tensor, is_parameter)
            # A path that no run has taken yet may write to a buffer.
            recorder.add_weight(tensor, value, frozenset() if is_parameter else VARIES)


def _require_plain(leaves: Iterable[Any]) -> None:
    for leaf in leaves:
        if not isinstance(leaf, (Tensor, Node, *CONSTANTS)):
            raise RunError(TypeError(f"an argument or a result is a {type(leaf).__name__}, not a known type"))


def _with_frozen_inputs(call: Call, recorder: Recorder, operators: Operators) -> Call:
    """The model gets a constant for each of those, and the engine checks that its input is the same."""
    tensors = []
    for position, (path, tensor) in enumerate(call.tensors()):
        if position in recorder.lessons.frozen:
            with operators.suspended():
                constant = tensor.clone()
            node = tensor.eq(constant).all().long().item().node
            question = Question(
                (),
                recorder.place()[1],
                f"`{path}` to be {constant.tolist()}, since the model's Python reads it",
            )
            recorder.add(Assume([node.value], [], question, 1))
            tensor = constant
        tensors.append(tensor)
    return call.with_tensors(tensors)


@contextlib.contextmanager
def _scripts_in_python() -> Iterator[None]:
    """TorchScript would read sizes unseen. A function runs as its Python, and a method on fixed sizes."""

    def bind(script: Any, usual: Any) -> Any:
        def call(*args: Any, **kwargs: Any) -> Any:
            for tensor in filter(torch.is_tensor, trees.leaves([args, kwargs])):
                for size in tensor.shape:
                    int(size)
            with torch.jit.optimized_execution(False):
                return usual(*args, **kwargs)

        return getattr(script, "_torchdynamo_inline", call)

    with (
        patches.rebound(torch.jit.ScriptFunction, "__call__", bind),
        patches.rebound(torch._C.ScriptMethod, "__call__", bind),
    ):
        yield
