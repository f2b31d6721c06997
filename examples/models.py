#!/usr/bin/env python3
"""Save one of the examples' models: models.py NAME FILE."""

import argparse
import sys
import warnings
from pathlib import Path

import torch
import torchvision
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

RESNET = "timm/resnet18.a1_in1k"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"


class SentenceEncoder(torch.nn.Module):  # type: ignore[misc]
    """The mean of the tokens' embeddings, scaled to length 1."""

    def __init__(self, bert: torch.nn.Module) -> None:
        super().__init__()
        self.bert = bert

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        tokens = self.bert(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
        return torch.nn.functional.normalize((tokens * attention_mask.unsqueeze(2)).sum(1))


def resnet18() -> torch.jit.ScriptModule:
    """Scripted, with pretrained weights if the hub can be reached."""
    model = torchvision.models.resnet18().eval()
    try:
        weights = hf_hub_download(RESNET, "model.safetensors")
    except Exception as error:
        print(f"cannot download {RESNET} ({type(error).__name__}); using seeded weights", file=sys.stderr)
    else:
        model.load_state_dict(load_file(weights))
        print(f"using the pretrained weights of {RESNET}", file=sys.stderr)
    return torch.jit.script(model)


def deeplabv3() -> torch.jit.ScriptModule:
    """Scripted, with seeded weights. It returns a dict."""
    segmentation = torchvision.models.segmentation
    return torch.jit.script(
        segmentation.deeplabv3_mobilenet_v3_large(weights_backbone=None, aux_loss=True).eval()
    )


def fasterrcnn() -> torch.jit.ScriptModule:
    """Scripted, with torchvision's settings, and its pretrained weights if they can be reached."""
    build = torchvision.models.detection.fasterrcnn_resnet50_fpn
    try:
        model = build(weights="DEFAULT")
    except OSError as error:
        print(f"cannot download the weights ({type(error).__name__}); using seeded ones", file=sys.stderr)
        model = build(weights_backbone=None)
    return torch.jit.script(model.eval())


def minilm() -> torch.export.ExportedProgram:
    """Exported for any batch and length, with pretrained weights if the hub can be reached."""
    # Importing this takes seconds, and only this model needs it.
    from transformers import BertConfig, BertModel

    try:
        bert = BertModel.from_pretrained(MINILM)
    except Exception as error:
        print(f"cannot download {MINILM} ({type(error).__name__}); using seeded weights", file=sys.stderr)
        bert = BertModel(BertConfig(hidden_size=384, num_hidden_layers=6, intermediate_size=1536))
    else:
        print(f"using the pretrained weights of {MINILM}", file=sys.stderr)
    # "the cat sat on the mat." and "hello world!", the second padded.
    ids = torch.tensor(
        [[101, 1996, 4937, 2938, 2006, 1996, 13523, 1012, 102], [101, 7592, 2088, 999, 102, 0, 0, 0, 0]]
    )
    sizes = {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}
    return torch.export.export(
        SentenceEncoder(bert).eval(), (ids, ids.ne(0).long()), dynamic_shapes=[sizes, sizes]
    )


def swish() -> torch.jit.ScriptModule:
    """Traced, with the custom operator `mine::swish`."""
    torch.library.define("mine::swish", "(Tensor x, float beta) -> Tensor")
    torch.library.impl("mine::swish", "cpu", lambda x, beta: x * torch.sigmoid(beta * x))
    return torch.jit.trace(lambda x: torch.ops.mine.swish(x, 1.5) + 1, torch.zeros(2, 4))


def main() -> None:
    models = {make.__name__: make for make in (resnet18, deeplabv3, fasterrcnn, minilm, swish)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=models)
    parser.add_argument("file", type=Path)
    args = parser.parse_args()
    warnings.filterwarnings("ignore", message=r".*torch\.jit.*deprecated")
    torch.manual_seed(0)
    args.file.parent.mkdir(parents=True, exist_ok=True)
    model = models[args.model]()
    if isinstance(model, torch.export.ExportedProgram):
        torch.export.save(model, args.file)
    else:
        model.save(str(args.file))


if __name__ == "__main__":
    main()
