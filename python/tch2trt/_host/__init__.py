"""The imported torch as the compiler's host.

The native module calls these names. `core/src/host/mod.rs` says what each must do, and how schemas and graphs
are described.
"""

try:
    import torch
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "tch2trt needs PyTorch 2.6 or later; `pip install torch`", name="torch"
    ) from error

from .extensions import declare, load_library, retract
from .modes import gradients, plain_pytorch, ties_by_index
from .noise import SuppliedNoise
from .operators import call, schema
from .script import Script, load_script
from .tensors import DTYPES, gpu_of, layout, tensor
from .values import CPU, Device, Object, Other, Part, Tensor

__all__ = [
    "CPU",
    "DTYPES",
    "Device",
    "Object",
    "Other",
    "Part",
    "Script",
    "SuppliedNoise",
    "Tensor",
    "call",
    "current_stream",
    "declare",
    "gpu_of",
    "gradients",
    "has_cuda",
    "layout",
    "load_library",
    "load_script",
    "plain_pytorch",
    "retract",
    "schema",
    "tensor",
    "ties_by_index",
    "version",
]

if torch.__version__ < (2, 6):
    raise ImportError(f"tch2trt needs PyTorch 2.6 or later, and this is {torch.__version__}")


def version() -> str:
    return str(torch.__version__)


def has_cuda() -> bool:
    return bool(torch.cuda.is_available())


def current_stream(gpu: int) -> int:
    return int(torch.cuda.current_stream(gpu).cuda_stream)
