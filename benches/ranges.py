#!/usr/bin/env python3
"""Compares fp16 engines that have dynamic shapes with the ONNX route's: ranges.py BINARY FOLDER.

The folder holds what `architectures.py --ranges` wrote. It fails if a model takes over 110% of that route's
kernels or activation memory, or if any of its attention is not fused.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

MIB = 2**20
LIMIT = 1.1


@dataclass
class Build:
    #: The builder's list, without the signals and waits between streams.
    entries: list[str]
    activation_bytes: int

    @property
    def kernels(self) -> int:
        return sum(not only_handles_sizes(entry) for entry in self.entries)

    @property
    def fused_attention(self) -> int:
        return sum(entry.startswith("Name: _gemm_mha") for entry in self.entries)


def only_handles_sizes(entry: str) -> bool:
    """Whether an entry computes the shapes, or passes on one integer of theirs."""
    is_scalar = all(sizes in ("", "1") for sizes in re.findall(r"Dimensions: \[(.*?)\]", entry))
    is_integer = all(dtype in ("Int32", "Int64") for dtype in re.findall(r"Datatype: (\w+)", entry))
    return is_scalar and is_integer and bool(re.search(r"LayerType: (shape_call|reshape|cast),", entry))


def build(shapes: list[str], *command: object) -> Build:
    words = [*map(str, command), *(f"--shape={shape}" for shape in shapes)]
    done = subprocess.run(words, capture_output=True, text=True)
    entries = re.findall(r"Name: \S.*?, LayerType: (?!signal|wait).*", done.stderr)
    if done.returncode or not entries:
        sys.exit(f"{words} failed:\n{done.stderr[-2000:]}")
    return Build(entries, json.loads(done.stdout.splitlines()[-1])["activation_bytes"])


def optimized_for(end: int, shapes: list[str]) -> list[str]:
    """The same ranges, with the optimum at their first or third number."""
    return [re.sub(r"(\d+)\.\.(\d+)\.\.(\d+)", rf"\1..\{end}..\3", shape) for shape in shapes]


def compare(binary: Path, listing: Path, scratch: Path) -> bool:
    """Prints a row, and returns whether it is within the limits."""
    shapes = json.loads(listing.read_text())
    network = scratch / "network.txt"
    flags = ["--precision=fp16", "--no-verify", "--stats", "-vv", f"--dump-network={network}"]
    convert = [binary, "convert", listing.with_suffix(".pt2"), *flags, "-o", scratch / "ours"]
    route = [sys.executable, Path(__file__).with_name("onnx_route.py"), "--verbose"]
    ours = build(shapes, *convert)
    theirs = build(shapes, *route, listing.with_suffix(".onnx"), scratch / "theirs")
    # These models have no softmax outside attention.
    attention = len(re.findall(r"= (Softmax|Attention) ", network.read_text()))
    ends = [build(optimized_for(end, shapes), *convert) for end in (1, 3) if attention]
    fused = min(each.fused_attention for each in [ours, *ends])
    kernels = ours.kernels / theirs.kernels
    memory = ours.activation_bytes / theirs.activation_bytes
    cells = [
        f"`{shapes[0]}`",
        f"{ours.kernels} / {theirs.kernels}",
        f"{kernels:.0%}",
        f"{len(ours.entries)} / {len(theirs.entries)}",
        f"{ours.activation_bytes / MIB:.1f} / {theirs.activation_bytes / MIB:.1f}",
        f"{memory:.0%}",
        f"{fused} of {attention}" if attention else "",
    ]
    print(f"| {listing.stem} | {' | '.join(cells)} |", flush=True)
    return max(kernels, memory) <= LIMIT and fused == attention


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    listings = sorted(args.folder.glob("*.json"))
    if not listings:
        sys.exit(f"{args.folder} has no models")
    print("In fp16, with dynamic shapes. Each pair is tch2trt / the ONNX route.\n")
    print("| Model | Shape | Kernels | Share | All entries | Activations, MiB | Share | Fused attention |")
    print("|---" * 8 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        failed = [listing.stem for listing in listings if not compare(args.binary, listing, Path(scratch))]
    if failed:
        sys.exit(f"over {LIMIT:.0%}, or with attention that is not fused: {', '.join(failed)}")
    print()


if __name__ == "__main__":
    main()
