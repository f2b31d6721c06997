#!/usr/bin/env python3
"""Compares fp16 engines with the ONNX route's: traffic.py BINARY FOLDER, on what `architectures.py` wrote."""

import argparse
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean

from compare import Run, latency, measure

MIB = 2**20


def compare(binary: Path, half: Path, scratch: Path) -> tuple[Run, Run]:
    """Prints a row. Returns our run and the ONNX route's."""
    name = half.stem
    model = half.with_name(f"{name}.pt2")
    engines = scratch / "ours", scratch / "theirs"
    ours = measure(binary, "convert", model, "--precision=fp16", "--no-verify", "--stats", "-o", engines[0])
    theirs = measure(sys.executable, Path(__file__).with_name("onnx_route.py"), half, engines[1])
    both = ours, theirs
    cells = [
        " / ".join(f"{run.traffic_bytes / MIB:,.0f}" for run in both),
        f"{ours.traffic_bytes / theirs.traffic_bytes:.0%}",
        " / ".join(f"{run.kernels}" for run in both),
        " / ".join(f"{run.activation_bytes / MIB:.1f}" for run in both),
        " / ".join(latency(binary, [model], engine) for engine in engines),
    ]
    print(f"| {name} | {' | '.join(cells)} |", flush=True)
    return both


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    print("In fp16. Each pair is tch2trt / the ONNX route.")
    print("Traffic only stands in for latency.\n")
    print("| Model | Traffic, MiB | Share | Kernels | Activations, MiB | Latency, ms |")
    print("|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        runs = [compare(args.binary, half, Path(scratch)) for half in sorted(args.folder.glob("*.onnx"))]
    traffic = [ours.traffic_bytes / theirs.traffic_bytes for ours, theirs in runs]
    memory = max(ours.activation_bytes / theirs.activation_bytes for ours, theirs in runs)
    print(f"\n{geometric_mean(traffic):.1%} of the traffic (geometric mean), and at most {max(traffic):.1%}")
    print(f"at most {memory:.0%} of the activation memory\n")


if __name__ == "__main__":
    main()
