"""The keywords of `convert` and `load`."""

import difflib
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypedDict

from . import _calibration
from ._errors import InputError

Path = str | os.PathLike[str]
#: In the syntax of `--shape`, or with a size, `(min, max)` or `(min, opt, max)` for each axis.
Shape = str | Sequence[int | Sequence[int]]
#: By the position or the name of the input.
Shapes = Sequence[Shape | None] | Mapping[str, Shape] | str


class LoadKeywords(TypedDict, total=False):
    """How an engine is put on the GPU."""

    #: Replay runs as CUDA graphs.
    cuda_graphs: bool
    #: Where TensorRT-RTX keeps the kernels that it compiles. `Engine.save_runtime_cache` writes it.
    runtime_cache: Path | None
    #: Libraries of plugins that the engine needs.
    plugin_libraries: Sequence[Path]
    #: Trust a plan that holds code for the CPU: embedded plugins, or version compatibility.
    allow_host_code: bool


class Keywords(LoadKeywords, total=False):
    """The options of `convert`. All but `build` and `progress` are also the command's."""

    #: Further optimization profiles, each like `shapes`.
    profiles: Sequence[Shapes]
    #: Files of samples, in place of `args`.
    samples: Path | Sequence[Path]
    #: Give the fp32 inputs and outputs the type of `precision`. The samples stay the model's own.
    half_io: bool
    #: Let fp32 products and convolutions round to TF32, which is faster from Ampere on and is not verified.
    tf32: bool
    #: Modules (`head`, `layers.*.norm`) and operators (`softmax`) that stay in fp32.
    keep_fp32: str | Sequence[str]
    #: The most that the error on the samples may be, such as 0.02.
    max_error: float | None
    #: Quantise convolutions and products: `int8`, `fp8`, `int8-weights` or `int4-weights`.
    quantize: str | None
    #: Real inputs for that: a file of samples, a folder of them, or any iterable, such as a `DataLoader`. An
    #: item is a tensor, or the model's arguments in a sequence or a dict, with any number of rows.
    calibration: Path | Iterable[Any] | None
    #: Use the scales that `save_scales` wrote, in place of calibrating.
    scales: Path | None
    #: Write the scales here.
    save_scales: Path | None
    #: The largest error that verification accepts in the model's own types.
    tolerance: float | None
    #: Compare the network with PyTorch. The default is to.
    verify: bool
    #: Build the engine. Without that it needs no TensorRT, and can only be evaluated. The default is to.
    build: bool
    #: The most that a size which depends on the data may be.
    capacity: int | None
    #: Names for all of the engine's input tensors.
    input_names: Sequence[str] | None
    #: Names for all of the engine's output tensors.
    output_names: Sequence[str] | None
    #: `rtx`, or a version of standard TensorRT such as `10.3`. The default is the one that is installed.
    tensorrt: str | None
    #: Gather `Engine.stats`.
    stats: bool
    #: The most scratch memory that a layer may use, in bytes or as `512M`.
    workspace: int | str | None
    #: From 0, the quickest build, to 5, the quickest engine.
    optimization_level: int | None
    #: TensorRT-RTX only: the GPUs to build for, such as `sm89`.
    gpus: str | Sequence[str]
    #: Standard TensorRT only: a file of kernel timings that speeds up later builds.
    timing_cache: Path | None
    #: Standard TensorRT only: `ampere-plus` or `same-capability`.
    hardware_compatibility: str | None
    #: Standard TensorRT only: let later releases of the same major version run the plan.
    version_compatible: bool
    #: Standard TensorRT only: use plugins for leaky ReLU and interpolation.
    plugins: bool
    #: Standard TensorRT only: store the plugin libraries in the plan.
    embed_plugins: bool
    #: Libraries of custom operators that the model uses.
    load_libraries: Path | Sequence[Path]
    #: Schemas of custom operators whose library is not at hand.
    declare_ops: str | Sequence[str]
    #: Write the network here as text, or for Graphviz if the name ends in `.dot`.
    dump_network: Path | None
    #: Save the engine here.
    output: Path | None
    #: Show a progress line. The default is to in a terminal or a notebook.
    progress: bool | None


#: A flag that repeats is a keyword in the plural. These are the flags' own spellings.
_SINGULARS = {
    "declare_op": "declare_ops",
    "gpu": "gpus",
    "load_library": "load_libraries",
    "plugin_library": "plugin_libraries",
    "profile": "profiles",
    "shape": "shapes",
}


def _each(read: Callable[[Any], Any]) -> Callable[[Any], list[Any]]:
    def read_all(value: Any) -> list[Any]:
        is_one = isinstance(value, str | os.PathLike) or not isinstance(value, Iterable)
        return [read(each) for each in ([value] if is_one else value)]

    return read_all


