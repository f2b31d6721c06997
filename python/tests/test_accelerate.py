"""`accelerate`, with the evaluator in the GPU's place."""

import contextlib
import copy
import io
import pickle
import types
import unittest

import torch
import transformers
from support import Case, Model, dense, rows
from torch import nn
from torch.testing import assert_close

import tch2trt

SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}


def block():
    return nn.Sequential(dense(), nn.Tanh(), dense()).eval()


def accelerated(target, run, **options):
    with contextlib.redirect_stdout(io.StringIO()):
        return tch2trt.accelerate(target, run, evaluate=True, build=False, **options)


class Codec(nn.Module):
    def __init__(self):
        super().__init__()
        self.decoder = block()
        self.eval()

    def decode(self, x, scale=1.0):
        return self.decoder(x) * scale


class Accelerating(Case):
    def check_call(self, handle, call, expected, misses):
        before = handle.misses
        assert_close(call(), expected, rtol=1e-4, atol=1e-4)
        self.assertEqual(handle.misses - before, misses)

    def test_ranges_have_room_and_a_call_beyond_them_runs_in_pytorch_and_is_logged_once(self):
        model = block()
        plain = copy.deepcopy(model)
        handle = accelerated(model, lambda: model(rows(3)))
        self.assertRegex(repr(handle), r"forward +\d+% +\S+ +input 1\.\.8x4")
        with self.assertLogs("tch2trt", "WARNING") as logs:
            for count, misses in [(1, 0), (8, 0), (9, 1), (20, 1)]:
                x = rows(count)
                self.check_call(handle, lambda x=x: model(x), plain(x), misses)
        self.assertEqual(len(logs.output), 1)
        handle.restore()
        self.assertEqual(vars(model).keys(), vars(plain).keys())

    def test_any_change_of_the_module_is_noticed(self):
        x = rows()
        changes = [
            lambda model: model[0].weight.data.mul_(2),
            lambda model: model.__setitem__(1, nn.ReLU().eval()),
            lambda model: model[2].register_forward_hook(lambda module, args, y: -y),
            lambda model: model.train(),
        ]
        for change in changes:
            model = block()
            plain = copy.deepcopy(model)
            handle = accelerated(model, lambda model=model: model(x))
            change(model)
            change(plain)
            self.check_call(handle, lambda model=model: model(x), plain(x), 1)

    def test_gradients_are_right_or_an_error(self):
        model = block()
        handle = accelerated(model, lambda: model(rows()))
        with torch.enable_grad():
            self.assertRaisesRegex(tch2trt.Error, "no gradients", model(rows()).sum().backward)
            x = rows().requires_grad_()
            model(x).sum().backward()
        self.assertEqual((x.grad.shape, handle.misses), (x.shape, 1))

    def test_a_copy_or_a_pickle_of_the_module_computes_by_itself(self):
        model = block()
        accelerated(model, lambda: model(rows()))
        for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
            nn.init.zeros_(other[2].weight)
            assert_close(other(rows(1))[0], other[2].bias)

    def test_methods_of_a_pipeline_get_an_engine_for_each_set_of_constants(self):
        pipeline = types.SimpleNamespace(parts={"codec": Codec()})
        codec = pipeline.parts["codec"]
        x = rows()
        expected = codec.decode(x, 2.0)
        handle = accelerated(pipeline, lambda: [codec.decode(x), codec.decode(x, scale=2.0)], compare=True)
        self.assertEqual(list(handle.engines), ["parts.codec.decode", "parts.codec.decode#2"])
        self.assertLess(handle.error, 1e-5)
        self.check_call(handle, lambda: codec.decode(x, 2.0), expected, 0)
        self.check_call(handle, lambda: codec.decode(x, 4.0), expected * 2, 1)

    def test_a_module_that_cannot_be_replaced_gives_way_to_those_within_it(self):
        def keeps(self, x):
            self.last = self.inner(x)
            return self.last

        def counts(self, x):
            return self.inner(x) + self.calls.add_(1)

        for function, reason in [
            (lambda self, x: torch.linalg.svdvals(self.inner(x)), "svd"),
            (keeps, "each call changes `last`"),
            (counts, "it has state"),
        ]:
            model = Model(function, {"calls": torch.zeros(())}, inner=block())
            plain = copy.deepcopy(model)
            x = rows()
            handle = accelerated(model, lambda model=model, x=x: model(x))
            plain(x)
            self.assertEqual(list(handle.engines), ["inner"])
            self.assertIn(reason, handle.reasons[""])
            self.check_call(handle, lambda model=model, x=x: model(x), plain(x), 0)

    def test_a_dict_that_is_filled_and_returned_is_the_callers_own(self):
        def fill(self, features):
            features["y"] = self.inner(features["x"])
            return features

        model = Model(fill, inner=block())
        handle = accelerated(model, lambda: model({"x": rows()}))
        features = {"x": rows()}
        self.assertIs(model(features), features)
        assert_close(features["y"], model.inner(features["x"]))
        self.assertEqual((list(handle.engines), handle.misses), ([""], 0))

    def test_sizes_that_were_always_equal_are_one_and_ranges_can_be_stated(self):
        model = Model(lambda self, a, b: (self.inner(a), self.inner(b)), inner=block())

        def run():
            return [model(torch.randn(2, size, 4), torch.randn(2, size, 4)) for size in (3, 5)]

        handle = accelerated(model, run)
        engine = handle.engines[""]
        engine.evaluate(torch.randn(1, 10, 4), torch.randn(1, 10, 4))
        self.assertRaisesRegex(
            ValueError, "must equal", engine.evaluate, *(torch.randn(2, n, 4) for n in (3, 4))
        )
        self.assertRaisesRegex(tch2trt.InputError, "call `restore` first", accelerated, model, run)
        handle.restore()
        accelerated(model, run, shapes={"": ["2x3..40x4"] * 2}).engines[""].evaluate(
            *torch.randn(2, 2, 40, 4)
        )

    def test_mistakes_are_named(self):
        model = block()
        for run, options, message in [
            (lambda: None, {}, "nothing to convert"),
            (lambda: model(rows()), {"shapes": {"head": ["2x4"]}}, "`shapes` names `head`"),
            (lambda: model(rows()), {"output": "m.engine"}, "is for one model"),
        ]:
            self.assertRaisesRegex(tch2trt.InputError, message, accelerated, model, run, **options)
            self.assertNotIn("forward", vars(model))


