"""An engine in several parts: running it, and its file."""

import dataclasses
import functools
import io
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from .. import _host, _native
from .._base.errors import Error, FileError, InputError
from .._base.logs import held_logs
from .._host import trees
from .._host.calls import Rules
from .._host.program import Program, Samples
from .._host.routine import PyTorchPart, decode
from .._options import Path, Settings
from . import archive
from .parts import Calling, Part, TensorRTPart

FORMAT = 1

_CPU = torch.device("cpu")
#: How many combinations of sizes are remembered as meeting the guards.
_REMEMBERED = 1024

#: Computes a TensorRT part, given its position and its inputs.
Compute = Callable[[int, list[Any]], Any]


class Gate:
    """Checks a call as an engine in one part would, with a network of the inputs and guards alone."""

    def __init__(self, guards: Program, samples: Samples, settings: Settings) -> None:
        with held_logs():
            self.network = _native.compile(guards, samples, settings.exact().native)
        self.arguments = self.network.arguments
        self._graph = guards.graph
        self._rules = guards.rules
        self._accepted: set[Any] = set()

    def describe(self) -> dict[str, Any]:
        shapes = [
            [
                f"{name}={'x'.join('..'.join(map(str, axis)) for axis in axes)}"
                for name, axes in profile
                if axes
            ]
            for profile in self.network.ranges
        ]
        return {
            "graph": self._graph,
            "shapes": shapes,
            "rules": self._rules and dataclasses.asdict(self._rules),
        }

    @staticmethod
    def restore(description: Mapping[str, Any]) -> "Gate":
        first, *further = description["shapes"]
        rules = description.get("rules")
        guards = Program(description["graph"], {}, [], None, Rules(**rules) if rules else None)
        with _host.plain_pytorch():
            return Gate(guards, {}, Settings({"shapes": first, "profiles": further}))

    def admit(self, values: list[Any]) -> list[torch.Tensor]:
        """The tensors among the arguments in order, with a tensor of rank 0 for each dynamic integer."""
        tensors = self.network.order(values)
        key = tuple(int(x) if _may_be_integer(x) else x.shape for x in tensors)
        if key not in self._accepted:

            def stand_in(x: torch.Tensor) -> torch.Tensor:
                dtype = torch.float32 if x.dtype is torch.float64 else x.dtype
                return x if _may_be_integer(x) else torch.zeros((), dtype=dtype, device=_CPU).expand(x.shape)

            self.network.evaluate(trees.map_tensors(stand_in, values))
            if len(self._accepted) >= _REMEMBERED:
                self._accepted.clear()
            self._accepted.add(key)
        return tensors


def _may_be_integer(x: torch.Tensor) -> bool:
    return bool(x.dim() == 0 and x.dtype is torch.int64 and x.is_cpu)


@dataclass
class Step:
    """The names of the values that a part takes and gives."""

    inputs: list[str]
    outputs: list[str]
    #: For outputs of TensorRT that PyTorch would not have stored row by row, the axes from the
    #: outermost inwards.
    storage_orders: dict[str, list[int]]


@dataclass
class Wiring:
    """How values pass from the arguments through the parts to the result."""

    inputs: list[str]
    #: Those of `inputs` that are Python's integers.
    integers: list[str]
    steps: list[Step]
    #: The leaves of the result, each a constant or `{"value": name}`.
    result: list[Any]
    #: The lists, tuples and dicts around them, as PyTorch writes those.
    structure: str
    #: For each input that the model writes to, the value that it then holds.
    writes: dict[str, str] = field(default_factory=dict)

    def run(
        self, tensors: Sequence[torch.Tensor], parts: Sequence[Any], compute: Compute, on_cpu: bool = False
    ) -> Any:
        """The plain result. PyTorch's parts run on the first GPU that an input is on, or else on the CPU."""
        device = next((x.device for x in tensors if x.is_cuda and not on_cpu), _CPU)
        values: dict[str, Any] = {
            name: int(x) if name in self.integers else x.detach().to(device)
            for name, x in zip(self.inputs, tensors)
        }
        for at, (step, part) in enumerate(zip(self.steps, parts)):
            inputs = [values[name] for name in step.inputs]
            if isinstance(part, PyTorchPart):
                outputs = part.compute(inputs, device)
            else:
                outputs = compute(at, [x.resolve_neg() for x in inputs])
            values.update(zip(step.outputs, outputs))
            # Whether PyTorch can make a view, and so whether a write reaches its base, depends on the
            # strides.
            for name, order in step.storage_orders.items():
                stored = values[name].permute(order).contiguous()
                values[name] = stored.permute([order.index(axis) for axis in range(len(order))])
            values = {name: value for name, value in values.items() if self._last_steps.get(name, 0) > at}
        for name, x in zip(self.inputs, tensors):
            if name in self.writes:
                x.detach().copy_(values[self.writes[name]])
        return trees.fill(self._structure, iter(decode(self.result, values, device)))

    def check_writable(self, tensors: Sequence[torch.Tensor], values: list[Any]) -> None:
        """Each tensor that the model writes to must be the caller's own, and be passed once."""
        for name, x in zip(self.inputs, tensors):
            if name in self.writes and x.numel():
                given = (leaf for leaf in trees.leaves(values) if isinstance(leaf, torch.Tensor))
                if (
                    sum(leaf.untyped_storage().data_ptr() == x.untyped_storage().data_ptr() for leaf in given)
                    != 1
                ):
                    raise InputError(
                        f"the model writes to `{name}`, so that must have the engine's type, and share no "
                        "memory with another argument"
                    )

    @functools.cached_property
    def _structure(self) -> trees.TreeSpec:
        return trees.imported(self.structure)

    @functools.cached_property
    def _last_steps(self) -> dict[str, int]:
        last = {name: at for at, step in enumerate(self.steps) for name in step.inputs}
        leaves = [leaf for leaf in self.result if isinstance(leaf, dict) and "value" in leaf]
        kept = [*(leaf["value"] for leaf in leaves), *self.writes.values()]
        return last | dict.fromkeys(kept, len(self.steps))


