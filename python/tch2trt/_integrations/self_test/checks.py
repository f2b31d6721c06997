"""What each check does. It returns its figures in words, or raises."""

import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ... import _native
from ..._base.errors import MismatchError
from ..._conversion.api import convert
from ..._engine.engine import Engine
from ..._engine.parts import TensorRTPart
from ..._host import trees
from ..._options import Settings
from . import layers, models, onnx_route

#: The errors that `verify --engine` accepts.
_TOLERANCES = {"fp32": 1e-3, "fp16": 2e-2}
#: Any version that has plugins would do, since their kernels run with no TensorRT.
_TARGET_WITH_PLUGINS = "11.4"


class SkippedError(Exception):
    """The check cannot be made with what is installed."""


@dataclass(frozen=True)
class Device:
    """Where engines run: on the GPU, or in the evaluator."""

    is_gpu: bool

    @property
    def has_torch(self) -> bool:
        """Whether PyTorch can use the GPU too. If not, an engine is given tensors on the CPU."""
        return self.is_gpu and bool(torch.cuda.is_available())

    def place(self, x: Any) -> Any:
        return x.cuda() if self.has_torch else x

    def run(self, engine: Engine, x: Tensor) -> Any:
        return engine(self.place(x)) if self.is_gpu else engine.evaluate(x)

    def synchronize(self) -> None:
        if self.has_torch:
            torch.cuda.synchronize()

    def milliseconds(self, run: Callable[[], object]) -> str:
        """The median time of single runs, after as many to warm up."""
        count = 50 if self.is_gpu else 1
        seconds = []
        for _ in range(2 * count):
            started = time.perf_counter()
            run()
            self.synchronize()
            seconds.append(time.perf_counter() - started)
        return f"{statistics.median(seconds[count:]) * 1e3:.3f} ms"


def error_of(got: Any, expected: Any, precision: str) -> float:
    """The error as verification measures it, unless it is too large."""
    got = trees.map_tensors(Tensor.cpu, got)
    tolerance = _TOLERANCES[precision]
    output, error, detail = _native.compare(got, expected)
    if not error <= tolerance:
        raise MismatchError(f"`{output}` differs from PyTorch's: {detail}")
    return error


def _converted(model: nn.Module, x: Tensor, **options: Any) -> Engine:
    return convert(model.eval(), (x,), progress=False, **options)


def _plugin(function: layers.Function, device: Device) -> str:
    errors = []
    for precision, dtype in [("fp32", torch.float32), ("fp16", torch.float16)]:
        x = torch.randn(layers.SHAPE).to(dtype)
        options = {"plugins": True, "tensorrt": _TARGET_WITH_PLUGINS, "build": False, "verify": False}
        (part,) = _converted(layers.Applying(function), x, **options).parts
        assert isinstance(part, TensorRTPart)
        assert part.network is not None
        got = part.network.run_plugin(x, device.is_gpu)
        errors.append(f"{error_of(got.float(), function(x.float()), precision):.1e} in {precision}")
    return f"error {' and '.join(errors)}"


def _layers(make: Callable[[], nn.Module], precision: str, device: Device) -> str:
    model = make()
    engine = _converted(model, torch.randn(layers.SHAPE), shapes=[layers.RANGE], precision=precision)
    # The two have other batches than the sample, and sums of opposite signs to take both ways at a branch.
    feeds = [torch.randn(1, *layers.SHAPE[1:]) + 0.3, torch.randn(3, *layers.SHAPE[1:]) - 0.3]
    return f"error {max(error_of(device.run(engine, x), model(x), precision) for x in feeds):.1e}"


def _model(make: Callable[[], tuple[nn.Module, Tensor]], device: Device) -> str:
    model, x = make()
    engine = _converted(model, x, precision="fp16", half_io=True)
    expected = model(x)
    x = device.place(_halved(x))
    figures = [f"error {error_of(device.run(engine, x).float(), expected, 'fp16'):.1e}"]
    figures.append(f"tch2trt {device.milliseconds(partial(device.run, engine, x))}")
    if device.has_torch:
        figures.append(f"PyTorch {device.milliseconds(partial(model.half().cuda(), x))}")
    elif device.is_gpu:
        figures.append("with copies to and from the GPU, which this PyTorch cannot use")
    return ", ".join(figures)


def _through_onnx(make: Callable[[], tuple[nn.Module, Tensor]], device: Device) -> str:
    flavor = "rtx" if "RTX" in Settings({}).check() else "standard"
    if missing := onnx_route.missing_packages(flavor):
        raise SkippedError(f"Python lacks {', '.join(missing)}; the extra `onnx-route` brings them for RTX")
    model, x = make()
    expected = model.eval()(x)
    with tempfile.TemporaryDirectory() as folder:
        plan = onnx_route.build(model.half(), _halved(x), flavor, Path(folder))
        if not device.is_gpu:
            raise SkippedError("the plan is built, and the evaluator cannot run a plan")
        run = partial(_native.Runner.load(plan).run, [device.place(_halved(x))])
    return f"error {error_of(run()[0].float(), expected, 'fp16'):.1e}, ONNX route {device.milliseconds(run)}"


def _halved(x: Tensor) -> Tensor:
    return x.half() if x.is_floating_point() else x


#: They are in the order in which they run: what a failure would explain most about comes first.
CHECKS: dict[str, Callable[[Device], str]] = {
    **{f"plugin kernel: {name}": partial(_plugin, function) for name, function in layers.PLUGINS.items()},
    **{f"layers: {name}": partial(_layers, *how) for name, how in layers.LAYERS.items()},
    **{f"model in fp16: {name}": partial(_model, make) for name, make in models.MODELS.items()},
    **{f"ONNX route in fp16: {name}": partial(_through_onnx, make) for name, make in models.MODELS.items()},
}
