#!/usr/bin/env python3
"""Writes the models of `traffic.py` as `NAME.pt2` and `NAME.onnx`: architectures.py FOLDER."""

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


def make(name: str) -> tuple[nn.Module, tuple[Tensor, ...]]:
    if name in VISION:
        pictures = torch.randn(8, 3, 224, 224)
        return enliven(torchvision.models.get_model(name), (pictures[:4],)), (pictures,)
    if name == "whisper":
        return Hidden(untrained("whisper", {"encoder_layers": 2})), (torch.randn(1, 80, 3000),)
    kind, settings, shape = TEXT[name]
    model = Text(untrained(kind, {"vocab_size": 1000, "num_hidden_layers": 2, **settings}))
    return model, (torch.randint(900, shape), torch.ones(shape, dtype=torch.int64))


def main(folder: Path) -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    folder.mkdir(parents=True, exist_ok=True)
    torch.set_grad_enabled(False)
    for name in [*VISION, *TEXT, "whisper"]:
        torch.manual_seed(0)
        model, inputs = make(name)
        torch.export.save(torch.export.export(model.eval(), inputs), folder / f"{name}.pt2")
        # The ONNX route starts from the model in half precision.
        halves = tuple(x.half() if x.is_floating_point() else x for x in inputs)
        torch.onnx.export(model.half(), halves, folder / f"{name}.onnx", verbose=False)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
