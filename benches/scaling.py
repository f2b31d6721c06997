#!/usr/bin/env python3
"""How our own time and memory grow with ten times the nodes, and the weights: scaling.py BINARY FOLDER.

`check` does all of our own work but hand the layers to TensorRT. The long chains are not built, because the
builder takes minutes over 5,000 nodes.
"""

import argparse
import warnings
from collections.abc import Callable
from pathlib import Path

import torch
import torchvision
from compare import measure, run


class Chain(torch.nn.Module):  # type: ignore[misc]
    """Two nodes to a layer, all in one `forward`."""

    def __init__(self, nodes: int) -> None:
        super().__init__()
        self.layers, self.weight = nodes // 2, torch.nn.Parameter(torch.randn(8, 8))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for _ in range(self.layers):
            x = torch.nn.functional.linear(x, self.weight).tanh()
        return x


def slabs(count: int) -> tuple[torch.nn.Module, list[int]]:
    """67 MB to a layer."""
    return torch.nn.Sequential(*(torch.nn.Linear(4096, 4096) for _ in range(count))), [1, 4096]


MODELS: dict[str, Callable[[], tuple[torch.nn.Module, list[int]]]] = {
    "5,000 nodes": lambda: (Chain(5_000), [1, 8]),
    "50,000 nodes": lambda: (Chain(50_000), [1, 8]),
    "0.47 GB": lambda: slabs(7),
    "ViT-L/16, 1.2 GB": lambda: (torchvision.models.vit_l_16(), [1, 3, 224, 224]),
    "4.7 GB": lambda: slabs(70),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    args.folder.mkdir(parents=True, exist_ok=True)
    file, engine = args.folder / "model.pt", args.folder / "model.engine"
    print(
        "| Model | `check`, seconds | Peak MB | `convert`, seconds (in the builder) | Peak MB |\n"
        + "|---" * 5
        + "|"
    )
    for name, make in MODELS.items():
        model, shape = make()
        with torch.no_grad():
            torch.jit.trace(model.eval(), torch.zeros(shape), check_trace=False).save(file)
        del model
        source = [file, "--shape", "x".join(map(str, shape))]
        checking, own_mb, _ = run(args.binary, "check", *source)
        built = " | "
        if "nodes" not in name:
            whole = measure(args.binary, "convert", *source, "-o", engine, "--no-verify", "--stats")
            built = f"{whole.seconds:.1f} ({whole.build_seconds:.1f}) | {whole.peak_mb:,.0f}"
            engine.unlink()
        print(f"| {name} | {checking:.1f} | {own_mb:,.0f} | {built} |", flush=True)
        file.unlink()


if __name__ == "__main__":
    main()
