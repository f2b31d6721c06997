"""`causal_lm`, on shrunk models of transformers with seeded weights."""

import copy
import functools
import logging
import tempfile
import unittest
from pathlib import Path

import peft
import torch
import transformers
from torch.testing import assert_close

import tch2trt

needs_gpu = unittest.skipUnless(torch.cuda.is_available(), "needs a GPU")

SMALL = {
    "vocab_size": 200,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "initializer_range": 0.2,
    "pad_token_id": 0,
    "eos_token_id": None,
}
DECODERS = {
    "llama": {},
    "qwen3": {},
    "gemma2": {"sliding_window": 4},
    "mixtral": {"num_local_experts": 4},
    "phi3": {
        "original_max_position_embeddings": 12,
        "rope_parameters": {
            "rope_type": "longrope",
            "rope_theta": 1e4,
            "short_factor": [1.0] * 8,
            "long_factor": [4.0] * 8,
            "original_max_position_embeddings": 12,
        },
    },
}
PROMPTS = [torch.tensor([[5]]), torch.tensor([[7, 3, 150, 9, 44, 61, 2]])]


def setUpModule():
    logging.getLogger("tch2trt").addHandler(logging.NullHandler())
    transformers.logging.set_verbosity_error()


@functools.cache
def converted(kind):
    torch.manual_seed(0)
    if kind == "t5":
        sizes = {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 2, "num_heads": 4, "vocab_size": 200}
        config = transformers.T5Config(**sizes, decoder_start_token_id=0, initializer_factor=2.0)
        model = transformers.AutoModelForSeq2SeqLM.from_config(config).eval()
    else:
        config = transformers.AutoConfig.for_model(kind, **SMALL, **DECODERS[kind])
        model = transformers.AutoModelForCausalLM.from_config(config).eval()
    return model, tch2trt.causal_lm(model, max_length=24, max_source_length=16)


