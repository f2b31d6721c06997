"""The package's command, and TorchScript through the Python host."""

import enum
import json
import os
import signal
import subprocess
import sys
import tempfile
import unittest
import warnings
from pathlib import Path

import torch
from support import Wrap
from torch import nn
from torch.testing import assert_close

import tch2trt

COMMAND = [sys.executable, "-m", "tch2trt"]
needs_torchscript = unittest.skipUnless(hasattr(torch.jit, "trace"), "this PyTorch cannot make TorchScript")


class Side(enum.Enum):
    LEFT = 1
    RIGHT = 2


class Box:
    def __init__(self, content: torch.Tensor):
        self.content = content


class Scripted(nn.Module):
    def __init__(self):
        super().__init__()
        self.side = Side.RIGHT
        self.table = {"gain": torch.tensor(2.0)}

    def forward(self, x, names: list[str]):
        box = Box(x * self.table["{}in".format(names[0])])  # noqa: UP032
        shifted = box.content + torch.tensor([len(names), 1, 2]).to("cuda")
        return {"out": shifted if self.side == Side.RIGHT else -shifted}


class Boxed(nn.Module):
    def __init__(self):
        super().__init__()
        self.box = Box(torch.randn(3))

    def forward(self, x):
        return x * self.box.content


class Folder(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        catcher = warnings.catch_warnings()
        catcher.__enter__()
        self.addCleanup(catcher.__exit__, None, None, None)
        warnings.simplefilter("ignore")

    def exported(self, function):
        torch.export.save(torch.export.export(Wrap(function), (torch.rand(3),)), self.folder / "model.pt2")
        return self.folder / "model.pt2"


class Command(Folder):
    def test_it_writes_an_engine_that_python_loads(self):
        engine = self.folder / "model.engine"
        printed = subprocess.check_output(
            [*COMMAND, "convert", self.exported(torch.relu), "-o", engine, "--stats"],
            stderr=subprocess.DEVNULL,
        )
        self.assertEqual(json.loads(printed)["plan_bytes"], engine.stat().st_size)
        self.assertEqual(tch2trt.load(engine).manifest["inputs"][0]["shape"], [3])

    def test_a_refusal_has_its_status_and_names_both_ways_on(self):
        done = subprocess.run(
            [*COMMAND, "check", self.exported(torch.special.airy_ai)], capture_output=True, text=True
        )
        self.assertEqual(done.returncode, 3)
        self.assertRegex(done.stderr, "(?s)aten::special_airy_ai.*decomposition.*fallback=True")

    def test_without_torch_it_does_what_it_can_and_says_what_it_cannot(self):
        code = "import sys; sys.modules['torch'] = None; import tch2trt.__main__ as m; m.main()"
        self.assertIn(b"aten::relu", subprocess.check_output([sys.executable, "-c", code, "ops"]))
        done = subprocess.run(
            [sys.executable, "-c", code, "check", self.exported(torch.relu)], capture_output=True, text=True
        )
        self.assertEqual(done.returncode, 1)
        self.assertRegex(done.stderr, "^error: [^\n]*needs PyTorch[^\n]*pip install torch`\n$")

    def test_ctrl_c_ends_it(self):
        samples = self.folder / "samples"
        os.mkfifo(samples)
        command = [*COMMAND, "check", self.exported(torch.relu), "--samples", samples]
        # Opening the pipe returns once the command is reading it.
        with subprocess.Popen(command, stderr=subprocess.PIPE) as process, samples.open("w"):
            process.send_signal(signal.SIGINT)
            self.assertIn(b"interrupted", process.communicate(timeout=30)[1])
        self.assertEqual(process.returncode, 130)


@needs_torchscript
class TorchScript(Folder):
    def test_objects_enums_strings_and_a_gpu_in_the_code(self):
        x = torch.randn(3)
        engine = tch2trt.convert(torch.jit.script(Scripted().eval()), (x,), {"names": ["ga"]}, build=False)
        assert_close(engine.evaluate(-x), {"out": -2 * x + torch.tensor([1, 1, 2])})

    def test_an_object_whose_class_only_the_file_has(self):
        torch.jit.script(Boxed().eval()).save(self.folder / "model.pt")
        printed = subprocess.check_output([*COMMAND, "verify", self.folder / "model.pt", "--shape", "3"])
        self.assertIn(b"against PyTorch", printed)

    def test_a_traces_floats_do_not_make_integers_f64(self):
        x = torch.arange(4)
        engine = tch2trt.convert(torch.jit.trace(Wrap(lambda x: x * 0.5), x), x, build=False)
        assert_close(engine.evaluate(x + 1), (x + 1) * 0.5)

    def test_ties_are_compared_in_the_order_of_their_indices(self):
        model = Wrap(lambda x: x.topk(150).indices)
        x = torch.arange(300.0) % 2
        for form in (model, torch.jit.trace(model, x)):
            with self.assertLogs("tch2trt", "WARNING") as logs:
                engine = tch2trt.convert(form, x, build=False)
            self.assertIn("order of equal values", logs.output[0])
            assert_close(engine.evaluate(x), torch.arange(1, 300, 2))

    def test_a_huge_constant_is_refused_before_it_is_made(self):
        source = "def f(x):\n  return x + torch.hann_window(1000000000000).sum()\n"
        model = torch.jit.CompilationUnit(source).f
        with self.assertRaisesRegex(tch2trt.Error, "aten::hann_window"):
            tch2trt.convert(model, torch.randn(3), build=False)

    def test_an_operator_that_was_missing_can_be_defined_afterwards(self):
        def define():
            library = torch.library.Library("late", "FRAGMENT")
            library.define("twice(Tensor x) -> Tensor")
            return library

        library = define()
        function = torch.jit.CompilationUnit("def f(x):\n  return torch.ops.late.twice(x)\n").f
        function.save(str(self.folder / "model.pt"))
        library._destroy()
        with self.assertRaisesRegex(tch2trt.UnsupportedError, "late::twice"):
            tch2trt.convert(self.folder / "model.pt", torch.randn(3))
        define()._destroy()
