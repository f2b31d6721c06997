"""The wheel as a user has it. `make test-wheel` runs this in a new environment."""

import importlib.metadata
import os
import subprocess
import sys
import sysconfig
import tempfile
import unittest
from pathlib import Path

import torch
import torchvision
import transformers

import tch2trt

CHECKOUT = Path(__file__).resolve().parents[2]
PACKAGES = Path(sysconfig.get_path("platlib")).resolve()
WHEEL = importlib.metadata.distribution("tch2trt")


def doctor():
    return subprocess.run(
        [Path(sys.executable).with_name("tch2trt"), "doctor"], capture_output=True, text=True
    )


class Contents(unittest.TestCase):
    def test_it_is_the_installed_package_that_is_tested(self):
        self.assertEqual(Path(tch2trt.__file__).resolve().parent, PACKAGES / "tch2trt")
        self.assertRegex(WHEEL.read_text("WHEEL"), r"Tag: cp310-abi3-manylinux")

    def test_it_has_stubs_and_licences_and_only_our_libraries(self):
        names = {file.name for file in WHEEL.files}
        self.assertLessEqual({"_native.pyi", "py.typed", "LICENSE-APACHE", "LICENSE-MIT"}, names)
        native = {name for name in names if ".so" in name or name.endswith(".h")}
        self.assertEqual(native, {"_native.abi3.so", "libtch2trt_plugins.so"})

    def test_only_its_extras_require_anything(self):
        self.assertEqual([each for each in WHEEL.requires if "extra ==" not in each], [])

    def test_its_libraries_link_neither_torch_nor_tensorrt_and_name_no_folder_of_the_build(self):
        for library in (PACKAGES / "tch2trt").glob("*.so"):
            with self.subTest(library.name):
                linked = subprocess.check_output(["readelf", "--dynamic", library], text=True)
                self.assertNotRegex(linked, "libtorch|libc10|libpython|nvinfer|tensorrt|cuda|RPATH|RUNPATH")
                self.assertFalse(os.fsencode(CHECKOUT / ".deps") in library.read_bytes())

    def test_torch_compile_knows_the_back_end(self):
        self.assertIn("tch2trt", torch.compiler.list_backends())


class Libraries(unittest.TestCase):
    def test_doctor_finds_them_in_the_environment(self):
        done = doctor()
        self.assertEqual(done.returncode, 0, done.stderr)
        for place in ("tensorrt_rtx_libs/libtensorrt_rtx.so", "tch2trt/libtch2trt_plugins.so", "nvidia/"):
            self.assertIn(f"{PACKAGES}/{place}", done.stdout)
        self.assertRegex(done.stdout, r"can use .*RTX 1\.7.* 11\.4.* 10\.16")

    def test_nvidias_packages_and_torch_are_not_imported(self):
        probe = "import sys, tch2trt; print(*{'torch', 'nvidia', 'tensorrt_rtx_libs'} & set(sys.modules))"
        self.assertEqual(subprocess.check_output([sys.executable, "-c", probe], text=True).strip(), "")

    def test_without_tensorrt_the_error_names_the_extra(self):
        folder = PACKAGES / "tensorrt_rtx_libs"
        self.addCleanup(folder.rename(folder.with_name("hidden")).rename, folder)
        done = doctor()
        self.assertEqual(done.returncode, 1)
        self.assertIn('pip install "tch2trt[rtx]"', done.stderr)


class LiveModels(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(0)

    def assert_close(self, got, expected):
        torch.testing.assert_close(got, expected, rtol=0, atol=1e-3 * expected.abs().max().item())

    def assert_is_built(self, engine):
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "model.engine")
            engine.save(file)
            self.assertEqual(file.read_bytes()[1:4], b"trt")
            self.assertEqual(tch2trt.load(file).manifest["inputs"][0]["shape"][0]["max"], 8)

    def test_resnet_50(self):
        model = torchvision.models.resnet50().eval()
        engine = tch2trt.convert(model, (torch.randn(2, 3, 224, 224),), shapes=["1..8x3x224x224"])
        self.assert_is_built(engine)
        for batch in (1, 3):
            images = torch.randn(batch, 3, 224, 224)
            self.assert_close(engine.evaluate(images), model(images).detach())

    def test_a_transformers_encoder(self):
        def tokens(batch, length):
            mask = torch.ones(batch, length, dtype=torch.int64)
            mask[-1, length // 2 :] = 0
            return {"input_ids": torch.randint(1000, (batch, length)), "attention_mask": mask}

        config = transformers.BertConfig(
            vocab_size=1000, hidden_size=96, num_hidden_layers=2, intermediate_size=192
        )
        model = transformers.BertModel(config).eval()
        shapes = {"input_ids": "1..8x2..128", "attention_mask": "1..8x2..128"}
        engine = tch2trt.convert(model, (), tokens(2, 16), shapes=shapes)
        self.assert_is_built(engine)
        for feed in (tokens(1, 9), tokens(3, 37)):
            got = engine.evaluate(**feed)
            expected = model(**feed)
            self.assertIs(type(got), type(expected))
            for name, tensor in expected.items():
                self.assert_close(got[name], tensor.detach())
