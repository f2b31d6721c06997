"""Engines on disk, under a digest of all that went into them."""

import contextlib
import hashlib
import os
import re
import time
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from .. import _native
from .._base.errors import Error, InputError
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
_DEFAULT_BYTES = 10 << 30
#: The names of an entry and of one that is being written. Nothing else in the folder is counted or deleted.
_OWN_FILE = re.compile(r"[0-9a-f]{64}\.(zip|[0-9a-f]{32}\.partial)")
#: A partial entry that is this old was left by a process that died.
_ABANDONED_SECONDS = 3600


class Cache:
    """A folder of engines with a bound on their size, which any number of processes may share."""

    def __init__(self, folder: str | os.PathLike[str] | None, most_bytes: int | None) -> None:
        self._most_bytes = _bound(most_bytes)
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
        # An entry's time is that of its last use. A folder that is read-only still serves.
        with contextlib.suppress(OSError):
            os.utime(path)
        return engine

    def store(self, key: str, engine: Engine) -> None:
        path = self._path(key)
        partial = path.with_suffix(f".{uuid.uuid4().hex}.partial")
        try:
            archive = engine.get_extra_state()
            if archive.nbytes > self._most_bytes:
                raise InputError(f"it takes {archive.nbytes} bytes, and `cache_bytes` is {self._most_bytes}")
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._shrink_to(self._most_bytes - archive.nbytes)
            partial.write_bytes(checksums.to_bytes(archive))
            partial.replace(path)
        except (OSError, Error) as error:
            logger.warning("the engine cannot be cached in %s: %s", self._folder, error)
        finally:
            with contextlib.suppress(OSError):
                partial.unlink()

    def _path(self, key: str) -> Path:
        return self._folder / f"{key}.zip"

    def _shrink_to(self, room: int) -> None:
        """Keeps the entries that were used last, as far as they fit."""
        files = []
        for path in self._folder.iterdir():
            # Another process may delete the same file first.
            with contextlib.suppress(FileNotFoundError):
                if _OWN_FILE.fullmatch(path.name):
                    files.append((path.stat(), path))
        for status, path in sorted(files, key=lambda file: -file[0].st_mtime_ns):
            if path.suffix == ".partial":
                is_kept = time.time() - status.st_mtime < _ABANDONED_SECONDS
            else:
                room -= status.st_size
                is_kept = room >= 0
            if not is_kept:
                logger.info("cache eviction: %s", path)
                path.unlink(missing_ok=True)


def _bound(given: Any) -> int:
    name = "cache_bytes"
    if given is None:
        name = "TCH2TRT_CACHE_BYTES"
        text = os.environ.get(name) or str(_DEFAULT_BYTES)
        given = int(text) if text.isdecimal() else text
    if type(given) is not int or given < 0:
        raise InputError(f"`{name}` cannot be {given!r}: expected a number of bytes")
    return given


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
