"""The compiler and the runtime. Values pass as lists, tuples and dicts of tensors and constants."""

import pathlib
from collections.abc import Callable
from typing import Any, NoReturn, final

import torch

from ._host import Script
from ._host.program import Program, Samples
from ._host.streams import Stream
from ._options import Path

#: The name, the least, tuned and greatest size of each axis, the code of the element type, and the text form.
Shape = tuple[str | None, list[tuple[int, int | None, int]], int | None, str]

VERSION: str

def command(arguments: list[str], advice: str) -> NoReturn:
    """Runs the command and ends the process. `advice` follows a report of unsupported operators."""

def examine() -> tuple[str, bool]:
    """What `tch2trt doctor` prints, and whether there is a GPU."""

def set_up_libraries(folders: list[Path], advice: str) -> None:
    """Adds folders in which shared libraries are sought. `advice` follows an error for want of TensorRT."""

def definitions(of_loading: bool) -> list[tuple[str, str]]:
    """The keyword and the documentation of each option of a conversion, or else of loading an engine."""

def read_samples(options: Options) -> dict[str, torch.Tensor]: ...
def compile(
    source: Program | Script | str,
    samples: Samples,
    options: Options,
    progress: Callable[[str], None] | None = None,
) -> Compiled:
    """Converts a model, and verifies it unless the options say otherwise.

    With calibration data, `progress` must be a `Progress`. With a `report`, an exception has an `_account`.
    """

def function_converters() -> list[str]:
    """The full names of the Python functions that have converters of their own."""

def unproved(source: Program, samples: Samples, options: Options) -> list[Unproved]:
    """A recorded program's assumptions that fail for some inputs. With none, it fails as `compile` would."""

@final
class Unproved:
    #: Its position among the program's assumptions.
    number: int
    #: What the model has read, such as `x.size(1)`.
    subject: str
    #: The least and the greatest that it can be, if it is an integer that has bounds.
    bounds: tuple[int, int] | None
    #: Whether it depends on the values of the inputs, and not on their sizes alone.
    is_on_data: bool
    #: The inputs' shapes in a few calls that reach it, and that fail it if sizes decide that.
    witnesses: list[list[list[int]]]

def verify_parts(guards: Program, samples: Samples, options: Options, trial: Any) -> tuple[bool, float]:
    """Verifies a model in several parts. `_conversion.trial.Trial` has the rest."""

def compare(got: Any, expected: Any) -> tuple[str, float, str]:
    """The output that is furthest off, its error and how it differs."""

def write_atomically(path: Path, content: bytes) -> None: ...
def check_output(path: Path) -> None:
    """Fails if `path` cannot be written, or holds anything but an earlier output of its kind."""

def encoder_path(path: Path) -> pathlib.Path:
    """Where the encoder of the language model at `path` is saved."""

@final
class Options:
    """The values of the keywords that `definitions` has."""

    #: The sizes of the samples that are made for the first profile's shapes: small ones, and then the tuned.
    sample_sizes: list[list[list[int]]]
    #: The shapes of the first profile and of each further one.
    profiles: list[list[Shape]]
    input_names: list[str]
    precision: str
    keep_fp32: list[str]
    swappable: list[str]
    error_limit: float
    quantizes_activations: bool
    #: Those of operators, and those of plugins.
    libraries: list[list[Path]]

    def __init__(self, keywords: dict[str, Any], streams: list[Stream], is_for_part: bool) -> None: ...
    def check(self, builds: bool, model: Path | None) -> str: ...

@final
class Account:
    """What a conversion did. A new one is of a conversion that has not begun."""

    #: Each error is at the engine's precision.
    output_errors: list[tuple[str, float]]
    module_errors: list[tuple[str, float]] | None
    #: The name, the module and the source of each operator that stays in fp32, and why.
    kept: list[tuple[str, str, str | None, str]]

    def __init__(self, options: Options) -> None: ...
    def summary(self, plan: Plan | None) -> str: ...
    def save(self, path: Path, plan: Plan | None, failure: str | None) -> None:
        """Writes the HTML page."""

