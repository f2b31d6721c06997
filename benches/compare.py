#!/usr/bin/env python3
"""Time tch2trt beside the ONNX route, in fp32 at the samples' shapes: compare.py BINARY CASES."""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

MODELS = [
    "core/resnet50/trace.pt",
    "core/densenet121/trace.pt",
    "core/efficientnet_b0/export.pt2",
    "core/vit_b_16/export.pt2",
    "zoo/convnext_tiny/trace.pt",
    "zoo/minilm_pretrained/trace.pt",
    "zoo/swin_t/trace.pt",
]


@dataclass
class Run:
    seconds: float
    peak_mb: float
    build_seconds: float
    kernels: int
    traffic_bytes: int
    activation_bytes: int


def run(*command: object) -> tuple[float, float, str]:
    """One whole process: its seconds, its peak memory in MB, and its last line.

    GNU time starts it, because a child of this process would inherit this one's peak.
    """
    started = time.perf_counter()
    done = subprocess.run(["time", "--format=%M", *map(str, command)], capture_output=True, text=True)
    seconds = time.perf_counter() - started
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stderr}")
    return seconds, int(done.stderr.split()[-1]) * 1024 / 1e6, done.stdout.splitlines()[-1]


def measure(*command: object) -> Run:
    seconds, peak_mb, line = run(*command)
    stats = json.loads(line)
    stats.pop("plan_bytes", None)
    return Run(seconds, peak_mb, **stats)


def latency(binary: Path, source: list[object], engine: Path) -> str:
    """The median in milliseconds, where there is a GPU to run the engine on."""
    done = subprocess.run(
        [*map(str, [binary, "bench", *source, "--engine", engine])], capture_output=True, text=True
    )
    median = re.search(r"^engine +(\S+)", done.stdout, re.MULTILINE)
    if not median and "needs a GPU" not in done.stderr:
        sys.exit(done.stderr)
    return median[1] if median else "no GPU"


def compare(binary: Path, model: Path, scratch: Path) -> list[Run]:
    """Prints a row. Returns our run without and with verification, and the ONNX route's."""
    samples = model.with_name("samples.safetensors")
    engines = scratch / "ours", scratch / "theirs"
    source: list[object] = [model, "--samples", samples]
    convert = [binary, "convert", *source, "-o", engines[0], "--stats"]
    checked = measure(*convert)
    ours = measure(*convert, "--no-verify")
    names = [spec["name"] for spec in json.loads((scratch / "ours.json").read_text())["inputs"]]
    theirs = measure(
        sys.executable, Path(__file__).with_name("onnx_route.py"), model, engines[1], samples, *names
    )
    both = ours, theirs
    cells = [
        " / ".join(f"{run.seconds:.1f} ({run.build_seconds:.1f})" for run in both),
        f"{checked.seconds:.1f}",
        " / ".join(f"{run.peak_mb:,.0f}" for run in both),
        " / ".join(f"{run.activation_bytes:,}" for run in both),
        " / ".join(latency(binary, source, engine) for engine in engines),
    ]
    print(f"| {model.parent.name}, {model.stem} | {' | '.join(cells)} |", flush=True)
    return [ours, checked, theirs]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("cases", type=Path)
    args = parser.parse_args()
    print("In fp32. Each pair is tch2trt with --no-verify / the ONNX route.\n")
    print("| Case | Seconds (in the builder) | Verified | Peak MB | Activation bytes | Latency, ms |")
    print("|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        runs = {
            Path(model).parent.name: compare(args.binary, args.cases / model, Path(scratch))
            for model in MODELS
        }
    quick, checked = (
        geometric_mean(row[2].seconds / row[at].seconds for row in runs.values()) for at in (0, 1)
    )
    memory = max(ours.peak_mb / theirs.peak_mb for ours, _, theirs in runs.values())
    print(f"\n{quick:.2f} times faster, and {checked:.2f} times with verification (geometric means)")
    print(f"at most {memory:.0%} of the peak memory")


if __name__ == "__main__":
    main()
