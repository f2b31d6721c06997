"""ONNX files: ONNX Runtime computes them, and TensorRT-RTX stands in for the target's builder."""

import collections
import json
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import onnx
import torch
import transformers
from support import Case, Model, Wrap, dense, relative_error, rows, unbuilt
from torch import nn
from torch.testing import assert_close

import tch2trt

Result = collections.namedtuple("Result", "scores best")
TARGETS = "10.3", "11.5"


class Onnx(Case):
    def setUp(self):
        super().setUp()
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.path = Path(folder.name, "model.onnx")

    def reloaded(self, engine):
        engine.save(self.path)
        onnx.checker.check_model(self.path)
        return tch2trt.load(self.path)

    def build(self):
        """The command does that without importing torch."""
        plan = self.path.with_suffix(".engine")
        command = [sys.executable, "-X", "importtime", "-m", "tch2trt", "build", self.path, "-o", plan]
        done = subprocess.run(command, capture_output=True, text=True)
        self.assertEqual(done.returncode, 0, done.stderr[-2000:])
        self.assertNotRegex(done.stderr, r"\| +torch\n")
        return tch2trt.load(plan)

    def op_types(self):
        return {node.op_type for node in onnx.load(self.path).graph.node}


class Files(Onnx):
    def test_it_is_called_as_the_model_was(self):
        def forward(self, x, extras):
            scores = self.linear(x) * extras["scale"]
            return Result(scores, scores.argmax(1).sum())

        model = Model(forward, linear=dense())
        extras = {"scale": torch.tensor(2.0)}
        command = unbuilt(model, rows(), extras, shapes=["1..8x4"], tensorrt="10.3").save(self.path)
        self.assertRegex(command, "^trtexec --onnx=model.onnx .*:1x4 ")
        loaded = tch2trt.load(self.path)
        self.assertEqual(loaded.manifest["tensorrt"], {"flavor": "standard", "version": "10.3"})
        x = rows(5)
        self.assertIsInstance(loaded.evaluate(x, extras), Result)
        assert_close(loaded.evaluate(x, extras), model(x, extras))
        with self.assertRaisesRegex(tch2trt.InputError, r"must be f32\[1..8, 4\]"):
            loaded.evaluate(rows(9), extras)
        with self.assertRaisesRegex(tch2trt.Error, "tch2trt build"):
            loaded(x, extras)
        with self.assertRaisesRegex(tch2trt.Error, "convert the model again"):
            self.build().save(self.path)

    def test_axes_nodes_and_weights_have_the_models_names(self):
        block = nn.Sequential(
            nn.Conv2d(3, 80, 3), nn.ReLU(), nn.Flatten(2), nn.Linear(100, 72), nn.LayerNorm(72)
        )
        nn.init.normal_(block[4].weight)
        model = nn.Sequential(collections.OrderedDict(block=block)).eval()
        for precision in "fp32", "fp16":
            options = {"shapes": ["1..4x3x12x12"], "precision": precision, "output": self.path}
            tch2trt.convert(model, torch.randn(2, 3, 12, 12), **options)
            graph = onnx.load(self.path).graph
            for port in *graph.input, *graph.output:
                self.assertEqual(port.type.tensor_type.shape.dim[0].dim_param, "input.size(0)")
            self.assertTrue(any(node.name.startswith("/block.3/MatMul") for node in graph.node))
            stored = {each.name: onnx.numpy_helper.to_array(each) for each in graph.initializer}
            for name, parameter in model.named_parameters():
                assert_close(torch.tensor(stored[name]).float(), parameter, rtol=1e-3, atol=1e-3)

    def test_weights_that_were_changed_or_merged_lose_their_names(self):
        model = nn.Sequential(
            nn.Conv2d(3, 4, 1), nn.BatchNorm2d(4), nn.ReLU(), nn.LayerNorm(2), nn.LayerNorm(2)
        )
        nn.init.normal_(model[1].weight)
        unbuilt(model.eval(), torch.randn(1, 3, 2, 2), tolerance=0.1).save(self.path)
        names = {each.name for each in onnx.load(self.path).graph.initializer}
        self.assertEqual(names & set(model.state_dict()), set())

    def test_a_file_that_another_tool_saved_again_still_loads_unless_it_was_changed(self):
        model = dense(64, 64)
        x = torch.randn(2, 64)
        unbuilt(model, x).save(self.path)
        onnx.save(onnx.load(self.path), self.path, save_as_external_data=True, location="weights")
        assert_close(tch2trt.load(self.path).evaluate(x), model(x))
        self.build()
        changed = onnx.load(self.path)
        changed.graph.node[0].attribute[0].i = 0
        onnx.save(changed, self.path)
        with self.assertRaisesRegex(tch2trt.FileError, "changed since"):
            tch2trt.load(self.path)

    def test_parts_in_pytorch_are_refused_by_name(self):
        engine = unbuilt(Wrap(lambda x: torch.linalg.eigvalsh(x + x.T) + 1), rows(4), fallback=True)
        with self.assertRaisesRegex(tch2trt.Error, "run in PyTorch: .*linalg_eig"):
            engine.save(self.path)
        self.assertFalse(self.path.exists())

    def test_a_plugin_is_a_custom_operator(self):
        model = Wrap(lambda x: nn.functional.interpolate(nn.functional.leaky_relu(x, 0.25), x.size(2) + 3))
        engine = unbuilt(model, torch.randn(1, 2, 4, 4), shapes=["1x2x3..9x4"], plugins=True, tensorrt="10.3")
        self.assertIn("--dynamicPlugins=./libtch2trt_plugins.so", engine.save(self.path))
        onnx.checker.check_model(self.path)
        relu, resize = (node for node in onnx.load(self.path).graph.node if node.domain)
        fields = {
            each.name: onnx.helper.get_attribute_value(each) for each in [*relu.attribute, *resize.attribute]
        }
        self.assertEqual((relu.op_type, resize.op_type), ("tch2trt_LReLU", "tch2trt_Interpolate"))
        self.assertEqual(fields["negative_slope"], [0.25])
        self.assertEqual(fields["tensorrt_plugin_shape_input_indices"], [1])
        with self.assertRaisesRegex(tch2trt.Error, "needs the plugin"):
            tch2trt.load(self.path).evaluate(torch.randn(1, 2, 4, 4))


