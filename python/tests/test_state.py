"""Models that change their buffers or attributes from call to call."""

import copy
import json
import logging
import tempfile
import unittest
import warnings
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.testing import assert_close

import tch2trt

needs_gpu = unittest.skipUnless(torch.cuda.is_available(), "needs a GPU")


class Streaming(nn.Module):
    """A causal convolution that keeps the end of each chunk."""

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(3, 4, 3, dilation=2)
        self.register_buffer("history", torch.randn(1, 3, 4))

    def forward(self, x: Tensor):
        x = torch.cat([self.history, x], 2)
        self.history = x[:, :, -4:]
        return self.conv(x)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(5, 6)
        self.state = (torch.zeros(1, 3, 6), torch.zeros(1, 3, 6))

    def forward(self, x: Tensor):
        y, self.state = self.lstm(x, self.state)
        return y


class Averaging(nn.Module):
    """It keeps a number, a tensor and a list, and none is a buffer."""

    def __init__(self):
        super().__init__()
        self.calls = 0
        self.total = torch.zeros(1, 3, 5)
        self.recent = [torch.ones(1, 3, 5), torch.zeros(1, 3, 5)]

    def forward(self, x: Tensor):
        self.calls += 1
        self.total = self.total + x
        self.recent.append(x * 2)
        return self.total / self.calls + self.recent.pop(0)


class Cached(nn.Module):
    def __init__(self, by_index=False):
        super().__init__()
        self.by_index = by_index
        self.project = nn.Linear(5, 8)
        self.register_buffer("keys", torch.zeros(1, 2, 30, 4))
        self.register_buffer("length", torch.zeros((), dtype=torch.int64))

    def forward(self, x: Tensor):
        keys = self.project(x).unflatten(2, (2, 4)).transpose(1, 2)
        positions = self.length + torch.arange(x.size(1))
        if self.by_index:
            self.keys[:, :, positions] = keys
        else:
            self.keys.index_copy_(2, positions, keys)
        self.length += x.size(1)
        return (keys @ self.keys.transpose(2, 3)).softmax(3)


def forms(model):
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        return {"live": copy.deepcopy(model), "script": torch.jit.script(copy.deepcopy(model))}


def setUpModule():
    logging.getLogger("tch2trt").addHandler(logging.NullHandler())


class Streams(unittest.TestCase):
    @torch.no_grad()
    def check(self, model, chunks, names, on_gpu=False, **options):
        """Each form of the model matches over all the chunks, and again after a reset."""
        reference = copy.deepcopy(model.eval())
        expected = [reference(x) for x in chunks]
        for form, given in forms(model).items():
            with self.subTest(form):
                engine = tch2trt.convert(given, chunks[0], **options)
                run = (lambda x, engine=engine: engine(x.cuda()).cpu()) if on_gpu else engine.evaluate
                self.assertEqual([name.replace("_", ".") for name in sorted(engine.get_state())], names)
                for _ in range(2):
                    assert_close([run(x) for x in chunks], expected, rtol=1e-4, atol=1e-5)
                    engine.reset()
                assert_close(given(chunks[0]), expected[0], msg="converting has changed the model")

    def check_all(self, on_gpu):
        varied = [torch.randn(1, 3, length) for length in (5, 1, 8, 2, 3, 7, 4, 1, 6, 8)]
        self.check(Streaming(), varied, ["history"], on_gpu, shapes=["1x3x1..8"])
        self.check(Recurrent(), [*torch.randn(10, 4, 3, 5)], ["state.0", "state.1"], on_gpu)
        chunks = [*torch.randn(10, 1, 3, 5)]
        self.check(Averaging(), chunks, ["calls", "recent.0", "recent.1", "total"], on_gpu)
        for by_index in (False, True):
            self.check(Cached(by_index), chunks, ["keys", "length"], on_gpu, shapes=["1x1..4x5"])

    def test_ten_chunks_match_and_again_after_a_reset(self):
        self.check_all(on_gpu=False)

    @needs_gpu
    def test_they_match_on_the_gpu(self):
        self.check_all(on_gpu=True)

    @torch.no_grad()
    def test_the_state_can_be_read_set_and_copied(self):
        model = Streaming().eval()
        x = torch.randn(1, 3, 6)
        engine = tch2trt.convert(model, x)
        assert_close(engine.get_state(), {"history": model.history})
        engine.evaluate(x)
        other = copy.deepcopy(engine)
        model.history = torch.ones(1, 3, 4)
        engine.set_state({"history": model.history})
        assert_close(engine.evaluate(-x), model(-x))
        assert_close(other.get_state(), {"history": x[:, :, -4:]})
        for state, message in [({"past": x}, "no state `past`"), ({"history": x}, r"must be f32\[1, 3, 4\]")]:
            with self.assertRaisesRegex(tch2trt.InputError, message):
                engine.set_state(state)

    def test_the_manifest_has_the_first_value(self):
        model = Streaming().eval()
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.engine")
            tch2trt.convert(model, torch.randn(1, 3, 6), output=path)
            assert_close(tch2trt.load(path).get_state(), {"history": model.history})
            manifest = json.loads(Path(f"{path}.json").read_text())
            self.assertEqual(manifest["format_version"], 2)
            manifest["state"][0]["shape"] = [1, 3, 5]
            Path(f"{path}.json").write_text(json.dumps(manifest))
            with self.assertRaisesRegex(tch2trt.Error, "`history` does not fit"):
                tch2trt.load(path)


