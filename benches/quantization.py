#!/usr/bin/env python3
"""What each scheme costs four pretrained models, on data that calibration never saw.

The pictures are crops of the photographs in scikit-image, and the sentences are from Python's manual. If
NVIDIA's Model Optimizer is installed, its best recipe is measured on the same data.
"""

import argparse
import copy
import importlib
import importlib.metadata
import importlib.util
import logging
import random
import re
import time
from functools import partial
from pydoc_data.topics import topics
from typing import Any

import torch
import torchvision
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor
from torchvision.transforms import v2

import tch2trt

Batch = tuple[Tensor, ...]

ROWS = 16
#: The last is not given to the conversion.
BATCHES = 5
PHOTOGRAPHS = "astronaut.png", "chelsea.png", "coffee.png", "rocket.jpg", "motorcycle_right.png", "camera.png"
SCHEMES = "int8", "fp8", "int8-weights", "int4-weights"
RECIPES = {"int8": ("INT8_DEFAULT_CFG", "INT8_SMOOTHQUANT_CFG"), "fp8": ("FP8_DEFAULT_CFG",)}


class HiddenStates(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, name: str) -> None:
        super().__init__()
        self.encoder = transformers.AutoModel.from_pretrained(name)

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        return self.encoder(input_ids=tokens, attention_mask=mask).last_hidden_state


def resnet(name: str) -> tuple[torch.nn.Module, list[Batch]]:
    model = torchvision.models.get_model(name)
    model.load_state_dict(load_file(hf_hub_download(f"timm/{name}.a1_in1k", "model.safetensors")))
    locate = importlib.metadata.distribution("scikit-image").locate_file
    open_image = importlib.import_module("PIL.Image").open
    pictures = [open_image(locate(f"skimage/data/{file}")).convert("RGB") for file in PHOTOGRAPHS]
    crop = v2.RandomResizedCrop(256, (0.25, 1))
    prepare = torchvision.models.ResNet18_Weights.DEFAULT.transforms()
    crops = torch.stack([prepare(crop(random.choice(pictures))) for _ in range(BATCHES * ROWS)])
    return model, [(batch,) for batch in crops.split(ROWS)]


def encoder(name: str) -> tuple[torch.nn.Module, list[Batch]]:
    sentences = " ".join(" ".join(topics.values()).split()).split(". ")
    plain = sorted({sentence for sentence in sentences if re.fullmatch(r"[A-Z][a-z ,]{50,}", sentence)})
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    options = {"padding": "max_length", "truncation": True, "max_length": 32, "return_tensors": "pt"}
    encoded = tokenizer(random.sample(plain, BATCHES * ROWS), **options)
    return HiddenStates(name), list(zip(encoded.input_ids.split(ROWS), encoded.attention_mask.split(ROWS)))


MODELS = {
    "resnet18": partial(resnet, "resnet18"),
    "resnet50": partial(resnet, "resnet50"),
    "minilm": partial(encoder, "sentence-transformers/all-MiniLM-L6-v2"),
    "distilbert": partial(encoder, "distilbert/distilbert-base-uncased"),
}


class CalibrationClock(logging.Handler):
    """Reads the time that calibration took from the log."""

    seconds = 0.0

    def emit(self, record: logging.LogRecord) -> None:
        if found := re.fullmatch(r"calibrating took (.+) s", record.getMessage()):
            self.seconds = float(found[1])


def decibels(got: Tensor, expected: Tensor) -> float:
    return float(20 * (expected.norm() / (got - expected).norm()).log10())


def with_model_optimizer(model: torch.nn.Module, batches: list[Batch], scheme: str) -> str:
    if scheme not in RECIPES or not importlib.util.find_spec("modelopt"):
        return ""
    modelopt = importlib.import_module("modelopt.torch.quantization")
    *calibration, unseen = batches
    # Smoothing is for products alone.
    recipes = RECIPES[scheme][: None if isinstance(model, HiddenStates) else 1]
    results = []
    for recipe in recipes:
        quantized = modelopt.quantize(
            copy.deepcopy(model),
            getattr(modelopt, recipe),
            lambda own: [own(*batch) for batch in calibration],
        )
        results.append(decibels(quantized(*unseen), model(*unseen)))
    return f"{max(results):.1f}"


def measure(name: str, clock: CalibrationClock) -> None:
    random.seed(0)
    torch.manual_seed(0)
    model, batches = MODELS[name]()
    *calibration, unseen = batches
    expected = model.eval()(*unseen)
    started = time.perf_counter()
    for batch in calibration:
        model(*batch)
    own_seconds = time.perf_counter() - started
    options: Any = {"precision": "fp16", "stats": True, "verify": False}
    plain = tch2trt.convert(model, calibration[0], **options).stats or {}
    for scheme in SCHEMES if isinstance(model, HiddenStates) else ("int8", "int8-weights"):
        engine = tch2trt.convert(model, calibration[0], quantize=scheme, calibration=calibration, **options)
        stats = engine.stats or {}
        cells = [
            f"{decibels(engine.evaluate(*unseen), expected):.1f}",
            with_model_optimizer(model, batches, scheme),
            f"{(engine.quantization or {})['share']:.0%}",
            *(f"{stats[key] / plain[key]:.0%}" for key in ("plan_bytes", "traffic_bytes")),
            f"{clock.seconds / own_seconds:.1f}",
        ]
        print(f"| {name} | `{scheme}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="MODEL", help=f"of {', '.join(MODELS)}")
    names = parser.parse_args().names or MODELS
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    calibration_clock = CalibrationClock()
    logging.getLogger("tch2trt").addHandler(calibration_clock)
    logging.getLogger("tch2trt").setLevel(logging.DEBUG)
    print("| Model | Scheme | dB | Model Optimizer | Quantized | Plan | Traffic | Calibration |")
    print("|---" * 8 + "|")
    with torch.no_grad():
        for model_name in names:
            measure(model_name, calibration_clock)
