"""The exceptions."""

from collections.abc import Sequence
from dataclasses import dataclass, field

WAYS_ON = """\
help: in Python, write an operator in other PyTorch operators with @tch2trt.decomposition("{operator}"),
      or leave it to PyTorch with tch2trt.convert(..., fallback=True)"""


class Error(Exception):
    """Anything that goes wrong in tch2trt."""


@dataclass(frozen=True)
class Operator:
    """An operator that cannot be converted, with the first place where it is used."""

    #: Such as `aten::linalg_svd`.
    name: str
    #: The argument, mode or type that is in the way. `None` means that the operator has no converter.
    reason: str | None
    #: How many times it is called.
    count: int
    #: The path of the module that calls it first. It is empty for the model's own `forward`.
    module: str
    #: The file and line of that call, if the model records them.
    source: str | None
    #: The types of that call's tensors, such as `f32[1, 64, 256]`.
    inputs: tuple[str, ...]
    _node: int | None = field(default=None, repr=False, compare=False)


class UnsupportedError(Error):
    """The model uses something that cannot be converted. `operators` lists all of it."""

    def __init__(
        self, message: str, operators: Sequence[Operator] = (), calls: Sequence[Operator] = ()
    ) -> None:
        super().__init__(message)
        self.operators = list(operators)
        #: The same, with an entry for every call.
        self._calls = list(calls)


class ModelError(Error):
    """The model cannot be loaded, or PyTorch itself cannot run it on the samples."""


class ExportError(ModelError):
    """The model's Python cannot be captured, neither by `torch.export` nor by recording it."""


class InputError(Error, ValueError):
    """The arguments, shapes or options do not fit the model or the engine."""


class LimitError(Error):
    """The model or its samples are past one of the stated limits."""


class MismatchError(Error):
    """The network does not compute what PyTorch does, within the tolerance."""


class TensorRTError(Error):
    """TensorRT is missing, or cannot build or run the engine."""


class NoGpuError(TensorRTError):
    """This needs a GPU, and there is none."""


class FileError(Error, OSError):
    """A file cannot be read or written."""


def refusal(name: str, reason: str, module: str) -> UnsupportedError:
    """The refusal of something that a model does in Python."""
    operator = Operator(name, reason, 1, module, None, ())
    return UnsupportedError(f"the model cannot be converted: {reason}", [operator])
