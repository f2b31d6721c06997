"""Complex numbers, float64 and noise, where they meet the caller."""

import json
import logging
import tempfile
import unittest
from pathlib import Path

import torch
from support import Wrap
from torch.testing import assert_close

import tch2trt


def manifest_of(engine):
    with tempfile.TemporaryDirectory() as folder:
        engine.save(Path(folder, "model.engine"))
        return json.loads(Path(folder, "model.engine.json").read_text())


def setUpModule():
    logging.getLogger("tch2trt").addHandler(logging.NullHandler())


class Types(unittest.TestCase):
    def test_complex_inputs_and_outputs_are_pairs_in_the_engine(self):
        model = Wrap(lambda z: ((z * z.roll(1, 1)).conj(), z.abs()))
        engine = tch2trt.convert(model, torch.randn(3, 6, dtype=torch.complex64), shapes=["1..8x6"])
        for z in [torch.randn(rows, 6, dtype=torch.complex64) for rows in (1, 8)]:
            assert_close(engine.evaluate(z), model(z))
            assert_close(engine.evaluate(z.conj()), model(z.conj()))
        manifest = manifest_of(engine)
        self.assertEqual(manifest["model_types"], {"x": "complex64", "output.0": "complex64"})
        self.assertEqual(manifest["inputs"][0]["shape"][1:], [6, 2])

    @unittest.skipIf(torch.__version__ < (2, 10), "this PyTorch cannot serialise a complex number")
    def test_a_complex_number_in_the_code(self):
        model = Wrap(lambda x: torch.exp(x * 1j) / (1 - 2j))
        x = torch.randn(4)
        assert_close(tch2trt.convert(model, torch.randn(4), build=False).evaluate(x), model(x))

    def test_a_write_through_a_part_changes_the_whole(self):
        def function(x):
            z = torch.complex(x, -x)
            z.imag[0] = 3
            torch.view_as_real(z)[1] *= 2
            return z

        x = torch.randn(3, 4)
        assert_close(tch2trt.convert(Wrap(function), torch.randn(3, 4), build=False).evaluate(x), function(x))

    def test_constants_in_float64_are_folded_exactly(self):
        model = Wrap(lambda x: x * (torch.arange(4, dtype=torch.float64) * 1e9 + 0.5).sin().float())
        x = torch.randn(4)
        assert_close(tch2trt.convert(model, x, build=False).evaluate(x), model(x), rtol=0, atol=0)

    def test_verification_judges_what_is_narrowed(self):
        engine = tch2trt.convert(Wrap(lambda x: x.double().exp()), torch.randn(4))
        self.assertEqual(manifest_of(engine)["model_types"], {"output": "f64"})
        assert_close(engine.evaluate(torch.zeros(4)), torch.ones(4, dtype=torch.float64))
        with self.assertRaises(tch2trt.MismatchError):
            tch2trt.convert(Wrap(lambda x: (x.double() * 1e9 + 0.5).sin().float()), torch.randn(64))


class Noise(unittest.TestCase):
    def test_it_is_drawn_in_each_run_unless_it_is_given(self):
        model = Wrap(lambda x: x + 2 * torch.randn_like(x) + torch.empty(4).uniform_(10, 12))
        engine = tch2trt.convert(model, torch.randn(3, 4), shapes=["1..4000x4"])
        x = torch.zeros(4000, 4)
        self.assertFalse(engine.evaluate(x).equal(engine.evaluate(x)))
        assert_close(engine.evaluate(x).std(0), torch.full([4], 2.0), atol=0.2, rtol=0)
        normal = torch.randn(5, 4)
        uniform = torch.rand(4)
        assert_close(engine.evaluate(x[:5], noise_0=normal, noise_1=uniform), 2 * normal + 10 + 2 * uniform)
        self.assertEqual(
            manifest_of(engine)["noise"],
            [{"input": "noise_0", "distribution": "normal"}, {"input": "noise_1", "distribution": "uniform"}],
        )

    def test_a_draw_that_nothing_reads_is_no_input(self):
        def function(x):
            torch.rand([])
            return x * torch.randn(3)

        self.assertEqual(len(manifest_of(tch2trt.convert(Wrap(function), torch.randn(3)))["inputs"]), 2)


@unittest.skipIf(torch.__version__ < (2, 8), "this PyTorch cannot export bincount")
class Capacities(unittest.TestCase):
    def test_one_that_comes_from_the_samples_is_told_and_enforced(self):
        with self.assertLogs("tch2trt", "WARNING") as logs:
            engine = tch2trt.convert(Wrap(torch.bincount), torch.tensor([0, 3, 3]), build=False)
        self.assertIn("limited to 0..256", "".join(logs.output))
        assert_close(engine.evaluate(torch.tensor([9, 1, 9])), torch.tensor([9, 1, 9]).bincount())
        with self.assertRaisesRegex(tch2trt.Error, "aten::bincount"):
            engine.evaluate(torch.tensor([0, 1, 5000]))
