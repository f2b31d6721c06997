"""The keywords of `convert` and `load`. The native module defines and reads all but Python's own."""

import difflib
import os
import textwrap
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from . import _native
from ._base.errors import InputError
from ._host import gpu_of, streams

Path = str | os.PathLike[str]
#: In the syntax of `--shape`, or with a size, `(min, max)` or `(min, opt, max)` for each axis.
Shape = str | Sequence[int | Sequence[int]]
#: By the position or the name of the input.
Shapes = Sequence[Shape | None] | Mapping[str, Shape] | str

_OWN = {
    "build": "Build a plan, as by default unless `output` is ONNX. Without one no TensorRT is needed, and "
    "the engine can be evaluated or saved as ONNX.",
    "fallback": "Leave to PyTorch the operators that cannot be converted, even by a `decomposition`.",
    "progress": "Show a progress line. The default is to in a terminal or a notebook.",
}
#: The documentation of each keyword of `load`, and of `convert`.
LOADING = dict(_native.definitions(of_loading=True))
CONVERTING = LOADING | dict(_native.definitions(of_loading=False)) | _OWN


class Settings:
    """Keywords that have been checked. One that is `None` has its default."""

    def __init__(self, keywords: Mapping[str, Any], known: Collection[str] = CONVERTING) -> None:
        for name in keywords.keys() - set(known):
            nearest = "".join(f"; try `{each}`" for each in difflib.get_close_matches(name, known, n=1))
            raise InputError(f"there is no option `{name}`{nearest}")
        self.given = {name: _lasting(name, value) for name, value in keywords.items() if value is not None}
        output = self.given.get("output")
        self._writes_onnx = isinstance(output, str | os.PathLike) and _native.Onnx.is_name(output)
        self.build = self.switch("build", not self._writes_onnx)
        self.fallback = self.switch("fallback", False)
        self.verify = self.switch("verify", True)
        self.progress = self.switch("progress", False) if "progress" in self.given else None
        self.native = self._native_options(is_for_part=False)
        self._check()

    def has(self, name: str) -> bool:
        return bool(self.given.get(name))

    def switch(self, name: str, default: bool) -> bool:
        value = self.given.get(name, default)
        if value not in (True, False):
            raise InputError(f"`{name}` cannot be {value!r}: expected True or False")
        return bool(value)

    def replace(self, **changes: Any) -> "Settings":
        return Settings(self.given | changes)

    def for_samples(self, samples: object) -> "Settings":
        """A build runs on a thread of its own, so it is told which GPU the caller works on."""
        return self if "build_device" in self.given else self.replace(build_device=gpu_of(samples))

    def exact(self) -> "Settings":
        """The same in the model's own types, with no verification and no file written."""
        numerics = (
            "precision max_error keep_fp32 half_io quantize calibration scales save_scales dump_network "
            "report per_module"
        )
        return self.replace(**dict.fromkeys(numerics.split()), verify=False)

    def for_part(self) -> _native.Options:
        """A pattern of `keep_fp32` need not match anything in one part of a model."""
        return self._native_options(is_for_part=True)

    def check(self, model: Path | None = None) -> str:
        """Describes the target, or fails now if the engine could not be built or saved."""
        return self.native.check(self.build, model)

    def __reduce__(self) -> tuple[type, tuple[dict[str, Any]]]:
        return Settings, (self.given,)

    def _native_options(self, is_for_part: bool) -> _native.Options:
        sources = self.given.get("calibration", [])
        keywords = {name: value for name, value in self.given.items() if name not in _OWN}
        keywords["calibration"] = [each for each in sources if isinstance(each, str)]
        return _native.Options(keywords, [each for each in sources if not isinstance(each, str)], is_for_part)

    def _check(self) -> None:
        if self.fallback and self.has("quantize"):
            raise InputError(
                "`quantize` cannot go with `fallback`, since calibration needs one whole network"
            )
        if self.fallback and self.has("swappable"):
            raise InputError(
                "`swappable` cannot go with `fallback`, since its weights need one whole network"
            )
        if self.fallback and self.has("half_io"):
            raise InputError(
                "`half_io` cannot go with `fallback`, whose parts in PyTorch keep the model's types"
            )
        if self.has("output") and not (self.build or self._writes_onnx):
            raise InputError("`output` cannot go with `build=False`, unless its name ends in .onnx")


class Loading(Settings):
    """The options in an engine that an earlier release pickled."""

    def __setstate__(self, keywords: Mapping[str, Any]) -> None:
        super().__init__(keywords)


def documentation(options: Mapping[str, str]) -> str:
    """A section of a docstring."""
    entries = (f"{name}: {' '.join(doc.split())}" for name, doc in options.items())
    lines = (
        textwrap.fill(entry, 110, initial_indent=" " * 8, subsequent_indent=" " * 12) for entry in entries
    )
    return "\n    Options:\n" + "\n".join(lines)


def _lasting(name: str, value: Any) -> Any:
    """Settings are read more than once, and an iterator can be read only once."""
    if name != "calibration":
        return list(value) if isinstance(value, Iterator) else value
    try:
        return streams.sources(value)
    except TypeError as error:
        raise InputError(f"`calibration` cannot be {value!r}: {error}") from None
