"""What an engine is made of."""

import copy
import dataclasses
import json
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

import torch

from .. import _host, _native
from .._base.errors import Error, InputError
from .._host import calls, trees
from .._options import Path, Settings


class Part(Protocol):
    """A stretch of a model that runs in one place."""

    @property
    def kind(self) -> Literal["tensorrt", "pytorch"]:
        """Where it runs."""

    @property
    def operators(self) -> list[str]:
        """What it holds, such as `aten::conv2d`, in order. It is empty for an engine in one part."""


#: Where a state is: on the CPU, or in a context on a GPU.
Memory = _native.State | _native.Runner


class Body(Protocol):
    """A whole model, in one part or in several."""

    @property
    def parts(self) -> Sequence[Part]: ...

    @property
    def assumptions(self) -> Sequence[str]: ...

    @property
    def error(self) -> float | None: ...

    def run(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any: ...

    def evaluate(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any: ...

    def save(self, path: Path) -> str | None: ...

    def with_own_state(self, takes_turns: bool = False) -> "Body":
        """The same engine, with a state that is its own and starts at the first value.

        One that `takes_turns` with this one shares its execution context, and so its activation memory.
        """

    @property
    def memory(self) -> "Memory | None":
        """What holds the state now."""

    def files(self) -> dict[str, bytes]:
        """All that `save` writes, by name."""


@dataclass
class Calling:
    """What Python needs to know of a model beyond the compiler's lists, tuples and dicts."""

    #: How many arguments may be passed by position. `None` means all.
    positional: int | None = None
    #: The classes of the result's containers.
    result: trees.TreeSpec | None = None
    #: What `generate` needs, if `causal_lm` made the engine.
    generation: dict[str, Any] | None = None
    #: The fields of the named tuples in each argument that has any.
    fields: dict[str, list[list[str]]] = field(default_factory=dict)
    #: The keywords whose order matters to the model.
    keywords: list[str] = field(default_factory=list)
    #: The manifest's name for each swappable weight, if the user's model has another.
    weights: dict[str, str] = field(default_factory=dict)
    defaults: calls.Defaults = field(default_factory=calls.Defaults)

    def describe(self) -> dict[str, Any]:
        described = {"positional": self.positional, "result": self.result and trees.describe(self.result)}
        optional = {
            "generation": self.generation,
            "fields": self.fields,
            "keywords": self.keywords,
            "weights": self.weights,
        }
        if self.defaults.values:
            described["defaults"] = dataclasses.asdict(self.defaults)
        return described | {key: value for key, value in optional.items() if value}

    @staticmethod
    def restore(description: Mapping[str, Any]) -> "Calling":
        return Calling(
            description.get("positional"),
            trees.restore(description.get("result")),
            description.get("generation"),
            description.get("fields", {}),
            description.get("keywords", []),
            description.get("weights", {}),
            calls.Defaults(**description.get("defaults", {})),
        )

    def values(
        self,
        arguments: Sequence[tuple[str, tuple[Any] | None]],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> list[Any]:
        """The plain value of each of an engine's `arguments` in a call."""
        if self.defaults.values:
            args, kwargs = self.defaults.removed(args, kwargs, self.positional or 0)
        values = calls.in_order(arguments, self.positional, args, kwargs)
        if [name for name in kwargs if name in self.keywords] != self.keywords:
            raise InputError(
                f"the order of its keywords matters to the model: pass {', '.join(self.keywords)}"
            )
        given = dict(zip((name for name, _ in arguments), args)) | dict(kwargs)
        for name, fields in self.fields.items():
            if trees.field_names(given.get(name)) not in (fields, []):
                raise InputError(f"the named tuples in `{name}` must have the fields {fields}, in that order")
        return values


class TensorRTPart:
    """One TensorRT engine. It has a plan unless it was not built, and a network unless it was loaded."""

    kind: Literal["tensorrt"] = "tensorrt"

    def __init__(
        self, plan: _native.Plan | None, network: _native.Compiled | None, calling: Calling, loading: Settings
    ) -> None:
        self.plan = plan
        self.network = network
        self.operators: list[str] = []
        self.calling = calling
        self._loading = loading
        self._arguments = self._compiled().arguments
        self._runners: dict[int, _native.Runner] = {}
        #: A runner on each GPU that the plan is loaded on, which the copies of this part share.
        self._loaded: dict[int, _native.Runner] = {}
        #: A runner on each GPU in the execution context that this part takes turns in.
        self._contexts: dict[int, _native.Runner] = {}
        self._loading_lock = threading.Lock()
        #: The swappable weights that have been replaced.
        self._swapped: dict[str, torch.Tensor] = {}
        self._on_cpu = self._compiled().first_state()
        self.memory: Memory = self._on_cpu

    @staticmethod
    def of_plan(plan: _native.Plan, loading: Settings) -> "TensorRTPart":
        calling = Calling.restore(json.loads(plan.manifest).get("python", {}))
        return TensorRTPart(plan, None, calling, loading)

    @staticmethod
    def of_files(files: Mapping[str, bytes], loading: Settings) -> "TensorRTPart":
        return TensorRTPart.of_plan(_native.Plan.from_bytes(files["engine"], files["engine.json"]), loading)

    @property
    def parts(self) -> Sequence[Part]:
        return [self]

    @property
    def assumptions(self) -> Sequence[str]:
        return self.network.assumptions if self.network else []

    @property
    def account(self) -> _native.Account:
        if self.network is None:
            raise Error("only the engine that `convert` returned knows this; a saved one has its manifest")
        return self.network.account

    @property
    def summary(self) -> str:
        return self.network.account.summary(self.plan) if self.network else self._built().summary

    @property
    def error(self) -> float | None:
        if self.network:
            return self.network.error
        found = json.loads(self.manifest)["verification"]
        return found and float(found["error"] if found["reduced_error"] is None else found["reduced_error"])

    def run(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        values = self.calling.values(self._arguments, args, kwargs)
        gpu = _host.gpu_of(values) or 0
        with self._loading_lock:
            if gpu not in self._runners:
                self._runners[gpu] = self._new_runner(gpu, values)
            self._move_state(self._runners[gpu])
        return self._result(self._runners[gpu].run(values))

    def evaluate(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        values = self.calling.values(self._arguments, args, kwargs)
        with _host.plain_pytorch(keeps_inference_mode=True):
            self._move_state(self._on_cpu)
            return self._result(self._compute(values, self._on_cpu))

    def with_own_state(self, takes_turns: bool = False) -> "TensorRTPart":
        other = copy.copy(self)
        other._contexts = self._contexts if takes_turns else {}
        other._runners = {}
        other._swapped = dict(self._swapped)
        other.memory = other._on_cpu = self._compiled().first_state()
        other._on_cpu.set_weights(self._swapped)
        return other

    def checked_weights(self, weights: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """Copies on the CPU, by the manifest's names, unless one of them does not fit."""
        names = self.calling.weights
        copies = {names.get(name, name): x.detach().to("cpu", copy=True) for name, x in weights.items()}
        self._compiled().first_state().set_weights(copies)
        return copies

    def set_weights(self, weights: Mapping[str, torch.Tensor]) -> None:
        copies = self.checked_weights(weights)
        with self._loading_lock:
            self._on_cpu.set_weights(copies)
            for runner in self._contexts.values():
                runner.set_weights(copies)
            self._swapped |= copies

    def save(self, path: Path) -> str | None:
        return self.save_all([(self, path)])

    @staticmethod
    def save_all(parts: Sequence[tuple["TensorRTPart", Path]]) -> str | None:
        """Writes all of the files or none, in the format that the first one's name chooses."""
        first, first_path = parts[0]
        if not _native.Onnx.is_name(first_path):
            _native.Plan.save_all([(part._as_saved(), path) for part, path in parts])
            return None
        models = []
        for part, path in parts:
            if part.network is None:
                raise Error(
                    "only the engine that `convert` returned can be saved as ONNX; convert the model again"
                )
            models.append(
                (part.network.with_weights(part._on_cpu), json.dumps(part.calling.describe()), path)
            )
        return _native.Onnx.save_all(models, first._loading.native)

    @property
    def manifest(self) -> str:
        return self._as_saved().manifest

    def files(self) -> dict[str, bytes]:
        return {"engine": self._built().plan, "engine.json": self.manifest.encode()}

    def save_runtime_cache(self) -> None:
        for runner in self._loaded.values():
            runner.save_cache()

    def __repr__(self) -> str:
        return f"tensorrt({', '.join(name for name, _ in self._arguments)})"

    def _new_runner(self, gpu: int, values: list[Any]) -> _native.Runner:
        if gpu in self._contexts:
            return self._contexts[gpu].sibling()
        if gpu in self._loaded:
            runner = self._loaded[gpu].another()
        else:
            # Arguments that are wrong anywhere are reported as such even on a machine with no GPU.
            self._built().check(values)
            runner = self._loaded[gpu] = self._built().runner(gpu, self._loading.native)
        if self._swapped:
            runner.set_weights(self._swapped)
        self._contexts[gpu] = runner
        return runner

    def _move_state(self, memory: Memory) -> None:
        """The state follows the calls, from the CPU to a GPU and back."""
        if memory is not self.memory:
            memory.set_state(dict(self.memory.get_state()))
            self.memory = memory

    def _compiled(self) -> _native.Compiled | _native.Plan | _native.Onnx:
        return self.network or self._built()

    def _compute(self, values: list[Any], state: _native.State) -> Any:
        if self.network is None:
            raise Error(
                "a saved engine holds TensorRT's plan alone; to evaluate it on the CPU, convert it again"
            )
        return self.network.evaluate(values, state)

    def _as_saved(self) -> _native.Plan:
        return self._built().with_weights(self._on_cpu) if self._swapped else self._built()

    def _built(self) -> _native.Plan:
        if self.plan is None:
            raise Error(
                "the engine was converted with `build=False`, so it can only be evaluated, or saved as ONNX"
            )
        return self.plan

    def _result(self, value: Any) -> Any:
        return value if self.calling.result is None else trees.rebuild(self.calling.result, value)
