"""A saved ONNX file, which ONNX Runtime evaluates on the CPU."""

import functools
import json
import os
from typing import Any, NoReturn

import torch

from .. import _native
from .._base.errors import Error, FileError, InputError
from .._options import Settings
from .parts import Calling, TensorRTPart

_ERRORS_ONLY = 3
_SILENT = 4
_EXTERNAL_DATA_FOLDER = "session.model_external_initializers_file_folder_path"


class OnnxPart(TensorRTPart):
    """It has neither a plan nor a network."""

    def __init__(self, file: _native.Onnx, loading: Settings) -> None:
        self._file = file
        self._graph = _Graph(file)
        super().__init__(None, None, Calling.restore(json.loads(file.manifest).get("python", {})), loading)

    @property
    def manifest(self) -> str:
        return self._file.manifest

    @property
    def summary(self) -> str:
        return self._file.summary

    def _compiled(self) -> _native.Onnx:
        return self._file

    def _compute(self, values: list[Any], state: _native.State) -> Any:
        return self._file.evaluate(values, state, self._graph.compute)

    def _built(self) -> NoReturn:
        raise Error(
            f"{self._file.path} is ONNX, which can only be evaluated; `tch2trt build` makes a plan of it"
        )


class _Graph:
    """The copies of an engine share it, and so share one session."""

    def __init__(self, file: _native.Onnx) -> None:
        self._file = file
        self._manifest = json.loads(file.manifest)

    def compute(self, inputs: list[torch.Tensor]) -> list[torch.Tensor]:
        session, options = self._session
        feed = {}
        for spec, x in zip(self._manifest["inputs"], inputs):
            wide = x.float() if x.dtype is torch.bfloat16 else x
            feed[spec["name"]] = torch.atleast_1d(wide).contiguous().numpy(force=True)
        try:
            arrays = session.run(None, feed, options)
        except Exception as error:
            # ONNX Runtime's exceptions have no base class of their own.
            raise InputError(
                f"ONNX Runtime cannot compute {self._file.path} on these inputs: {error}"
            ) from None
        outputs = []
        for spec, array in zip(self._manifest["outputs"], arrays):
            y = torch.from_numpy(array if spec["shape"] else array.reshape(()))
            outputs.append(y.bfloat16() if spec["dtype"] == "bf16" else y)
        return outputs

    @functools.cached_property
    def _session(self) -> tuple[Any, Any]:
        """ONNX Runtime's session, and the options of a run."""
        path = self._file.path
        if plugins := self._manifest["plugins"]:
            raise Error(f"{path} needs the plugin {plugins[0]['name']}, which only TensorRT can run")
        try:
            import onnxruntime
        except ImportError:
            raise Error("evaluating an ONNX file needs ONNX Runtime: pip install 'tch2trt[onnx]'") from None
        if _native.Onnx.load(path).manifest != self._file.manifest:
            raise FileError(f"{path} has been replaced since it was loaded; load it again")
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _ERRORS_ONLY
        # Its own rewrites would compute something else, such as integer products that saturate.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry(_EXTERNAL_DATA_FOLDER, os.fspath(path.parent))
        try:
            session = onnxruntime.InferenceSession(
                self._file.without_bf16(), options, ["CPUExecutionProvider"]
            )
        except Exception as error:
            raise Error(f"ONNX Runtime cannot load {path}: {error}") from None
        quiet = onnxruntime.RunOptions()
        quiet.log_severity_level = _SILENT
        return session, quiet
