"""An engine is called as the model was, and gives its result or an error."""

import collections
import dataclasses
import tempfile
from pathlib import Path

import torch
from support import Case, Model, dense, rows, unbuilt
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close
from torch.utils import _pytree as pytree

import tch2trt


class Options(nn.Module):
    def forward(self, x, scale=1.0, mode="plain"):
        return x * scale if mode == "plain" else F.normalize(x)


class Keywords(nn.Module):
    def forward(self, **parts):
        return torch.cat(list(parts.values()))


@dataclasses.dataclass(frozen=True)
class Scores:
    values: torch.Tensor
    best: torch.Tensor = dataclasses.field(init=False)
    note: str | None = None

    def __post_init__(self):
        object.__setattr__(self, "values", self.values.softmax(-1))
        object.__setattr__(self, "best", self.values.amax(-1))


def wave(x):
    return torch.special.bessel_j0(x)


class Arguments(Case):
    def test_only_what_was_fixed_at_its_default_may_be_left_out(self):
        x = rows()
        model = Options().eval()
        with tempfile.TemporaryDirectory() as folder:
            engine = tch2trt.convert(model, x, {"scale": 2.0, "mode": "plain"}, output=Path(folder, "engine"))
            loaded = tch2trt.load(Path(folder, "engine"))
        assert_close(engine.evaluate(x, 2.0), model(x, 2.0))
        program = torch.export.export(model, (x, 2.0))
        for call in (engine.evaluate, loaded, unbuilt(program).evaluate):
            with self.assertRaisesRegex(tch2trt.InputError, "`scale` is missing"):
                call(x)

    def test_the_order_of_a_dict_is_checked_only_where_it_matters(self):
        sample = {"a": rows(), "b": rows(), "c": rows()}
        reordered = dict(reversed(sample.items()))
        self.check(Model(lambda s, d: d["a"] - d["c"] * d["b"]), sample, [reordered])
        engine = self.check(Model(lambda s, d: list(d.values())[1] * 2), sample, [sample])
        with self.assertRaisesRegex(tch2trt.InputError, "in order"):
            engine.evaluate(reordered)
        engine = unbuilt(Keywords().eval(), kwargs=sample)
        assert_close(engine.evaluate(**sample), torch.cat([*sample.values()]))
        with self.assertRaisesRegex(tch2trt.InputError, "order of its keywords"):
            engine.evaluate(**reordered)

    def test_a_named_tuple_must_have_the_same_fields(self):
        first, second = collections.namedtuple("First", "a b"), collections.namedtuple("Second", "b a")
        engine = self.check(Model(lambda s, p: p.a - p.b), first(rows(), rows()), [first(rows(), rows())])
        with self.assertRaisesRegex(tch2trt.InputError, "must have the fields"):
            engine.evaluate(second(rows(), rows()))

    def test_dataclasses_are_not_initialised_twice_nor_registered(self):
        model = Model(lambda s, given: Scores(given.values * 5 + given.best[:, None]))
        given = Scores(rows())
        engine = tch2trt.convert(model, (Scores(rows()),))
        assert_close(vars(engine.evaluate(given)), vars(model(given)))
        self.assertNotIn(Scores, pytree.SUPPORTED_NODES)

    def test_a_container_that_changes_what_it_is_made_from_is_refused(self):
        class Doubled(collections.namedtuple("Pair", "a b")):
            def __new__(cls, a, b):
                return super().__new__(cls, a * 2, b)

        # PyTorch 2.6 does not take a subclass of a named tuple for a container.
        with self.assertRaisesRegex(tch2trt.Error, "changes the values|Doubled, not a known type"):
            unbuilt(Model(lambda s, x: Doubled(x, x + 1)), rows())

    def test_one_tensor_may_be_passed_twice_unless_the_model_can_tell(self):
        x = rows()
        self.check(Model(lambda s, q, k: q @ k.t()), (x, x), [(rows(), rows())])
        telling = Model(lambda s, q, k: q @ k.t() - (100 if q is k else 0))
        with self.assertRaisesRegex(tch2trt.UnsupportedError, "passed twice"):
            unbuilt(telling, x, x)
        engine = self.check(telling, (x, rows()), [(rows(), rows())])
        with self.assertRaisesRegex(tch2trt.InputError, "are one tensor"):
            engine.evaluate(x, x)

    def test_strides_are_free_unless_the_result_depends_on_them(self):
        transposed = torch.randn(4, 2).t()
        self.check(dense(), transposed, [transposed, rows()])
        model = Model(lambda s, x: x.as_strided((2, 2), (1, 2)) * 2)
        with self.assertRaisesRegex(tch2trt.MismatchError, "contiguous"):
            unbuilt(model, transposed)
        with self.assertRaisesRegex(tch2trt.InputError, "strides"):
            self.check(model).evaluate(transposed)


