"""Several files as one."""

import io
import zipfile
from collections.abc import Mapping

from .._base.errors import FileError
from .._options import Path

#: The first entry in the file of an engine in several parts.
PARTS_INDEX = "tch2trt-parts.json"

#: The length of the header that comes before an entry's name.
_HEADER_BYTES = 30


def pack(files: Mapping[str, bytes]) -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, content in files.items():
            # An entry that is given this way has a fixed date, so equal engines give equal bytes.
            archive.writestr(zipfile.ZipInfo(name), content)
    return packed.getvalue()


def unpack(file: io.BytesIO | Path) -> dict[str, bytes]:
    try:
        with zipfile.ZipFile(file) as archive:
            return {name: archive.read(name) for name in archive.namelist()}
    except zipfile.BadZipFile as error:
        raise FileError(f"the saved engine is damaged: {error}") from None


def has_parts(path: Path) -> bool:
    """Whether the file is an engine in several parts."""
    start = _head(path, _HEADER_BYTES + len(PARTS_INDEX))
    return start.startswith(b"PK") and start.endswith(PARTS_INDEX.encode())


def is_plan(path: Path) -> bool:
    return _head(path, 4).endswith(b"trt")


def _head(path: Path, length: int) -> bytes:
    """Nothing, if the file cannot be opened. Whoever reads it next says why."""
    try:
        with open(path, "rb") as file:
            return file.read(length)
    except OSError:
        return b""
