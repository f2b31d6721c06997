#!/usr/bin/env python3
"""Installs one wheel beside each version of torch, in a new environment outside the checkout, and tests it.

An environment takes 6 GB, so there is one at a time. uv installs if it is on the path, and otherwise pip.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from setup import ROOT, TORCH_VERSION, Environment

#: The tests use these beside torch, in the versions that `requirements.txt` has.
TEST_PACKAGES = "safetensors", "transformers"
#: These could lead the package to a library or a module that the installation did not bring.
HIDDEN_VARIABLES = "PYTHONPATH", "TENSORRT_LIB_DIR", "NVRTC_LIB_DIR", "LD_LIBRARY_PATH"


def link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def reuse_checkout_packages(environment: Path) -> None:
    """Spares a second download of the checkout's torch. TensorRT is left for the wheel's extra to bring."""
    packages = next(environment.glob("lib/python*/site-packages"))
    for entry in Environment("venv").site_packages().iterdir():
        target = packages / entry.name
        if target.exists() or entry.name.startswith(("tensorrt", "tch2trt")):
            continue
        if entry.is_dir():
            shutil.copytree(entry, target, symlinks=True, copy_function=link_or_copy)
        else:
            link_or_copy(str(entry), str(target))


def install(environment: Path, wheel: Path, torch: str) -> None:
    subprocess.run([sys.executable, "-m", "venv", environment], check=True)
    if f"{TORCH_VERSION}.".startswith(f"{torch}."):
        reuse_checkout_packages(environment)
    python = environment / "bin" / "python"
    if shutil.which("uv"):
        installer = ["uv", "pip", "install", f"--python={python}"]
    else:
        installer = [str(python), "-m", "pip", "install", "--no-cache-dir", "--no-compile"]
    pins = (ROOT / "scripts" / "requirements.txt").read_text().splitlines()
    packages = [pin for pin in pins if pin.partition("==")[0] in TEST_PACKAGES]
    subprocess.run(
        [*installer, "--quiet", f"{wheel}[rtx]", f"torch=={torch}.*", "torchvision", *packages], check=True
    )


def failed_checks(environment: Path, cases: Path) -> list[str]:
    checks: dict[str, list[str | Path]] = {
        "the installation": ["-m", "unittest", "discover", ROOT / "tests" / "wheel"],
        "the package": ["-m", "unittest", "discover", ROOT / "python" / "tests"],
        "the command": [ROOT / "tests" / "corpus" / "score.py", "--fork", "tch2trt", cases],
    }
    failed = []
    for name, arguments in checks.items():
        print(f"-- {name}", flush=True)
        if subprocess.run([environment / "bin" / "python", *arguments], cwd=environment.parent).returncode:
            failed.append(name)
    return failed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path)
    parser.add_argument("cases", type=Path, help="a folder of corpus cases that the command must pass")
    parser.add_argument("torches", nargs="+", metavar="torch", help="a version, such as 2.6")
    args = parser.parse_args()
    for variable in HIDDEN_VARIABLES:
        os.environ.pop(variable, None)
    failures = []
    for torch in args.torches:
        print(f"== torch {torch}", flush=True)
        started = time.monotonic()
        with tempfile.TemporaryDirectory(prefix="tch2trt-wheel-") as folder:
            environment = Path(folder, "environment")
            try:
                install(environment, args.wheel.resolve(), torch)
            except subprocess.CalledProcessError:
                failed = ["installing"]
            else:
                failed = failed_checks(environment, args.cases.resolve())
        failures += [f"{name} with torch {torch}" for name in failed]
        print(f"== torch {torch} took {time.monotonic() - started:.0f} s", flush=True)
    if failures:
        sys.exit(f"failed: {', '.join(failures)}")


if __name__ == "__main__":
    main()