class Writes(Case):
    def test_a_write_reaches_the_callers_tensor(self):
        def step(self, x, caches):
            caches[0][:, :2] += x[:, 2:]
            return self.finish(caches[0] * 2)

        def as_program(model, *args):
            return torch.export.export(model, args)

        def functional(model, *args):
            return as_program(model, *args).run_decompositions()

        for form in [lambda model, *_: model, as_program, functional]:
            for finish, options in [
                (torch.relu, {}),
                (torch.relu, {"precision": "fp16"}),
                (wave, {"fallback": True}),
            ]:
                for mode in (torch.no_grad, torch.inference_mode):
                    model = Model(step, finish=finish)
                    sample = rows(), [torch.zeros(2, 4)]
                    engine = unbuilt(form(model, *sample), *sample, **options)
                    self.assertFalse(sample[1][0].any())
                    with self.subTest(form.__name__, **options), mode():
                        ours, theirs = [torch.zeros(2, 4)], [torch.zeros(2, 4)]
                        for x in torch.randn(3, 2, 4):
                            assert_close(
                                (engine.evaluate(x, ours), ours),
                                (model(x, theirs), theirs),
                                rtol=0.01,
                                atol=0.01,
                            )
                        with self.assertRaisesRegex(tch2trt.InputError, "share"):
                            engine.evaluate(x, [x])

    def test_a_tensor_that_is_left_in_a_container_is_refused(self):
        def replaces(self, x, cache):
            cache["sum"] = cache["sum"] + x
            return cache["sum"] * 2

        def appends(self, x, cache):
            cache.append(x * 2)
            return torch.stack(cache).sum(0)

        def starts(self, x, cache):
            cache["sum"] = cache.get("sum", 0) + x
            return cache["sum"] * 2

        for forward, cache in [(replaces, {"sum": rows()}), (appends, []), (starts, {})]:
            with (
                self.subTest(forward.__name__),
                self.assertRaisesRegex(tch2trt.UnsupportedError, "stores a tensor"),
            ):
                unbuilt(Model(forward), rows(), cache)

    def test_a_dict_may_pass_values_from_one_stage_to_the_next(self):
        def forward(self, batch):
            batch["hidden"] = batch["x"] * 2
            return batch["hidden"] + 1

        sample = {"x": rows()}
        self.check(Model(forward), sample, [{"x": rows()}])
        self.assertEqual(list(sample), ["x"])


class MethodsAndArguments(Case):
    def test_a_method_converts_without_the_modules_hooks_and_names_its_modules(self):
        class Codec(nn.Sequential):
            def decode(self, code):
                return self[0](code) + self(code)

        model = Codec(dense()).eval()
        model.register_forward_hook(lambda module, args, y: y * 2)
        engine = unbuilt(model.decode, rows(), shapes={"code": "1..8x4"}, precision="fp16", keep_fp32=["0"])
        x = rows(5)
        assert_close(engine.evaluate(code=x), model.decode(x), rtol=0.01, atol=0.01)

    def test_any_mapping_is_an_argument_or_a_result(self):
        model = Model(lambda self, batch: collections.UserDict(y=batch["a"] - batch.data["b"]))
        engine = unbuilt(model, collections.UserDict(a=rows(), b=rows()))
        batch = collections.UserDict(a=rows(), b=rows())
        for given in (batch, dict(batch)):
            result = engine.evaluate(given)
            self.assertIsInstance(result, collections.UserDict)
            assert_close(result["y"], model(batch)["y"])

    def test_an_argument_that_was_left_out_may_be_passed_with_its_default(self):
        x = rows()
        with tempfile.TemporaryDirectory() as folder:
            unbuilt(Options().eval(), x).save(Path(folder, "m.onnx"))
            engine = tch2trt.load(Path(folder, "m.onnx"))
            for args, kwargs in [((1.0,), {}), ((), {"mode": "plain"}), ((1.0, "plain"), {})]:
                assert_close(engine.evaluate(x, *args, **kwargs), x)
        self.assertRaisesRegex(tch2trt.InputError, "`scale` was left out.* 1.0", engine.evaluate, x, 2.0)
        self.assertRaisesRegex(tch2trt.InputError, "4 positional", engine.evaluate, x, 1.0, "plain", 0)
