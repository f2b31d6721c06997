"""What differs from one version of PyTorch to the next: how modules export, their guards, and their files."""

import dataclasses
import importlib.util
import tempfile
import unittest
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.export import Dim
from torch.nn import functional as F
from torch.utils import _pytree as pytree

import tch2trt


class Function(nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: Any) -> Any:
        return self.function(x)


@dataclasses.dataclass
class Batch:
    values: Tensor
    gain: float
    mask: Tensor | None = None


@dataclasses.dataclass
class Result:
    total: Tensor
    missing: Tensor | None


class Pair(NamedTuple):
    first: Tensor
    second: Tensor


class Nested(nn.Module):
    def forward(self, batch: Batch, pair: Pair, nothing: None, *, table: dict[str, Any], mode: str) -> Any:
        total = batch.values * batch.gain + pair.first - pair.second * table["rows"][0] + table["count"]
        return Result(total, None), Pair(total.relu(), pair.first + 1), {"mode": [total.sum(1), None, 3]}


class Variadic(nn.Module):
    def forward(self, first: Tensor, *rest: Tensor, **named: Tensor) -> Tensor:
        return first + rest[0] * rest[1] - named["bias"]


class Stateful(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encode = nn.Linear(4, 4)
        self.decode = nn.Linear(4, 4)
        self.decode.weight = self.encode.weight
        self.norm = nn.BatchNorm1d(4)
        self.norm.running_mean.normal_()
        self.register_buffer("scale", torch.randn(4), persistent=False)
        self.offset = torch.randn(4)

    def forward(self, x: Tensor) -> Tensor:
        return self.decode(self.norm(self.encode(x))) * self.scale + self.offset + torch.tensor([1, 2, 3, 4])


def choose(x: Tensor) -> Tensor:
    return torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos() * x.size(0), (x,))


def choose_two(x: Tensor) -> Any:
    return torch.cond(x.size(0) > 3, lambda x: (x.sin(), x + 1), lambda x: (x.cos(), x - 1), (x,))


def without_gradients(x: Tensor) -> Tensor:
    with torch.no_grad():
        y = x.sin()
    with torch.autocast("cpu", enabled=False):
        return y + x.cos()


def masked(x: Tensor) -> Tensor:
    return x.masked_fill(x > 3, -torch.inf).clamp(max=torch.inf).softmax(-1).to(torch.float32)


def resized(x: Tensor) -> Tensor:
    return F.interpolate(x[None], scale_factor=1.5).flatten()[: x.size(0) * 2] / x.size(0) ** 0.5


def rows(count: int) -> Tensor:
    return torch.randn(count, 4)


def flattened(result: Any) -> tuple[list[Any], Any]:
    """A dataclass is a leaf to PyTorch, which cannot compare two."""
    return pytree.tree_flatten(pytree.tree_map_only(Result, vars, result))


def needs(package: str) -> Callable[[Any], Any]:
    return unittest.skipUnless(importlib.util.find_spec(package), f"{package} is not installed")


class Case(unittest.TestCase):
    def setUp(self) -> None:
        torch.manual_seed(0)

    def assert_agrees(self, engine: tch2trt.Engine, model: nn.Module, *args: Any, **kwargs: Any) -> None:
        with torch.no_grad():
            expected, expected_structure = flattened(model(*args, **kwargs))
        got, structure = flattened(engine.evaluate(*args, **kwargs))
        self.assertEqual(structure, expected_structure)
        torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-4)

    def saved(self, program: torch.export.ExportedProgram) -> Path:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        path = Path(folder.name, "model.pt2")
        torch.export.save(program, path)
        return path


class Modules(Case):
    def test_nested_arguments_and_results(self) -> None:
        def call(count: int) -> tuple[Any, Any]:
            args = (Batch(rows(count), 2.5), Pair(rows(count), rows(1)), None)
            return args, {"table": {"rows": [rows(1)], "count": 3}, "mode": "fast"}

        model = Nested().eval()
        engine = tch2trt.convert(model, *call(2), shapes=["1..8x4", "1..8x4"], build=False)
        args, kwargs = call(5)
        self.assert_agrees(engine, model, *args, **kwargs)

    def test_variadic_arguments(self) -> None:
        model = Variadic().eval()
        args = (rows(2), rows(2), rows(1))
        shapes = {"first": "1..8x4", "rest_0": "1..8x4", "bias": "1..8x4"}
        engine = tch2trt.convert(model, args, {"bias": rows(2)}, shapes=shapes, build=False)
        self.assert_agrees(engine, model, rows(5), rows(5), rows(1), bias=rows(5))

    def test_modules_live_exported_and_saved(self) -> None:
        functions = [choose, choose_two, without_gradients, masked, resized]
        models = {"stateful": Stateful()} | {each.__name__: Function(each) for each in functions}
        for name, model in models.items():
            with self.subTest(name):
                model.eval()
                program = torch.export.export(model, (rows(4),), dynamic_shapes=[{0: Dim.AUTO}], strict=False)
                for source in [model, program, self.saved(program)]:
                    engine = tch2trt.convert(source, (rows(4),), shapes=["2..8x4"], build=False)
                    for x in [rows(2).abs(), -rows(7).abs()]:
                        self.assert_agrees(engine, model, x)

    def test_recurrent_layers(self) -> None:
        for kind in [nn.LSTM, nn.GRU]:
            with self.subTest(kind.__name__):
                model = kind(4, 3, 2, batch_first=True, bidirectional=True).eval()
                engine = tch2trt.convert(model, (torch.randn(1, 5, 4),), shapes=["1..4x5x4"], build=False)
                self.assert_agrees(engine, model, torch.randn(3, 5, 4))

    @needs("torchvision")
    def test_resnet_from_a_batch_of_one(self) -> None:
        import torchvision

        model = torchvision.models.resnet18().eval()
        engine = tch2trt.convert(model, (torch.randn(1, 3, 32, 32),), shapes=["1..4x3x32x32"], build=False)
        self.assert_agrees(engine, model, torch.randn(3, 3, 32, 32))

    @needs("transformers")
    def test_encoder_with_keywords(self) -> None:
        import transformers

        def tokens(batch: int, length: int) -> dict[str, Tensor]:
            mask = torch.ones(batch, length, dtype=torch.int64)
            mask[0, -1] = 0
            return {"input_ids": torch.randint(50, (batch, length)), "attention_mask": mask}

        config = transformers.BertConfig(
            vocab_size=50, hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=32
        )
        model = transformers.BertModel(config).eval()
        shapes = {"input_ids": "1..4x2..32", "attention_mask": "1..4x2..32"}
        engine = tch2trt.convert(model, kwargs=tokens(1, 7), shapes=shapes, build=False)
        self.assert_agrees(engine, model, **tokens(3, 12))


