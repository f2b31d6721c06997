"""Quantization from Python. `tests/suite/quantization.rs` tests the schemes and the search."""

import importlib.util
import logging
import tempfile
import unittest
import weakref
from pathlib import Path

import torch
import torch.ao.quantization.fx._decomposed
from support import Wrap
from torch import nn
from torch.testing import assert_close

import tch2trt

decomposed = torch.ops.quantized_decomposed


def setUpModule():
    logging.getLogger("tch2trt").addHandler(logging.NullHandler())


def small():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 32)).eval()


def decibels(got, expected):
    return float(20 * (expected.norm() / (got - expected).norm()).log10())


def layers_of(model, x, **options):
    """The text of the network, once the engine is built."""
    with tempfile.TemporaryDirectory() as folder:
        engine = tch2trt.convert(model, x, dump_network=Path(folder, "network"), **options)
        return engine, Path(folder, "network").read_text()


class Calibrating(unittest.TestCase):
    x = torch.randn(8, 64)

    @torch.no_grad()
    def test_any_iterable_will_do(self):
        rows = torch.randn(64, 64)
        dataset = torch.utils.data.TensorDataset(rows, torch.arange(64))
        for data in [
            rows,
            (batch for batch in rows.split(5)),
            [{"input": batch} for batch in rows.split(16)],
            [batch.numpy() for batch in rows.split(16)],
            dataset,
            torch.utils.data.DataLoader(dataset, batch_size=24),
        ]:
            engine = tch2trt.convert(small(), self.x, quantize="int8", calibration=data, build=False)
            measured = decibels(engine.evaluate(self.x), small()(self.x))
            self.assertTrue(25 < measured < 50, (type(data), measured))
            self.assertTrue(engine.quantization["is_held_out"])

    def test_the_data_is_streamed(self):
        alive = weakref.WeakSet()
        most = 0

        def batches():
            nonlocal most
            for _ in range(60):
                batch = torch.randn(8, 64)
                alive.add(batch.untyped_storage())
                most = max(most, len(alive))
                yield batch

        tch2trt.convert(small(), self.x, quantize="int8", calibration=batches(), build=False)
        self.assertTrue(1 <= most <= 6, most)

    def test_bad_data_is_named_and_the_iterators_own_error_passes(self):
        for data, message in [([], "is empty"), ([self.x, self.x / 0], "item 1 .* NaN"), (3, "an iterable")]:
            with self.assertRaisesRegex(tch2trt.InputError, message):
                tch2trt.convert(small(), self.x, quantize="int8", calibration=data)
        with self.assertRaises(ZeroDivisionError):
            tch2trt.convert(small(), self.x, quantize="int8", calibration=(1 // n for n in [0]))

    def test_torch2trts_arguments(self):
        dataset = [[batch] for batch in torch.randn(6, 8, 64)]
        engine = tch2trt.torch2trt(small(), [self.x], int8_mode=True, int8_calib_dataset=dataset)
        self.assertEqual(engine.manifest["quantization"]["scheme"], "int8")

    def test_more_traffic_than_fp16_is_a_warning_and_weights_of_products_have_less(self):
        options = {"precision": "fp16", "stats": True}
        model = nn.Linear(512, 512).eval()
        plain = tch2trt.convert(model, torch.randn(1, 512), **options).stats["traffic_bytes"]
        for scheme, most in [("int8-weights", 0.55), ("int4-weights", 0.3)]:
            with self.assertNoLogs("tch2trt", "WARNING"):
                engine = tch2trt.convert(model, torch.randn(1, 512), quantize=scheme, **options)
            self.assertLess(engine.stats["traffic_bytes"], most * plain)
        with self.assertLogs("tch2trt", "WARNING") as logs:
            convolution = nn.Conv2d(32, 32, 3).eval()
            tch2trt.convert(convolution, torch.randn(1, 32, 8, 8), quantize="int8-weights", **options)
        self.assertIn("may be slower", logs.output[0])

    @unittest.skipUnless(torch.cuda.is_available(), "needs a GPU")
    def test_the_gpu_rounds_as_the_evaluator_does(self):
        for scheme in ("int8", "fp8", "int8-weights", "int4-weights"):
            with self.subTest(scheme):
                engine = tch2trt.convert(small(), self.x, precision="fp16", quantize=scheme)
                self.assertGreater(decibels(engine(self.x.cuda()).cpu(), engine.evaluate(self.x)), 40)


class AlreadyQuantized(unittest.TestCase):
    @torch.no_grad()
    def test_decomposed_operators_keep_their_scales_or_warn(self):
        levels = torch.randint(-127, 128, (6, 8), dtype=torch.int8)
        scales = torch.rand(6) / 100 + 0.001

        def linear(zero):
            def forward(x):
                grid = (0.03, zero, -128, 127, torch.int8)
                x = decomposed.dequantize_per_tensor(decomposed.quantize_per_tensor(x, *grid), *grid)
                return x @ decomposed.dequantize_per_channel(levels, scales, None, 0, -127, 127, torch.int8).T

            return Wrap(forward)

        x = torch.randn(3, 8)
        for precision in ("fp32", "fp16"):
            _, text = layers_of(linear(0), x, precision=precision)
            self.assertEqual((text.count("Quantize"), text.count("Dequantize")), (1, 2))
        with self.assertLogs("tch2trt", "WARNING") as logs:
            engine, text = layers_of(linear(-20), x)
        self.assertIn("simulated in floating point", logs.output[0])
        self.assertEqual((text.count("Quantize"), text.count("Dequantize")), (0, 1))
        assert_close(engine.evaluate(-x), linear(-20)(-x))

    @torch.no_grad()
    def test_a_live_module_from_training_with_fake_quantization(self):
        from torch.ao import quantization

        for fused in (0, 1):
            weight = quantization.get_default_qat_qconfig(version=fused).weight
            symmetric = {"dtype": torch.qint8, "qscheme": torch.per_tensor_symmetric}
            kind = quantization.FusedMovingAvgObsFakeQuantize if fused else quantization.FakeQuantize
            config = quantization.QConfig(kind.with_args(quant_min=-128, quant_max=127, **symmetric), weight)
            model = nn.Sequential(quantization.QuantStub(), *small()).train()
            model.qconfig = config
            model = quantization.prepare_qat(model)
            x = torch.randn(16, 64)
            model(x)
            model.eval().apply(quantization.disable_observer)
            engine, text = layers_of(model, x, shapes=["1..16x64"])
            self.assertEqual((text.count("Quantize"), "i8[32, 128]" in text), (3, True), text)
            self.assertGreater(decibels(engine.evaluate(-x[:5]), model(-x[:5])), 40)

    @unittest.skipUnless(importlib.util.find_spec("torchao"), "needs torchao")
    @torch.no_grad()
    def test_torchaos_weights(self):
        from torchao import quantization

        x = torch.randn(3, 64)
        for config, dtype in [
            (quantization.Int8WeightOnlyConfig(), "i8"),
            (quantization.IntxWeightOnlyConfig(torch.int4, quantization.PerGroup(64)), "i4"),
        ]:
            model = small()
            quantization.quantize_(model, config)
            engine, text = layers_of(model, x)
            self.assertIn(f"{dtype}[32, 128]", text)
            assert_close(engine.evaluate(-x), model(-x))
        model = small()
        quantization.quantize_(model, quantization.Int8DynamicActivationInt8WeightConfig())
        with self.assertRaisesRegex(tch2trt.UnsupportedError, "`0.weight`.* only torchao's weight-only"):
            tch2trt.convert(model, x)

    @unittest.skipUnless(importlib.util.find_spec("modelopt"), "needs Model Optimizer")
    @torch.no_grad()
    def test_model_optimizers_quantizers(self):
        import modelopt.torch.quantization as modelopt

        x = torch.randn(16, 64)
        for config, dtype in [(modelopt.INT8_DEFAULT_CFG, "i8"), (modelopt.FP8_DEFAULT_CFG, "f8")]:
            model = modelopt.quantize(small(), config, lambda model: model(x))
            engine, text = layers_of(model, x)
            self.assertEqual((text.count("Quantize"), f"{dtype}[32, 128]" in text), (2, True))
            self.assertGreater(decibels(engine.evaluate(-x), model(-x)), 50)