@unittest.skipIf(torch.__version__ < (2, 8), "transformers' masks need a later PyTorch to be exported")
class Transformers(Case):
    def test_an_encoder_takes_longer_texts_and_keeps_its_attributes(self):
        model = transformers.BertModel(transformers.BertConfig(max_position_embeddings=40, **SMALL)).eval()
        ids = torch.randint(99, (3, 40))
        expected = model(ids, attention_mask=ids % 2)
        handle = accelerated(model, lambda: model(ids[:1, :5], attention_mask=torch.ones(1, 5).long()))
        got = model(ids, attention_mask=ids % 2, return_dict=True)
        assert_close(got.last_hidden_state, expected.last_hidden_state, rtol=1e-4, atol=1e-4)
        self.assertEqual((handle.misses, model.dtype, model.config.hidden_size), (0, torch.float32, 16))

    def test_a_model_that_generates_gets_a_cache(self):
        config = transformers.LlamaConfig(vocab_size=99, initializer_range=0.3, eos_token_id=None, **SMALL)
        model = transformers.LlamaForCausalLM(config).eval()
        prompt = torch.randint(3, 99, (1, 6))
        expected = [model.generate(prompt, max_new_tokens=count) for count in (9, 130)]
        handle = accelerated(model, lambda: model.generate(prompt[:, :3], max_new_tokens=4))
        self.assertIsInstance(handle.engines["generate"], tch2trt.LanguageModel)
        assert_close([model.generate(prompt, max_new_tokens=count) for count in (9, 130)], expected)
        self.assertEqual(handle.misses, 1)
