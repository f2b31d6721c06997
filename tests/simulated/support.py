"""The simulated device, engines to serve on it, and servers on 127.0.0.1."""

import contextlib
import ctypes
import os
import signal
import socket
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from pathlib import Path

import torch

ROOT = Path(__file__).resolve().parents[2]
TCH2TRT = ROOT / "target/release/tch2trt"
DEVICE = ctypes.CDLL(ROOT / "target/simulated/libcuda.so")
DEVICE.simulated_count.restype = ctypes.c_size_t
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def count(what):
    """How often something has happened on this process's device, or how many of something it has now."""
    return DEVICE.simulated_count(what.encode())


def convert(model, shapes, engine):
    torch.jit.script(model).save(engine.with_suffix(".pt"))
    source = [engine.with_suffix(".pt"), *(f"--shape={shape}" for shape in shapes)]
    subprocess.run([TCH2TRT, "convert", *source, "-o", engine], check=True, stdout=subprocess.DEVNULL)


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)
        ]


def request(port, path, body=None, content_type="application/octet-stream"):
    """The status, and the text of the answer."""
    message = urllib.request.Request(f"http://127.0.0.1:{port}{path}", body, {"Content-Type": content_type})
    try:
        with DIRECT.open(message, timeout=120) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


@contextlib.contextmanager
def server(command, port, health, **options):
    """Runs `command` until the block ends, and enters it once `health` answers."""
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True, **options)
        try:
            deadline = time.monotonic() + 120
            while not _answers(port, health):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise RuntimeError(f"{command[0]} did not start:\n{log.read()}")
                time.sleep(0.2)
            yield
            if process.poll() is not None:
                log.seek(0)
                raise RuntimeError(f"{command[0]} ended by itself:\n{log.read()}")
        finally:
            with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, signal.SIGTERM)
                process.wait(20)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _answers(port, path):
    try:
        return request(port, path)[0] == 200
    except OSError:
        return False