def _flag(value: Any) -> bool:
    if value not in (True, False):
        raise ValueError("expected True or False")
    return bool(value)


def _shape(shape: Shape) -> str:
    if isinstance(shape, str):
        return shape
    return "x".join("..".join(map(str, axis)) if isinstance(axis, Sequence) else str(axis) for axis in shape)


def _shapes(shapes: Shapes) -> list[str]:
    if isinstance(shapes, str):
        return shapes.split(";")
    if isinstance(shapes, Mapping):
        return [f"{name}={_shape(shape)}" for name, shape in shapes.items()]
    if any(shape is None for shape in shapes):
        return _shapes({str(position): shape for position, shape in enumerate(shapes) if shape is not None})
    return [_shape(shape) for shape in shapes if shape is not None]


def _precision(value: Any) -> str:
    names = {"torch.float32": "fp32", "torch.float16": "fp16", "torch.bfloat16": "bf16"}
    return names.get(str(value), str(value))


def _option(read: Callable[[Any], Any], default: Any = None) -> Any:
    if default == []:
        return field(default_factory=list, metadata={"read": read})
    return field(default=default, metadata={"read": read})


@dataclass
class Loading:
    """`LoadKeywords`, in the forms that the native module reads."""

    cuda_graphs: bool = _option(_flag, False)
    runtime_cache: str | None = _option(os.fspath)
    plugin_libraries: list[str] = _option(_each(os.fspath), [])
    allow_host_code: bool = _option(_flag, False)

    def update(self, keywords: Mapping[str, Any]) -> None:
        """Takes a user's keywords. `None` leaves the default."""
        known = self.__dataclass_fields__
        for given, value in keywords.items():
            name = _SINGULARS.get(given, given)
            if name not in known:
                nearest = difflib.get_close_matches(name, known, n=1)
                raise InputError(f"there is no option `{given}`" + "".join(f"; try `{n}`" for n in nearest))
            try:
                if value is not None:
                    setattr(self, name, known[name].metadata["read"](value))
            except (TypeError, ValueError) as error:
                raise InputError(f"`{given}` cannot be {value!r}: {error}") from None


@dataclass
class Settings(Loading):
    """`Keywords`, in the forms that the native module reads. It parses the texts as the command does."""

    shapes: list[str] = _option(_shapes, [])
    profiles: list[list[str]] = _option(_each(_shapes), [])
    samples: list[str] = _option(_each(os.fspath), [])
    precision: str = _option(_precision, "fp32")
    half_io: bool = _option(_flag, False)
    tf32: bool = _option(_flag, False)
    fallback: bool = _option(_flag, False)
    keep_fp32: list[str] = _option(_each(str), [])
    max_error: str | None = _option(str)
    quantize: str | None = _option(str)
    calibration: list[str | _calibration.Stream] = _option(_calibration.sources, [])
    scales: str | None = _option(os.fspath)
    save_scales: str | None = _option(os.fspath)
    tolerance: str | None = _option(str)
    verify: bool = _option(_flag, True)
    build: bool = _option(_flag, True)
    capacity: str | None = _option(str)
    input_names: list[str] = _option(_each(str), [])
    output_names: list[str] = _option(_each(str), [])
    tensorrt: str | None = _option(str)
    stats: bool = _option(_flag, False)
    workspace: str | None = _option(str)
    optimization_level: str | None = _option(str)
    gpus: list[str] = _option(_each(str), [])
    timing_cache: str | None = _option(os.fspath)
    hardware_compatibility: str | None = _option(str)
    version_compatible: bool = _option(_flag, False)
    plugins: bool = _option(_flag, False)
    embed_plugins: bool = _option(_flag, False)
    load_libraries: list[str] = _option(_each(os.fspath), [])
    declare_ops: list[str] = _option(_each(str), [])
    dump_network: str | None = _option(os.fspath)
    output: str | None = _option(os.fspath)
    progress: bool | None = _option(_flag)

    def update(self, keywords: Mapping[str, Any]) -> None:
        keywords = dict(keywords)
        if keywords.pop("no_verify", False):
            keywords["verify"] = False
        super().update(keywords)
        if self.quantize and self.fallback:
            raise InputError(
                "`quantize` cannot go with `fallback`, since calibration needs one whole network"
            )
        if self.output is not None and not self.build:
            raise InputError("`output` cannot go with `build=False`, which makes no engine to save")
        if self.save_scales and not self.quantize:
            raise InputError("`save_scales` needs `quantize`")
        if self.half_io and self.fallback:
            raise InputError(
                "`half_io` cannot go with `fallback`, whose parts in PyTorch keep the model's types"
            )