@unittest.skipIf(torch.__version__ < (2, 8), "transformers' masks need a later PyTorch to be exported")
class Generating(unittest.TestCase):
    def check(self, kind, *inputs, evaluate=True, **options):
        model, engine = converted(kind)
        options = {"max_new_tokens": 12} | options
        torch.manual_seed(1)
        expected = model.generate(*inputs, **options)
        torch.manual_seed(1)
        assert_close(engine.generate(*inputs, evaluate=evaluate, **options), expected)
        return expected

    def check_greedy(self, evaluate):
        for kind in [*DECODERS, "t5"]:
            with self.subTest(kind):
                for prompt in PROMPTS:
                    self.check(kind, prompt, evaluate=evaluate)

    def test_greedy_tokens_are_those_of_transformers(self):
        self.check_greedy(evaluate=True)

    @needs_gpu
    def test_they_are_on_the_gpu(self):
        self.check_greedy(evaluate=False)

    def test_a_padded_batch_of_any_size(self):
        tokens = torch.tensor([[0, 0, 0, 8, 9], [4, 5, 6, 7, 8], [0, 0, 0, 0, 3]])
        self.check("llama", tokens, attention_mask=(tokens != 0).long())
        self.check("t5", tokens.flip(1), attention_mask=(tokens.flip(1) != 0).long())
        model, _ = converted("llama")
        options = {"attention_mask": (tokens != 0).long(), "max_new_tokens": 6}
        in_pairs = tch2trt.causal_lm(model, max_length=16, batch_size=2, build=False)
        assert_close(in_pairs.generate(tokens, evaluate=True, **options), model.generate(tokens, **options))

    def test_sampling_stopping_and_streaming(self):
        greedy = self.check("llama", PROMPTS[1])
        sampled = self.check("llama", PROMPTS[1], do_sample=True, temperature=1.5, top_k=40, top_p=0.9)
        self.assertFalse(sampled.equal(greedy))
        self.assertLessEqual(self.check("llama", PROMPTS[1], eos_token_id=int(greedy[0, 10])).size(1), 11)

        pieces = []
        streamer = type("Streamer", (), {"put": pieces.append, "end": lambda _: None})()
        converted("llama")[1].generate(PROMPTS[1], max_new_tokens=12, streamer=streamer, evaluate=True)
        self.assertEqual(len(pieces), 13)
        assert_close(torch.cat([piece.flatten() for piece in pieces]), greedy[0])

    def test_the_defaults_and_a_given_configuration_mean_what_they_do_in_transformers(self):
        config = transformers.GenerationConfig(do_sample=True, temperature=2.0)
        for options in [
            {"generation_config": config},
            {"top_p": 1.0},
            {"temperature": 0.0},
            {"num_beams": 2, "max_new_tokens": 4},
            {"position_ids": torch.arange(7)[None]},
        ]:
            with self.subTest(options):
                self.check("llama", PROMPTS[1], **options)
        model, engine = converted("llama")
        assert_close(engine.generate(PROMPTS[0], evaluate=True), model.generate(PROMPTS[0]))

    def test_what_cannot_be_honoured_is_named(self):
        model, engine = converted("llama")
        for name, options in [
            ("position_ids", {"position_ids": torch.arange(7)[None] * 3}),
            ("guidance_scale", {"guidance_scale": 2.0}),
            ("guidance_scale", {"generation_config": transformers.GenerationConfig(guidance_scale=2.0)}),
            ("past_key_values", {"past_key_values": transformers.DynamicCache()}),
            ("max_length", {"max_new_tokens": None}),
        ]:
            with self.subTest(name), self.assertRaisesRegex(tch2trt.InputError, f"`{name}`"):
                engine.generate(PROMPTS[1], evaluate=True, **{"max_new_tokens": 4} | options)
        other = copy.deepcopy(model)
        other.generation_config.guidance_scale = 2.0
        with self.assertRaisesRegex(tch2trt.InputError, "`guidance_scale` of the `generation_config`"):
            tch2trt.causal_lm(other, max_length=16)

    def test_adapters_and_compiled_models_are_taken_and_left_as_they_were(self):
        base = copy.deepcopy(converted("llama")[0])
        lora = peft.get_peft_model(base, peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False))
        expected = lora.eval().generate(input_ids=PROMPTS[1], max_new_tokens=6)
        engine = tch2trt.causal_lm(torch.compile(lora, backend="eager"), max_length=16, build=False)
        self.assertEqual(lora(input_ids=PROMPTS[1]).logits.size(1), 7)
        for weight in lora.parameters():
            weight.data.normal_()
        assert_close(engine.generate(PROMPTS[1], max_new_tokens=6, evaluate=True), expected)
        prompts = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
        with self.assertRaisesRegex(tch2trt.InputError, "PromptTuningConfig"):
            tch2trt.causal_lm(
                peft.get_peft_model(copy.deepcopy(converted("llama")[0]), prompts), max_length=16
            )

    def test_phi3_computes_its_cache_anew_when_its_rope_switches(self):
        self.assertEqual(self.check("phi3", PROMPTS[1], max_new_tokens=17).size(1), 24)

    def test_the_engine_has_two_profiles_and_updates_its_cache_in_place(self):
        manifest = converted("llama")[1].manifest
        self.assertEqual(len(manifest["profiles"]), 2)
        self.assertEqual([state["in_place"] for state in manifest["state"]].count(True), 4)
        self.assertEqual(manifest["outputs"][0]["shape"], [1, 200])

    def test_limits_are_named(self):
        model, engine = converted("llama")
        with self.assertRaisesRegex(tch2trt.InputError, "37 tokens, and the engine's `max_length` is 24"):
            engine.generate(PROMPTS[1], max_new_tokens=30, evaluate=True)
        with self.assertRaisesRegex(tch2trt.InputError, "has only 2048 positions"):
            tch2trt.causal_lm(model, max_length=5000)
        with self.assertRaisesRegex(tch2trt.InputError, "not a model of transformers that can generate"):
            tch2trt.causal_lm(model.model, max_length=16)

    def test_a_saved_model_loads_with_its_encoder(self):
        model, engine = converted("t5")
        with tempfile.TemporaryDirectory() as folder:
            engine.save(Path(folder, "t5.engine"))
            loaded = tch2trt.load(Path(folder, "t5.engine"))
        self.assertEqual(loaded.encoder.manifest, engine.encoder.manifest)
        if torch.cuda.is_available():
            assert_close(
                loaded.generate(PROMPTS[1], max_new_tokens=8), model.generate(PROMPTS[1], max_new_tokens=8)
            )
        else:
            with self.assertRaises(tch2trt.NoGpuError):
                loaded.generate(PROMPTS[1], max_new_tokens=8)