class Whole:
    """A model that runs in TensorRT and in PyTorch by turns."""

    def __init__(
        self,
        gate: Gate,
        wiring: Wiring,
        parts: list[Any],
        calling: Calling,
        assumptions: Sequence[str],
        error: float | None = None,
    ) -> None:
        self._gate = gate
        self._wiring = wiring
        self._parts = parts
        self._calling = calling
        self.assumptions = list(assumptions)
        #: Against PyTorch, if it was verified in this process.
        self.error = error

    @staticmethod
    def of_files(files: Mapping[str, bytes], loading: Settings) -> "Whole":
        if loading.has("runtime_cache"):
            raise InputError("`runtime_cache` is for one TensorRT engine, and this one is in several parts")
        try:
            index = json.loads(files[archive.PARTS_INDEX])
            if index["format"] != FORMAT:
                raise FileError(
                    f"the engine's parts are in format {index['format']}, and this tch2trt reads "
                    f"format {FORMAT}"
                )
            wiring = index["wiring"] | {"steps": [Step(**step) for step in index["wiring"]["steps"]]}
            parts = [_read_part(files, f"{at}/", part, loading) for at, part in enumerate(index["parts"])]
            return Whole(
                Gate.restore(index["gate"]), Wiring(**wiring), parts, Calling.restore(index["python"]), []
            )
        except (KeyError, TypeError, ValueError, RuntimeError) as error:
            raise FileError(f"the saved engine is damaged: {type(error).__name__}: {error}") from error

    @property
    def parts(self) -> Sequence[Part]:
        return self._parts

    def run(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return self._call(args, kwargs, lambda at, inputs: self._parts[at].run(inputs, {}), False)

    def evaluate(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return self._call(args, kwargs, lambda at, inputs: self._parts[at].evaluate(inputs, {}), True)

    def with_own_state(self, takes_turns: bool = False) -> "Whole":
        """An engine in several parts has no state."""
        return self

    @property
    def memory(self) -> None:
        return None

    def save(self, path: Path) -> None:
        if _native.Onnx.is_name(path):
            left = {name: None for part in self._parts if part.kind == "pytorch" for name in part.operators}
            raise Error(
                f"ONNX cannot hold the parts that run in PyTorch: {', '.join(left)}; give those operators a "
                "`tch2trt.decomposition`, and convert the model without `fallback`"
            )
        _native.check_output(path)
        _native.write_atomically(path, archive.pack(self.files()))

    def files(self) -> dict[str, bytes]:
        index = {
            "format": FORMAT,
            "parts": [{"kind": part.kind, "operators": part.operators} for part in self._parts],
            "wiring": dataclasses.asdict(self._wiring),
            "gate": self._gate.describe(),
            "python": self._calling.describe(),
        }
        # The index comes first, since that is how the command tells this file from a plan.
        files = {archive.PARTS_INDEX: json.dumps(index).encode()}
        for at, part in enumerate(self._parts):
            files |= {f"{at}/{name}": content for name, content in _files_of(part).items()}
        return files

    def _call(self, args: Sequence[Any], kwargs: Mapping[str, Any], compute: Compute, on_cpu: bool) -> Any:
        values = self._calling.values(self._gate.arguments, args, kwargs)
        with _host.plain_pytorch(keeps_inference_mode=True), torch.autocast("cuda", enabled=False):
            tensors = self._gate.admit(values)
            self._wiring.check_writable(tensors, values)
            result = self._wiring.run(tensors, self._parts, compute, on_cpu)
        return result if self._calling.result is None else trees.rebuild(self._calling.result, result)


def _files_of(part: TensorRTPart | PyTorchPart) -> dict[str, bytes]:
    if isinstance(part, TensorRTPart):
        return part.files()
    weights = io.BytesIO()
    torch.save(part.weights, weights)
    return {"routine.json": json.dumps(part.routine).encode(), "weights.pt": weights.getvalue()}


def _read_part(files: Mapping[str, bytes], folder: str, entry: Mapping[str, Any], loading: Settings) -> Part:
    own = {name.removeprefix(folder): content for name, content in files.items() if name.startswith(folder)}
    if entry["kind"] == TensorRTPart.kind:
        part = TensorRTPart.of_files(own, loading)
        part.operators = entry["operators"]
        return part
    weights = torch.load(io.BytesIO(own["weights.pt"]), map_location=_CPU, weights_only=True)
    return PyTorchPart(json.loads(own["routine.json"]), weights)
