"""The limits on the error hold without being asked for."""

import tempfile
from pathlib import Path

import torch
from support import Case, Model, dense, relative_error, rows, unbuilt
from torch import nn

import tch2trt


def perceptron():
    return nn.Sequential(dense(128, 128), nn.ReLU(), dense(128, 8)).eval()


def batches(count=8, width=128):
    return [torch.randn(count, width) for _ in range(8)]


class ReducedPrecision(Case):
    def test_generated_and_blank_samples_leave_room_for_pixels(self):
        def gram(self, x):
            features = self.conv(x).flatten(2)
            return features @ features.transpose(1, 2) / features.size(2)

        model = Model(gram, conv=nn.Conv2d(3, 8, 3))
        pixels = torch.rand(1, 3, 16, 16) * 255
        for samples in [{"shapes": ["1x3x16x16"]}, {"args": torch.ones(1, 3, 16, 16)}]:
            engine = tch2trt.convert(model, precision="fp16", build=False, **samples)
            self.assertLess(relative_error(engine.evaluate(pixels), model(pixels)), 0.02)

    def test_a_choice_that_rounding_would_change_stays_in_fp32(self):
        model = Model(
            lambda s, x: s.book[(s.encode(x) @ s.book.t()).argmax(-1)],
            encode=dense(32, 32),
            book=torch.randn(512, 32),
        )
        x = torch.randn(2048, 32)
        self.assertLess(relative_error(unbuilt(model, x, precision="bf16").evaluate(x), model(x)), 0.02)

    def test_a_limit_that_cannot_be_met_is_an_error(self):
        model = Model(lambda s, x: s.layer(x - 5000), layer=dense())
        with self.assertRaisesRegex(tch2trt.MismatchError, "limit of 2.0e-2"):
            unbuilt(model, rows() + 5000, precision="fp16", half_io=True)

    def test_the_manifest_says_what_the_engine_computes_in(self):
        model = nn.Sequential(dense(64, 64), nn.GELU(), dense(64, 8)).bfloat16().eval()
        x = torch.randn(2, 64).bfloat16()
        manifest = tch2trt.convert(model, x, precision="fp16", half_io=True, gpus=["sm75"]).manifest
        self.assertEqual((manifest["precision"], manifest["inputs"][0]["dtype"]), ("fp16", "f16"))
        self.assertEqual(tch2trt.convert(model, x).manifest["precision"], "bf16")


class Quantization(Case):
    def test_noise_is_an_error_unless_a_limit_allows_it(self):
        layers = {name: dense(128, 128) for name in "abc"}
        model = Model(lambda s, x: s.c((30 * s.b((30 * s.a(x)).sin())).sin()), **layers)
        x = torch.randn(8, 128)
        engine = unbuilt(model, x, quantize="int4-weights")
        self.assertGreaterEqual(engine.quantization["decibels"], 12)
        self.assertEqual(len(engine.quantization["kept"]), 2)

    def test_the_samples_count_as_well_as_the_calibration_data(self):
        with self.assertRaisesRegex(tch2trt.MismatchError, "12 dB are needed"):
            unbuilt(perceptron(), torch.randn(8, 128) * 50, quantize="int8", calibration=batches())

    def test_saved_scales_are_refused_for_other_weights(self):
        model, x = perceptron(), torch.randn(8, 128)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "scales.json")
            unbuilt(model, x, quantize="int8", calibration=batches(), save_scales=path)
            unbuilt(model, x, quantize="int8", scales=path)
            model[0].weight.mul_(10)
            with self.assertRaisesRegex(tch2trt.InputError, "for other weights"):
                unbuilt(model, x, quantize="int8", scales=path)

    def test_a_sum_over_calls_is_not_clipped(self):
        layers = {"a": dense(64, 64), "b": dense(64, 64)}
        model = Model(lambda s, x: s.b(s.sum.add_(s.a(x).abs())), {"sum": torch.zeros(1, 64)}, **layers)
        engine = unbuilt(model, torch.randn(1, 64), quantize="int8", calibration=batches(1, 64) * 4)
        for x in torch.randn(300, 1, 64):
            got, expected = engine.evaluate(x), model(x)
        self.assertLess(relative_error(got, expected), 0.05)


class Doubles(Case):
    def test_they_are_compared_before_they_are_narrowed(self):
        model = Model(lambda s, t: (t[1:] - t[:-1]).float())
        small = torch.arange(5, dtype=torch.float64) ** 2
        with self.assertRaisesRegex(tch2trt.MismatchError, "float32"):
            unbuilt(model, 1.7e9 + small)
        engine = self.check(model, small, [small / 3])
        with self.assertRaisesRegex(tch2trt.InputError, "float64|f64"):
            engine.evaluate(1.7e9 + small)

    def test_an_integer_that_float32_cannot_hold_fails_the_call(self):
        engine = self.check(
            Model(lambda s, i: (i.double() / 8).long()), torch.tensor([1, 2]), [torch.tensor([80, 9])]
        )
        with self.assertRaisesRegex(tch2trt.InputError, r"beyond 2\^24"):
            engine.evaluate(torch.tensor([1700000000123, 1]))
