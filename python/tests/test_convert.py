"""`convert` on live modules, scripts, programs and files, and what it says when it cannot."""

import _thread
import contextlib
import copy
import dataclasses
import io
import logging
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
import unittest
from pathlib import Path
from unittest import mock

import torch
from support import Wrap
from torch import nn
from torch.testing import assert_close

import tch2trt


@dataclasses.dataclass
class Scores:
    logits: torch.Tensor
    extras: dict


class Nested(nn.Module):
    def forward(self, pair, table, scale=1.0, bias=None, offset=None):
        total = (pair[0] + pair[1]) * table["gain"] * scale
        return Scores(total if offset is None else total + offset, {"sum": total.sum(1), "none": None})


def small():
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout(), nn.AdaptiveAvgPool2d(1)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(4, 2)).eval()


def image(batch=1, side=8):
    return torch.randn(batch, 3, side, side)


class Sources(unittest.TestCase):
    def test_each_kind_of_model_gives_its_values_at_another_batch(self):
        model = small()
        batch = torch.export.Dim("batch", max=16)
        program = torch.export.export(model, (image(2),), dynamic_shapes=[{0: batch}])
        with tempfile.TemporaryDirectory() as folder:
            torch.export.save(program, Path(folder, "model.pt2"))
            sources = [model, program, Path(folder, "model.pt2"), nn.DataParallel(model)]
            if hasattr(torch.jit, "trace"):
                torch.jit.script(model).save(f"{folder}/model.pt")
                sources += [torch.jit.script(model), torch.jit.trace(model, image()), f"{folder}/model.pt"]
            for source in sources:
                with self.subTest(type(source).__name__):
                    engine = tch2trt.convert(source, (image(),), shapes=["1..4x3x8x8"])
                    x = image(3)
                    assert_close(engine.evaluate(x), model(x))
                    self.assertEqual([part.kind for part in engine.parts], ["tensorrt"])

    def test_nested_and_keyword_arguments_come_back_in_the_models_own_classes(self):
        def arguments(rows):
            pair = [torch.randn(rows, 3), torch.randn(rows, 3)]
            return (pair,), {"offset": torch.randn(3), "scale": 2.0, "table": {"gain": torch.randn(3)}}

        model = Nested().eval()
        engine = tch2trt.convert(model, *arguments(1), shapes={"pair.0": "1..8x3", "0.1": [(1, 8), 3]})
        args, kwargs = arguments(5)
        got = engine.evaluate(*args, **kwargs)
        self.assertIsInstance(got, Scores)
        assert_close(vars(got), vars(model(*args, **kwargs)))
        # What was a keyword may be passed by position.
        assert_close(
            engine.evaluate(args[0], kwargs["table"], 2.0, offset=kwargs["offset"]).logits, got.logits
        )
        with self.assertRaisesRegex(tch2trt.InputError, "`scale` must be what it was"):
            engine.evaluate(*args, **kwargs | {"scale": 3.0})
        # The model would take a fourth positional argument for `bias`, which the engine does not have.
        with self.assertRaisesRegex(tch2trt.InputError, "`bias` was left out"):
            engine.evaluate(args[0], kwargs["table"], 2.0, kwargs["offset"])

    def test_a_batch_norm_takes_any_layout(self):
        class Normalized(nn.Module):
            def __init__(self, order):
                super().__init__()
                self.order = order
                self.norm = nn.BatchNorm2d(3)
                self.norm.running_mean.normal_()

            def forward(self, x):
                y = self.norm(x.permute(self.order))
                return y.view(len(y), -1) if y.is_contiguous() else -y.flatten(1)

        for order in [(0, 1, 2, 3), (0, 3, 1, 2), (0, 2, 1, 3), (0, 1, 3, 2)]:
            with self.subTest(order):
                model = Normalized(order).eval()
                engine = tch2trt.convert(model, image(2, 3), shapes=["1..4x3x3x3"], build=False)
                assert_close(engine.evaluate(x := image(4, 3)), model(x))

    def test_shapes_alone_are_enough(self):
        model = small()
        engine = tch2trt.convert(model, shapes=["1..2..4x3x8..16x8..16"], build=False)
        x = image(4, 11)
        assert_close(engine.evaluate(x), model(x))
        self.assertIn("samples were generated for `input`", engine.assumptions)

    def test_the_model_is_left_as_it_was_and_no_longer_matters(self):
        model = small().train()
        model.lock = threading.Lock()
        before = copy.deepcopy(model.state_dict())
        with self.assertLogs("tch2trt", "WARNING") as logs:
            engine = tch2trt.convert(model, image(2), build=False)
        self.assertIn("training mode", logs.output[0])
        self.assertTrue(all(module.training for module in model.modules()))
        self.assertTrue(all(weight.requires_grad for weight in model.parameters()))
        assert_close(model.state_dict(), before, rtol=0, atol=0)

        x = image(2)
        expected = model.eval()(x)
        for weight in model.parameters():
            weight.data.zero_()
        assert_close(engine.evaluate(x), expected)

    def test_no_temporary_file_is_written(self):
        opened = []
        sys.addaudithook(lambda event, details: event.startswith("tempfile.") and opened.append(details))
        with mock.patch.object(torch, "save", side_effect=AssertionError):
            tch2trt.convert(small(), image())
        self.assertEqual(opened, [])

    def test_the_callers_modes_change_nothing(self):
        model, x = small(), image()
        with torch.inference_mode(), torch.autocast("cpu"):
            engine = tch2trt.convert(model, x.clone(), build=False)
            got = engine.evaluate(x)
        assert_close(got, model(x))


