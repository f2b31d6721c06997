"""Decompositions: the user's, and PyTorch's own."""

import itertools
import tempfile
import unittest
import warnings
from pathlib import Path
from unittest import mock

import torch
from torch import nn
from torch.testing import assert_close

import tch2trt
from tch2trt._capture import decompositions as _decompositions

_numbers = itertools.count()


def custom(has_fake=True):
    """A new operator, and its name."""
    name = f"decomposed::swish{next(_numbers)}"

    @torch.library.custom_op(name, mutates_args=())
    def swish(x: torch.Tensor, scale: float = 2.0) -> torch.Tensor:
        return x * torch.sigmoid(x * scale)

    if has_fake:
        swish.register_fake(lambda x, scale=2.0: torch.empty_like(x))
    return swish, name


def swish(x, scale):
    return x * torch.sigmoid(x * scale)


class Lambda(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def around(function):
    return nn.Sequential(nn.Linear(4, 4), Lambda(function), nn.Tanh()).eval()


def convert(model, *args, **options):
    return tch2trt.convert(
        model, args or torch.randn(3, 4), **{"build": False, "shapes": ["1..8x4"], **options}
    )


class Decompositions(unittest.TestCase):
    def setUp(self):
        registry = mock.patch.dict(_decompositions._registered)
        registry.start()
        self.addCleanup(registry.stop)

    @torch.no_grad()
    def check(self, engine, model, rows=(1, 8)):
        self.assertEqual([part.kind for part in engine.parts], ["tensorrt"])
        for x in [torch.randn(count, 4) for count in rows]:
            assert_close(engine.evaluate(x), model(x), atol=1e-4, rtol=1e-4)

    def forms(self, model):
        """The module, its program, and that program's file."""
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        rows = {0: torch.export.Dim("rows", max=8)}
        program = torch.export.export(model, (torch.randn(3, 4),), dynamic_shapes=(rows,))
        torch.export.save(program, Path(folder.name, "model.pt2"))
        return [model, program, Path(folder.name, "model.pt2")]

    def test_a_custom_operator_converts_in_every_form(self):
        operator, name = custom()
        model = around(operator)
        with self.assertRaisesRegex(tch2trt.UnsupportedError, f'decomposition\\("{name}"\\)'):
            convert(model)
        self.assertIs(tch2trt.decomposition(name)(swish), swish)
        for form in self.forms(model):
            self.check(convert(form), model)
        self.check(convert(model, build=True), model)
        # The module's path is kept.
        convert(model, precision="fp16", keep_fp32="1")

    def test_a_wrong_one_is_a_mismatch_in_every_form(self):
        operator, name = custom()
        tch2trt.decomposition(name)(lambda x, scale: swish(x, 1.0))
        for form in self.forms(around(operator)):
            with self.assertRaisesRegex(tch2trt.MismatchError, name):
                convert(form)

    def test_a_result_of_the_wrong_shape_is_a_mismatch(self):
        operator, name = custom()
        tch2trt.decomposition(name)(lambda x, scale: x[:, :2])
        with self.assertRaisesRegex(tch2trt.MismatchError, r"returns torch.float32\[3, 2\]"):
            convert(around(operator))

    def test_one_is_used_for_an_operator_that_has_a_converter(self):
        tch2trt.decomposition(torch.ops.aten.tanh)(lambda x: x.sigmoid())
        for form in self.forms(around(torch.relu)):
            with self.assertRaises(tch2trt.MismatchError):
                convert(form)

    def test_it_may_use_sizes_constants_and_other_custom_operators(self):
        inner, _ = custom()
        outer, name = custom()
        tch2trt.decomposition(inner)(swish)

        @tch2trt.decomposition(f"{name}.default")
        def by_the_other(x, scale):
            flat = x.reshape(x.size(0) * 4) * torch.tensor([scale])
            return inner(flat, 1.0).reshape(x.shape) / scale

        model = around(lambda x: outer(outer(x), 3.0).add_(1))
        self.check(convert(model), model)

    def test_what_it_assumes_of_a_size_is_checked(self):
        operator, name = custom()
        tch2trt.decomposition(name)(lambda x, scale: swish(x, scale) if x.size(0) % 2 else x)
        model = around(operator)
        engine = convert(model, shapes=["1..7x4"])
        self.check(engine, model, rows=[1, 7])
        with self.assertRaisesRegex(tch2trt.Error, f"decomposition of {name}"):
            engine.evaluate(torch.randn(4, 4))

    def test_the_users_program_is_left_as_it_was(self):
        operator, name = custom()
        model = around(operator)
        program = self.forms(model)[1]
        before = str(program)
        tch2trt.decomposition(name)(lambda x, scale: swish(x, scale).reshape(len(x), 4))
        with self.assertRaisesRegex(tch2trt.UnsupportedError, f"decomposition of {name} is not used"):
            convert(program)
        self.assertEqual(str(program), before)

    def test_one_that_does_not_help_leaves_the_operator_in_the_report(self):
        def fails(x, scale):
            raise NameError("oops")

        def needs_more(x, scale):
            return torch.linalg.svdvals(swish(x, scale)).sum() + x

        for function, why in [(fails, "NameError: oops"), (needs_more, "it uses ")]:
            operator, name = custom()
            tch2trt.decomposition(name)(function)
            with self.assertRaisesRegex(tch2trt.UnsupportedError, why) as caught:
                convert(around(operator), shapes=None)
            (reported,) = caught.exception.operators
            self.assertEqual((reported.name, reported.module), (name, "1"))
            self.assertRegex(reported.source, r"test_decompositions.py:\d+")

    def test_the_report_has_the_line_of_the_innermost_forward(self):
        operator, _ = custom()

        class Inner(nn.Module):
            def forward(self, x):
                y = x.cos()
                return operator(y, 2.0)

        with self.assertRaises(tch2trt.UnsupportedError) as caught:
            convert(around(Inner()), shapes=None)
        line = Inner.forward.__code__.co_firstlineno + 2
        self.assertEqual(caught.exception.operators[0].source, f"test_decompositions.py:{line}")

    def test_an_operator_with_no_fake_kernel(self):
        operator, name = custom(has_fake=False)
        model = around(operator)
        with self.assertRaisesRegex(tch2trt.UnsupportedError, name):
            convert(model)
        tch2trt.decomposition(name)(swish)
        self.check(convert(model), model)
        self.assertIsNone(operator._abstract_fn)

    def test_within_a_branch(self):
        operator, name = custom()
        tch2trt.decomposition(name)(swish)
        model = around(lambda x: torch.cond(x.sum() > 0, lambda x: operator(x), lambda x: x.cos(), (x,)))
        self.check(convert(model, shapes=None), model, rows=[3, 3, 3])

    def test_pytorchs_own_are_tried(self):
        aten = torch.ops.aten
        functions = [
            lambda x: aten.hardswish_backward(x.cos(), x),
            lambda x: aten.gelu_backward(x.cos(), x),
            lambda x: aten._euclidean_dist(x, torch.eye(4)),
        ]
        for function in functions:
            model = around(function)
            with self.assertLogs("tch2trt", "INFO") as logs:
                self.check(convert(model), model)
            self.assertIn("decomposed aten::", "".join(logs.output))

    def test_pytorchs_leave_no_trace_in_a_report(self):
        with self.assertRaises(tch2trt.UnsupportedError) as caught:
            convert(
                around(
                    lambda x: torch.special.airy_ai(torch.nextafter(x, torch.ops.aten.gelu_backward(x, x)))
                ),
                shapes=None,
            )
        self.assertEqual(
            [each.name for each in caught.exception.operators], ["aten::nextafter", "aten::special_airy_ai"]
        )

    @unittest.skipUnless(hasattr(torch.jit, "trace"), "this PyTorch cannot trace")
    def test_torchscript_is_told_what_to_do(self):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            traced = torch.jit.trace(around(lambda x: torch.special.airy_ai(x)), torch.randn(3, 4))
        with self.assertRaisesRegex(tch2trt.UnsupportedError, "convert the nn.Module"):
            convert(traced, fallback=True)

    def test_registering(self):
        bad = [("swish", "is no operator"), (swish, "is no operator"), ("aten::rellu", "try `aten::relu`")]
        for operator, why in [*bad, ("aten::relu.other", "no overload `other`")]:
            with self.assertRaisesRegex(tch2trt.InputError, why):
                tch2trt.decomposition(operator)
        operator, name = custom()
        tch2trt.decomposition(name)(lambda x, scale: x)
        with self.assertLogs("tch2trt", "WARNING"):
            tch2trt.decomposition(name)(swish)
        model = around(operator)
        self.check(convert(model), model)