class Layers(Onnx):
    def test_state_is_carried(self):
        model = Model(lambda self, x: self.total.add_(x.sum(0)) * 2, {"total": torch.ones(4)})
        loaded = self.reloaded(unbuilt(model, rows(), tensorrt="10.3"))
        for x in rows(), rows(), rows():
            assert_close(loaded.evaluate(x), model(x))
        loaded.reset()
        assert_close(loaded.get_state(), {"total": torch.ones(4)})
        assert_close(self.build().get_state(), {"total": torch.ones(4)})

    def test_counts_trim_and_the_status_fails_the_run(self):
        x = torch.tensor([1.0, -2.0, 3.0, -4.0])
        loaded = self.reloaded(unbuilt(Wrap(lambda x: x[x > 0] * 2), x, capacity=3, tensorrt="10.3"))
        assert_close(loaded.evaluate(-x), torch.tensor([4.0, 8.0]))
        with self.assertRaisesRegex(tch2trt.InputError, "capacity"):
            loaded.evaluate(x.abs())

    def test_each_precision_and_quantization_gives_the_evaluators_values_and_builds(self):
        layers = (
            nn.Conv2d(16, 16, 3),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(256, 128),
            nn.GELU(),
            nn.Linear(128, 64),
        )
        model = nn.Sequential(*layers).eval()
        x = torch.randn(8, 16, 6, 6)
        schemes = "int8", "fp8", "int8-weights", "int4-weights"
        each = [{"quantize": scheme} for scheme in schemes] + [{"precision": "bf16", "half_io": True}]
        for options in *each, {"quantize": "int4-weights", "precision": "fp16"}:
            for target in *TARGETS, "rtx":
                with self.subTest(target=target, **options):
                    engine = unbuilt(model, x, tensorrt=target, **options)
                    feed = x.bfloat16() if "half_io" in options else x
                    error = relative_error(self.reloaded(engine).evaluate(feed), engine.evaluate(feed))
                    self.assertLess(
                        error, 0.02 if "precision" in options or "8" in options["quantize"] else 1e-5
                    )
                    is_dequantized = any("DequantizeLinear" in name for name in self.op_types())
                    self.assertEqual(is_dequantized, "quantize" in options)
                    # TensorRT-RTX has no fp8 convolution.
                    if target == "rtx" or options != {"quantize": "fp8"}:
                        self.build()

    def test_attention_is_an_operator_where_the_parser_has_one(self):
        def attend(_, query, key, mask):
            attention = nn.functional.scaled_dot_product_attention
            return attention(query, key, key, mask, enable_gqa=True), attention(key, key, key, is_causal=True)

        # No fused kernel has heads of this size.
        inputs = torch.randn(2, 4, 5, 6), torch.randn(2, 2, 7, 6), torch.rand(2, 1, 5, 7) > 0.2
        for target in TARGETS:
            engine = unbuilt(Model(attend), *inputs, precision="fp16", tensorrt=target)
            assert_close(self.reloaded(engine).evaluate(*inputs), attend(None, *inputs), rtol=0.01, atol=0.01)
            self.assertEqual("Attention" in self.op_types(), target != "10.3")
            self.build()


@unittest.skipIf(torch.__version__ < (2, 8), "transformers' masks need a later PyTorch to be exported")
class Generating(Onnx):
    def check(self, model, target, **options):
        prompt = torch.tensor([[7, 3, 90, 9]])
        engine = tch2trt.causal_lm(model, max_length=16, tensorrt=target, output=self.path, **options)
        onnx.checker.check_model(self.path)
        got = tch2trt.load(self.path).generate(prompt, max_new_tokens=8, evaluate=True)
        assert_close(got, engine.generate(prompt, max_new_tokens=8, evaluate=True))
        assert_close(got, model.generate(prompt, max_new_tokens=8))
        return self.build()

    def test_a_decoder_keeps_its_cache_in_place_where_the_parser_can(self):
        sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2, "num_hidden_layers": 1}
        config = transformers.LlamaConfig(vocab_size=100, initializer_range=0.2, eos_token_id=None, **sizes)
        model = transformers.LlamaForCausalLM(config).eval()
        for target in TARGETS:
            states = self.check(model, target).manifest["state"]
            self.assertEqual("TensorScatter" in self.op_types(), target != "10.3")
            self.assertEqual(any(state["in_place"] for state in states), target != "10.3")

    def test_an_encoder_is_a_second_file(self):
        sizes = {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 1, "num_heads": 4, "vocab_size": 100}
        config = transformers.T5Config(**sizes, decoder_start_token_id=0, initializer_factor=2.0)
        built = self.check(
            transformers.T5ForConditionalGeneration(config).eval(), "10.3", max_source_length=8
        )
        encoder = onnx.load(self.path.with_name("model.encoder.onnx"))
        self.assertEqual(
            json.loads(encoder.metadata_props[0].value)["outputs"], built.encoder.manifest["outputs"]
        )
