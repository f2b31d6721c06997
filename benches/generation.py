#!/usr/bin/env python3
"""Pretrained language models through `causal_lm`: their tokens, their error in fp16, and a step's traffic."""

import argparse
import math
import re
import resource
import sys
import time
from pydoc_data.topics import topics
from typing import Any

import torch
import transformers
from torch import Tensor

import tch2trt

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODELS = {
    SMOL: transformers.AutoModelForCausalLM,
    "distilbert/distilgpt2": transformers.AutoModelForCausalLM,
    "openai/whisper-tiny": transformers.AutoModelForSpeechSeq2Seq,
    "google-t5/t5-small": transformers.AutoModelForSeq2SeqLM,
}
MAX_LENGTH = 256
NEW_TOKENS = 16
PROMPT = "translate English to German: The old lighthouse stood at the end of the harbour, and"
#: Perplexity is of this many passages, of this many tokens each.
PASSAGES = 16
PASSAGE_TOKENS = 32
CALIBRATED = ", calibrated"
MIB = 1 << 20


def prompts(name: str) -> list[tuple[Tensor, dict[str, Any]]]:
    """A prompt of one token and one of many, each with its options for `generate`."""
    if "whisper" in name:
        processor = transformers.AutoProcessor.from_pretrained(name)
        seconds = torch.arange(48_000) / 16_000
        sound = (2 * math.pi * 220 * seconds * (1 + seconds)).sin() * (6 * seconds).sin()
        features = processor(sound.numpy(), sampling_rate=16_000, return_tensors="pt").input_features
        earlier = processor.get_prompt_ids("The old lighthouse stood there.", return_tensors="pt")
        return [(features, {}), (features, {"language": "en", "prompt_ids": earlier})]
    tokens = transformers.AutoTokenizer.from_pretrained(name)(PROMPT, return_tensors="pt").input_ids
    return [(tokens[:, :1], {}), (tokens, {})]


def sizes_in_a_step(model: Any, manifest: dict[str, Any]) -> tuple[int, int]:
    """The fp16 bytes of the tables that a step reads one row of, and of all else that it must read."""
    decoder = model.get_decoder() if model.config.is_encoder_decoder else model
    tables = {module.weight for module in decoder.modules() if isinstance(module, torch.nn.Embedding)}
    is_computed_once = re.compile(r"encoder_attn\.[kv]_proj").search
    weights = {weight for name, weight in decoder.named_parameters() if not is_computed_once(name)} - tables
    weights.add(model.get_output_embeddings().weight)
    caches = [x for x in manifest["state"] + manifest["inputs"] if len(x["shape"]) == 4]
    shapes = [weight.shape for weight in weights] + [cache["shape"] for cache in caches]
    return 2 * sum(table.numel() for table in tables), 2 * sum(map(math.prod, shapes))


def pretrained(names: list[str]) -> None:
    print("| Model | Same tokens | fp16 error | Plan, MiB | A step's traffic, MiB | Less tables | Ratio |")
    print("|---" * 7 + "|")
    for name in names or MODELS:
        model = MODELS[name].from_pretrained(name, dtype=torch.float32).eval()
        cases = prompts(name)
        sample = cases[1][0]
        engine = tch2trt.causal_lm(model, MAX_LENGTH, sample=sample, build=False)
        for inputs, options in cases:
            options |= {"max_new_tokens": NEW_TOKENS, "do_sample": False}
            if not torch.equal(
                engine.generate(inputs, evaluate=True, **options), model.generate(inputs, **options)
            ):
                sys.exit(f"{name} generates other tokens through the engine")
        engine = tch2trt.causal_lm(model, MAX_LENGTH, sample=sample, precision="fp16", stats=True)
        stats = engine.stats or {}
        traffic = stats["traffic_bytes"]
        cells = " | | "
        if traffic:
            lookups, least = sizes_in_a_step(model, engine.manifest)
            cells = (
                f"{traffic / MIB:.0f} | {(traffic - lookups) / MIB:.0f} | {(traffic - lookups) / least:.2f}"
            )
        error = engine.manifest["verification"]["reduced_error"]
        print(f"| {name} | yes | {error:.1e} | {stats['plan_bytes'] / MIB:.0f} | {cells} |", flush=True)


def perplexity(engine: tch2trt.Engine, passages: Tensor) -> float:
    """The engine gives only the last logits, so it takes one column of tokens at a time."""
    logits = [engine.evaluate(column, torch.ones_like(column)) for column in passages[:, :-1].split(1, 1)]
    return math.exp(torch.nn.functional.cross_entropy(torch.stack(logits, 2), passages[:, 1:]))


def quantized(schemes: list[str]) -> None:
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOL)
    prose = " ".join(" ".join(topics.values()).split())
    sentences = sorted(set(re.findall(r"(?<=\. )[A-Z][a-z ,]{120,}\.", prose)))
    tokens = tokenizer(" ".join(sentences), return_tensors="pt").input_ids[0]
    passages, calibration = tokens[: 2 * PASSAGES * PASSAGE_TOKENS].view(2, PASSAGES, PASSAGE_TOKENS)
    sample = prompts(SMOL)[1][0]
    print("| Weights | A step's traffic, MiB | Plan, MiB | Perplexity | It goes on |")
    print("|---" * 5 + "|")
    for scheme in schemes or ["fp16", "int8-weights", "int4-weights", f"int4-weights{CALIBRATED}"]:
        options: Any = {"sample": sample, "precision": "fp16"}
        if scheme != "fp16":
            options["quantize"] = scheme.removesuffix(CALIBRATED)
        if scheme.endswith(CALIBRATED):
            options["calibration"] = calibration
        engine = tch2trt.causal_lm(model, MAX_LENGTH, stats=True, **options)
        stats = engine.stats or {}
        start = tokenizer("The capital of France is", return_tensors="pt").input_ids
        text = tokenizer.decode(engine.generate(start, evaluate=True, max_new_tokens=8)[0, start.size(1) :])
        engine = tch2trt.causal_lm(
            model, 2 * PASSAGE_TOKENS, batch_size=len(passages), build=False, **options
        )
        sizes = f"{stats['traffic_bytes'] / MIB:.0f} | {stats['plan_bytes'] / MIB:.0f}"
        print(f"| {scheme} | {sizes} | {perplexity(engine, passages):.1f} | {text!r} |", flush=True)


def billion(_: list[str]) -> None:
    torch.manual_seed(0)
    sizes = {
        "hidden_size": 2048,
        "intermediate_size": 5632,
        "num_hidden_layers": 22,
        "num_key_value_heads": 4,
    }
    model = transformers.AutoModelForCausalLM.from_config(transformers.LlamaConfig(**sizes)).eval()
    count = sum(weight.numel() for weight in model.parameters())
    started = time.perf_counter()
    engine = tch2trt.causal_lm(model, MAX_LENGTH, precision="fp16")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(f"{count / 1e9:.2f} billion parameters in {time.perf_counter() - started:.0f} s")
    print(f"the process peaked at {peak / 1e9:.1f} GB, or {peak / (4 * count):.2f} times its fp32 weights")
    print(engine.manifest["verification"])


PARTS = {"pretrained": pretrained, "quantized": quantized, "billion": billion}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("names", nargs="*", help="only these models, or these schemes")
    args = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with torch.no_grad():
        PARTS[args.part](args.names)
