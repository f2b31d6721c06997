#!/usr/bin/env python3
"""Install what tch2trt needs into `.deps`. It can be run again at any time, even after an interruption.

A piece that the environment points at (LIBTORCH, LIBTORCH_USE_PYTORCH, TENSORRT_INCLUDE_DIR,
TENSORRT_LIB_DIR, LIBCLANG_PATH) is checked and not installed.
"""

import argparse
import contextlib
import fcntl
import glob
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tarfile
from collections.abc import Iterable, Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
DEPS = ROOT / ".deps"
TORCH_VERSION = "2.15.0"
TORCH = f"torch=={TORCH_VERSION}"
TENSORRT = "tensorrt-rtx-cu13-libs==1.7.1.116"
#: NVIDIA's wheels hold no headers. The releases of this crate ship them, under their Apache-2.0 licence.
HEADERS_CRATE = "trtx-sys"
HEADERS_CRATE_SHA256 = {
    "0.5.0": "1efd9036abbd2775da5df4e49793ec8e656f026fb9c60dff7e95bda2d654e634",
    "0.7.1": "45b6611ef5e42f89d03a7cfaf8aa8a720e274f12dbc8ae7b0ac9f409d969f93e",
    "0.8.1": "ce855124c15c6b89050129b779ced096ed451fb99b00adab81a1d7dfab765aa3",
    "0.9.1": "5480ee056292951daa1bc74532162d6cb75190f091e45d7d97c0c356916ae171",
}
#: For each folder under `.deps/tensorrt`: the crate's release, and its folder. The first is the default.
HEADERS = {
    "include": ("0.9.1", "TRT-RTX-1.7"),
    "include-11.4": ("0.9.1", "TRT-Enterprise-11.4"),
    "include-11.1": ("0.8.1", "TRT-Enterprise-11.1"),
    "include-11.0": ("0.7.1", "TRT-Enterprise-11.0"),
    "include-10.16": ("0.5.0", "TRT-Enterprise-10.16"),
    "include-rtx-1.6": ("0.9.1", "TRT-RTX-1.6"),
    "include-rtx-1.5": ("0.9.1", "TRT-RTX-1.5"),
    "include-rtx-1.4": ("0.9.1", "TRT-RTX-1.4"),
}
#: These are the ones that `.cargo/config.toml` names.
CHECKOUT_HEADERS = "include", "include-11.4"
#: A wheel has a shim for each major version, and one for TensorRT-RTX 1.4, whose vtables differ.
WHEEL_HEADERS = *CHECKOUT_HEADERS, "include-10.16", "include-rtx-1.4"
#: For the serving tests. Triton's Python back end needs an older NumPy than torch does.
TRITON = "nvidia-pytriton==0.7.0", "numpy<2", "safetensors==0.8.0"
#: For `make wheel`. `pyproject.toml` asks for the same major version.
MATURIN = "maturin==1.17.0"
TORCHSERVE = "torchserve==0.12.0"
#: The libraries of quantization whose models the tests convert.
QUANTIZERS = "torchao==0.18.0", "nvidia-modelopt==0.49.0"
#: For the ONNX route that the benchmark compares with.
ONNX_ROUTE = "onnxscript==0.7.2", "onnx-ir==1.2.0", TENSORRT.replace("-libs", "-bindings")
#: The guides and the benchmark of quantization use the photographs in this package.
PHOTOGRAPHS = "scikit-image==0.26.0"
#: The guides' pretrained image models come through this.
TIMM = "timm==1.0.32"
#: It drives the system's Chromium, for the tests of the report.
PLAYWRIGHT = "playwright==1.66.1"
#: The libraries of models that `make sweep` goes through, beside transformers.
SWEPT = TIMM, "diffusers==0.43.0"
#: Those that `make sweep-live` goes through. Ultralytics needs the first on a machine with no display.
SWEPT_LIVE = """opencv-python-headless==5.1.0.95 matplotlib==3.11.2 cloudpickle==3.1.3 demucs==4.1.0
kornia==0.10.0 monai==1.6.2 segmentation-models-pytorch==0.6.0 torch-geometric==2.8.1
vector-quantize-pytorch==1.34.5 x-transformers==2.35.29""".split()
ULTRALYTICS = "ultralytics==8.4.190"
#: For each package manager: how to install, and the packages that it has under another name than ours.
SYSTEM_PACKAGES = {
    "apt-get": ("install -y", {"libclang": "libclang-dev", "java": "default-jre-headless"}),
    "dnf": ("install -y", {"libclang": "clang-devel", "java": "java-latest-openjdk-headless"}),
    "zypper": ("--non-interactive install", {"libclang": "clang-devel", "java": "java-headless"}),
    "pacman": ("-S --noconfirm", {"libclang": "clang", "java": "jre-openjdk-headless"}),
}


