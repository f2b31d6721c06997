"""An engine's files and state, and running it."""

import collections
import copy
import io
import pickle
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from torch import nn
from torch.testing import assert_close

import tch2trt

Result = collections.namedtuple("Result", "scores best")


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 3)

    def forward(self, x, *, shift):
        scores = self.linear(x) + shift
        return Result(scores, scores.argmax(1))


class Engines(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.model = Model().eval()
        cls.shift = torch.randn(3)
        cls.engine = tch2trt.convert(cls.model, torch.randn(2, 4), {"shift": cls.shift}, shapes=["1..8x4"])

    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def files(self, engine):
        engine.save(self.folder / "again.engine")
        return [(self.folder / name).read_bytes() for name in ("again.engine", "again.engine.json")]

    def test_it_survives_every_way_of_saving(self):
        expected = self.files(self.engine)
        self.assertEqual(expected[0][1:4], b"trt")
        self.engine.save(self.folder / "model.engine")

        state = io.BytesIO()
        torch.save(nn.Sequential(self.engine).state_dict(), state)
        outer = nn.Sequential(tch2trt.Engine())
        outer.load_state_dict(torch.load(io.BytesIO(state.getvalue()), weights_only=True))

        whole = io.BytesIO()
        torch.save(self.engine, whole)
        unpickled = torch.load(io.BytesIO(whole.getvalue()), weights_only=False)

        for engine in [tch2trt.load(self.folder / "model.engine"), outer[0], unpickled]:
            self.assertIsInstance(engine, nn.Module)
            self.assertEqual(self.files(engine), expected)
            # No GPU is needed to see that the result would be rebuilt in the model's class.
            self.assertIsInstance(engine.parts[0]._result((1, 2)), Result)
            with self.assertRaisesRegex(tch2trt.InputError, r"\(x, \*, shift\)"):
                engine(torch.randn(2, 4), self.shift)
            with self.assertRaisesRegex(tch2trt.Error, "convert it again"):
                engine.evaluate(torch.randn(2, 4), shift=self.shift)

    def test_a_pickle_may_name_the_modules_of_an_earlier_release(self):
        current = pickle.dumps(self.engine, protocol=2)
        earlier = current.replace(b"tch2trt._engine.engine\n", b"tch2trt._engine\n")
        self.assertNotEqual(earlier, current)
        self.assertEqual(self.files(pickle.loads(earlier)), self.files(self.engine))
        self.assertIs(pickle.loads(b"ctch2trt._torch2trt\nTRTModule\n."), tch2trt.TRTModule)
        language_model = pickle.loads(b"ctch2trt._generation.language_model\nLanguageModel\n.")
        self.assertIs(language_model, tch2trt.LanguageModel)
        options = pickle.loads(b"ctch2trt._options\nLoading\n)\x81(dVcuda_graphs\nI01\nsb.")
        self.assertTrue(options.has("cuda_graphs"))

    def test_a_copy_evaluates_on_other_threads(self):
        engine = copy.deepcopy(self.engine)
        batches = [torch.randn(rows, 4) for rows in range(1, 9)]
        with ThreadPoolExecutor(4) as pool:
            results = list(pool.map(lambda x: engine.evaluate(x, shift=self.shift), batches))
        for x, result in zip(batches, results):
            self.assertIsInstance(result, Result)
            assert_close(result, self.model(x, shift=self.shift))

    def test_wrong_inputs_are_named_with_or_without_a_gpu(self):
        for call in (self.engine, self.engine.evaluate):
            with self.assertRaisesRegex(tch2trt.InputError, r"`x` is f32\[9, 4\]"):
                call(torch.randn(9, 4), shift=self.shift)
            with self.assertRaisesRegex(tch2trt.InputError, "`shift` is missing"):
                call(torch.randn(2, 4))

    def test_damage_is_an_error_that_names_the_file(self):
        path = self.folder / "model.engine"
        self.engine.save(path)
        path.write_bytes(path.read_bytes()[:-1])
        self.assertRaisesRegex(tch2trt.FileError, "model.engine: it is damaged", tch2trt.load, path)
        self.assertRaisesRegex(
            tch2trt.FileError, "absent.engine", tch2trt.load, self.folder / "absent.engine"
        )
        state = {name: value[:-40] for name, value in self.engine.state_dict().items()}
        self.assertRaisesRegex(tch2trt.FileError, "damaged", tch2trt.Engine().load_state_dict, state)
        self.assertRaisesRegex(tch2trt.Error, "empty", tch2trt.Engine(), torch.randn(2, 4))

    @unittest.skipIf(torch.cuda.is_available(), "there is a GPU")
    def test_a_run_without_a_gpu_says_so(self):
        self.assertRaisesRegex(tch2trt.NoGpuError, "GPU", self.engine, torch.randn(2, 4), shift=self.shift)

    @unittest.skipUnless(torch.cuda.is_available(), "it needs a GPU")
    def test_a_model_on_the_gpu_converts_and_its_engine_keeps_the_order_of_the_stream(self):
        model = copy.deepcopy(self.model).cuda()
        shift = self.shift.cuda()
        engine = tch2trt.convert(model, torch.randn(2, 4).cuda(), {"shift": shift}, shapes=["1..8x4"])
        self.assertTrue(model.linear.weight.is_cuda)
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            x = torch.zeros(5, 4, device="cuda")
            torch.cuda._sleep(100_000_000)
            x.normal_()
            assert_close(engine(x, shift=shift), model(x, shift=shift), rtol=1e-3, atol=1e-3)
        assert_close(
            engine(x.cpu(), shift=self.shift), self.model(x.cpu(), shift=self.shift), rtol=1e-3, atol=1e-3
        )
