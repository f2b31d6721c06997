"""`tch2trt triton` against a real Triton, which has only its Python back end. Its Python has no PyTorch."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from support import ROOT, TCH2TRT, convert, free_ports, request, server
from torch import Tensor, nn

PACKAGES = next((ROOT / ".deps/triton/lib").glob("python*/site-packages"))
TRITON = PACKAGES / "pytriton/tritonserver"


class Rows(nn.Module):
    def forward(self, x: Tensor):
        return x.sum(1)


class Listed(nn.Module):
    def forward(self, xs: list[Tensor]):
        return xs[0] * xs[1]


class Nested(nn.Module):
    def forward(self, x: Tensor):
        return -x, [x + 1, x[:, :2]]


class Keyed(nn.Module):
    def forward(self, x: Tensor):
        return {"out": x * 2, 'a"b\\é': x.sum(0)}


class Scalar(nn.Module):
    def forward(self, x: Tensor, k: Tensor):
        return x.sum() * k


class Chosen(nn.Module):
    def forward(self, x: Tensor):
        return x[x > 1]


class Noisy(nn.Module):
    def forward(self, x: Tensor):
        return x + torch.rand_like(x).floor()


class Summing(nn.Module):
    def __init__(self):
        super().__init__()
        self.total = torch.tensor([[10.0, 20, 30]])
        self.calls = 0

    def forward(self, x: Tensor):
        self.total = self.total + x
        self.calls += 1
        return self.total * self.calls


class Cached(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("keys", torch.zeros(1, 1, 3, 3))
        self.length = 0

    def forward(self, x: Tensor):
        self.keys.index_copy_(2, torch.arange(1) + self.length, x[None, None])
        self.length += 1
        return self.keys.sum(3)[0]


ROW, ROWS = [[1, 2, 3]], [[1, 2, 3], [4, 5, 6]]
#: The model, its shapes, one request and the answer.
MODELS = {
    "static": (Rows(), ["2x3"], {"x": ROWS}, {"output": [6, 15]}),
    "batched": (Rows(), ["1..8x3"], {"x": ROWS}, {"output": [[6], [15]]}),
    "listed": (Listed(), ["xs.0=1..8x3", "xs.1=1..8x3"], {"xs.0": ROW, "xs.1": ROW}, {"output": [[1, 4, 9]]}),
    "nested": (
        Nested(),
        ["1..8x3"],
        {"x": ROW},
        {"output.0": [[-1, -2, -3]], "output.1.0": [[2, 3, 4]], "output.1.1": [[1, 2]]},
    ),
    "keyed": (Keyed(), ["1..8x3"], {"x": ROW}, {"output.out": [[2, 4, 6]], 'output.a"b\\é': [1, 2, 3]}),
    "chosen": (Chosen(), ["1x3"], {"x": ROW}, {"output": [2, 3, 0], "output.count": [2]}),
    "scalar": (Scalar(), ["2x3", "k="], {"x": ROWS, "k": [2]}, {"output": [42]}),
    "noisy": (Noisy(), ["1..8x3"], {"x": ROWS}, {"output": ROWS}),
    "cached": (Cached(), ["1x3"], {"x": ROW}, {"output": [[6, 0, 0]], "status": [0]}),
    "summing": (Summing(), ["1x3"], {"x": ROW}, {"output": [[11, 22, 33]]}),
}


class Triton(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        cls.repository = folder / "models"
        for name, (model, shapes, _, _) in MODELS.items():
            engine = folder / f"{name}.engine"
            convert(model.eval(), shapes, engine)
            write = [TCH2TRT, "triton", engine, "--repository", cls.repository]
            for kind in ("", "_standard"):
                if kind == "_standard":
                    # Only a GPU can build a standard plan. The configuration depends on the manifest alone.
                    manifest = Path(f"{engine}.json")
                    manifest.write_text(manifest.read_text().replace('"rtx"', '"standard"'))
                subprocess.run([*write, "--name", name + kind], check=True, stdout=subprocess.DEVNULL)

        backend = shutil.copytree(TRITON / "backends/python", folder / "backends/python")
        shutil.copy(
            TRITON / "python_backend_stubs/{}.{}/triton_python_backend_stub".format(*sys.version_info),
            backend,
        )
        (backend / "tch2trt").symlink_to(ROOT / "python/tch2trt")
        libraries = [
            os.environ["LD_LIBRARY_PATH"],
            Path(sys.base_prefix, "lib"),
            PACKAGES / "nvidia_pytriton.libs",
        ]
        environment = {
            **os.environ,
            "LD_LIBRARY_PATH": ":".join(map(str, libraries)),
            "PATH": f"{ROOT}/.deps/triton/bin:{os.defpath}",
        }
        (cls.port,) = free_ports(1)
        command = [
            TRITON / "bin/tritonserver", f"--model-repository={cls.repository}",
            f"--backend-directory={backend.parent}",
            "--http-address=127.0.0.1", f"--http-port={cls.port}",
            "--allow-grpc=false", "--allow-metrics=false",
            "--disable-auto-complete-config", "--model-control-mode=explicit",
        ]  # fmt: skip
        cls.enterClassContext(server(command, cls.port, "/v2/health/live", env=environment))

    def load(self, name):
        return request(self.port, f"/v2/repository/models/{name}/load", b"")

    def infer(self, name, feed, sequence=1, starts=True, ends=True):
        inputs = [
            {"name": k, "shape": torch.tensor(v).shape, "datatype": "FP32", "data": v}
            for k, v in feed.items()
        ]
        parameters = {"sequence_id": sequence, "sequence_start": starts, "sequence_end": ends}
        body = json.dumps({"inputs": inputs, "parameters": parameters})
        status, text = request(self.port, f"/v2/models/{name}/infer", body.encode())
        if status != 200:
            return status, text
        return {
            y["name"]: torch.tensor(y["data"]).view(y["shape"]).tolist() for y in json.loads(text)["outputs"]
        }

    def test_a_standard_entry_gets_as_far_as_the_missing_back_end(self):
        for name in MODELS:
            missing = "built by standard" if name == "cached" else "backend library for backend 'tensorrt'"
            self.assertIn(missing, self.load(f"{name}_standard")[1])

    def test_a_broken_entry_is_rejected(self):
        config = (
            shutil.copytree(self.repository / "batched_standard", self.repository / "broken") / "config.pbtxt"
        )
        text = config.read_text().replace("batched_standard", "broken")
        config.write_text(text.replace("dims: [1]\n  reshape { shape: [] }", "dims: []"))
        self.assertIn("failed to poll", self.load("broken")[1])

    def test_requests_are_served_in_the_models_shapes(self):
        for name, (_, _, feed, answer) in MODELS.items():
            self.assertEqual(self.load(name), (200, ""))
            self.assertEqual(self.infer(name, feed), answer)
        status, text = self.infer("keyed", {"x": ROW * 9})
        self.assertEqual((status, "must be f32[1..8, 3]" in text), (400, True))

    def test_batched_requests_each_get_their_own_rows(self):
        self.assertEqual(self.load("batched"), (200, ""))
        with ThreadPoolExecutor(6) as pool:
            answers = pool.map(lambda n: self.infer("batched", {"x": [[n, 0, 0]] * (1 + n % 2)}), range(6))
        self.assertEqual([*answers], [{"output": [[n]] * (1 + n % 2)} for n in range(6)])

    def test_a_cache_is_updated_in_place_until_it_is_full(self):
        self.assertEqual(self.load("cached"), (200, ""))
        for step in range(3):
            answers = [self.infer("cached", {"x": [[n, step, 0]]}, n, step == 0, False) for n in (1, 5)]
        self.assertEqual([answer["output"] for answer in answers], [[[1, 2, 3]], [[5, 6, 7]]])
        self.assertEqual(self.infer("cached", {"x": ROW}, 1, False, True)[0], 400)
        self.assertEqual(self.infer("cached", {"x": ROW}, 5, True, True)["output"], [[6, 0, 0]])

    def test_each_sequence_has_its_own_state(self):
        self.assertEqual(self.load("summing"), (200, ""))
        steps = [(1, True, False), (2, True, False), (1, False, False), (2, False, True), (1, True, True)]
        answers = [self.infer("summing", {"x": [[step[0], 0, 0]]}, *step) for step in steps]
        self.assertEqual([answer["output"][0][0] for answer in answers], [11, 12, 24, 28, 11])
