"""Weights that are replaced after the build."""

import copy
import tempfile
import unittest
from pathlib import Path

import peft
import torch
import transformers
from support import Case, Model, dense, relative_error, rows, unbuilt
from torch import nn
from torch.testing import assert_close

import tch2trt


def renewed(model, part):
    return {name: weight.normal_(std=0.3) for name, weight in model.named_parameters() if part in name}


class Swapping(Case):
    def test_an_adapter_is_replaced_in_fp16_and_a_copy_keeps_its_own(self):
        base = nn.Sequential(dense(32, 32), nn.GELU(), dense(32, 8))
        model = peft.get_peft_model(base, peft.LoraConfig(target_modules=["0", "2"])).eval()
        x = torch.randn(2, 32)
        engine = unbuilt(model, x, precision="fp16", swappable=["*lora_*"])
        before = copy.deepcopy(engine)
        expected = model(x)
        adapter = renewed(model, "lora_")
        engine.set_weights(adapter)
        self.assertLess(relative_error(engine.evaluate(x), model(x)), 0.02)
        self.assertLess(relative_error(before.evaluate(x), expected), 0.02)
        expected = engine.evaluate(x)
        renewed(model, "lora_")
        assert_close(copy.deepcopy(engine).evaluate(x), expected)

    def test_tied_convolutions_and_normalizations_follow_and_state_goes_on(self):
        def forward(self, x):
            return self.second(self.norm(self.first(x))) * self.calls.add_(1)

        layers = {"first": nn.Conv1d(2, 2, 3, padding=1), "second": nn.Conv1d(2, 2, 3)}
        model = Model(forward, {"calls": torch.zeros(())}, norm=nn.BatchNorm1d(2), **layers)
        model.second.weight = model.first.weight
        x = torch.randn(1, 2, 5)
        engine = unbuilt(model, x, swappable=["first.*", "norm.*"])
        for _ in range(2):
            engine.set_weights(renewed(model, "first") | renewed(model, "norm"))
            assert_close(engine.evaluate(x), model(x))

    def test_they_survive_saving_and_a_wrong_one_changes_nothing(self):
        model = dense()
        engine = tch2trt.convert(model, rows(), swappable=["*"])
        engine.set_weights(renewed(model, ""))
        for wrong, message in [
            ({"other": torch.ones(4)}, "no swappable weight `other`"),
            ({"bias": torch.ones(5)}, r"must be f32\[4\]"),
            ({"bias": torch.ones(4).half()}, r"must be f32\[4\]"),
        ]:
            self.assertRaisesRegex(
                tch2trt.InputError, message, engine.set_weights, {"weight": rows(4)} | wrong
            )
        x = rows()
        assert_close(engine.evaluate(x), model(x))
        with tempfile.TemporaryDirectory() as folder:
            for name in ("m.onnx", "m.engine"):
                engine.save(Path(folder, name))
            from_onnx, from_plan = (tch2trt.load(Path(folder, name)) for name in ("m.onnx", "m.engine"))
            assert_close(from_onnx.evaluate(x), model(x))
            self.assertEqual(from_plan.manifest["weights"], from_onnx.manifest["weights"])
            from_onnx.set_weights(renewed(model, "bias"))
            assert_close(from_onnx.evaluate(x), model(x))

    def test_what_cannot_be_swapped_is_named(self):
        self.assertRaisesRegex(
            tch2trt.InputError, "matches none", unbuilt, dense(), rows(), swappable=["lora"]
        )
        model = Model(lambda self, x: x * self.scale.mul_(2), scale=nn.Parameter(torch.ones(4), False))
        self.assertRaisesRegex(
            tch2trt.Error, "the model changes it", unbuilt, model, rows(), swappable=["scale"]
        )

    @unittest.skipIf(torch.__version__ < (2, 8), "transformers' masks need a later PyTorch to be exported")
    def test_a_language_model_generates_with_the_new_adapter(self):
        sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
        config = transformers.LlamaConfig(vocab_size=99, initializer_range=0.3, eos_token_id=None, **sizes)
        model = peft.get_peft_model(transformers.LlamaForCausalLM(config), peft.LoraConfig()).eval()
        engine = tch2trt.causal_lm(model, max_length=16, swappable=["*lora_*"], build=False)
        options = {"input_ids": torch.tensor([[5, 9, 3]]), "max_new_tokens": 8}
        before = engine.generate(**options, evaluate=True)
        engine.set_weights(renewed(model, "lora_"))
        assert_close(engine.generate(**options, evaluate=True), model.generate(**options))
        self.assertFalse(before.equal(model.generate(**options)))
