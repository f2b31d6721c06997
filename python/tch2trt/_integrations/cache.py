"""Engines on disk, under a digest of all that went into them."""

import contextlib
import hashlib
import os
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from .. import _native
from .._base.errors import Error
from .._base.logs import logger
from .._capture import decompositions
from .._capture.dynamo import checksums
from .._capture.dynamo.digests import digest
from .._engine.engine import Engine
from .._options import Settings

#: These settings change nothing in what is built.
_NOT_IN_KEY = {
    "allow_host_code",
    "build_device",
    "cuda_graphs",
    "dump_network",
    "progress",
    "runtime_cache",
    "timing_cache",
}


class Cache:
    """A folder of engines, which any number of processes may share."""

    def __init__(self, folder: str | os.PathLike[str] | None) -> None:
        home = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
        chosen = folder or os.environ.get("TCH2TRT_CACHE_DIR") or Path(home, "tch2trt")
        self._folder = Path(os.path.expanduser(chosen)).absolute()

    def load(self, key: str, loading: Mapping[str, Any]) -> Engine | None:
        path = self._path(key)
        engine = Engine(**loading)
        try:
            # The archive has a checksum for each of its files.
            engine.set_extra_state(torch.frombuffer(bytearray(path.read_bytes()), dtype=torch.uint8))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except Exception as error:
            logger.warning("the cached engine %s cannot be read, and is built again: %s", path, error)
            return None
        logger.info("cache hit: %s", path)
        return engine

    def store(self, key: str, engine: Engine) -> None:
        path = self._path(key)
        partial = path.with_suffix(f".{uuid.uuid4().hex}.partial")
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            partial.write_bytes(checksums.to_bytes(engine.get_extra_state()))
            partial.replace(path)
        except (OSError, Error) as error:
            logger.warning("the engine cannot be cached in %s: %s", self._folder, error)
        finally:
            with contextlib.suppress(OSError):
                partial.unlink()

    def _path(self, key: str) -> Path:
        return self._folder / f"{key}.zip"


def key(model: Any, settings: Settings) -> str:
    """A digest of `model`, which is any description of one, and of everything else that a build reads."""
    options = {name: value for name, value in settings.given.items() if name not in _NOT_IN_KEY}
    paths = [Path(path) for paths in settings.native.libraries for path in paths]
    libraries = [hashlib.sha256(path.read_bytes()).hexdigest() for path in paths if path.is_file()]
    # Standard TensorRT builds for the GPU that it builds on.
    gpu = (
        torch.cuda.get_device_name(settings.given.get("build_device")) if torch.cuda.is_available() else None
    )
    versions = [_native.VERSION, str(torch.__version__), settings.check(), gpu]
    return digest([model, options, libraries, versions, decompositions.registered()])
