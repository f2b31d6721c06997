"""The engine, as a module."""

from __future__ import annotations

import io
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from .. import _native
from .._base.errors import Error, InputError
from .._options import LOADING, Path, Settings
from . import archive
from .parts import Body, Part, TensorRTPart
from .whole import Whole


class KeptOperator(NamedTuple):
    """An operator that stays in fp32."""

    #: Such as `aten::softmax`.
    name: str
    #: The path of its module. It is empty for the model's own `forward`.
    module: str
    #: Its file and line, if the model records them.
    source: str | None
    #: Such as `to limit the error`.
    reason: str


class Engine(torch.nn.Module):  # type: ignore[misc]
    """A converted model. `convert` and `load` make one, and `Engine()` is empty until `load_state_dict`.

    It is called as the model was, and returns what the model did. CUDA tensors go in and come out with no
    copy, in order with PyTorch's current stream. If all the inputs are on the CPU, so are the outputs. The
    first call on each GPU loads the plan there. Nothing in it records gradients.

    Whatever the model changed from call to call is the engine's state, which stays on the GPU between calls.
    """

    def __init__(self, body: Body | None = None, **options: Any) -> None:
        super().__init__()
        self._body = body
        self._loading = Settings(options, LOADING)
        self.eval()

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Runs the engine on the GPU."""
        return self._filled().run(args, kwargs)

    def evaluate(self, *args: Any, **kwargs: Any) -> Any:
        """Computes the same network on the CPU. The model takes no part, and no GPU is needed.

        A saved plan does not hold the network, so this needs the engine that `convert` returned, or ONNX.
        """
        return self._filled().evaluate(args, kwargs)

    def reset(self) -> None:
        """Gives the state its first value again: the one that the model had when it was converted."""
        if memory := self._filled().memory:
            memory.reset()

    def get_state(self) -> dict[str, torch.Tensor]:
        """A copy of the state on the CPU, by the paths of the model's buffers and attributes."""
        memory = self._filled().memory
        return dict(memory.get_state()) if memory else {}

    def set_state(self, state: Mapping[str, torch.Tensor]) -> None:
        """Replaces the parts of the state that are named, and leaves the others."""
        if memory := self._filled().memory:
            memory.set_state({name: torch.as_tensor(value) for name, value in state.items()})
        elif state:
            raise InputError(f"the engine has no state `{next(iter(state))}`")

    def set_weights(self, weights: Mapping[str, torch.Tensor]) -> None:
        """Replaces the parameters that are named, which `swappable` must have matched, with no build.

        The engine keeps a copy, and `save` writes that. A wrong name, shape or type is an error that changes
        nothing.
        """
        body = self._filled()
        if not isinstance(body, TensorRTPart):
            raise InputError("an engine in several parts has no swappable weights")
        body.set_weights({name: torch.as_tensor(value) for name, value in weights.items()})

    def save(self, path: Path) -> str | None:
        """Writes the plan to `path` and its manifest to `path.json`, as the command does.

        They hold the first value of any state. An engine that has parts in PyTorch is one file, which only
        `load` reads.

        A name that ends in `.onnx` gets an ONNX file for the TensorRT that `convert` was told of. That needs
        no plan, and the result is then the `trtexec` command that builds the file.
        """
        return self._filled().save(path)

    def save_runtime_cache(self) -> None:
        """Writes the kernels that TensorRT-RTX has compiled so far to the `runtime_cache` file."""
        for part in self._tensorrt_parts():
            part.save_runtime_cache()

    @property
    def parts(self) -> list[Part]:
        """What runs in turn. There is one part, unless `fallback=True` left some operators to PyTorch."""
        return list(self._filled().parts)

    @property
    def manifest(self) -> dict[str, Any]:
        """The inputs and outputs, how the engine was built, and how it compared with PyTorch."""
        manifest: dict[str, Any] = json.loads(self._only_part().manifest)
        return manifest

    @property
    def error(self) -> float | None:
        """The largest error against PyTorch on the samples, at the engine's precision, if it was verified."""
        return self._filled().error

    @property
    def output_errors(self) -> dict[str, float]:
        """The error of each output on the samples, at the engine's precision. It is empty if not verified."""
        return dict(self._only_part().account.output_errors)

    @property
    def module_errors(self) -> dict[str, float]:
        """The error after each module, in the order in which they finish. It needs `per_module=True`."""
        errors = self._only_part().account.module_errors
        if errors is None:
            raise Error("the errors by module were not measured; convert the model with `per_module=True`")
        return dict(errors)

    @property
    def kept_in_fp32(self) -> list[KeptOperator]:
        """The operators that the conversion chose to leave out of fp16 or bf16, and why."""
        return [KeptOperator(*kept) for part in self._tensorrt_parts() for kept in part.account.kept]

    @property
    def stats(self) -> dict[str, Any] | None:
        """The builder's figures, if it was converted with `stats=True`."""
        stats: dict[str, Any] | None = json.loads(self._plan().stats or "null")
        return stats

    @property
    def quantization(self) -> dict[str, Any] | None:
        """`quantize`'s `share` of the weights, the layers that it `kept`, its `error` and `decibels`."""
        body = self._filled()
        if not isinstance(body, TensorRTPart):
            return None
        report: dict[str, Any] | None = (
            json.loads(body.network.quantization) if body.network else self.manifest.get("quantization")
        )
        return report

    @property
    def assumptions(self) -> list[str]:
        """What the conversion took for granted or chose by itself, such as a size that it froze."""
        return list(self._filled().assumptions)

    def get_extra_state(self) -> torch.Tensor:
        """The engine's files as one tensor of bytes, so that `weights_only` and safetensors can hold it."""
        if self._body is None:
            return torch.empty(0, dtype=torch.uint8)
        return torch.frombuffer(bytearray(archive.pack(self._body.files())), dtype=torch.uint8)

    def set_extra_state(self, state: torch.Tensor) -> None:
        packed = bytearray(state.numel())
        if packed:
            torch.frombuffer(packed, dtype=torch.uint8).copy_(state)
        self._body = body_of_files(archive.unpack(io.BytesIO(packed)), self._loading) if packed else None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_body": self.get_extra_state()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.set_extra_state(state["_body"])

    def __deepcopy__(self, memo: dict[int, Any]) -> Engine:
        """A copy shares the plan and the network, and carries its state on from here by itself."""
        engine: Engine = type(self).__new__(type(self))
        engine.__dict__.update(vars(self))
        torch.nn.Module.__init__(engine)
        for name, child in self.named_children():
            engine.add_module(name, child)
        engine.eval()
        if self._body is not None:
            engine._body = self._body.with_own_state()
            engine.set_state(self.get_state())
        return engine

    def extra_repr(self) -> str:
        if self._body is None:
            return "empty"
        if isinstance(self._body, TensorRTPart):
            return self._body.summary.rstrip()
        return "\n".join(map(repr, self.parts))

    def _filled(self) -> Body:
        if self._body is None:
            raise Error("the engine is empty; fill it with `load_state_dict`")
        return self._body

    def _tensorrt_parts(self) -> list[TensorRTPart]:
        return [part for part in self.parts if isinstance(part, TensorRTPart)]

    def _only_part(self) -> TensorRTPart:
        body = self._filled()
        if not isinstance(body, TensorRTPart):
            raise Error("only an engine in one part has a manifest and figures")
        return body

    def _plan(self) -> _native.Plan:
        plan = self._only_part().plan
        if plan is None:
            raise Error("only an engine that was built has a plan and figures")
        return plan


def body_of_files(files: Mapping[str, bytes], loading: Settings) -> Body:
    return (Whole if archive.PARTS_INDEX in files else TensorRTPart).of_files(files, loading)
