"""Runs a TensorRT plan on NumPy arrays.

It needs `numpy`, `cuda-bindings`, and the TensorRT that built the plan: `tensorrt-rtx` or `tensorrt`.
"""

import base64
import importlib
import json
import math
from collections.abc import Callable, Hashable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
NEWEST_FORMAT = 2
PACKAGES = {"rtx": "tensorrt_rtx", "standard": "tensorrt"}
DTYPES = {"f32": "f4", "f16": "f2", "i64": "i8", "i32": "i4", "i8": "i1", "u8": "u1", "bool": "?"}


class InputError(ValueError):
    """The inputs do not suit the engine. This is the caller's mistake, and not the server's."""


def passed(manifest: dict[str, Any], side: str) -> list[dict[str, Any]]:
    """The engine's inputs or its outputs, without those that carry its state."""
    kept = {state[side] for state in manifest.get("state", [])}
    return [spec for spec in manifest[f"{side}s"] if spec["name"] not in kept]


def first_value(state: dict[str, Any]) -> Array:
    """The manifest holds either every element, or one that stands for all."""
    # NumPy has no bfloat16, and these are only passed on as bytes.
    elements = np.frombuffer(base64.b64decode(state["first"]), DTYPES.get(state["dtype"], "u2"))
    return np.resize(elements, state["shape"])


def choose_profile(manifest: dict[str, Any], inputs: Mapping[str, Array]) -> int:
    """Check arrays against a manifest, and return the index of the first profile that takes them."""
    specs = passed(manifest, "input")
    names = [spec["name"] for spec in specs]
    if sorted(inputs) != sorted(names):
        raise InputError(f"the inputs are {sorted(inputs)}, and must be {sorted(names)}")
    symbols: dict[str, int] = {}
    for spec in specs:
        name, array = spec["name"], inputs[spec["name"]]
        ranges = [(d, d) if isinstance(d, int) else (d["min"], d["max"]) for d in spec["shape"]]
        within = all(low <= size <= high for (low, high), size in zip(ranges, array.shape))
        if array.dtype != np.dtype(DTYPES[spec["dtype"]]) or array.ndim != len(ranges) or not within:
            wanted = ", ".join(str(low) if low == high else f"{low}..{high}" for low, high in ranges)
            raise InputError(
                f"`{name}` is {array.dtype}{list(array.shape)}, and must be {spec['dtype']}[{wanted}]"
            )
        for axis, (dim, size) in enumerate(zip(spec["shape"], array.shape)):
            if isinstance(dim, dict) and symbols.setdefault(dim["expr"], size) != size:
                raise InputError(f"{name}.size({axis}) is {size}, and must equal {dim['expr']}")
    for index, profile in enumerate(manifest["profiles"] or [{}]):
        if all(low <= symbols[size] <= high for size, (low, _, high) in profile.items()):
            return index
    raise InputError(f"none of the engine's profiles takes the sizes {symbols}")


def with_noise(manifest: dict[str, Any], inputs: Mapping[str, Array]) -> dict[str, Array]:
    """`inputs`, and fresh random numbers for each of the engine's noise inputs that they lack."""
    specs = {spec["name"]: spec for spec in manifest["inputs"]}
    given = (pair for name in specs.keys() & inputs for pair in zip(specs[name]["shape"], inputs[name].shape))
    sizes = {dim["expr"]: size for dim, size in given if isinstance(dim, dict)}
    random = np.random.default_rng()
    filled = dict(inputs)
    for noise in manifest.get("noise", []):
        if noise["input"] not in inputs:
            spec = specs[noise["input"]]
            shape = [d if isinstance(d, int) else sizes.get(d["expr"], d["min"]) for d in spec["shape"]]
            draw = random.standard_normal if noise["distribution"] == "normal" else random.random
            filled[noise["input"]] = np.asarray(draw(shape, np.float32), DTYPES[spec["dtype"]])
    return filled


