#!/usr/bin/env python3
"""Writes the models of `traffic.py` as `NAME.pt2` and `NAME.onnx`: architectures.py FOLDER.

With `--ranges`, it writes those of `ranges.py`. They have dynamic shapes, which `NAME.json` lists.
"""

import argparse
import json
import logging
import sys
import warnings
from pathlib import Path
from typing import Any

import torch
import torchvision
from torch import Tensor, nn

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "corpus"))
from case import enliven
from zoo import Hidden, Text, untrained

VISION = "resnet50", "efficientnet_b0", "convnext_tiny", "vit_b_32", "swin_t"
SMALL_LLAMA = {
    "hidden_size": 1024,
    "intermediate_size": 2816,
    "num_attention_heads": 16,
    "num_key_value_heads": 4,
}
#: The architecture, its settings, and the shape of its tokens. Each has two layers.
TEXT: dict[str, tuple[str, dict[str, Any], tuple[int, int]]] = {
    "bert": ("bert", {}, (8, 256)),
    "bert_eager": ("bert", {"attn_implementation": "eager"}, (8, 256)),
    "gpt2": ("gpt2", {"use_cache": False}, (2, 512)),
    "llama": ("llama", {"use_cache": False, **SMALL_LLAMA}, (1, 1024)),
    "t5": ("t5", {}, (4, 256)),
}
#: The least size of each dynamic axis: the batch, and the number of tokens.
LEAST = 1, 8


def make(name: str) -> tuple[nn.Module, tuple[Tensor, ...]]:
    if name in VISION:
        pictures = torch.randn(8, 3, 224, 224)
        return enliven(torchvision.models.get_model(name), (pictures[:4],)), (pictures,)
    if name == "whisper":
        return Hidden(untrained("whisper", {"encoder_layers": 2})), (torch.randn(1, 80, 3000),)
    kind, settings, shape = TEXT[name]
    model = Text(untrained(kind, {"vocab_size": 1000, "num_hidden_layers": 2, **settings}))
    return model, (torch.randint(900, shape), torch.ones(shape, dtype=torch.int64))


def write(model: nn.Module, inputs: tuple[Tensor, ...], stem: Path, dynamic: Any = None) -> None:
    program = torch.export.export(model.eval(), inputs, dynamic_shapes=dynamic)
    torch.export.save(program, stem.with_suffix(".pt2"))
    # The ONNX route starts from the model in half precision.
    halves = tuple(x.half() if x.is_floating_point() else x for x in inputs)
    torch.onnx.export(model.half(), halves, stem.with_suffix(".onnx"), dynamic_shapes=dynamic, verbose=False)


def write_with_ranges(model: nn.Module, inputs: tuple[Tensor, ...], stem: Path) -> None:
    """The inputs share a shape. A dynamic axis is optimized for the sample's size, and goes to twice that."""
    sizes = inputs[0].shape
    least = LEAST if stem.name in TEXT else LEAST[:1]
    dims = {
        axis: torch.export.Dim(f"size_{axis}", min=low, max=2 * sizes[axis]) for axis, low in enumerate(least)
    }
    # Export would fix a batch of 1.
    samples = tuple(torch.cat([x, x]) if len(x) == 1 else x for x in inputs)
    dynamic = torch.export.ShapesCollection()
    for x in samples:
        dynamic[x] = dims
    write(model, samples, stem, dynamic.dynamic_shapes(model, samples))
    axes = [
        f"{least[axis]}..{size}..{2 * size}" if axis in dims else f"{size}" for axis, size in enumerate(sizes)
    ]
    stem.with_suffix(".json").write_text(json.dumps(["x".join(axes)] * len(inputs)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=[*VISION, *TEXT, "whisper"])
    parser.add_argument("--ranges", action="store_true")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    args.folder.mkdir(parents=True, exist_ok=True)
    torch.set_grad_enabled(False)
    for name in args.names:
        torch.manual_seed(0)
        (write_with_ranges if args.ranges else write)(*make(name), args.folder / name)


if __name__ == "__main__":
    main()
