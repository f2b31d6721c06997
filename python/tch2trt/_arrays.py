"""Running a plan on NumPy arrays, with no PyTorch."""

import json
import os
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._base.errors import Error, InputError

_DTYPES: dict[str, np.dtype[Any]] = {
    "f32": np.dtype(np.float32),
    "f16": np.dtype(np.float16),
    "i64": np.dtype(np.int64),
    "i32": np.dtype(np.int32),
    "i8": np.dtype(np.int8),
    "u8": np.dtype(np.uint8),
    "bool": np.dtype(np.bool_),
}
_NAMES = {dtype: name for name, dtype in _DTYPES.items()}


class NumpyRunner:
    """A saved plan on one GPU, for a server that has no PyTorch. Threads take turns with it.

    It takes and gives the plan's own tensors, by name. The options are those of `load`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        device: int = 0,
        *,
        cuda_graphs: bool = False,
        plugin_libraries: Sequence[str | os.PathLike[str]] = (),
        allow_host_code: bool = False,
    ) -> None:
        plan = _native.Plan.load(path)
        #: The inputs and outputs, and how the engine was built.
        self.manifest: dict[str, Any] = json.loads(plan.manifest)
        carried = {state[end] for state in self.manifest.get("state", []) for end in ("input", "output")}
        carried |= {weight["input"] for weight in self.manifest.get("weights", [])}
        for spec in self.manifest["inputs"] + self.manifest["outputs"]:
            if spec["dtype"] not in _DTYPES and spec["name"] not in carried:
                raise Error(f"`{spec['name']}` is {spec['dtype']}, which NumPy does not have")
        options = {
            "cuda_graphs": cuda_graphs,
            "plugin_libraries": plugin_libraries,
            "allow_host_code": allow_host_code,
        }
        self._runner = plan.runner(device, _native.Options(options, [], False))
        self._sequences: dict[Hashable, _native.Runner] = {}

    def run(
        self, inputs: Mapping[str, NDArray[Any]], sequence: Hashable = None, *, trim: bool = True
    ) -> dict[str, NDArray[Any]]:
        """Runs the engine, and waits for its outputs. Noise that is not among `inputs` is drawn afresh.

        Args:
            inputs: An array for each input, of its exact type.
            sequence: Any key. Each has a state of its own, which stays on the GPU until `forget`.
            trim: Whether to cut the padding off the outputs, and to leave out their counts and the status.
        """
        raw = []
        for name, given in inputs.items():
            array = np.asarray(given)
            if array.dtype not in _NAMES:
                raise InputError(f"`{name}` is {array.dtype}, which TensorRT cannot take")
            raw.append((name, _NAMES[array.dtype], array.shape, array.tobytes()))
        outputs = self._runner_for(sequence).run_raw(raw, trim)
        return {
            name: np.frombuffer(data, _DTYPES[dtype]).reshape(shape) for name, dtype, shape, data in outputs
        }

    def forget(self, sequence: Hashable = None) -> None:
        """Drops the state of a sequence, so that its next run starts from the first value."""
        if sequence is None:
            self._runner.reset()
        self._sequences.pop(sequence, None)

    def _runner_for(self, sequence: Hashable) -> _native.Runner:
        if sequence is None:
            return self._runner
        return self._sequences.get(sequence) or self._sequences.setdefault(sequence, self._runner.sibling())
