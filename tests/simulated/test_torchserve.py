"""The TorchServe example in a real TorchServe, on the simulated device."""

import io
import json
import os
import shutil
import sys
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from PIL import Image
from support import ROOT, convert, free_ports, request, server

SHAPE = "1..4x3x8x12"


class Channels(torch.nn.Module):
    """The class of an image is its strongest channel."""

    def forward(self, x):
        return x.mean([2, 3])


def png(colour):
    file = io.BytesIO()
    Image.new("RGB", (20, 12), colour).save(file, "PNG")
    return file.getvalue()


@unittest.skipUnless(shutil.which("java"), "TorchServe needs Java")
class TorchServe(unittest.TestCase):
    def test_images_are_classified_and_anything_else_gets_a_400(self):
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        model = folder / "store/colours"
        (model / "MAR-INF").mkdir(parents=True)
        shutil.copy(ROOT / "examples/torchserve/handler.py", model)
        convert(Channels().eval(), [SHAPE], model / "m.engine")
        description = {
            "modelName": "colours",
            "modelVersion": "1",
            "handler": "handler.py",
            "serializedFile": "m.engine",
        }
        (model / "MAR-INF/MANIFEST.json").write_text(json.dumps({"runtime": "python", "model": description}))

        port, management, metrics, *grpc = free_ports(5)
        settings = {
            "inference_address": f"http://127.0.0.1:{port}",
            "management_address": f"http://127.0.0.1:{management}",
            "metrics_address": f"http://127.0.0.1:{metrics}",
            "grpc_inference_address": "127.0.0.1",
            "grpc_management_address": "127.0.0.1",
            "grpc_inference_port": grpc[0],
            "grpc_management_port": grpc[1],
            "disable_system_metrics": "true",
            "models": json.dumps(
                {"colours": {"1": {"minWorkers": 1, "maxWorkers": 1, "batchSize": 4, "maxBatchDelay": 500}}}
            ),
        }
        (folder / "config.properties").write_text(
            "".join(f"{key}={value}\n" for key, value in settings.items())
        )
        command = [
            Path(sys.executable).with_name("torchserve"), "--start", "--foreground", "--no-config-snapshots",
            "--disable-token-auth", "--ts-config=config.properties", "--model-store=store",
            "--models", "colours=colours",
        ]  # fmt: skip
        variables = {**os.environ, "TMPDIR": str(folder), "PYTHONPATH": str(ROOT / "python")}
        with (
            server(command, port, "/ping", cwd=folder, env=variables),
            ThreadPoolExecutor(4) as pool,
        ):
            bodies = [png("blue"), b"<html>", png("red"), b""]
            blue, page, red, empty = pool.map(
                lambda body: request(port, "/predictions/colours", body), bodies
            )

        self.assertEqual(
            [(status, next(iter(json.loads(text)))) for status, text in (blue, red)], [(200, "2"), (200, "0")]
        )
        for status, text in (page, empty):
            self.assertEqual((status, "not an image" in text), (400, True))
