#!/usr/bin/env python3
"""Builds the Python package: as a program for `make wheel`, and as the build back end for pip.

maturin does the work. Before it starts, this fetches TensorRT's headers and builds the plugin library.
"""

import contextlib
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import setup
from setup import ROOT, Problem

WHEELS = ROOT / "target" / "wheels"
#: `pyproject.toml` has maturin take it from here.
PLUGIN_LIBRARY = ROOT / "python" / "tch2trt" / "libtch2trt_plugins.so"


def set_up(may_install: bool) -> None:
    """Fetches what the build needs, and puts its variables into this process's environment."""
    with setup.locked():
        setup.check_tools()
        setup.ensure_libclang(may_install)
        setup.ensure_headers(setup.WHEEL_HEADERS)
    os.environ.update(setup.wheel_variables())
    # A build remembers these folders. Were they unset, cargo would take them from `.cargo/config.toml`.
    os.environ.update(TENSORRT_LIB_DIR="", NVRTC_LIB_DIR="")
    os.environ["MATURIN_NO_MISSING_BUILD_BACKEND_WARNING"] = "1"


@contextlib.contextmanager
def plugin_library() -> Iterator[None]:
    """Builds it, and keeps it in the package's folder until the block ends."""
    # With both packages their dependencies get the same features, so maturin compiles none of them again.
    packages = ["--package=tch2trt-plugins", "--package=tch2trt-python"]
    command = ["cargo", "build", "--release", "--locked", "--message-format=json-render-diagnostics"]
    built = subprocess.run([*command, *packages], cwd=ROOT, stdout=subprocess.PIPE, text=True)
    if built.returncode:
        raise Problem("cargo cannot build the package. Its errors are above.")
    files = [file for line in built.stdout.splitlines() for file in json.loads(line).get("filenames", [])]
    shutil.copy(next(file for file in files if file.endswith(PLUGIN_LIBRARY.name)), PLUGIN_LIBRARY)
    try:
        yield
    finally:
        PLUGIN_LIBRARY.unlink()


def build_wheel(
    wheel_directory: str,
    config_settings: Mapping[str, Any] | None = None,
    metadata_directory: str | None = None,
) -> str:
    """The hook that pip calls. The wheel is for this machine alone, so it has no manylinux tag."""
    # pip installs it for the hook, and `main` does without.
    import maturin

    try:
        # Nobody expects `pip install` to run the system's package manager.
        set_up(may_install=False)
        with plugin_library():
            name: str = maturin.build_wheel(wheel_directory, config_settings, metadata_directory)
    except Problem as problem:
        sys.exit(f"error: {problem}")
    return name


def build_sdist(sdist_directory: str, config_settings: Mapping[str, Any] | None = None) -> str:
    import maturin

    name: str = maturin.build_sdist(sdist_directory, config_settings)
    return name


def main() -> None:
    try:
        set_up(may_install=True)
        tools = setup.Environment("maturin")
        with setup.locked():
            tools.install(setup.MATURIN)
        shutil.rmtree(WHEELS, ignore_errors=True)
        # maturin gives the oldest manylinux tag that the symbols allow, and fails if there is none.
        command = [str(tools.folder / "bin" / "maturin"), "build", "--release", "--compatibility=pypi"]
        with plugin_library():
            sys.exit(subprocess.run([*command, "--out", WHEELS], cwd=ROOT).returncode)
    except Problem as problem:
        sys.exit(f"error: {problem}")


if __name__ == "__main__":
    main()
