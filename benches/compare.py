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
TRANSFORMERS = "vit_b_16", "minilm_pretrained", "swin_t"


@dataclass
class Run:
    seconds: float
    peak_mb: float
    build_seconds: float
    kernels: int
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
    return Run(seconds, peak_mb, stats["build_seconds"], stats["kernels"], stats["activation_bytes"])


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
    samples, engines = model.with_name("samples.safetensors"), [scratch / "ours", scratch / "theirs"]
    source: list[object] = [model, "--samples", samples]
    convert = [binary, "convert", *source, "-o", engines[0], "--stats"]
    checked, ours = measure(*convert), measure(*convert, "--no-verify")
    names = [spec["name"] for spec in json.loads((scratch / "ours.json").read_text())["inputs"]]
    theirs = measure(
        sys.executable, Path(__file__).with_name("onnx_route.py"), model, samples, engines[1], *names
    )
    both = ours, theirs
    cells = [
        " / ".join(f"{run.seconds:.1f} ({run.build_seconds:.1f})" for run in both),
        f"{checked.seconds:.1f}",
        " / ".join(f"{run.peak_mb:,.0f}" for run in both),
        " / ".join(f"{run.kernels}" for run in both),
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
    print("Each pair is tch2trt with --no-verify / the ONNX route. Kernels only stand in for latency.\n")
    print(
        "| Case | Seconds (in the builder) | Verified | Peak MB | Kernels | Activation bytes | Latency, ms |"
    )
    print("|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        runs = {
            Path(model).parent.name: compare(args.binary, args.cases / model, Path(scratch))
            for model in MODELS
        }
    quick, checked = (
        geometric_mean(row[2].seconds / row[at].seconds for row in runs.values()) for at in (0, 1)
    )
    memory = max(ours.peak_mb / theirs.peak_mb for ours, _, theirs in runs.values())
    kernels = [sum(runs[name][at].kernels for name in TRANSFORMERS) for at in (0, 2)]
    print(f"\n{quick:.2f} times faster, and {checked:.2f} times with verification (geometric means)")
    print(f"at most {memory:.0%} of the peak memory")
    print(f"{1 - kernels[0] / kernels[1]:.1%} fewer kernels in the three transformers")


if __name__ == "__main__":
    main()