@final
class Compiled:
    """A network. Its weights may be a live model's own."""

    account: Account

    @property
    def arguments(self) -> list[tuple[str, tuple[Any] | None]]:
        """Each argument's name, with its value if that is fixed and may be left out."""

    @property
    def assumptions(self) -> list[str]: ...
    @property
    def error(self) -> float | None:
        """The error against PyTorch at its precision, if it was verified."""

    @property
    def ranges(self) -> list[list[tuple[str, list[tuple[int, int, int]]]]]:
        """For each profile, each input's name with the least, tuned and greatest size of its axes."""

    @property
    def idle_patterns(self) -> list[str]:
        """Those of `keep_fp32` that match nothing."""

    @property
    def quantization(self) -> str:
        """JSON with the manifest's field of that name."""

    def samples(self) -> list[torch.Tensor]:
        """A copy of the sample of each input."""

    def order(self, values: list[Any]) -> list[torch.Tensor]:
        """The tensors in the order of the inputs, once their types and shapes are checked."""

    def with_weights(self, state: State) -> Compiled:
        """The same network, with the swappable weights that `state` has."""

    def perturbed(self) -> Compiled:
        """The same network, rounding differently."""

    def first_state(self) -> State: ...
    def evaluate(self, values: list[Any], state: State | None = None) -> Any:
        """This advances `state`."""

    def run_plugin(self, x: Any, on_gpu: bool) -> Any:
        """Runs the kernel of the network's first plugin alone, on the GPU or as compiled for the host."""

    def build(self, options: Options, python: str) -> Plan:
        """`python` is JSON for the manifest's field of that name. The GIL is released meanwhile."""

    def apart_from_model(self) -> Compiled:
        """The same network, which no change of the model reaches. The GIL is released meanwhile."""

    def cancel(self) -> None:
        """Makes a build on another thread fail at its next step."""

@final
class Plan:
    """A plan and its manifest."""

    #: What `tch2trt inspect` prints.
    summary: str

    @staticmethod
    def load(path: Path) -> Plan: ...
    @staticmethod
    def from_bytes(plan: bytes, manifest: bytes) -> Plan: ...
    @staticmethod
    def save_all(plans: list[tuple[Plan, Path]]) -> None:
        """Writes all of the files or none."""

    @property
    def plan(self) -> bytes: ...
    @property
    def manifest(self) -> str: ...
    @property
    def stats(self) -> str | None: ...
    @property
    def arguments(self) -> list[tuple[str, tuple[Any] | None]]: ...
    def first_state(self) -> State: ...
    def with_weights(self, state: State) -> Plan:
        """A copy with the swappable weights that `state` has."""

    def check(self, values: list[Any]) -> None:
        """Checks the arguments of a run, with no GPU."""

    def runner(self, device: int, options: Options) -> Runner: ...

@final
class Onnx:
    """An ONNX file that tch2trt wrote."""

    summary: str

    @staticmethod
    def is_name(path: Path) -> bool: ...
    @staticmethod
    def save_all(models: list[tuple[Compiled, str, Path]], options: Options) -> str | None:
        """Writes all of the files or none, and gives the `trtexec` commands. The text is as for `build`."""

    @staticmethod
    def load(path: Path) -> Onnx: ...
    @property
    def path(self) -> pathlib.Path: ...
    @property
    def manifest(self) -> str: ...
    @property
    def arguments(self) -> list[tuple[str, tuple[Any] | None]]: ...
    def first_state(self) -> State: ...
    def without_bf16(self) -> bytes:
        """The model with fp32 in place of bf16, and without any external data."""

    def evaluate(
        self, values: list[Any], state: State, compute: Callable[[list[torch.Tensor]], list[torch.Tensor]]
    ) -> Any:
        """`compute` gives all of the graph's outputs for all of its inputs. This advances `state`."""

@final
class State:
    """A model's state and its swappable weights, on the CPU."""

    def reset(self) -> None: ...
    def get_state(self) -> list[tuple[str, torch.Tensor]]: ...
    def set_state(self, values: dict[str, torch.Tensor]) -> None: ...
    def set_weights(self, values: dict[str, torch.Tensor]) -> None: ...

@final
class Runner:
    """A plan on a GPU."""

    @staticmethod
    def load(path: Path) -> Runner:
        """Puts any plan on the first GPU. Without a manifest, it takes and returns its tensors flat."""

    def another(self) -> Runner:
        """A runner of the same loaded plan, with a state and an execution context of its own."""

    def sibling(self) -> Runner:
        """A runner with a state of its own, which takes turns in this one's execution context."""

    def run_raw(
        self, inputs: list[tuple[str, str, tuple[int, ...], bytes]], trims: bool
    ) -> list[tuple[str, str, list[int], bytearray]]:
        """Each tensor is its name, its type as a manifest has it, its shape and its bytes."""

    def run(self, values: list[Any]) -> Any: ...
    def reset(self) -> None: ...
    def get_state(self) -> list[tuple[str, torch.Tensor]]: ...
    def set_state(self, values: dict[str, torch.Tensor]) -> None: ...
    def set_weights(self, values: dict[str, torch.Tensor]) -> None: ...
    def save_cache(self) -> None: ...