class Options(unittest.TestCase):
    def test_every_flag_of_the_command_is_a_keyword(self):
        command = [sys.executable, "-m", "tch2trt", "convert", "-h"]
        flags = re.findall(r"^ +(?:-., )?--([\w-]+)", subprocess.check_output(command, text=True), re.M)
        self.assertGreater(len(flags), 20)
        # A flag that repeats is a keyword in the plural.
        names = {re.sub("^no_", "", flag.replace("-", "_")) for flag in flags} - {"help", "verbose"}
        documented = set(re.findall(r"^ {8}(\w+): ", tch2trt.convert.__doc__, re.M))
        keywords = {name if name in documented else re.sub("y$", "ie", name) + "s" for name in names}
        self.assertLessEqual(keywords, documented)
        tch2trt.convert(small(), image(), build=False, **dict.fromkeys(keywords - {"precision"}))

    def test_options_reach_the_engine(self):
        with tempfile.TemporaryDirectory() as folder:
            engine = tch2trt.convert(
                small(),
                image(),
                profiles=[["2..4x3x8x8"]],
                precision=torch.float16,
                keep_fp32="6",
                max_error="2%",
                input_names=["picture"],
                output_names="scores",
                gpus=["sm86", "8.9"],
                workspace="64M",
                stats=True,
                dump_network=Path(folder, "network.txt"),
                output=Path(folder, "model.engine"),
            )
            self.assertEqual(sorted(os.listdir(folder)), ["model.engine", "model.engine.json", "network.txt"])
        manifest = engine.manifest
        self.assertEqual((manifest["precision"], manifest["gpus"]), ("fp16", ["sm86", "sm89"]))
        self.assertEqual([manifest[side][0]["name"] for side in ("inputs", "outputs")], ["picture", "scores"])
        self.assertEqual(len(manifest["profiles"]), 2)
        self.assertGreater(engine.stats["kernels"], 0)

    def test_half_precision_ports_and_tf32(self):
        model = nn.Linear(8, 4).eval()
        x = torch.randn(2, 8)
        engine = tch2trt.convert(model, x, precision="fp16", half_io=True, tf32=True)
        assert_close(engine.evaluate(x.half()), model(x).half(), rtol=0, atol=5e-3)
        self.assertTrue(engine.manifest["tf32"])

    def test_another_tensorrt_can_be_evaluated_for_but_not_built_with(self):
        model = Wrap(lambda x: x.cumsum(0))
        x = torch.randn(9)
        assert_close(tch2trt.convert(model, x, tensorrt="10.3", build=False).evaluate(x), model(x))
        with self.assertRaisesRegex(tch2trt.TensorRTError, "10.3"):
            tch2trt.convert(model, x, tensorrt="10.3")

    def test_mistakes_are_named(self):
        for keywords, message in [
            ({"precison": "fp16"}, "no option `precison`; try `precision`"),
            ({"precision": "int3"}, "int3"),
            ({"half_io": True}, "need the precision fp16"),
            ({"half_io": True, "precision": "fp16", "fallback": True}, "cannot go with `fallback`"),
            ({"max_error": 7}, "`max_error` cannot be 7"),
            ({"capacity": -1}, "`capacity` cannot be -1"),
            ({"verify": "no"}, "`verify` cannot be 'no'"),
            ({"shapes": ["8..1x3x8x8"]}, "backwards"),
            ({"shapes": ["1..4x3"]}, r"does not fit `input`, whose sample is \[1, 3, 8, 8\]"),
            ({"shapes": {"picture": "1x3x8x8"}}, "which are `input`"),
            ({"kwargs": {"mask": None}}, r"forward\(input\)"),
            ({"keep_fp32": ["head"], "precision": "fp16"}, "`head` matches no module"),
        ]:
            with self.subTest(message), self.assertRaisesRegex(tch2trt.InputError, message):
                tch2trt.convert(small(), image(), **keywords)
        with self.assertRaisesRegex(tch2trt.InputError, "must be an nn.Module"):
            tch2trt.convert(small().state_dict(), image())