def by_parity(x: Tensor) -> Tensor:
    return x + 1 if x.size(0) % 2 else x - 1


def by_threshold(x: Tensor) -> Tensor:
    return x + 1 if x.size(0) > 4 else x - 1


def by_exception(x: Tensor) -> Tensor:
    return x - 1 if x.size(0) == 6 else x + 1


class Guards(Case):
    """Nothing is verified here, so only the guards keep an engine from a size that it is wrong for."""

    def convert(self, model: Any, *args: Any, shapes: list[str]) -> tch2trt.Engine:
        return tch2trt.convert(model, args, shapes=shapes, build=False, verify=False)

    def sources(self, model: nn.Module) -> dict[str, Any]:
        def export(strict: bool) -> torch.export.ExportedProgram:
            return torch.export.export(model, (rows(5),), dynamic_shapes=[{0: Dim.AUTO}], strict=strict)

        return {"program": export(False), "strict program": export(True)}

    def test_a_module_keeps_both_sides(self) -> None:
        for function in [by_parity, by_exception, by_threshold]:
            model = Function(function).eval()
            engine = self.convert(model, rows(5), shapes=["2..9x4"])
            for count in range(2, 10):
                self.assert_agrees(engine, model, rows(count))

    def test_a_branch_within_the_range_is_checked_on_each_call(self) -> None:
        for function in [by_parity, by_exception]:
            model = Function(function).eval()
            for name, source in self.sources(model).items():
                with self.subTest(function=function.__name__, source=name):
                    engine = self.convert(source, rows(5), shapes=["3..9x4"])
                    self.assert_agrees(engine, model, rows(7))
                    with self.assertRaisesRegex(tch2trt.Error, r"x\.size\(0\)"):
                        engine.evaluate(rows(6))

    def test_a_range_that_crosses_a_branch_is_refused(self) -> None:
        model = Function(by_threshold).eval()
        for name, source in self.sources(model).items():
            with self.subTest(name):
                self.assert_agrees(self.convert(source, rows(5), shapes=["5..9x4"]), model, rows(9))
                with self.assertRaisesRegex(tch2trt.Error, r"requires .*x\.size\(0\)"):
                    self.convert(source, rows(5), shapes=["2..9x4"])

    def test_a_guard_relates_nested_arguments(self) -> None:
        def longer(pair: Pair) -> Tensor:
            return pair.first + 1 if pair.first.size(0) + 2 != pair.second.size(0) else pair.first - 1

        model = Function(longer).eval()
        engine = self.convert(model, Pair(rows(5), rows(3)), shapes=["2..9x4", "2..9x4"])
        self.assert_agrees(engine, model, Pair(rows(3), rows(8)))
        self.assert_agrees(engine, model, Pair(rows(3), rows(5)))

    def test_a_saved_program_keeps_its_guards_or_says_that_it_has_none(self) -> None:
        path = self.saved(self.sources(Function(by_parity).eval())["program"])
        for source in [path, torch.export.load(path)]:
            engine = self.convert(source, rows(5), shapes=["3..9x4"])
            is_assumed = any("without its guards" in line for line in engine.assumptions)
            self.assertEqual(is_assumed, torch.__version__ < "2.9")
            if not is_assumed:
                with self.assertRaisesRegex(tch2trt.Error, r"x\.size\(0\)"):
                    engine.evaluate(rows(6))

    def test_a_named_dimension_needs_no_guards(self) -> None:
        batch = Dim("batch", max=8)
        program = torch.export.export(Function(torch.sin), (rows(5),), dynamic_shapes=[{0: batch}])
        self.assertEqual(self.convert(self.saved(program), rows(5), shapes=["2..8x4"]).assumptions, [])


if __name__ == "__main__":
    unittest.main()