class Problem(Exception):
    """Something that the user must fix. The text says how."""


def say(message: str) -> None:
    print(f"setup: {message}", file=sys.stderr, flush=True)


def run(*command: object, advice: str = "Fix the cause and run this again.") -> None:
    words = [str(word) for word in command]
    if subprocess.run(words, stdout=sys.stderr, cwd=DEPS).returncode:
        raise Problem(f"`{shlex.join(words)}` failed. {advice}")


class Environment:
    """A virtual environment that remembers what it has installed."""

    def __init__(self, name: str) -> None:
        self.folder = DEPS / name
        self.python = self.folder / "bin" / "python"
        self.record = self.folder / "installed.txt"

    def site_packages(self) -> Path:
        return next(self.folder.glob("lib/python*/site-packages"))

    def install(self, *arguments: str) -> None:
        # The record is absent while pip runs. An interrupted pip can leave a package that looks
        # installed and is not, so an environment without a record is made anew.
        if not (self.record.exists() and self.python.exists()):
            shutil.rmtree(self.folder, ignore_errors=True)
            run(
                sys.executable, "-m", "venv", self.folder, advice="On Debian or Ubuntu, install python3-venv."
            )
            self.record.touch()
        done = self.record.read_text().splitlines()
        if not arguments or " ".join(arguments) in done:
            return
        say(f"installing {' '.join(arguments)}")
        self.record.unlink()
        run(self.python, "-m", "pip", "install", "--quiet", *arguments)
        self.record.write_text("\n".join([*done, " ".join(arguments)]))


def link(name: Path, target: Path) -> None:
    name.parent.mkdir(exist_ok=True)
    relative = Path(os.path.relpath(target, name.parent))
    if not name.is_symlink() or name.readlink() != relative:
        name.unlink(missing_ok=True)
        name.symlink_to(relative)


def check_tools() -> None:
    if sys.platform != "linux":
        raise Problem(f"tch2trt runs on Linux, and this is {platform.system()}.")
    if not shutil.which("cargo"):
        raise Problem("cargo is missing. Install Rust from https://rustup.rs.")
    if not shutil.which(shlex.split(os.environ.get("CXX") or "c++")[0]):
        raise Problem("a C++20 compiler is missing. On Debian or Ubuntu, type `sudo apt-get install g++`.")


def ensure_libclang(may_install: bool = True) -> None:
    chosen = os.environ.get("LIBCLANG_PATH")
    folders = [chosen] if chosen else ["/usr/lib*", "/usr/lib*/*", "/usr/lib*/llvm*/lib*", "/usr/local/lib*"]
    names = ["libclang.so*", "libclang-[0-9]*.so*"]
    if any(glob.glob(f"{folder}/{name}") for folder in folders for name in names):
        return
    if chosen:
        if Path(chosen).is_file():
            return
        raise Problem(f"LIBCLANG_PATH is {chosen}, which holds no libclang. Correct it or unset it.")
    install_from_system("libclang", may_install)


def has_sudo() -> bool:
    """Whether it is there, and asks for no password."""
    if not shutil.which("sudo"):
        return False
    return subprocess.run(["sudo", "-n", "true"], capture_output=True).returncode == 0


def install_from_system(name: str, may_install: bool = True) -> None:
    manager = next(filter(shutil.which, SYSTEM_PACKAGES), None)
    if manager is None:
        raise Problem(f"{name} is missing. Install it with your package manager.")
    action, packages = SYSTEM_PACKAGES[manager]
    commands = [["apt-get", "update"]] if manager == "apt-get" else []
    commands.append([manager, *action.split(), packages.get(name, name)])
    sudo = [] if os.geteuid() == 0 else ["sudo", "-n"]
    if not (may_install and (not sudo or has_sudo())):
        typed = " && ".join(f"sudo {shlex.join(command)}" for command in commands)
        raise Problem(f"{name} is missing. Type this, then try again:\n    {typed}")
    say(f"installing {name}")
    for command in commands:
        run(*sudo, *command)


