"""Reading a saved engine."""

from typing import Any

from .. import _native
from .._options import LOADING, Path, Settings, documentation
from . import archive
from .engine import Engine, body_of_files
from .language_model import LanguageModel
from .onnx_part import OnnxPart
from .parts import TensorRTPart


def load(path: Path, **options: Any) -> Engine:
    """Reads what `Engine.save` or `tch2trt convert` wrote. It needs no GPU until the engine is called.

    An ONNX file cannot be called. Its `evaluate` runs in ONNX Runtime, which the extra `onnx` installs.

    An engine is code. Load only those that you trust.
    """
    settings = Settings(options, LOADING)
    if archive.has_parts(path):
        return Engine(body_of_files(archive.unpack(path), settings), **options)
    part: TensorRTPart
    if _native.Onnx.is_name(path) and not archive.is_plan(path):
        part = OnnxPart(_native.Onnx.load(path), settings)
    else:
        part = TensorRTPart.of_plan(_native.Plan.load(path), settings)
    if part.calling.generation is None:
        return Engine(part, **options)
    has_encoder = part.calling.generation["has_encoder"]
    return LanguageModel(part, load(_native.encoder_path(path), **options) if has_encoder else None)


load.__doc__ = f"{load.__doc__}{documentation(LOADING)}"
