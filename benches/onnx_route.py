#!/usr/bin/env python3
"""The usual way to an engine: onnx_route.py MODEL ENGINE [SAMPLES NAME...] [--shape RANGES]...

It loads the saved model, exports it to ONNX with the inputs so named, and gives that to NVIDIA's parser and
the builder that tch2trt uses, with the same settings. An `.onnx` file needs no samples.
It prints what `tch2trt convert --stats` does. `--verbose` adds the builder's list of kernels, on stderr.
"""

import argparse
import json
import math
import re
import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import tensorrt_rtx_bindings as trt
import torch
from safetensors.torch import load_file

ELEMENT_BYTES = {"Half": 2, "BFloat16": 2, "Float": 4, "Int32": 4, "Int64": 8}


class Counter(trt.ILogger):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.kernels: list[str] = []
        self.traffic_bytes = 0
        self.activation_bytes = 0

    def log(self, severity: object, message: str) -> None:
        for kernel in re.findall(r"^Name: .*LayerType: (?!signal|wait).*", message, re.MULTILINE):
            self.kernels.append(kernel)
            for sizes, dtype in re.findall(r"Dimensions: \[(.*?)\].*?Datatype: (\w+)", kernel):
                elements = math.prod(int(size) for size in sizes.split(",") if size)
                self.traffic_bytes += elements * ELEMENT_BYTES.get(dtype, 1)
        if message.startswith("Total Activation Memory: "):
            self.activation_bytes = int(message.split()[3])
        elif severity == trt.ILogger.ERROR:
            print(message, file=sys.stderr)


def parse(
    builder: Any, logger: Any, model: Any, inputs: tuple[torch.Tensor, ...], **options: Any
) -> tuple[Any, Any]:
    """Exports to ONNX with these options. Returns the network, and the parser, which holds its weights."""
    with tempfile.TemporaryDirectory() as folder:
        file = f"{folder}/model.onnx"
        torch.onnx.export(model, inputs, file, verbose=False, **options)
        return parse_file(builder, logger, file)


def parse_file(builder: Any, logger: Any, file: str) -> tuple[Any, Any]:
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse_from_file(file):
        sys.exit(str(parser.get_error(0)))
    return network, parser


def fp32_config(builder: Any) -> Any:
    config = builder.create_builder_config()
    config.clear_flag(trt.BuilderFlag.TF32)
    return config


def profile(builder: Any, network: Any, shapes: list[str]) -> Any:
    """`shapes` has one entry for each input, such as `1..8..16x3x224x224`."""
    ranges = builder.create_optimization_profile()
    for index, shape in enumerate(shapes):
        axes = [[int(size) for size in axis.split("..")] for axis in shape.split("x")]
        least, usual, greatest = zip(*(axis if len(axis) == 3 else axis * 3 for axis in axes))
        ranges.set_shape(network.get_input(index).name, least, usual, greatest)
    return ranges


def main(model: str, engine: str, samples: str, names: list[str], shapes: list[str], verbose: bool) -> None:
    warnings.simplefilter("ignore")
    counter = Counter()
    builder = trt.Builder(counter)
    if model.endswith(".onnx"):
        network, _parser = parse_file(builder, counter, model)
    else:
        exported = model.endswith(".pt2")
        loaded = torch.export.load(model).module() if exported else torch.jit.load(model)
        inputs = tuple(tensor for _, tensor in sorted(load_file(samples).items()))
        network, _parser = parse(builder, counter, loaded, inputs, input_names=names, dynamo=exported)
    config = fp32_config(builder)
    if shapes:
        config.add_optimization_profile(profile(builder, network, shapes))
    config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
    started = time.perf_counter()
    plan = builder.build_serialized_network(network, config)
    seconds = time.perf_counter() - started
    Path(engine).write_bytes(plan)
    if verbose:
        print(*counter.kernels, sep="\n", file=sys.stderr)
    print(
        json.dumps(
            {
                "build_seconds": seconds,
                "kernels": len(counter.kernels),
                "traffic_bytes": None if shapes else counter.traffic_bytes,
                "activation_bytes": counter.activation_bytes,
            }
        )
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("engine")
    parser.add_argument("samples", nargs="?", default="")
    parser.add_argument("names", nargs="*")
    parser.add_argument("--shape", dest="shapes", action="append", default=[])
    parser.add_argument("--verbose", action="store_true")
    main(**vars(parser.parse_args()))