class Failures(unittest.TestCase):
    def test_unsupported_operators_are_all_listed_with_both_ways_on(self):
        model = nn.Sequential(Wrap(torch.special.airy_ai), Wrap(torch.special.bessel_y0)).eval()
        with self.assertRaises(tch2trt.UnsupportedError) as caught:
            tch2trt.convert(model, torch.rand(3))
        found = [(each.name, each.module, each.inputs) for each in caught.exception.operators]
        self.assertEqual(
            found,
            [("aten::special_airy_ai", "0", ("f32[3]",)), ("aten::special_bessel_y0", "1", ("f32[3]",))],
        )
        self.assertRegex(
            str(caught.exception), r'(?s)decomposition\("aten::special_airy_ai"\).*fallback=True'
        )

    def test_a_failed_capture_says_what_to_try(self):
        with self.assertRaisesRegex(tch2trt.ExportError, "register_pytree_node"):
            tch2trt.convert(Wrap(lambda x: (x, object())), torch.randn(4, 3))

    def test_samples_that_the_model_rejects_are_not_blamed_on_export(self):
        with self.assertRaisesRegex(tch2trt.ModelError, "cannot run the model.*3 channels") as caught:
            tch2trt.convert(small(), torch.randn(1, 5, 8, 8))
        self.assertNotIsInstance(caught.exception, tch2trt.ExportError)

    def test_weights_that_hold_no_values_are_named(self):
        with self.assertRaisesRegex(tch2trt.ModelError, "`0.weight` is on the meta device"):
            tch2trt.convert(small().to("meta"), image())


class LongWork(unittest.TestCase):
    @staticmethod
    def deep():
        return nn.Sequential(
            *(small()[:3] if at == 0 else nn.Conv2d(4, 4, 3, 1, 1) for at in range(60))
        ).eval()

    @contextlib.contextmanager
    def at_stage(self, activity, action):
        class Handler(logging.Handler):
            def emit(self, record):
                if record.getMessage() == activity:
                    action()

        logger = logging.getLogger("tch2trt")
        with mock.patch.object(logger, "handlers", [Handler()]):
            logger.setLevel(logging.INFO)
            self.addCleanup(logger.setLevel, logging.NOTSET)
            yield

    def test_ctrl_c_stops_each_stage_and_the_next_conversion_works(self):
        # A process that is started in the background ignores the signal.
        self.addCleanup(
            signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler)
        )
        for activity in ["converting", "comparing with PyTorch", "building the engine"]:
            timer = threading.Timer(0.005, _thread.interrupt_main)
            with self.subTest(activity), self.at_stage(activity, timer.start):
                self.assertRaises(KeyboardInterrupt, tch2trt.convert, self.deep(), image())
        tch2trt.convert(small(), image())

    def test_other_threads_run_during_a_build(self):
        ticks = []
        finished = threading.Event()

        def tick():
            while not finished.wait(0.001):
                ticks.append(time.monotonic())

        ticker = threading.Thread(target=tick)
        with self.at_stage("building the engine", ticker.start):
            engine = tch2trt.convert(self.deep(), image(), stats=True)
        finished.set()
        ticker.join()
        longest_wait = max(later - earlier for earlier, later in zip(ticks, ticks[1:]))
        self.assertGreater(ticks[-1] - ticks[0], engine.stats["build_seconds"] / 2)
        self.assertLess(longest_wait, engine.stats["build_seconds"] / 2)

    def test_progress_is_shown_on_request_and_then_erased(self):
        for progress in (True, None):
            with contextlib.redirect_stderr(io.StringIO()) as printed:
                tch2trt.convert(small(), image(), progress=progress)
            self.assertRegex(printed.getvalue(), r"(?s)tch2trt: .* s\).*\r\x1b\[K$" if progress else "^$")
