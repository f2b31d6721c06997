"""The halves of large gated units are joined in a temporary file, so that the builder does not copy them."""

import re
import subprocess
import sys
from pathlib import Path

import torch
from support import Case, Model
from torch import nn
from torch.nn import functional as F

import tch2trt

WIDTH = 1024
#: A gate of this width has 128 MiB of weights in fp32.
LARGE = 16384
#: It prints by how many times the weights the process grows.
MEASURE = r"""
import re, torch, tch2trt
from test_gates import gate, F, WIDTH

def status(key):
    return int(re.search(key + r":\s+(\d+)", open("/proc/self/status").read())[1]) << 10

x = torch.randn(1, 2, WIDTH)
tch2trt.convert(gate(F.silu, WIDTH), x)
model = torch.nn.Sequential(*(gate(F.silu, 4 * WIDTH, {is_joined}) for _ in range(12))).eval()
open("/proc/self/clear_refs", "w").write("5")
before = status("VmRSS")
tch2trt.convert(model, x)
print((status("VmHWM") - before) / sum(weight.nbytes for weight in model.parameters()))
"""


def gate(activation, hidden, is_joined=False, bias=False):
    def forward(layers, x):
        first, second = layers.up[0](x).chunk(2, -1) if is_joined else (layer(x) for layer in layers.up)
        return x + layers.down(activation(first) * second)

    widths = [2 * hidden] if is_joined else [hidden, hidden]
    up = nn.ModuleList(nn.Linear(WIDTH, width, bias) for width in widths)
    return Model(forward, up=up, down=nn.Linear(hidden, WIDTH, bias))


class Gates(Case):
    def test_the_values_are_the_models(self):
        for activation, is_joined in [(F.silu, False), (F.gelu, True)]:
            with self.subTest(activation.__name__):
                feeds = [(torch.randn(rows, 3, WIDTH),) for rows in (2, 1, 4)]
                model = gate(activation, LARGE + 40, is_joined)
                self.check(model, feeds[0], feeds[1:], shapes=[f"1..4x3x{WIDTH}"], verify=False)

    def test_a_large_gate_has_the_kernels_that_the_builder_gives_a_smaller_one(self):
        def kernels(model):
            with self.assertLogs("tch2trt", 1) as logs:
                tch2trt.convert(model, torch.randn(64, WIDTH), stats=True, verify=False)
            return re.findall(r"LayerType: (kgen|gemm|\w*fusion)", "".join(logs.output))

        for activation, bias in [(F.silu, False), (F.gelu, True), (F.relu, False)]:
            with self.subTest(activation.__name__):
                smaller = kernels(gate(activation, LARGE - 128, bias=bias))
                self.assertGreaterEqual(len(smaller), 3)
                self.assertEqual(kernels(gate(activation, LARGE, bias=bias)), smaller)

    def test_a_gate_that_is_called_again_is_stored_once(self):
        model = nn.Sequential(*[gate(F.silu, LARGE)] * 3).eval()
        engine = tch2trt.convert(model, torch.randn(2, WIDTH), stats=True)
        weights = sum(weight.nbytes for weight in model.parameters())
        self.assertLess(engine.stats["plan_bytes"], 1.05 * weights)

    def test_a_build_holds_little_more_than_the_plan(self):
        for is_joined in (False, True):
            with self.subTest(is_joined=is_joined):
                command = [sys.executable, "-c", MEASURE.format(is_joined=is_joined)]
                printed = subprocess.check_output(command, cwd=Path(__file__).parent, text=True)
                self.assertLess(float(printed), 1.6)
