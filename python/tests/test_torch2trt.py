"""torch2trt's interface."""

import enum
import inspect
import io
import logging
import tempfile
import unittest
from pathlib import Path

import torch
from torch import nn
from torch.testing import assert_close

import tch2trt
from tch2trt import TRTModule, torch2trt


class Severity(enum.Enum):
    """Stands for TensorRT's enums, whose members have names and are not integers."""

    VERBOSE = 4


class DeviceType(enum.Enum):
    GPU = 0
    DLA = 1


class Nested(nn.Module):
    def forward(self, x, table):
        return {"sum": x + table["b"], "double": table["a"] * 2}


class Dataset:
    def __init__(self, *items):
        self.items = items

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        return self.items[index]


def small():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU()).eval()


def ranges(engine):
    """The least, tuned and greatest size of each axis of each input."""
    return {
        tensor["name"]: [a if isinstance(a, int) else (a["min"], a["opt"], a["max"]) for a in tensor["shape"]]
        for tensor in engine.manifest["inputs"]
    }


class Torch2trtTest(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(0)
        self.x = torch.randn(1, 3, 8, 8)

    def test_it_converts_saves_and_loads(self):
        model = small()
        converted = torch2trt(model, [self.x])
        self.assertIsInstance(converted, tch2trt.Engine)
        assert_close(converted.evaluate(self.x), model(self.x))
        self.assertEqual((converted.input_names, converted.output_names), (["input_0"], ["output_0"]))

        file = io.BytesIO()
        torch.save(converted.state_dict(), file)
        file.seek(0)
        loaded = TRTModule()
        loaded.load_state_dict(torch.load(file))
        self.assertEqual(loaded.engine.serialize(), converted.engine.serialize())
        if not torch.cuda.is_available():
            self.assertRaises(tch2trt.NoGpuError, loaded, self.x)

        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.engine")
            converted.save(path)
            self.assertEqual(path.read_bytes(), converted.engine.serialize())
            self.assertEqual(TRTModule(str(path), ["input_0"], ["output_0"]).manifest, converted.manifest)
            self.assertRaisesRegex(tch2trt.InputError, "output_names", TRTModule, path, None, ["other"])

    def test_the_arguments_are_in_torch2trts_order(self):
        expected = """module inputs input_names output_names log_level fp16_mode max_workspace_size
            strict_type_constraints keep_network int8_mode int8_calib_dataset int8_calib_algorithm use_onnx
            default_device_type dla_core gpu_fallback device_types min_shapes max_shapes opt_shapes
            onnx_opset max_batch_size avg_timing_iterations"""
        self.assertEqual(list(inspect.signature(torch2trt).parameters)[:-1], expected.split())

    def test_max_batch_size_and_fp16(self):
        model = small()
        converted = torch2trt(model, [self.x], fp16_mode=True, max_batch_size=4, max_workspace_size=1 << 28)
        self.assertEqual(converted.manifest["precision"], "fp16")
        self.assertEqual(ranges(converted), {"input_0": [(1, 1, 4), 3, 8, 8]})
        batch = torch.randn(4, 3, 8, 8)
        assert_close(converted.evaluate(batch), model(batch), atol=1e-2, rtol=1e-2)
        self.assertRaises(tch2trt.InputError, converted.evaluate, torch.randn(5, 3, 8, 8))

    def test_shapes_nest_and_names_follow_sorted_keys(self):
        def nested(x, a):
            return [x, {"b": x, "a": a}]

        converted = torch2trt(
            Nested().eval(),
            [torch.ones(2), {"b": torch.ones(2), "a": torch.ones(9)}],
            ["x", "a", "b"],
            ["double", "sum"],
            min_shapes=nested((1,), (3,)),
            opt_shapes=nested((3,), (4,)),
            max_shapes=nested((4,), (5,)),
        )
        self.assertEqual(ranges(converted), {"x": [(1, 3, 4)], "a": [(3, 4, 5)], "b": [(1, 3, 4)]})
        self.assertEqual(converted.input_names, ["x", "a", "b"])
        self.assertEqual(converted.output_names, ["double", "sum"])
        args = nested(torch.randn(4), torch.randn(3))
        assert_close(converted.evaluate(*args), Nested()(*args))

    def test_a_dataset_gives_the_ranges(self):
        dataset = Dataset(*([torch.randn(batch, 3, 8, width)] for batch, width in [(1, 6), (4, 9), (2, 8)]))
        self.assertEqual(ranges(torch2trt(small(), dataset)), {"input_0": [(1, 2, 4), 3, 8, (6, 8, 9)]})

    @unittest.skipUnless(hasattr(torch.jit, "trace"), "this PyTorch has no TorchScript")
    def test_a_scripted_model_and_converts_keywords(self):
        model = small()
        converted = torch2trt(torch.jit.trace(model, self.x), [self.x], max_batch_size=2, build=False)
        assert_close(converted.evaluate(self.x), model(self.x))
        self.assertRaisesRegex(tch2trt.Error, "build=False", converted.state_dict)

    def test_log_level_holds_for_the_conversion(self):
        log = logging.getLogger("tch2trt.tensorrt")
        with self.assertLogs(log, logging.CRITICAL) as logs:
            log.handlers[0].setLevel(logging.NOTSET)
            torch2trt(small(), [self.x], log_level=Severity.VERBOSE)
            self.assertEqual(log.level, logging.CRITICAL)
        self.assertIn(logging.DEBUG, {record.levelno for record in logs.records})

    def test_defaults_are_accepted(self):
        defaults = {"default_device_type": DeviceType.GPU, "device_types": {}, "int8_calib_batch_size": 1}
        converted = torch2trt(small(), [self.x], keep_network=False, **defaults)
        self.assertRaises(tch2trt.Error, converted.evaluate, self.x)

    def test_what_cannot_be_honoured_is_named(self):
        arguments = {
            "int8_calib_algorithm": 3,
            "use_onnx": True,
            "onnx_opset": 11,
            "default_device_type": DeviceType.DLA,
            "dla_core": 1,
            "gpu_fallback": False,
            "device_types": {nn.ReLU(): DeviceType.DLA},
            "avg_timing_iterations": 4,
            "log_level": "loud",
            "max_batch_size": 0,
            "min_shapes": (1, 3, 8, 8),
            "max_shapes": [(1, 3, 8, 4)],
            "input_names": ["a", "b"],
            "output_names": ["a", "b"],
            "no_such_option": 1,
        }
        for name, value in arguments.items():
            with self.subTest(name), self.assertRaisesRegex(tch2trt.InputError, f"`{name}`"):
                torch2trt(small(), [self.x], **{name: value})
        with self.assertRaisesRegex(tch2trt.InputError, "fp16_mode"):
            torch2trt(small(), [self.x], fp16_mode=True, precision="bf16")

    def test_torch2trts_own_state_and_converters_are_explained(self):
        state = {"engine": bytearray(b"plan"), "input_names": ["input_0"], "output_names": ["output_0"]}
        self.assertRaisesRegex(tch2trt.FileError, "torch2trt itself", TRTModule().load_state_dict, state)
        with self.assertRaisesRegex(tch2trt.Error, "tch2trt.decomposition"):
            tch2trt.tensorrt_converter("torch.nn.ReLU.forward")
