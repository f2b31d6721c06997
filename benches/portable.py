#!/usr/bin/env python3
"""Measures our own ONNX files: portable.py BINARY FOLDER CASES.

FOLDER has what `architectures.py` wrote, and CASES the corpus's cases of `compare.py`.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean

from compare import MODELS, measure, run

MIB = 2**20
#: It prints the seconds that the export alone took.
EXPORT = """
import sys, time, warnings, torch
from safetensors.torch import load_file
warnings.simplefilter("ignore")
model, samples, file = sys.argv[1:]
exported = model.endswith(".pt2")
loaded = torch.export.load(model).module() if exported else torch.jit.load(model)
inputs = tuple(tensor for _, tensor in sorted(load_file(samples).items()))
started = time.perf_counter()
torch.onnx.export(loaded, inputs, file, verbose=False, dynamo=exported)
print(time.perf_counter() - started)
"""


def traffic(binary: Path, model: Path, scratch: Path) -> float:
    """Prints a row, and returns the traffic through ONNX as a share of the direct engine's."""
    convert = [binary, "convert", model, "--precision=fp16", "--no-verify", "-o"]
    direct = measure(*convert, scratch / "model.engine", "--stats")
    run(*convert, scratch / "model.onnx")
    parsed = measure(binary, "build", scratch / "model.onnx", "-o", scratch / "model.engine", "--stats")
    share = parsed.traffic_bytes / direct.traffic_bytes
    both = parsed, direct
    mebibytes = " / ".join(f"{each.traffic_bytes / MIB:,.0f}" for each in both)
    print(f"| {model.stem} | {mebibytes} | {share:.1%} | {parsed.kernels} / {direct.kernels} |", flush=True)
    return share


def speed(binary: Path, model: Path, scratch: Path) -> float:
    """Prints a row, and returns how many times faster our process is than PyTorch's."""
    samples = model.with_name("samples.safetensors")
    options = ["--samples", samples, "--no-verify", "--tensorrt=10.3"]
    ours, _, _ = run(binary, "convert", model, *options, "-o", scratch / "ours.onnx")
    theirs, _, export = run(sys.executable, "-c", EXPORT, model, samples, scratch / "theirs.onnx")
    cells = f"{ours:.2f} | {theirs:.1f} ({float(export):.1f}) | {theirs / ours:.1f}"
    print(f"| {model.parent.name}, {model.stem} | {cells} |", flush=True)
    return theirs / ours


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", type=Path)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        print("In fp16. Each pair is built from our ONNX file / built directly.\n")
        print("| Model | Traffic, MiB | Share | Kernels |\n" + "|---" * 4 + "|")
        shares = [traffic(args.binary, model, Path(scratch)) for model in sorted(args.folder.glob("*.pt2"))]
        print(f"\nat most {max(shares):.1%} of the direct engine's traffic\n")
        print("| Case | tch2trt, s | PyTorch, s (in the export) | Times faster |\n" + "|---" * 4 + "|")
        factors = [speed(args.binary, args.cases / model, Path(scratch)) for model in MODELS]
        print(
            f"\n{geometric_mean(factors):.1f} times faster (geometric mean), and at least {min(factors):.1f}"
        )


if __name__ == "__main__":
    main()
