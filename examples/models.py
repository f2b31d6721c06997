#!/usr/bin/env python3
"""Save one of the examples' models as TorchScript: models.py NAME FILE."""

import argparse
import sys
import warnings
from pathlib import Path

import torch
import torchvision
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

RESNET = "timm/resnet18.a1_in1k"


def resnet18() -> torch.jit.ScriptModule:
    """Traced, with pretrained weights if the hub can be reached."""
    model = torchvision.models.resnet18().eval()
    try:
        weights = hf_hub_download(RESNET, "model.safetensors")
    except Exception as error:
        print(f"cannot download {RESNET} ({type(error).__name__}); using seeded weights", file=sys.stderr)
    else:
        model.load_state_dict(load_file(weights))
        print(f"using the pretrained weights of {RESNET}", file=sys.stderr)
    return torch.jit.trace(model, torch.zeros(1, 3, 224, 224))


def deeplabv3() -> torch.jit.ScriptModule:
    """Scripted, with seeded weights. It returns a dict."""
    segmentation = torchvision.models.segmentation
    return torch.jit.script(
        segmentation.deeplabv3_mobilenet_v3_large(weights_backbone=None, aux_loss=True).eval()
    )


def swish() -> torch.jit.ScriptModule:
    """Traced, with the custom operator `mine::swish`."""
    torch.library.define("mine::swish", "(Tensor x, float beta) -> Tensor")
    torch.library.impl("mine::swish", "cpu", lambda x, beta: x * torch.sigmoid(beta * x))
    return torch.jit.trace(lambda x: torch.ops.mine.swish(x, 1.5) + 1, torch.zeros(2, 4))


def main() -> None:
    models = {"resnet18": resnet18, "deeplabv3": deeplabv3, "swish": swish}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=models)
    parser.add_argument("file", type=Path)
    args = parser.parse_args()
    warnings.filterwarnings("ignore", message=r".*torch\.jit.*deprecated")
    torch.manual_seed(0)
    args.file.parent.mkdir(parents=True, exist_ok=True)
    models[args.model]().save(str(args.file))


if __name__ == "__main__":
    main()
