"""The engines of a pipeline, in a folder with an index."""

import json
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from ..._base.errors import FileError, InputError
from ..._capture.dynamo.digests import digest
from ..._engine.loading import load
from .conversion import Variant
from .sites import Site

FORMAT = 1
_INDEX = "tch2trt-pipeline.json"

Replaced = Mapping[Site, Sequence[Variant]]


def write(folder: Path, replaced: Replaced) -> None:
    """All of the folder changes or none of it, and only a folder that this wrote is ever replaced."""
    folder = folder.resolve()
    try:
        _check_replaceable(folder)
        with tempfile.TemporaryDirectory(prefix=".tch2trt", dir=folder.parent) as scratch:
            new = Path(scratch, "new")
            new.mkdir()
            _fill(new, replaced)
            if folder.exists():
                folder.rename(Path(scratch, "old"))
            new.rename(folder)
    except FileError:
        raise
    except OSError as error:
        raise FileError(f"cannot write {folder}: {error}") from error


def read(
    folder: Path, modules: Mapping[torch.nn.Module, str], options: Mapping[str, Any]
) -> dict[Site, list[Variant]]:
    by_path = {path: module for module, path in modules.items()}
    replaced = {}
    try:
        for entry in _index(folder)["sites"]:
            path = entry["path"]
            if path not in by_path:
                raise InputError(f"the target has no module `{path}`; if a first call makes it, call first")
            site = Site(by_path[path], entry["method"], path)
            if _fingerprint(site) != entry["fingerprint"]:
                raise InputError(
                    f"`{site.name or 'forward'}` has other weights or settings than its engines in "
                    f"{folder} were made from; call `accelerate` again"
                )
            replaced[site] = [
                Variant(
                    load(folder / each["file"], **options), each["ranges"], each["error"], each["returned"]
                )
                for each in entry["engines"]
            ]
    except (KeyError, TypeError) as error:
        raise FileError(f"{folder / _INDEX} is damaged: {type(error).__name__}: {error}") from error
    return replaced


def _fill(folder: Path, replaced: Replaced) -> None:
    sites: list[Any] = []
    for site, variants in replaced.items():
        engines: list[Any] = []
        for variant in variants:
            file = f"{len(sites)}-{len(engines)}.engine"
            variant.engine.save(folder / file)
            engines.append(
                {"file": file, "ranges": variant.ranges, "error": variant.error, "returned": variant.returned}
            )
        sites.append(
            {"path": site.path, "method": site.method, "fingerprint": _fingerprint(site), "engines": engines}
        )
    index = {"format": FORMAT, "files": [*sorted(os.listdir(folder)), _INDEX], "sites": sites}
    (folder / _INDEX).write_text(json.dumps(index, indent=2) + "\n")


def _index(folder: Path) -> Any:
    try:
        index = json.loads((folder / _INDEX).read_bytes())
        version = index["format"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise FileError(f"{folder} does not hold a pipeline's engines: {error}") from error
    if version != FORMAT:
        raise FileError(f"{folder} has format {version}, and this tch2trt reads format {FORMAT}")
    return index


def _check_replaceable(folder: Path) -> None:
    present = set(os.listdir(folder)) if folder.exists() else set()
    if foreign := present - set(_index(folder).get("files", []) if _INDEX in present else []):
        raise FileError(f"{folder} holds {min(foreign)}, which tch2trt did not write, so it is not replaced")


def _fingerprint(site: Site) -> str:
    """A digest of the modules' weights, classes, hooks and numeric settings."""
    described = []
    for path, module in site.module.named_modules():
        config = getattr(module, "config", None)
        tables = [vars(module), *(each for each in vars(module).values() if isinstance(each, dict))]
        tables.append(getattr(config, "__dict__", {}))
        numbers = [
            sorted((str(k), v) for k, v in table.items() if isinstance(v, int | float)) for table in tables
        ]
        hooks = len(module._forward_hooks) + len(module._forward_pre_hooks) if path else 0
        described.append([path, type(module).__qualname__, hooks, list(filter(None, numbers))])
    weights = [value for value in site.module.state_dict().values() if isinstance(value, torch.Tensor)]
    return digest([described, weights])