def trim(manifest: dict[str, Any], outputs: Mapping[str, Array]) -> dict[str, Array]:
    """The model's outputs, from all of an engine's: without padding, counts and status."""
    padding, outputs = manifest["padding"], dict(outputs)
    if padding["status"] is not None and (status := outputs.pop(padding["status"]).item()):
        raise InputError(padding["failures"][status - 1])
    for count in padding["counts"]:
        real = np.arange(outputs.pop(count["count"]).item())
        outputs[count["output"]] = outputs[count["output"]].take(real, count["axis"])
    return outputs


def require_shapes(infer_shapes: Callable[[], list[str]]) -> None:
    """Infer shapes. TensorRT raises for sizes that do not fit, and lists the inputs that have none."""
    try:
        unset = infer_shapes()
    except RuntimeError as error:
        raise InputError(f"the inputs' sizes do not suit the engine ({error})") from None
    if unset:
        raise InputError(f"TensorRT lacks the shapes of {unset}")


def _import(name: str, package: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise RuntimeError(f"cannot import {name} ({error}); install {package}") from None


class Runner:
    """One engine on one GPU. `plan` has its manifest beside it. Use it from one thread at a time."""

    def __init__(self, plan: str | Path, device: int = 0, allow_host_code: bool = False) -> None:
        self.manifest: dict[str, Any] = json.loads(Path(f"{plan}.json").read_text(encoding="utf-8-sig"))
        if self.manifest["format_version"] > NEWEST_FORMAT:
            raise RuntimeError(f"{plan} needs the runner of the tch2trt that converted it")
        for spec in passed(self.manifest, "input") + passed(self.manifest, "output"):
            if spec["dtype"] not in DTYPES:
                raise RuntimeError(f"`{spec['name']}` is {spec['dtype']}, which NumPy does not have")
        built_by = self.manifest["tensorrt"]
        package = PACKAGES[built_by["flavor"]]
        trt = _import(package, f"{package} {built_by['version']}")
        if not self.manifest["version_compatible"] and not f"{trt.__version__}.".startswith(
            f"{built_by['version']}."
        ):
            raise RuntimeError(
                f"the plan needs {package} {built_by['version']}, and this is {trt.__version__}"
            )

        self._cuda = _import("cuda.bindings.driver", "cuda-bindings")
        try:
            self._call("cuInit", 0)
            self._cuda_context = self._call("cuDevicePrimaryCtxRetain", self._call("cuDeviceGet", device))
        except (RuntimeError, OSError) as error:
            reason = str(error).splitlines()[0]
            raise RuntimeError(f"running an engine needs an NVIDIA GPU and its driver: {reason}") from None
        self._call("cuCtxSetCurrent", self._cuda_context)
        self._stream = self._call("cuStreamCreate", 0)
        self._buffers: dict[str, tuple[Any, int]] = {}
        #: For each sequence, the addresses of the input and the output of each state.
        self._sequences: dict[Hashable, list[list[int]]] = {}

        self._logger = trt.Logger(trt.Logger.WARNING)
        self._runtime = trt.Runtime(self._logger)
        self._runtime.engine_host_code_allowed = allow_host_code
        content = Path(plan).read_bytes()
        if built_by["flavor"] == "rtx":
            validity, mask = self._runtime.get_engine_validity(content)
            if validity == trt.EngineValidity.INVALID:
                known = trt.EngineInvalidityDiagnostics.__members__
                reasons = ", ".join(name for name, bit in known.items() if mask & int(bit))
                raise RuntimeError(f"{plan} cannot run on this GPU: {reasons or 'TensorRT gives no reason'}")
        self._engine = self._runtime.deserialize_cuda_engine(content)
        self._context = None if self._engine is None else self._engine.create_execution_context()
        if self._context is None:
            raise RuntimeError(f"TensorRT cannot load {plan}; its log says why")
        # A context starts with its plan's profiling verbosity, and the detailed one slows every run.
        if self._context.nvtx_verbosity == trt.ProfilingVerbosity.DETAILED:
            self._context.nvtx_verbosity = trt.ProfilingVerbosity.LAYER_NAMES_ONLY

    def run(self, inputs: Mapping[str, Array], sequence: Hashable = None) -> dict[str, Array]:
        """The engine's outputs by name, without its state. `trim` removes any padding.

        Each `sequence` has a state of its own, which stays on the GPU until `forget`.
        """
        inputs = with_noise(self.manifest, inputs)
        profile = choose_profile(self.manifest, inputs)
        context: Any = self._context
        self._call("cuCtxSetCurrent", self._cuda_context)
        if profile != context.active_optimization_profile:
            if not context.set_optimization_profile_async(profile, int(self._stream)):
                raise RuntimeError("TensorRT cannot change profiles; its log says why")
        for name, array in inputs.items():
            dense = np.ascontiguousarray(array)
            if not context.set_input_shape(name, array.shape or (1,)):
                raise InputError(f"TensorRT refuses the shape {list(array.shape)} for `{name}`")
            address = self._bind(name, dense.nbytes)
            if dense.nbytes:
                self._call("cuMemcpyHtoDAsync", address, dense.ctypes.data, dense.nbytes, self._stream)
        memories = self._state_of(sequence)
        for state, addresses in zip(self.manifest.get("state", []), memories):
            self._set_address(state["input"], addresses[0])
            self._set_address(state["output"], addresses[-1])
        require_shapes(context.infer_shapes)

        outputs = {}
        for spec in passed(self.manifest, "output"):
            shape, dtype = tuple(context.get_tensor_shape(spec["name"])), np.dtype(DTYPES[spec["dtype"]])
            outputs[spec["name"]] = np.empty(shape if spec["shape"] else (), dtype)
            self._bind(spec["name"], math.prod(shape) * dtype.itemsize)
        if not context.execute_async_v3(int(self._stream)):
            raise RuntimeError("TensorRT cannot run the engine; its log says why")
        for name, array in outputs.items():
            if array.nbytes:
                self._call(
                    "cuMemcpyDtoHAsync", array.ctypes.data, self._buffers[name][0], array.nbytes, self._stream
                )
        self._call("cuStreamSynchronize", self._stream)
        if not outputs.get(self.manifest["padding"]["status"], 0):
            for addresses in memories:
                addresses.reverse()
        return outputs

    def forget(self, sequence: Hashable = None) -> None:
        """Drop the state of a sequence, so that its next run starts from the first value."""
        self._call("cuCtxSetCurrent", self._cuda_context)
        for addresses in self._sequences.pop(sequence, []):
            for address in addresses:
                self._call("cuMemFree", address)

    def close(self) -> None:
        """Free the GPU's memory."""
        self._call("cuCtxSetCurrent", self._cuda_context)
        self._call("cuStreamSynchronize", self._stream)
        self._context = self._engine = None
        for sequence in list(self._sequences):
            self.forget(sequence)
        while self._buffers:
            self._call("cuMemFree", self._buffers.popitem()[1][0])
        self._call("cuStreamDestroy", self._stream)

    def _state_of(self, sequence: Hashable) -> list[list[int]]:
        """A state that is updated in place has one address for both."""
        if sequence not in self._sequences:
            memories = []
            for state in self.manifest.get("state", []):
                first = first_value(state)
                count = 1 if state["in_place"] else 2
                memories.append([int(self._call("cuMemAlloc", max(first.nbytes, 1))) for _ in range(count)])
                self._call(
                    "cuMemcpyHtoDAsync", memories[-1][0], first.ctypes.data, first.nbytes, self._stream
                )
            self._sequences[sequence] = memories
        return self._sequences[sequence]

    def _set_address(self, name: str, address: Any) -> None:
        context: Any = self._context
        if not context.set_tensor_address(name, int(address)):
            raise RuntimeError(f"TensorRT refuses the memory of `{name}`")

    def _bind(self, name: str, size: int) -> Any:
        """Give a tensor at least `size` bytes. Its buffer is kept between runs, and only grows."""
        if name in self._buffers and self._buffers[name][1] < size:
            self._call("cuMemFree", self._buffers.pop(name)[0])
        if name not in self._buffers:
            self._buffers[name] = self._call("cuMemAlloc", max(size, 1)), size
        self._set_address(name, self._buffers[name][0])
        return self._buffers[name][0]

    def _call(self, function: str, *arguments: Any) -> Any:
        status, *results = getattr(self._cuda, function)(*arguments)
        if status != self._cuda.CUresult.CUDA_SUCCESS:
            raise RuntimeError(f"{function} failed with {status.name}")
        return results[0] if results else None
