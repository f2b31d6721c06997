"""`tch2trt self-test`, with the evaluator in the GPU's place."""

import os
import re
import signal
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

import torch

import tch2trt
from tch2trt import _native
from tch2trt._integrations.self_test import checks, layers, supervisor

EVALUATOR = checks.Device(is_gpu=False)
LAYER_SOURCE = Path(__file__).resolve().parents[2] / "network" / "src" / "layer.rs"


def passes(device):
    return "fine"


def differs(device):
    return checks.error_of(torch.tensor([1.0, 2.1]), torch.tensor([1.0, 2.0]), "fp16")


def crashes(device):
    os.kill(os.getpid(), signal.SIGKILL)


def hangs(device):
    time.sleep(600)


class SelfTest(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def command(self, *arguments):
        command = [sys.executable, "-m", "tch2trt", "self-test", *arguments]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True)

    def test_every_check_ends_well_and_the_report_says_that_no_gpu_ran(self):
        done = self.command("--evaluator")
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        report = (self.folder / "tch2trt-self-test.txt").read_text()
        self.assertIn("NOTHING RAN ON A GPU", report)
        self.assertIn("TensorRT", report)
        for name in checks.CHECKS:
            self.assertRegex(report, rf"{'skipped' if 'ONNX' in name else 'passed'} +{name} ")

    def test_mistakes_are_named_and_write_no_report(self):
        mistakes = [(["--only", "nothing"], 2, "no check has"), (["-o", "a/b"], 2, "a folder that exists")]
        if not _native.examine()[1]:
            mistakes.append(([], 1, "needs a GPU"))
        for arguments, status, message in mistakes:
            done = self.command(*arguments)
            self.assertEqual(done.returncode, status)
            self.assertIn(message, done.stderr)
        self.assertEqual(list(self.folder.iterdir()), [])

    def test_it_goes_on_past_a_wrong_result_and_a_crash(self):
        outcomes = list(supervisor.run({"a": differs, "b": crashes, "c": passes}, EVALUATOR, 300, 100))
        self.assertEqual([outcome.status for outcome in outcomes], ["failed", "failed", "passed"])
        self.assertIn("differs from PyTorch's", outcomes[0].detail)
        self.assertIn("SIGKILL", outcomes[1].detail)

    def test_a_check_that_hangs_is_ended_and_so_is_the_whole(self):
        outcomes = list(supervisor.run({"a": hangs, "b": hangs}, EVALUATOR, 3, 2))
        self.assertEqual([outcome.status for outcome in outcomes], ["failed", "not run"])

    def test_the_small_engines_have_every_kind_of_layer(self):
        variants = LAYER_SOURCE.read_text().partition("pub enum Layer {")[2].partition("\n}")[0]
        # Padding replaces the first two, and plugins are checked apart.
        missing = set(re.findall(r"^    (\w+)", variants, re.MULTILINE)) - {"Count", "Check", "Plugin"}
        self.assertGreater(len(missing), 20)
        dump = self.folder / "network.txt"
        for make, precision in layers.LAYERS.values():
            options = {"shapes": [layers.RANGE], "precision": precision, "build": False, "verify": False}
            tch2trt.convert(make().eval(), torch.randn(layers.SHAPE), dump_network=dump, **options)
            missing -= set(re.findall(r" = (\w+)", dump.read_text()))
        self.assertEqual(missing, set())
