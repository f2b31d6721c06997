"""The command line, and the report."""

import argparse
import platform
import sys
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from ... import _native
from ..._base.errors import Error
from ..._options import Settings
from . import supervisor
from .checks import CHECKS, Device

#: With the time to start, the whole takes under five minutes.
_SECONDS = 270
_SECONDS_FOR_ONE_CHECK = 90
_HEADING = "tch2trt   "
_ON_GPU = "Engines ran on device 0 above. A time is the median of single runs, with tensors staying there."
_IN_EVALUATOR = (
    "NOTHING RAN ON A GPU. Engines were built, and the CPU evaluator stood in for them. "
    "The times are the evaluator's, and say nothing of latency."
)


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="tch2trt self-test",
        description="Runs plugin kernels, small engines of every kind of layer and a few whole models on the "
        "GPU, compares them with PyTorch, and writes a report. It takes at most five minutes.",
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("tch2trt-self-test.txt"),
        metavar="FILE",
        help="where to write the report (default: %(default)s)",
    )
    parser.add_argument("--only", default="", metavar="TEXT", help="run the checks whose names hold this")
    parser.add_argument("--evaluator", action="store_true", help="put the CPU evaluator in the GPU's place")
    args = parser.parse_args(arguments)
    checks = {name: check for name, check in CHECKS.items() if args.only in name}
    if not checks:
        parser.error(f"no check has {args.only!r} in its name; they are: {', '.join(CHECKS)}")
    if args.output.is_dir() or not args.output.parent.is_dir():
        parser.error(f"{args.output} is not a file in a folder that exists")
    if args.output.is_file() and not _is_report(args.output):
        parser.error(f"{args.output} is not an earlier report, so it is not replaced; choose another name")
    try:
        return _run(checks, Device(is_gpu=not args.evaluator), args.output)
    except Error as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def _is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_HEADING)) in (_HEADING.encode(), b"")


def _run(checks: supervisor.Checks, device: Device, output: Path) -> int:
    machine, has_gpu = _native.examine()
    if device.is_gpu and not has_gpu:
        raise Error(f"this needs a GPU, or else --evaluator, and the machine has:\n{machine.rstrip()}")
    Settings({}).check()
    counts: Counter[str] = Counter()
    lines = []
    for line in _report(checks, device, machine, counts):
        print(line, flush=True)
        lines.append(line)
    _native.write_atomically(output, "\n".join([*lines, ""]).encode())
    print(f"\nThe report is in {output}.")
    return 1 if counts["failed"] or counts["not run"] else 0


def _report(checks: supervisor.Checks, device: Device, machine: str, counts: Counter[str]) -> Iterator[str]:
    """Gives the lines as the checks end, and adds up their statuses in `counts`."""
    yield f"{_HEADING}{_native.VERSION}, Python {platform.python_version()}, {platform.platform()}"
    yield machine
    yield f"{_ON_GPU if device.is_gpu else _IN_EVALUATOR}\n"
    width = max(map(len, checks))
    for outcome in supervisor.run(checks, device, _SECONDS, _SECONDS_FOR_ONE_CHECK):
        counts[outcome.status] += 1
        first, _, rest = outcome.detail.partition("\n")
        yield f"{outcome.status:8} {outcome.name:{width}}  {first}"
        if rest:
            yield textwrap.indent(rest, " " * 9)
    totals = ", ".join(f"{count} {status}" for status, count in counts.items())
    yield f"\n{totals}{'' if device.is_gpu else ', with no GPU'}"
