"""Running checks in another process, so that one which crashes or hangs costs only itself."""

import multiprocessing
import signal
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Literal

import torch

from .checks import Device, SkippedError

Checks = Mapping[str, Callable[[Device], str]]


@dataclass
class Outcome:
    name: str
    status: Literal["passed", "failed", "skipped", "not run"]
    detail: str


def run(checks: Checks, device: Device, seconds: float, seconds_each: float) -> Iterator[Outcome]:
    """Gives each check's outcome in turn. After `seconds`, the rest are not run."""
    deadline = time.monotonic() + seconds
    pending = dict(checks)
    while pending and time.monotonic() < deadline:
        for outcome in _in_one_process(dict(pending), device, deadline, seconds_each):
            del pending[outcome.name]
            yield outcome
    for name in pending:
        yield Outcome(name, "not run", "the time ran out")


def _in_one_process(
    checks: Checks, device: Device, deadline: float, seconds_each: float
) -> Iterator[Outcome]:
    """This ends early if the process does, or if the GPU is of no more use to it."""
    # CUDA does not survive a fork.
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    worker = context.Process(target=_work, args=(checks, device, sender), daemon=True)
    worker.start()
    sender.close()
    try:
        for name in checks:
            left = deadline - time.monotonic()
            if not receiver.poll(max(0, min(seconds_each, left))):
                if left > seconds_each:
                    yield Outcome(name, "failed", f"it did not end in {seconds_each:g} seconds")
                return
            try:
                outcome, can_go_on = receiver.recv()
            except EOFError:
                worker.join()
                yield Outcome(name, "failed", f"the process ended with {_ending(worker.exitcode or 0)}")
                return
            yield outcome
            if not can_go_on:
                return
    finally:
        worker.kill()
        worker.join()
        receiver.close()


def _ending(code: int) -> str:
    return signal.Signals(-code).name if code < 0 else f"status {code}"


def _work(checks: Checks, device: Device, sender: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    for name, check in checks.items():
        torch.manual_seed(0)
        try:
            outcome = Outcome(name, "passed", check(device))
        except SkippedError as reason:
            outcome = Outcome(name, "skipped", str(reason))
        except Exception as error:
            outcome = Outcome(name, "failed", f"{type(error).__name__}: {error}")
        sender.send((outcome, _is_usable(device)))


def _is_usable(device: Device) -> bool:
    """After a kernel faults, every later call to CUDA in the process fails."""
    try:
        device.synchronize()
    except RuntimeError:
        return False
    return True
