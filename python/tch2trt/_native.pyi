"""The compiler and the runtime. Values pass as lists, tuples and dicts of tensors and constants."""

from collections.abc import Callable
from typing import Any, NoReturn, final

import torch

from ._host import Script
from ._options import Loading, Path, Settings
from ._program import Program

VERSION: str

def command(arguments: list[str], advice: str) -> NoReturn:
    """Runs the command and ends the process. `advice` follows a report of unsupported operators."""

def examine() -> tuple[str, bool]:
    """What `tch2trt doctor` prints, and whether there is a GPU."""

def set_up_libraries(folders: list[Path], advice: str) -> None:
    """Adds folders in which shared libraries are sought. `advice` follows an error for want of TensorRT."""

def parse_shape(text: str) -> tuple[str | None, list[tuple[int, int | None, int]], int | None]:
    """The name, the least, tuned and greatest size of each axis, and the code of the element type."""

def read_samples(files: list[str]) -> dict[str, torch.Tensor]: ...
def check(settings: Settings, model: Path | None = None) -> str:
    """Describes the target of the settings, or fails now if they could not be built or saved."""

def compile(
    source: Program | Script | str,
    samples: list[Any] | dict[str, torch.Tensor],
    settings: Settings,
    progress: Callable[[str], None],
) -> Compiled:
    """Converts a model, and verifies it unless the settings say otherwise.

    With calibration data, `progress` must be a `Progress`.
    """

def samples(
    source: Program,
    given: list[Any] | dict[str, torch.Tensor],
    settings: Settings,
    parts: list[Compiled] | None,
) -> list[list[Any]]:
    """The sample arguments, or with `parts` those at the other sizes to verify a model of these parts at."""

def compare(
    got: Any, expected: Any, tolerance: float, perturbed: Callable[[], Any]
) -> tuple[str, float, str]:
    """The output that is furthest off, its error and how it differs. `perturbed` computes `got` anew."""

def limits(settings: Settings) -> tuple[float | None, float | None]:
    """`tolerance` and `max_error` as numbers."""

def write_atomically(path: Path, content: bytes) -> None: ...

@final
class Compiled:
    """A network, with no hold on its model."""

    @property
    def arguments(self) -> list[tuple[str, tuple[Any] | None]]:
        """Each argument's name, with its value if that is fixed and may be left out."""

    @property
    def assumptions(self) -> list[str]: ...
    @property
    def error(self) -> float | None:
        """The error against PyTorch at its precision, if it was verified."""

    @property
    def inputs(self) -> str:
        """JSON with the manifest's `inputs` and `profiles`."""

    @property
    def quantization(self) -> str:
        """JSON with the manifest's field of that name."""

    @property
    def default_tolerance(self) -> float: ...
    def order(self, values: list[Any]) -> list[torch.Tensor]:
        """The tensors in the order of the inputs, once their types and shapes are checked."""

    def perturbed(self) -> Compiled:
        """The same network, rounding differently."""

    def first_state(self) -> State: ...
    def evaluate(self, values: list[Any], state: State | None = None) -> Any:
        """This advances `state`."""

    def run_plugin(self, x: Any, on_gpu: bool) -> Any:
        """Runs the kernel of the network's first plugin alone, on the GPU or as compiled for the host."""

    def build(self, python: str) -> Plan:
        """`python` is JSON for the manifest's field of that name. The GIL is released meanwhile."""

    def cancel(self) -> None:
        """Makes a build on another thread fail at its next step."""

@final
class Plan:
    """A plan and its manifest."""

    @staticmethod
    def load(path: Path) -> Plan: ...
    @staticmethod
    def from_bytes(plan: bytes, manifest: bytes) -> Plan: ...
    @staticmethod
    def save_all(plans: list[tuple[Plan, Path]]) -> None:
        """Writes all of the files or none."""

    @staticmethod
    def check_destination(path: Path) -> None:
        """Fails if `path` cannot be written, or holds anything but an engine."""

    @property
    def plan(self) -> bytes: ...
    @property
    def manifest(self) -> str: ...
    @property
    def stats(self) -> str | None: ...
    @property
    def arguments(self) -> list[tuple[str, tuple[Any] | None]]: ...
    def first_state(self) -> State: ...
    def check(self, values: list[Any]) -> None:
        """Checks the arguments of a run, with no GPU."""

    def runner(self, device: int, loading: Loading) -> Runner: ...

@final
class State:
    """A model's state on the CPU."""

    def reset(self) -> None: ...
    def get_state(self) -> list[tuple[str, torch.Tensor]]: ...
    def set_state(self, values: dict[str, torch.Tensor]) -> None: ...

@final
class Runner:
    """A plan on a GPU."""

    @staticmethod
    def load(path: Path) -> Runner:
        """Puts any plan on the first GPU. Without a manifest, it takes and returns its tensors flat."""

    def another(self) -> Runner:
        """A runner of the same loaded plan, with a state of its own."""

    def run(self, values: list[Any]) -> Any: ...
    def reset(self) -> None: ...
    def get_state(self) -> list[tuple[str, torch.Tensor]]: ...
    def set_state(self, values: dict[str, torch.Tensor]) -> None: ...
    def save_cache(self) -> None: ...
