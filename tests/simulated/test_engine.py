"""The Python package's engines, called on the simulated device."""

import copy
import logging
import subprocess
import sys
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import torch
import transformers
from support import count
from torch import nn
from torch.testing import assert_close

import tch2trt
from tch2trt._integrations.backend import backend


class Summing(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(3))

    def forward(self, x):
        self.total += x.sum(0)
        return {"total": self.total * 1, "large": x[x > 1]}


class Pairs(nn.Module):
    def forward(self, x):
        return x.view(-1, 2).sum(1)


def setUpModule():
    torch.set_grad_enabled(False)
    # At this level the device's own threads need the GIL to log, so a call that holds it deadlocks.
    logger = logging.getLogger("tch2trt")
    logger.addHandler(logging.NullHandler())
    logger.setLevel(1)


def current_gpu(index):
    """PyTorch itself does not see the simulated device."""
    return mock.patch("tch2trt._host.tensors.torch.cuda", current_device=lambda: index)


class Engines(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(0)
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def summing(self, **options):
        return tch2trt.convert(Summing().eval(), torch.randn(2, 3), shapes=["1..4x3"], **options)

    def test_the_state_follows_the_calls_between_devices_and_the_evaluator(self):
        model = Summing()
        engine = self.summing()
        for gpu in (0, 1, None, 1, 0):
            x = torch.randn(3, 3) * 2
            with current_gpu(gpu):
                assert_close(engine.evaluate(x) if gpu is None else engine(x), model(x))
        copied = copy.deepcopy(engine)
        engine.reset()
        assert_close(engine(x), Summing()(x))
        assert_close(copied(x), model(x))

    def test_threads_share_a_loaded_engine_and_its_runtime_cache(self):
        model = nn.Sequential(nn.Linear(4, 8), nn.GELU()).eval()
        tch2trt.convert(model, torch.randn(2, 4), shapes=["1..8x4"], output=self.folder / "m.engine")
        engine = tch2trt.load(self.folder / "m.engine", runtime_cache=self.folder / "kernels")
        feeds = [torch.randn(1 + index % 8, 4) for index in range(24)]
        with ThreadPoolExecutor(4) as pool:
            assert_close(list(pool.map(engine, feeds)), [model(x) for x in feeds])
        engine.save_runtime_cache()
        self.assertTrue((self.folder / "kernels").exists())

    def test_a_build_is_for_the_callers_gpu(self):
        options = {"gpus": ["current"], "verify": False}
        with mock.patch("tch2trt._options.gpu_of", return_value=1):
            engine = tch2trt.convert(Pairs().eval(), torch.ones(4), **options)
        with current_gpu(1):
            assert_close(engine(torch.ones(4)), torch.full((2,), 2.0))
        self.assertRaisesRegex(tch2trt.TensorRTError, "not built for this kind", engine, torch.ones(4))

    def test_sizes_that_break_a_requirement_are_an_input_error(self):
        engine = tch2trt.convert(Pairs().eval(), torch.ones(4), shapes=["4..8"])
        engine(torch.ones(6))
        self.assertRaisesRegex(tch2trt.InputError, "do not suit the engine", engine, torch.ones(5))

    def test_torch_compile_and_an_engine_in_parts_run(self):
        model = nn.Sequential(nn.Linear(4, 4), nn.Tanh()).eval()
        x = torch.randn(4, 4)
        runs = count("enqueues")
        assert_close(torch.compile(model, backend=backend, options={"cache": False})(x), model(x))
        model.register_forward_hook(lambda module, args, y: torch.linalg.svdvals(y) + 1)
        assert_close(tch2trt.convert(model, x, fallback=True)(x), model(x))
        self.assertEqual(count("enqueues") - runs, 3)

    def test_generation_has_one_context_for_all_its_rows(self):
        sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1, "num_attention_heads": 2}
        config = transformers.LlamaConfig(vocab_size=99, initializer_range=0.3, eos_token_id=None, **sizes)
        model = transformers.LlamaForCausalLM(config).eval()
        engine = tch2trt.causal_lm(model, max_length=16)
        prompts = torch.randint(3, 99, (3, 4))
        contexts = count("contexts")
        assert_close(engine.generate(prompts, max_new_tokens=6), model.generate(prompts, max_new_tokens=6))
        self.assertLessEqual(count("contexts") - contexts, 1)

    def test_numpy_arrays_run_with_a_state_for_each_sequence(self):
        self.summing(output=self.folder / "m.engine")
        runner = tch2trt.NumpyRunner(self.folder / "m.engine", 1)
        x = np.array([[0, 3], [1, 0], [2, 0]], np.float32).T
        totals = [
            runner.run({"x": x}, sequence)["output.total"][0] for sequence in (None, "a", None, "a", "b")
        ]
        self.assertEqual(totals, [4, 4, 7, 7, 4])
        for sequence in (None, "a"):
            runner.forget(sequence)
            outputs = {name: y.tolist() for name, y in runner.run({"x": x}, sequence).items()}
            self.assertEqual(outputs, {"output.total": [4, 2, 3], "output.large": [2, 3]})
        self.assertEqual(runner.run({"x": x}, trim=False)["output.large.count"], 2)
        for wrong, reason in [(x.astype(float), "float64"), (x.T, r"must be f32\[1..4, 3\]")]:
            self.assertRaisesRegex(tch2trt.InputError, reason, runner.run, {"x": wrong})

    def test_new_weights_reach_every_device_and_a_saved_engine(self):
        model = nn.Linear(3, 2).eval()
        x = torch.randn(2, 3)
        engine = tch2trt.convert(model, x, swappable=["*"])
        engine(x)
        engine.set_weights({"weight": model.weight.normal_()})
        engine.save(self.folder / "m.engine")
        for gpu in (0, 1):
            with current_gpu(gpu):
                assert_close(engine(x), model(x))
        assert_close(tch2trt.load(self.folder / "m.engine")(x), model(x))
        outputs = tch2trt.NumpyRunner(self.folder / "m.engine").run({"input": x.numpy()})
        assert_close(torch.from_numpy(outputs["output"]), model(x))

    def test_a_pipelines_engines_are_saved_and_put_in_place_again(self):
        model = nn.Sequential(nn.Linear(3, 3), nn.Dropout(0.5)).eval()
        fresh = copy.deepcopy(model)
        x = torch.randn(2, 3)
        expected = model(x)
        handle = tch2trt.accelerate(model, lambda: model(x))
        for _ in range(2):
            handle.save(self.folder / "engines")
        self.assertRaisesRegex(tch2trt.FileError, "did not write", handle.save, self.folder)
        loaded = tch2trt.load_accelerated(fresh, self.folder / "engines")
        runs = count("enqueues")
        assert_close(fresh(x), expected)
        self.assertEqual((count("enqueues") - runs, loaded.misses), (1, 0))
        loaded.restore()
        fresh[0].bias += 1
        self.assertRaisesRegex(
            ValueError, "other weights", tch2trt.load_accelerated, fresh, self.folder / "engines"
        )

    def test_the_self_test_passes_and_names_the_device(self):
        for only in ("layers:", "model in fp16: residual network"):
            command = [sys.executable, "-m", "tch2trt", "self-test", "--only", only]
            done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
            self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
            self.assertIn("which is not a GPU", done.stdout)
            self.assertNotIn("skipped", done.stdout)
