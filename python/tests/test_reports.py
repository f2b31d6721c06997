"""What an engine says of its conversion: in print, as data, and as a page."""

import tempfile
from pathlib import Path

import torch
from support import Case, Model, Wrap, dense, relative_error, rows, unbuilt
from torch import nn

import tch2trt


@torch.library.custom_op("reported::wave", mutates_args=())
def wave(x: torch.Tensor) -> torch.Tensor:
    return x.sin()


@torch.library.custom_op("reported::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return x * 2


wave.register_fake(torch.empty_like)


class Loud(nn.Module):
    """Its product overflows fp16."""

    def __init__(self):
        super().__init__()
        self.dense = dense()

    def forward(self, x):
        return (self.dense(x) * 1e6).sin() * 0 + x


def two_heads():
    def forward(self, x):
        return {"near": self.first(x), "far": self.second(self.first(x).tanh())}

    return Model(forward, first=dense(), second=dense())


class InFolder(Case):
    def setUp(self):
        super().setUp()
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.report = self.folder / "report.html"


class Printing(InFolder):
    def test_an_engine_prints_its_tensors_and_its_error_also_once_it_is_loaded(self):
        file = self.folder / "m.engine"
        engine = tch2trt.convert(dense(), rows(), shapes=["1..8x4"], precision="fp16", output=file)
        for each in (engine, tch2trt.load(file)):
            self.assertEqual(str(each), repr(each))
            self.assertRegex(repr(each), r"engine .*fp16, TensorRT-RTX")
            self.assertRegex(repr(each), r"input +input +f32\[1\.\.8, 4\]")
            self.assertRegex(repr(each), r"error +\S+ against PyTorch .* in fp16")
            self.assertAlmostEqual(each.error, engine.error)

    def test_it_says_what_was_not_done(self):
        text = repr(unbuilt(dense(), rows(), verify=False, tensorrt="10.3"))
        self.assertIn("not built, fp32, for standard TensorRT 10.3", text)
        self.assertIn("not verified", text)
        self.assertEqual(repr(tch2trt.Engine()), "Engine(empty)")

    def test_five_kept_operators_are_printed_and_the_rest_are_counted(self):
        engine = unbuilt(nn.Sequential(*(Loud() for _ in range(7))).eval(), rows(), precision="fp16")
        more = len(engine.kept_in_fp32) - 5
        self.assertEqual(repr(engine).count("kept in fp32, as it reaches"), 5)
        self.assertIn(f"{more} more operators", repr(engine))


class Data(InFolder):
    def test_each_outputs_error_is_that_of_the_evaluated_engine(self):
        model, x = two_heads(), rows()
        engine = unbuilt(model, x, precision="fp16")
        self.assertEqual(list(engine.output_errors), ["output.near", "output.far"])
        for key, expected in model(x).items():
            error = relative_error(engine.evaluate(x)[key], expected)
            self.assertAlmostEqual(engine.output_errors[f"output.{key}"] / error, 1, places=2)
        self.assertEqual(engine.error, max(engine.output_errors.values()))

    def test_an_engine_that_was_not_verified_has_no_errors(self):
        engine = unbuilt(dense(), rows(), verify=False)
        self.assertEqual((engine.error, engine.output_errors, engine.kept_in_fp32), (None, {}, []))

    def test_the_modules_errors_are_measured_on_request(self):
        model, x = nn.Sequential(dense(), nn.Sequential(nn.Tanh(), dense())).eval(), rows()
        with self.assertRaisesRegex(tch2trt.Error, "per_module=True"):
            _ = unbuilt(model, x).module_errors
        for options in ({"per_module": True}, {"report": self.report}):
            engine = unbuilt(model, x, precision="fp16", **options)
            self.assertEqual([name for name in engine.module_errors if name], ["0", "1.0", "1.1", "1"])
            self.assertAlmostEqual(engine.module_errors["1"] / engine.error, 1, places=2)

    def test_a_kept_operator_has_its_place_and_its_reason(self):
        engine = unbuilt(nn.Sequential(dense(), Loud()).eval(), rows(), precision="fp16")
        kept = engine.kept_in_fp32[0]
        self.assertIsInstance(kept, tch2trt.KeptOperator)
        self.assertEqual((kept.name, kept.module), ("aten::mul", "1"))
        self.assertRegex(kept.source, r"test_reports\.py:\d+")
        self.assertIn("as it reaches", kept.reason)

    def test_a_loaded_engine_says_that_it_lacks_the_details(self):
        tch2trt.convert(dense(), rows(), per_module=True, output=self.folder / "m.engine")
        engine = tch2trt.load(self.folder / "m.engine")
        for name in ("output_errors", "module_errors", "kept_in_fp32"):
            with self.assertRaisesRegex(tch2trt.Error, "only the engine that `convert` returned"):
                getattr(engine, name)

    def test_an_engine_in_parts_prints_them(self):
        model = nn.Sequential(dense(), Wrap(wave), dense()).eval()
        engine = unbuilt(model, rows(), precision="fp16", fallback=True)
        self.assertIn("reported::wave", repr(engine))


class Pages(InFolder):
    def failed_page(self, error, model):
        with self.assertRaises(error):
            unbuilt(model, rows(), report=self.report)
        page = self.report.read_text()
        self.assertIn("The conversion failed", page)
        return page

    def test_an_operator_in_the_way_is_marked(self):
        page = self.failed_page(tch2trt.UnsupportedError, nn.Sequential(dense(), Wrap(wave)).eval())
        self.assertRegex(page, r'class="note bad">reported::wave[^<]*no converter')

    def test_a_mismatch_is_reported(self):
        tch2trt.decomposition("reported::twice")(lambda x: x * 3)
        page = self.failed_page(tch2trt.MismatchError, nn.Sequential(dense(), Wrap(twice)).eval())
        self.assertIn("disagrees with PyTorch on `output`", page)
        self.assertIn("error 5.0e-1", page)

    def test_so_is_a_model_that_raises_an_error(self):
        def broken(x):
            raise ValueError("no <luck>")

        self.assertIn("no &lt;luck&gt;", self.failed_page(tch2trt.ModelError, Wrap(broken)))

    def test_a_report_replaces_only_a_report(self):
        self.failed_page(tch2trt.UnsupportedError, Wrap(wave))
        unbuilt(dense(), rows(), report=self.report)
        self.assertIn("The network matches PyTorch", self.report.read_text())
        self.report.write_text("mine")
        with self.assertRaisesRegex(tch2trt.Error, "not a report"):
            unbuilt(dense(), rows(), report=self.report)
        self.assertEqual(self.report.read_text(), "mine")
