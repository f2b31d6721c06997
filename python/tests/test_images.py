"""`causal_lm` on shrunk models of transformers that take images."""

import copy
import functools
import logging
import tempfile
import unittest
from pathlib import Path

import torch
import transformers
from torch.testing import assert_close

import tch2trt

IMAGE = 100
SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2, "initializer_range": 0.3}
TEXT = SIZES | {"num_hidden_layers": 2, "num_key_value_heads": 1, "head_dim": 16, "vocab_size": 128}
VISION = SIZES | {"num_hidden_layers": 1, "image_size": 16, "patch_size": 4}
#: An image takes four tokens in each of these.
CONFIGS = {
    "llava": {"text_config": TEXT, "vision_config": VISION | {"patch_size": 8, "num_hidden_layers": 2}},
    "idefics3": {"text_config": TEXT | {"pad_token_id": 0}, "vision_config": VISION, "scale_factor": 2},
    "gemma3": {
        "text_config": TEXT | {"sliding_window": 3, "layer_types": ["sliding_attention", "full_attention"]},
        "vision_config": VISION,
        "mm_tokens_per_image": 4,
    },
}
PICTURE = [IMAGE] * 4
#: The rows have two images, none and one.
BATCH = torch.tensor([[1, *PICTURE, 7, *PICTURE, 5], [0] * 8 + [1, 9, 4], [0] * 5 + [1, 8, *PICTURE]])


def setUpModule():
    logging.getLogger("tch2trt").addHandler(logging.NullHandler())
    transformers.logging.set_verbosity_error()


def seeded(kind):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **copy.deepcopy(CONFIGS[kind]))
    config.image_token_id = IMAGE
    model = transformers.AutoModelForImageTextToText.from_config(config).eval()
    model.generation_config.update(eos_token_id=None, pad_token_id=0)
    # Gemma's projector starts at zero, and would hide the images.
    for weight in model.parameters():
        if not weight.any():
            weight.data.normal_(std=0.3)
    return model


@functools.cache
def converted(kind):
    model = seeded(kind)
    return model, tch2trt.causal_lm(model, max_length=24, batch_size=2, build=kind == "llava")


def batch_for(kind):
    pixels = torch.randn(3, 3, 16, 16, generator=torch.Generator().manual_seed(1))
    batch = {"input_ids": BATCH, "attention_mask": (BATCH != 0).long(), "pixel_values": pixels}
    if kind == "gemma3":
        batch["token_type_ids"] = (BATCH == IMAGE).long()
    if kind == "idefics3":
        batch["pixel_values"] = torch.zeros(3, 2, 3, 16, 16)
        batch["pixel_values"][[0, 0, 2], [0, 1, 0]] = pixels
        batch["pixel_attention_mask"] = torch.ones(3, 2, 16, 16, dtype=torch.int64)
        batch["pixel_attention_mask"][0, 1, 9:] = 0
    return batch


@unittest.skipIf(torch.__version__ < (2, 8), "transformers' masks need a later PyTorch to be exported")
class Images(unittest.TestCase):
    def check(self, model, engine, **options):
        options = {"max_new_tokens": 5, "return_dict_in_generate": True, "output_logits": True} | options
        expected = model.generate(**options)
        got = engine.generate(**options, evaluate=True)
        assert_close(got.sequences, expected.sequences)
        assert_close(got.logits, expected.logits, atol=1e-4, rtol=1e-4)

    def test_tokens_and_logits_are_those_of_transformers(self):
        for kind in CONFIGS:
            batch = batch_for(kind)
            for name, options in {
                "a padded batch": batch,
                "beams": batch | {"num_beams": 2},
                "no optional input": {key: batch[key] for key in list(batch)[:3]},
                "an image token is generated": batch | {"sequence_bias": [[[IMAGE], 100.0]]},
                "no image": {"input_ids": BATCH[:1, :3]},
            }.items():
                with self.subTest(kind=kind, name=name):
                    self.check(*converted(kind), **options)

    def test_wrong_inputs_are_named(self):
        for kind, name, value in [
            ("llava", "pixel_values", torch.ones(2, 3, 16, 16)),
            ("llava", "pixel_values", torch.ones(3, 3, 8, 8)),
            ("llava", "vision_feature_layer", -1),
            ("idefics3", "pixel_attention_mask", torch.ones(3, 16, 16)),
            ("gemma3", "token_type_ids", torch.ones(3, 2)),
        ]:
            with self.subTest(name), self.assertRaisesRegex(tch2trt.InputError, f"`{name}`"):
                converted(kind)[1].generate(**batch_for(kind) | {name: value}, evaluate=True)

    def test_a_model_that_does_more_with_its_images_takes_only_text(self):
        def brighten(_, args, kwargs):
            pixels = kwargs.get("pixel_values")
            return args, kwargs | {"pixel_values": None if pixels is None else pixels + 1}

        model = seeded("llava")
        model.model.register_forward_pre_hook(brighten, with_kwargs=True)
        with self.assertLogs("tch2trt", "WARNING"):
            engine = tch2trt.causal_lm(model, max_length=24, build=False)
        self.check(model, engine, input_ids=BATCH[:1, :3])
        with self.assertRaisesRegex(tch2trt.InputError, "no `pixel_values`, because the model does more"):
            engine.generate(**batch_for("llava"), max_new_tokens=2, evaluate=True)

    def test_a_saved_model_loads_with_its_vision_tower(self):
        model, engine = converted("llava")
        with tempfile.TemporaryDirectory() as folder:
            engine.save(Path(folder, "llava.engine"))
            loaded = tch2trt.load(Path(folder, "llava.engine"))
        self.assertEqual(loaded.encoder.manifest, engine.encoder.manifest)
        options = batch_for("llava") | {"max_new_tokens": 5}
        if torch.cuda.is_available():
            assert_close(loaded.generate(**options), model.generate(**options))
        else:
            with self.assertRaises(tch2trt.NoGpuError):
                loaded.generate(**options)
