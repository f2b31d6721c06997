#!/usr/bin/env python3
"""Installs one wheel beside each version of torch, in a new environment outside the checkout, and tests it.

An environment takes 6 GB, so there are two at a time. uv installs if it is on the path, and otherwise pip.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from setup import ROOT, TORCH_VERSION, Environment

#: The tests use these beside torch, in the versions that `requirements.txt` has.
TEST_PACKAGES = "onnx", "onnxruntime", "peft", "safetensors", "transformers"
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


def installing(environment: Path, wheel: Path, torch: str) -> list[str | Path]:
    """Makes the environment, and gives the command that fills it."""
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
    return [*installer, "--quiet", f"{wheel}[rtx]", f"torch=={torch}.*", "torchvision", *packages]


def failed_checks(wheel: Path, cases: Path, torch: str) -> list[str]:
    started = time.monotonic()
    failed = []
    with tempfile.TemporaryDirectory(prefix="tch2trt-wheel-") as folder:
        environment = Path(folder, "environment")
        python = environment / "bin" / "python"
        checks: dict[str, list[str | Path]] = {
            "installing": installing(environment, wheel, torch),
            "the installation": [python, "-m", "unittest", "discover", ROOT / "tests" / "wheel"],
            "the package": [python, "-m", "unittest", "discover", ROOT / "python" / "tests"],
            "the command": [python, ROOT / "tests" / "corpus" / "score.py", "--fork", "tch2trt", cases],
        }
        for name, command in checks.items():
            done = subprocess.run(
                command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
            )
            seconds = time.monotonic() - started
            print(f"-- {name} with torch {torch}, after {seconds:.0f} s\n{done.stdout}", flush=True)
            if done.returncode:
                failed.append(f"{name} with torch {torch}")
                if name == "installing":
                    break
    return failed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path)
    parser.add_argument("cases", type=Path, help="a folder of corpus cases that the command must pass")
    parser.add_argument("torches", nargs="+", metavar="torch", help="a version, such as 2.6")
    args = parser.parse_args()
    for variable in HIDDEN_VARIABLES:
        os.environ.pop(variable, None)
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    with ThreadPoolExecutor(2) as pool:
        each = pool.map(partial(failed_checks, args.wheel.resolve(), args.cases.resolve()), args.torches)
        failures = [name for failed in each for name in failed]
    if failures:
        sys.exit(f"failed: {', '.join(failures)}")


if __name__ == "__main__":
    main()
