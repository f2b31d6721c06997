"""Evaluates ONNX files for the Rust tests. Each line of input is a request, and gets a line back."""

import json
import sys

import numpy as np
import onnx
import torch
from safetensors.torch import load_file
from torch.utils import _pytree as pytree

import tch2trt


def check(opset):
    onnx.checker.check_model("model.onnx", full_check=True)
    used = {each.domain: each.version for each in onnx.load("model.onnx").opset_import}
    assert used[""] <= opset, used


def main():
    print("ok", flush=True)
    for request in map(json.loads, sys.stdin):
        try:
            if "opset" in request:
                check(request["opset"])
                engine = tch2trt.load("model.onnx")
            else:
                feed = load_file("feed.safetensors")
                result = engine.evaluate(*(feed[str(at)] for at in range(len(feed))))
                outputs = [leaf for leaf in pytree.tree_leaves(result) if isinstance(leaf, torch.Tensor)]
                np.savez("outputs.npz", *(y.numpy(force=True) for y in outputs))
            print("ok", flush=True)
        except Exception as error:
            print(" ".join(repr(error).split()), flush=True)


if __name__ == "__main__":
    main()
