"""Where the shared libraries are: ours in this package, and NVIDIA's in packages of their own."""

import importlib.util
from pathlib import Path

from .. import _native

#: With both installed, the first is the default target.
_TENSORRT_PACKAGES = "tensorrt_rtx_libs", "tensorrt_libs"
_ADVICE = (
    'Get TensorRT-RTX with `pip install "tch2trt[rtx]"`, or standard TensorRT with `pip install tensorrt`, '
    "or set TENSORRT_LIB_DIR to the folder that holds the library."
)


def set_up() -> None:
    """Tells the native module where to look. No library is loaded until it is needed."""
    # In a checkout the native module is a link into cargo's folder, which has the plugin library too.
    folders = [Path(_native.__file__).resolve().parent]
    for package in _TENSORRT_PACKAGES:
        # A notebook may install it after this import, and pip would put it beside this package.
        folders += _folders_of(package) or [Path(__file__).parents[2] / package]
    for nvidia in _folders_of("nvidia"):
        folders += sorted({library.parent for library in nvidia.glob("*/lib/libnvrtc.so.*")})
    _native.set_up_libraries([*folders], _ADVICE)


def _folders_of(package: str) -> list[Path]:
    """The package is not imported, because NVIDIA's would then load every library that they hold."""
    try:
        spec = importlib.util.find_spec(package)
    except ValueError:
        # Something with no spec stands under that name in `sys.modules`.
        return []
    return [Path(folder) for folder in (spec and spec.submodule_search_locations) or ()]
