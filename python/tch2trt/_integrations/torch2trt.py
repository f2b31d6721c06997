"""torch2trt's interface, over `convert`."""

from __future__ import annotations

import contextlib
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import torch

from .. import _capture, _host
from .._base import logs
from .._base.errors import FileError, InputError
from .._conversion import jobs
from .._conversion.api import convert
from .._engine.engine import Engine
from .._engine.loading import load
from .._host import trees
from .._host.calls import Call
from .._options import Path

#: torch2trt sets no limit with this default on TensorRT 10, and so neither do we.
_DEFAULT_WORKSPACE = 1 << 25

#: The members of `tensorrt.Logger.Severity`, in the order of their values.
_SEVERITIES = {
    "INTERNAL_ERROR": logging.CRITICAL,
    "ERROR": logging.ERROR,
    "WARNING": logging.WARNING,
    "INFO": logging.INFO,
    "VERBOSE": logging.DEBUG,
}

_NO_DLA = "engines run on the GPU alone, and not on a DLA"
_NO_ONNX = "nothing goes through ONNX; for a missing operator, see `tch2trt.decomposition` and `fallback`"

#: The arguments that we cannot honour, with the values that ask for nothing, and the reason.
_REFUSED: dict[str, tuple[list[Any], str]] = {
    "int8_calib_algorithm": (["ENTROPY_CALIBRATION_2", 2], "calibration always chooses by the least error"),
    "qat_mode": ([False], "a model that has PyTorch's fake quantization keeps its scales with no such mode"),
    "use_onnx": ([False], _NO_ONNX),
    "onnx_opset": ([], _NO_ONNX),
    "default_device_type": (["GPU", 0], _NO_DLA),
    "dla_core": ([0], _NO_DLA),
    "gpu_fallback": ([True], _NO_DLA),
    "device_types": ([{}], _NO_DLA),
    "avg_timing_iterations": ([], "the builder keeps its own number of timings; see `optimization_level`"),
    "input_flattener": ([], "the engine's manifest says how its inputs nest"),
    "output_flattener": ([], "the engine's manifest says how its outputs nest"),
}

#: The keys and indices that lead to a tensor.
_Route = tuple[Any, ...]


@dataclass(frozen=True)
class _Serializable:
    """As much of `tensorrt.ICudaEngine` as it takes to write the plan to a file."""

    _plan: bytes

    def serialize(self) -> bytes:
        return self._plan


class TRTModule(Engine):
    """An `Engine` with the constructor and the attributes of torch2trt's `TRTModule`.

    Args:
        engine: An `Engine`, the path of a saved one, or nothing until `load_state_dict`.
        input_names: If given, they must be the engine's, in the order of its arguments.
        output_names: If given, they must be the engine's, in the order of its results.
        input_flattener: Must be `None`.
        output_flattener: Must be `None`.
        **options: Those of `tch2trt.load`.
    """

    def __init__(
        self,
        engine: Engine | Path | None = None,
        input_names: Sequence[str] | None = None,
        output_names: Sequence[str] | None = None,
        input_flattener: None = None,
        output_flattener: None = None,
        **options: Any,
    ) -> None:
        _refuse({"input_flattener": input_flattener, "output_flattener": output_flattener})
        if isinstance(engine, str | os.PathLike):
            engine = load(engine, **options)
        if not isinstance(engine, Engine | None):
            raise InputError(
                f"`engine` cannot be a {type(engine).__name__}, because a plan runs only with its manifest; "
                "give the path that `Engine.save` wrote"
            )
        super().__init__(None if engine is None else engine._body, **options)
        for name, given in {"input_names": input_names, "output_names": output_names}.items():
            if given is not None and engine is not None and list(given) != getattr(self, name):
                raise InputError(f"`{name}` cannot be {given!r}: the engine's are {getattr(self, name)}")

    @property
    def engine(self) -> _Serializable | None:
        """Its `serialize()` gives TensorRT's plan."""
        return None if self._body is None else _Serializable(self._plan().plan)

    @property
    def input_names(self) -> list[str] | None:
        """The names of the input tensors, in torch2trt's order, which sorts the keys of a dict."""
        if self._body is None:
            return None
        return [name for argument in self.manifest["arguments"] for name in _names(argument["value"])]

    @property
    def output_names(self) -> list[str] | None:
        """The names of the output tensors, in the same order."""
        return None if self._body is None else _names(self.manifest["result"])

    def _load_from_state_dict(self, state_dict: Mapping[str, Any], prefix: str, *rest: Any) -> None:
        if f"{prefix}engine" in state_dict:
            raise FileError(
                f"torch2trt itself wrote this state dict, whose `{prefix}engine` is a plan with no manifest; "
                "convert the model again with `tch2trt.torch2trt`"
            )
        super()._load_from_state_dict(state_dict, prefix, *rest)


