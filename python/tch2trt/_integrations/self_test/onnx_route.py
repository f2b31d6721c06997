"""The usual way to an engine, for comparison: `torch.onnx.export` and NVIDIA's parser."""

import importlib
import importlib.util
from pathlib import Path

import torch
from torch import Tensor, nn

from ..._base.errors import Error

#: NVIDIA's Python bindings for each flavour. Its packages of libraries do not bring them.
_BINDINGS = {"rtx": "tensorrt_rtx_bindings", "standard": "tensorrt"}


def missing_packages(flavor: str) -> list[str]:
    return [name for name in ("onnx", "onnxscript", _BINDINGS[flavor]) if not importlib.util.find_spec(name)]


def build(model: nn.Module, x: Tensor, flavor: str, folder: Path) -> Path:
    """Writes a plan of the model in its own types, and returns its path."""
    trt = importlib.import_module(_BINDINGS[flavor])
    exported = folder / "model.onnx"
    torch.onnx.export(model, (x,), str(exported), dynamo=True, verbose=False)
    logger = trt.Logger(trt.Logger.ERROR)
    builder = trt.Builder(logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse_from_file(str(exported)):
        raise Error(f"NVIDIA's parser refuses the ONNX file: {parser.get_error(0)}")
    plan = builder.build_serialized_network(network, builder.create_builder_config())
    if plan is None:
        raise Error("TensorRT cannot build the ONNX file")
    path = folder / "onnx.engine"
    path.write_bytes(plan)
    return path