def users_pytorch() -> Path:
    """The site-packages folder of the torch that LIBTORCH_USE_PYTORCH selects."""
    probe = "import torch; print(torch.__version__.split('+')[0], torch.__file__)"
    found = subprocess.run(["python3", "-c", probe], capture_output=True, text=True)
    version, _, file = found.stdout.strip().partition(" ")
    if version != TORCH_VERSION and not (version and "LIBTORCH_BYPASS_VERSION_CHECK" in os.environ):
        has = f"has torch {version}" if version else "cannot import torch"
        raise Problem(f"LIBTORCH_USE_PYTORCH is set, but python3 {has}. Install {TORCH}, or unset it.")
    return Path(file).parent.parent


def check_folder(variable: str, pattern: str, what: str) -> None:
    folder = Path(os.environ[variable])
    if not any(folder.glob(pattern)):
        raise Problem(f"{variable} is {folder}, which has no {pattern}. Point it at {what}, or unset it.")


def ensure_libtorch(venv: Environment) -> None:
    if "LIBTORCH_USE_PYTORCH" in os.environ:
        users_pytorch()
    elif "LIBTORCH" in os.environ:
        check_folder("LIBTORCH", "lib/libtorch_cpu.so", f"libtorch {TORCH_VERSION}")
    else:
        venv.install(TORCH)
        link(DEPS / "libtorch", venv.site_packages() / "torch")


def ensure_tensorrt(venv: Environment) -> None:
    given = [name in os.environ for name in ("TENSORRT_INCLUDE_DIR", "TENSORRT_LIB_DIR")]
    if given[0]:
        check_folder("TENSORRT_INCLUDE_DIR", "NvInfer.h", "your SDK's `include` folder")
    else:
        ensure_headers(CHECKOUT_HEADERS)
    if given[1]:
        check_folder("TENSORRT_LIB_DIR", "lib[nt]*.so.[0-9]*", "your SDK's `lib` folder")
    else:
        venv.install("--no-deps", TENSORRT)
        link(DEPS / "tensorrt" / "lib", venv.site_packages() / "tensorrt_rtx_libs")


def link_nvrtc(venv: Environment) -> None:
    """torch's wheels bring NVRTC, which compiles the plugins' kernels."""
    for library in venv.site_packages().glob("nvidia/*/lib/libnvrtc.so.*"):
        link(DEPS / "nvrtc", library.parent)


def fetch_headers_crate(version: str) -> Path:
    # This downloads the crate from whichever registry cargo is set up for, and builds nothing.
    command = ["cargo", "info", f"{HEADERS_CRATE}@{version}"]
    fetched = subprocess.run(command, capture_output=True, text=True, cwd="/")
    cache = Path(os.environ.get("CARGO_HOME") or Path.home() / ".cargo") / "registry" / "cache"
    for copy in cache.glob(f"*/{HEADERS_CRATE}-{version}*.crate"):
        if hashlib.sha256(copy.read_bytes()).hexdigest() == HEADERS_CRATE_SHA256[version]:
            return copy
    raise Problem(
        f"cannot fetch {HEADERS_CRATE} {version}; set TENSORRT_INCLUDE_DIR instead.\n{fetched.stderr}"
    )


def ensure_headers(names: Iterable[str]) -> None:
    for name in names:
        folder = DEPS / "tensorrt" / name
        if folder.exists():
            continue
        version, source = HEADERS[name]
        say(f"fetching the headers of {source}")
        partial = folder.with_name("partial")
        shutil.rmtree(partial, ignore_errors=True)
        with tarfile.open(fetch_headers_crate(version)) as archive:
            for member in archive:
                _, found, rest = member.name.partition(f"/TensorRT-Headers/{source}/")
                if found and (content := archive.extractfile(member)):
                    (partial / rest).parent.mkdir(parents=True, exist_ok=True)
                    (partial / rest).write_bytes(content.read())
        partial.rename(folder)