def torch2trt(
    module: torch.nn.Module,
    inputs: Any,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    log_level: Any = "ERROR",
    fp16_mode: bool = False,
    max_workspace_size: int = _DEFAULT_WORKSPACE,
    strict_type_constraints: bool = False,
    keep_network: bool = True,
    int8_mode: bool = False,
    int8_calib_dataset: Any = None,
    int8_calib_algorithm: Any = None,
    use_onnx: bool = False,
    default_device_type: Any = "GPU",
    dla_core: int = 0,
    gpu_fallback: bool = True,
    device_types: Mapping[Any, Any] | None = None,
    min_shapes: Any = None,
    max_shapes: Any = None,
    opt_shapes: Any = None,
    onnx_opset: int | None = None,
    max_batch_size: int | None = None,
    avg_timing_iterations: int | None = None,
    **options: Any,
) -> TRTModule:
    """`convert`, with the arguments of torch2trt's function of this name.

    Those for DLA and ONNX, `int8_calib_algorithm` and `avg_timing_iterations` must keep their defaults.

    Args:
        module: The model.
        inputs: A list of sample arguments, or a dataset of such lists, whose shapes give the ranges.
        input_names: Names for the input tensors. The default is `input_0` and so on.
        output_names: Names for the output tensors. The default is `output_0` and so on.
        log_level: How much of TensorRT's log to show: one of its severities, or the name of one.
        fp16_mode: Whether to compute in fp16. Inputs and outputs keep the model's types.
        max_workspace_size: The most scratch memory that a layer may use. The default sets no limit.
        strict_type_constraints: It always holds, because every network is strongly typed.
        keep_network: Whether to keep the network, which `evaluate` needs.
        int8_mode: Whether to quantize to int8.
        int8_calib_dataset: Lists of arguments to calibrate on. The default is `inputs`.
        min_shapes: The least shape of each input, nested as the inputs are.
        max_shapes: The greatest.
        opt_shapes: The one to tune for.
        max_batch_size: Lets the first axis of each input be from 1 to this.
        **options: The keywords of `convert`.

    Raises:
        InputError: An argument cannot be honoured. The message names it.
        Error: As from `convert`.
    """
    _refuse(locals() | options)
    options = {name: value for name, value in options.items() if name not in _REFUSED}
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"`module` is a {type(module).__name__}, and must be an nn.Module")
    if fp16_mode:
        _set(options, "precision", "fp16", "fp16_mode")
    # Calibration makes batches of its own, and their size does not change the scales.
    options.pop("int8_calib_batch_size", None)
    if int8_mode:
        _set(options, "quantize", "int8", "int8_mode")
        is_dataset = not isinstance(inputs, torch.Tensor | list | tuple)
        data = inputs if int8_calib_dataset is None and is_dataset else int8_calib_dataset
        if data is not None and options.setdefault("calibration", data) is not data:
            raise InputError("give either `int8_calib_dataset` or `calibration`, and not both")
    if max_workspace_size != _DEFAULT_WORKSPACE:
        _set(options, "workspace", max_workspace_size, "max_workspace_size")

    args, seen = _samples(inputs)
    call = Call.by_position(args, options.pop("kwargs", None) or {})
    given = {"min_shapes": min_shapes, "opt_shapes": opt_shapes, "max_shapes": max_shapes}
    ranges = _ranges(call, seen, given, max_batch_size)
    if any(least < greatest for axes in ranges.values() for least, _, greatest in axes):
        shapes = {".".join(map(str, route)): axes for route, axes in ranges.items() if axes}
        _set(options, "shapes", shapes, "min_shapes`, `max_shapes`, `max_batch_size` or a dataset as `inputs")
    call = call.with_tensors(
        [_within(tensor, ranges.get(route, [])) for route, tensor in _tensors(_arguments(call)).items()]
    )

    options["input_names"] = _in_our_order("input", input_names, _arguments(call), call.names)
    result = _result(module, call)
    # Whether a number in the result becomes a tensor is not known until the model is converted.
    has_numbers = any(isinstance(leaf, int | float) for _, leaf in trees.paths(result, ""))
    options["output_names"] = (
        output_names if has_numbers else _in_our_order("output", output_names, {"": result}, [""])
    )
    with _tensorrt_log(log_level):
        engine = convert(module, call.args, call.kwargs, **options)
    if not keep_network:
        for part in engine._tensorrt_parts():
            part.network = None
    converted = TRTModule(engine)
    converted._loading = engine._loading
    return converted