class Caches(unittest.TestCase):
    def test_a_cache_is_updated_in_place_and_in_the_reduced_precision(self):
        for by_index in (False, True):
            engine = tch2trt.convert(Cached(by_index).eval(), torch.randn(1, 3, 5), precision="fp16")
            keys, length = engine.manifest["state"]
            self.assertEqual((keys["dtype"], keys["in_place"], length["in_place"]), ("f16", True, False))

    def check_full(self, run, engine):
        x = torch.randn(1, 4, 5)
        for _ in range(7):
            run(x)
        with self.assertRaisesRegex(tch2trt.Error, "past the end of `keys`, which holds 30 positions"):
            run(x)
        run(x[:, :2])
        self.assertEqual(engine.get_state()["length"], 30)

    def test_a_write_past_the_end_is_an_error_that_leaves_the_state(self):
        for target in ("rtx", "10.3"):
            options = {"shapes": ["1x1..4x5"], "tensorrt": target, "build": False}
            engine = tch2trt.convert(Cached().eval(), torch.randn(1, 3, 5), **options)
            self.check_full(engine.evaluate, engine)

    @needs_gpu
    def test_it_is_on_the_gpu_too(self):
        for device in ("cpu", "cuda"):
            engine = tch2trt.convert(Cached().eval(), torch.randn(1, 3, 5), shapes=["1x1..4x5"])
            self.check_full(lambda x, engine=engine, device=device: engine(x.to(device)), engine)


class NotState(unittest.TestCase):
    def convert(self, forward, **attributes):
        model = type("Model", (nn.Module,), {"forward": forward})().eval()
        vars(model).update(attributes)
        return tch2trt.convert(model, torch.randn(2, 3), build=False)

    def test_counters_logs_and_cached_constants_are_left_out(self):
        def forward(self, x):
            self.calls += 1
            self.shapes.append(x.shape)
            self.last = x * 2
            if self.table is None:
                self.table = torch.arange(3.0)
            return x + self.table

        self.assertEqual(self.convert(forward, calls=0, shapes=[], last=None, table=None).get_state(), {})

    def test_state_with_no_first_value_or_no_fixed_shape_is_refused_by_name(self):
        def lazily(self, x):
            self.kept = x if self.kept is None else self.kept + x
            return self.kept * 2

        def growing(self, x):
            self.kept = torch.cat([self.kept, x])
            return self.kept.sum(0)

        def flagged(self, x):
            self.mean = self.mean + x if self.kept else x
            self.kept = True
            return self.mean * 2

        for forward, first in [(lazily, None), (growing, torch.zeros(1, 3)), (flagged, False)]:
            with self.assertRaisesRegex(tch2trt.UnsupportedError, "`kept`"):
                self.convert(forward, kept=first)