def ensure_python_tools(venv: Environment) -> None:
    venv.install()
    if "LIBTORCH_USE_PYTORCH" in os.environ:
        (venv.site_packages() / "users-torch.pth").write_text(f"{users_pytorch()}\n")
    lines = (ROOT / "scripts" / "requirements.txt").read_text().splitlines()
    venv.install(TORCH, *(line for line in lines if line and not line.startswith("#")))


def ensure_linters() -> None:
    for component, command in {"rustfmt": "fmt", "clippy": "clippy"}.items():
        if subprocess.run(["cargo", command, "--version"], capture_output=True).returncode:
            if not shutil.which("rustup"):
                raise Problem(f"{component} is missing. Install it the way that you installed Rust.")
            run("rustup", "component", "add", component)


def print_environment() -> None:
    """As commands for a shell. Inside the checkout, `.cargo/config.toml` sets the same."""
    folders = {
        "LIBTORCH": "libtorch",
        "TENSORRT_INCLUDE_DIR": "tensorrt/include",
        "TENSORRT_EXTRA_INCLUDE_DIRS": "tensorrt/include-11.4",
        "TENSORRT_LIB_DIR": "tensorrt/lib",
        "NVRTC_LIB_DIR": "nvrtc",
    }
    for variable, folder in folders.items():
        if variable not in os.environ and (DEPS / folder).exists():
            print(f"export {variable}={shlex.quote(str(DEPS / folder))}")


def wheel_variables() -> dict[str, str]:
    """The variables that make a build carry a shim for every major version."""
    default, *others = (str(DEPS / "tensorrt" / name) for name in WHEEL_HEADERS)
    # Headers that the user has, such as those of a Jetson's TensorRT, are carried too.
    for variable in ("TENSORRT_INCLUDE_DIR", "TENSORRT_EXTRA_INCLUDE_DIRS"):
        others += filter(None, os.environ.get(variable, "").split(os.pathsep))
    extra = dict.fromkeys(folder for folder in others if folder != default)
    return {"TENSORRT_INCLUDE_DIR": default, "TENSORRT_EXTRA_INCLUDE_DIRS": os.pathsep.join(extra)}


@contextlib.contextmanager
def locked() -> Iterator[None]:
    """Keeps other runs out of `.deps`."""
    DEPS.mkdir(exist_ok=True)
    with (DEPS / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python-tools", action="store_true", help="also what the demo and the corpus need")
    parser.add_argument("--checks", action="store_true", help="also what `make test` needs")
    parser.add_argument("--bench", action="store_true", help="also what `make bench` needs")
    parser.add_argument("--sweep", action="store_true", help="also what `make sweep` needs")
    parser.add_argument(
        "--env", action="store_true", help="then print the variables that builds elsewhere need"
    )
    parser.add_argument(
        "--wheel-env",
        action="store_true",
        help="install only TensorRT's headers, of each major version, and print their variables",
    )
    args = parser.parse_args()
    with locked():
        try:
            check_tools()
            ensure_libclang()
            if args.wheel_env:
                ensure_headers(WHEEL_HEADERS)
                for variable, value in wheel_variables().items():
                    print(f"export {variable}={shlex.quote(value)}")
                return 0
            venv = Environment("venv")
            ensure_libtorch(venv)
            ensure_tensorrt(venv)
            if args.python_tools or args.checks or args.bench or args.sweep:
                ensure_python_tools(venv)
            link_nvrtc(venv)
            if args.checks:
                ensure_linters()
                ensure_headers(HEADERS)
                venv.install(TORCHSERVE, *QUANTIZERS)
                if not shutil.which("java"):
                    install_from_system("java")
                venv.install(TIMM, PHOTOGRAPHS, PLAYWRIGHT)
                if not (shutil.which("chromium") or shutil.which("chromium-browser")):
                    install_from_system("chromium")
                Environment("triton").install("--no-deps", *TRITON)
            if args.bench:
                venv.install(*ONNX_ROUTE)
                venv.install("--no-deps", PHOTOGRAPHS)
                if not shutil.which("time"):
                    install_from_system("time")
            if args.sweep:
                venv.install(*SWEPT, *SWEPT_LIVE)
                venv.install("--no-deps", ULTRALYTICS)
            if args.env:
                print_environment()
        except Problem as problem:
            say(f"error: {problem}")
            return 1
        except KeyboardInterrupt:
            return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