def tensorrt_converter(method: Any, *args: Any, **kwargs: Any) -> NoReturn:
    """Raises an error that says what to use in place of torch2trt's decorator."""
    raise InputError(
        f"`tensorrt_converter({method!r})` is not offered, because a converter in Python could not be "
        "verified. Most need no replacement, so try without it. If an operator is reported as unsupported, "
        'write it in other PyTorch operators with @tch2trt.decomposition("namespace::operator")'
    )


def _refuse(arguments: Mapping[str, Any]) -> None:
    for name, (harmless, reason) in _REFUSED.items():
        value = arguments.get(name)
        # The members of TensorRT's enums are told by their names, so that it need not be installed.
        plain = getattr(value, "name", value)
        if value is not None and not (isinstance(plain, int | str | dict) and plain in harmless):
            raise InputError(f"`{name}` cannot be honoured: {reason}")


def _set(options: dict[str, Any], keyword: str, value: Any, origin: str) -> None:
    if options.setdefault(keyword, value) != value:
        raise InputError(f"give either `{origin}` or `{keyword}`, and not both")


def _arguments(call: Call) -> dict[str, Any]:
    return dict(zip(call.names, call.values()))


def _tensors(value: Any, route: _Route = ()) -> dict[_Route, torch.Tensor]:
    """The tensors of a plain value, in the compiler's order."""
    if not isinstance(value, list | tuple | dict):
        return {route: value} if isinstance(value, torch.Tensor) else {}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {found: x for key, item in items for found, x in _tensors(item, (*route, key)).items()}


def _samples(inputs: Any) -> tuple[Sequence[Any], list[dict[_Route, torch.Size]]]:
    """The first sample's arguments, and every sample's shapes."""
    if isinstance(inputs, torch.Tensor | list | tuple):
        inputs = [inputs]
    if isinstance(inputs, Mapping | str) or not hasattr(inputs, "__len__") or len(inputs) == 0:
        raise InputError("`inputs` must be a list of the model's arguments, or a dataset of one or more")
    first: Sequence[Any] = ()
    seen: list[dict[_Route, torch.Size]] = []
    for index in range(len(inputs)):
        item = inputs[index]
        args = item if isinstance(item, list | tuple) else [item]
        seen.append({route: x.shape for route, x in _tensors(trees.plain(args)).items()})
        if index == 0:
            first = args
        if {r: len(shape) for r, shape in seen[-1].items()} != {r: len(s) for r, s in seen[0].items()}:
            raise InputError(f"item {index} of `inputs` differs from the first in its nesting or its ranks")
    return first, seen


