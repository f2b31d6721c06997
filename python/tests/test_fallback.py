"""Engines that leave some operators to PyTorch."""

import collections
import copy
import io
import json
import logging
import subprocess
import sys
import tempfile
import unittest
import zipfile
from pathlib import Path

import torch
from torch import nn
from torch.testing import assert_close

import tch2trt

Result = collections.namedtuple("Result", "scores rest")
T = "tensorrt"
P = "pytorch"


@torch.library.custom_op("left::wave", mutates_args=())
def wave(x: torch.Tensor) -> torch.Tensor:
    return x.sin()


@torch.library.custom_op("left::double_", mutates_args=("x",))
def double_(x: torch.Tensor) -> None:
    x.mul_(2)


@torch.library.custom_op("left::positive", mutates_args=())
def positive(x: torch.Tensor) -> torch.Tensor:
    return x[x > 0]


@torch.library.custom_op("left::drifting", mutates_args=())
def drifting(x: torch.Tensor) -> torch.Tensor:
    return x + (next(drift) if len(x) == 1 else 0)


drift = iter(range(1000))
wave.register_fake(torch.empty_like)
drifting.register_fake(torch.empty_like)
positive.register_fake(lambda x: x.new_empty(torch.library.get_ctx().new_dynamic_size()))


class Model(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.first = nn.Linear(4, 4)
        self.last = nn.Linear(4, 4)
        self.function = function
        self.eval()

    def forward(self, x):
        return self.function(self, x)


class Nested(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)
        self.filter = nn.Parameter(torch.randn(3))

    def forward(self, pair, *, table, power=2):
        spectrum = torch.fft.rfft(wave(self.linear(pair[0]) + pair[1])) * self.filter
        scores = torch.fft.irfft(spectrum) ** power * table["gain"]
        return Result(scores, {"given": pair[1], "none": None, "spectrum": spectrum})


def convert(model, **options):
    options = {"build": False, "shapes": ["1..8x4"], "fallback": True, **options}
    return tch2trt.convert(model, torch.randn(3, 4), **options)


def setUpModule():
    logging.getLogger("tch2trt").addHandler(logging.NullHandler())


class Parts(unittest.TestCase):
    @torch.no_grad()
    def check(self, function, kinds, **options):
        model = Model(function)
        engine = convert(model, **options)
        self.assertEqual([part.kind for part in engine.parts], kinds)
        for x in [torch.randn(rows, 4) for rows in (1, 5, 8)]:
            given = x.clone()
            assert_close(engine.evaluate(given), model(x), atol=1e-4, rtol=1e-4)
            assert_close(given, x, atol=1e-4, rtol=1e-4)
        return engine

    def test_it_is_never_the_default_and_costs_no_part_unless_needed(self):
        with self.assertRaisesRegex(tch2trt.UnsupportedError, "fallback=True"):
            convert(Model(lambda m, x: wave(x)), fallback=False)
        self.check(lambda m, x: m.first(x), [T])

    def test_independent_operators_share_a_part(self):
        with self.assertLogs("tch2trt", "WARNING") as logs:
            engine = self.check(lambda m, x: wave(m.first(x)).relu() + wave(m.last(x)).exp(), [T, P, T])
        self.assertEqual(engine.parts[1].operators, ["left::wave"])
        self.assertIn("aten::linear", engine.parts[0].operators)
        self.assertEqual(len(logs.output), 1)
        self.assertIn("3 parts", logs.output[0])
        self.check(lambda m, x: m.first(x) + m.last(wave(x)), [P, T])
        self.check(lambda m, x: wave(m.last(wave(m.first(x)))), [T, P, T, P])

    def test_no_tensorrt_part_computes_nothing(self):
        self.check(lambda m, x: wave(wave(x.t()).t().clone()).flatten(), [P])

    def test_ranges_follow_from_the_inputs(self):
        def function(m, x):
            longer = torch.cat([m.first(x), x, x[:1]])
            halves = wave(longer[::2].flatten()).view(-1, 4)
            return m.last(halves)[: x.size(0)] + x, torch.arange(x.size(0)), x.size(0) * 2

        model = Model(function)
        engine = convert(model, build=True)
        self.assertEqual([part.kind for part in engine.parts], [T, P, T])
        for x in [torch.randn(rows, 4) for rows in (1, 8)]:
            assert_close(engine.evaluate(x)[:2], model(x)[:2])
            self.assertEqual(engine.evaluate(x)[2], len(x) * 2)

    def test_sizes_that_depend_on_the_data_stay_in_pytorch(self):
        self.check(lambda m, x: m.last(x + (positive(m.first(x)) * 2).sum()), [T, P, T])

    def test_writes_and_views(self):
        def through_a_view(m, x):
            y = m.first(x)
            before = y.cos()
            double_(y[:, :2])
            return m.last(y) + before

        def into_a_buffer(m, x):
            buffer = torch.zeros(x.size(0), 8)
            buffer[:, :4] = m.first(x)
            buffer[:, 4:] = wave(x.exp()) * 2
            return buffer

        def to_the_input(m, x):
            double_(x)
            return m.first(x)

        def read_before_the_write(m, x):
            y = m.first(x)
            return wave(y) + y.relu_()

        def view_of_a_transpose(m, x):
            y = m.first(x).t().exp()
            return wave(y.t().view(-1)), y.sum()

        self.check(through_a_view, [T, P, T])
        self.check(into_a_buffer, [T, P, T])
        self.check(to_the_input, [P, T])
        self.check(read_before_the_write, [T, P, T])
        self.check(view_of_a_transpose, [T, P])

    def test_only_the_call_at_fault_is_left(self):
        def function(m, x):
            y = m.first(x)
            return m.last(y.as_strided((1, 4), (4, 1)) + y[:, 1:].as_strided((1, 4), (4, 1), 0))

        engine = self.check(function, [T, P, T])
        self.assertIn("aten::as_strided", engine.parts[0].operators + engine.parts[2].operators)
        self.assertIn("aten::as_strided", engine.parts[1].operators)

    def test_regions_and_branches(self):
        def function(m, x):
            with torch.enable_grad():
                y = wave(m.first(x)).exp()
            return m.last(torch.cond(y.sum() > 4, lambda y: wave(y), lambda y: y.cos(), (y,)))

        self.check(function, [T, P, T, P, T])

    def test_random_numbers_are_verified_and_stay_random(self):
        engine = convert(Model(lambda m, x: m.last(m.first(x) + torch.randn_like(x))))
        x = torch.randn(2, 4)
        self.assertFalse(engine.evaluate(x).equal(engine.evaluate(x)))

    def test_state_is_refused(self):
        model = Model(lambda m, x: (double_(m.count), x + m.count)[1])
        model.register_buffer("count", torch.ones(4))
        with self.assertRaisesRegex(tch2trt.UnsupportedError, "state"):
            convert(model)

    def test_the_whole_is_verified_at_other_sizes(self):
        model = Model(lambda m, x: m.last(drifting(m.first(x))))
        with self.assertRaisesRegex(tch2trt.MismatchError, r"at the shapes \[\[1, 4\]\]"):
            convert(model)
        convert(model, verify=False)

    def test_precision_and_its_options(self):
        model = Model(lambda m, x: m.last(wave(m.first(x))))
        x = torch.randn(8, 4)
        error = (convert(model, precision="bf16").evaluate(x) - model(x)).abs().max()
        self.assertTrue(1e-5 < error < 0.1, error)
        assert_close(convert(model, precision="bf16", keep_fp32=["first", "last"]).evaluate(x), model(x))
        assert_close(convert(model, precision="bf16", max_error=1e-5).evaluate(x), model(x))
        with self.assertRaisesRegex(tch2trt.InputError, "`middle` matches no"):
            convert(model, precision="bf16", keep_fp32="middle")
        for option, value in [("stats", True), ("output_names", ["y"]), ("dump_network", "network.txt")]:
            with self.assertRaisesRegex(tch2trt.InputError, option):
                convert(model, **{option: value})

    def test_the_inputs_are_checked_even_if_pytorch_gets_them(self):
        engine = convert(Model(lambda m, x: m.last(wave(x))), profiles=[["12..16x4"]], build=True)
        self.assertEqual(engine.evaluate(torch.randn(16, 4)).shape, (16, 4))
        for x in [torch.randn(17, 4), torch.randn(10, 4), torch.randn(2, 5), torch.ones(2, 4).int()]:
            for call in (engine, engine.evaluate):
                with self.assertRaises(tch2trt.InputError):
                    call(x)

    def test_a_program_and_its_file(self):
        model = Model(lambda m, x: m.last(wave(m.first(x))).view(-1, 8))
        rows = {0: 2 * torch.export.Dim("half", max=4)}
        program = torch.export.export(model, (torch.randn(4, 4),), dynamic_shapes=(rows,))
        with tempfile.TemporaryDirectory() as folder:
            torch.export.save(program, Path(folder, "model.pt2"))
            for form in (program, Path(folder, "model.pt2")):
                engine = tch2trt.convert(form, fallback=True, build=False)
                x = torch.randn(8, 4)
                assert_close(engine.evaluate(x), model(x))
                with self.assertRaisesRegex(tch2trt.Error, r"x.size\(0\)"):
                    engine.evaluate(x[:7])


class Saving(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.model = Nested().eval()
        cls.args = ([torch.randn(2, 4), torch.randn(2, 4)],)
        cls.kwargs = {"table": {"gain": torch.randn(4)}, "power": 3}
        shapes = {"pair.0": "1..8x4", "pair.1": "1..8x4"}
        if torch.__version__ < (2, 7):
            # It cannot export an FFT with dynamic shapes.
            shapes = None
        cls.engine = tch2trt.convert(cls.model, cls.args, cls.kwargs, shapes=shapes, fallback=True)

    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.path = Path(folder.name, "model.engine")
        self.engine.save(self.path)

    def test_nested_arguments_and_results(self):
        got = copy.deepcopy(self.engine).evaluate(*self.args, **self.kwargs)
        self.assertIsInstance(got, Result)
        assert_close(got, self.model(*self.args, **self.kwargs))
        with self.assertRaisesRegex(tch2trt.InputError, "power"):
            self.engine.evaluate(*self.args, **self.kwargs | {"power": 2})

    def test_it_survives_every_way_of_saving(self):
        self.assertEqual(list(self.path.parent.iterdir()), [self.path])
        restored = tch2trt.Engine()
        restored.load_state_dict(self.engine.state_dict())
        pickled = io.BytesIO()
        torch.save(self.engine, pickled)
        unpickled = torch.load(io.BytesIO(pickled.getvalue()), weights_only=False)
        for engine in [tch2trt.load(self.path), restored, unpickled]:
            self.assertEqual(repr(engine), repr(self.engine))
            self.assertEqual(
                [part.operators for part in engine.parts], [p.operators for p in self.engine.parts]
            )
            assert_close(engine.state_dict(), self.engine.state_dict())
            with self.assertRaisesRegex(tch2trt.InputError, "pair.0"):
                engine([torch.randn(9, 4)] * 2, **self.kwargs)
            if torch.cuda.is_available():
                on_gpu = [x.cuda() for x in self.args[0]]
                expected = self.model(*self.args, **self.kwargs)
                assert_close(
                    engine(on_gpu, **self.kwargs), expected, check_device=False, atol=1e-2, rtol=1e-2
                )

    def test_a_loaded_part_in_pytorch_computes_the_same(self):
        model = Model(lambda m, x: torch.nextafter(x, m.first.bias))
        x = torch.randn(5, 4)
        tch2trt.convert(model, x, fallback=True, output=self.path)
        assert_close(tch2trt.load(self.path)(x), model(x))

    def test_other_formats_and_damage_are_told(self):
        content = self.path.read_bytes()
        with zipfile.ZipFile(self.path, "w") as archive:
            archive.writestr("tch2trt-parts.json", json.dumps({"format": 2}))
        with self.assertRaisesRegex(tch2trt.FileError, "format 2"):
            tch2trt.load(self.path)
        self.path.write_bytes(content[:-100])
        with self.assertRaisesRegex(tch2trt.FileError, "damaged"):
            tch2trt.load(self.path)

    def test_triton_says_why_it_cannot_serve_it(self):
        command = [
            sys.executable,
            "-m",
            "tch2trt",
            "triton",
            self.path,
            "--repository",
            self.path.parent / "r",
        ]
        done = subprocess.run(command, capture_output=True, text=True)
        self.assertNotEqual(done.returncode, 0)
        self.assertRegex(done.stderr, "fallback=True.*tch2trt.load")