def _ranges(
    call: Call,
    seen: Sequence[Mapping[_Route, torch.Size]],
    given: Mapping[str, Any],
    max_batch_size: int | None,
) -> dict[_Route, list[tuple[int, int, int]]]:
    """The least, tuned and greatest size of each axis of each positional tensor."""
    if max_batch_size is not None and (not isinstance(max_batch_size, int) or max_batch_size < 1):
        raise InputError(f"`max_batch_size` cannot be {max_batch_size!r}: expected an integer from 1 up")
    by_volume = sorted(seen, key=lambda shapes: sum(shape.numel() for shape in shapes.values()))
    ranges = {}
    for route, median in by_volume[len(seen) // 2].items():
        axes = list(zip(*(shapes[route] for shapes in seen)))
        own = {name: _shape_at(name, shapes, route, len(axes)) for name, shapes in given.items()}
        least = own["min_shapes"] or [min(sizes) for sizes in axes]
        greatest = own["max_shapes"] or [max(sizes) for sizes in axes]
        if max_batch_size is not None and axes:
            least[0] = 1
            greatest[0] = max_batch_size
        tuned = own["opt_shapes"] or [min(max(a, size), b) for a, size, b in zip(least, median, greatest)]
        ordered = list(zip(least, tuned, greatest))
        if not all(a <= size <= b for a, size, b in ordered):
            raise InputError(
                f"`min_shapes`, `opt_shapes` and `max_shapes` must not decrease, and for {_spelled(route)} "
                f"they are {least}, {tuned} and {greatest}"
            )
        ranges[(call.names[route[0]], *route[1:])] = ordered
    return ranges


def _shape_at(name: str, shapes: Any, route: _Route, rank: int) -> list[int] | None:
    if shapes is None:
        return None
    try:
        for key in route:
            shapes = shapes[key] if hasattr(shapes, "__getitem__") else getattr(shapes, key)
        shape = [int(size) for size in shapes]
    except (LookupError, AttributeError, TypeError, ValueError):
        shape = None
    if shape is None or len(shape) != rank:
        raise InputError(f"`{name}` must nest as `inputs` does, with {rank} sizes for {_spelled(route)}")
    return shape


def _spelled(route: _Route) -> str:
    return "inputs" + "".join(f"[{key!r}]" for key in route)


def _within(sample: torch.Tensor, axes: Sequence[tuple[int, int, int]]) -> torch.Tensor:
    """torch2trt takes a sample that is outside the ranges, so such a one is cropped or repeated."""
    for axis, (least, tuned, greatest) in enumerate(axes):
        size = sample.size(axis)
        if size and not least <= size <= greatest:
            logs.logger.warning("a sample's size of %d is outside its range, and becomes %d", size, tuned)
            sample = sample.index_select(axis, torch.arange(tuned, device=sample.device) % size)
    return sample


def _result(module: torch.nn.Module, call: Call) -> Any:
    """What the model returns, which shows how many outputs there are to name."""
    if isinstance(module, torch.jit.ScriptModule):
        # A loan copies the scripted modules within a model.
        module = _Caller(module)
    with jobs.COMPILING, _host.plain_pytorch():
        return trees.plain(_capture.result_of(module, call))


class _Caller(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, script: torch.jit.ScriptModule) -> None:
        super().__init__()
        self.script = script

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.script(*args, **kwargs)


def _in_our_order(kind: str, names: Sequence[str] | None, values: Any, roots: list[str]) -> list[str]:
    """torch2trt counts the tensors of a dict by its sorted keys, and the compiler as they come."""
    ours = list(_tensors(values))
    theirs = sorted(ours, key=lambda route: (roots.index(route[0]), *route[1:]))
    if names is None:
        names = [f"{kind}_{index}" for index in range(len(ours))]
    if isinstance(names, str) or len(names) != len(ours):
        raise InputError(f"`{kind}_names` must be a list of {len(ours)}, one for each tensor, not {names!r}")
    return [names[theirs.index(route)] for route in ours]


def _names(value: Any) -> list[str]:
    """The tensors' names in one of a manifest's nested values."""
    if not isinstance(value, dict):
        return []
    if "tensor" in value:
        return [value["tensor"]]
    entries = sorted(value.get("dict", []), key=lambda entry: entry[0])
    items = value.get("tuple") or value.get("list") or [item for _, item in entries]
    return [name for item in items for name in _names(item)]


@contextlib.contextmanager
def _tensorrt_log(severity: Any) -> Iterator[None]:
    name = getattr(severity, "name", severity)
    name = dict(enumerate(_SEVERITIES)).get(name) if isinstance(name, int) else str(name).upper()
    if name not in _SEVERITIES:
        raise InputError(f"`log_level` cannot be {severity!r}: expected one of {', '.join(_SEVERITIES)}")
    log = logs.logger.getChild("tensorrt")
    with contextlib.ExitStack() as undo:
        # The default leaves the application's own choice alone.
        if name != "ERROR":
            undo.callback(log.setLevel, log.level)
            log.setLevel(_SEVERITIES[name])
            if not log.hasHandlers():
                handler = logging.StreamHandler()
                undo.callback(log.removeHandler, handler)
                log.addHandler(handler)
        yield
