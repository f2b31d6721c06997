"""A TorchServe handler for an image classifier's engine. `docs/serving.md` shows how to package it."""

import io
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.utils._pytree import tree_leaves

import tch2trt

MEAN, DEVIATION = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
TOP = 5


class Classifier:
    """The engine takes `[batch, 3, height, width]` of a fixed height and width, and returns logits."""

    def initialize(self, context: Any) -> None:
        plan = Path(context.system_properties["model_dir"], context.manifest["model"]["serializedFile"])
        gpu = context.system_properties.get("gpu_id")
        # An engine runs on the GPU that its inputs are on, or else on the first.
        self.device = torch.device("cpu" if gpu is None else f"cuda:{gpu}")
        self.engine = tch2trt.load(plan)
        (image,) = self.engine.manifest["inputs"]
        batch, channels, self.height, self.width = image["shape"]
        # The first call loads the plan, so a worker that cannot run it fails now and not on a request.
        smallest = batch if isinstance(batch, int) else batch["min"]
        self.inference(torch.zeros(smallest, channels, self.height, self.width))

    def handle(self, requests: list[dict[str, Any]], context: Any) -> list[Any]:
        """A request that is no image gets a 400 of its own, and the rest of its batch is served."""
        responses: list[Any] = [None] * len(requests)
        images = {}
        for index, request in enumerate(requests):
            try:
                images[index] = self.preprocess(request.get("data") or request.get("body"))
            except (OSError, TypeError, ValueError, Image.DecompressionBombError):
                responses[index] = {"code": 400, "message": "the body is not an image"}
                context.set_response_status(400, "the body is not an image", index)
        if images:
            logits = self.inference(torch.stack([*images.values()]))
            for index, response in zip(images, self.postprocess(logits)):
                responses[index] = response
        return responses

    def preprocess(self, body: Any) -> Tensor:
        image = Image.open(io.BytesIO(body)).convert("RGB")
        image = image.resize((self.width, self.height), Image.Resampling.BILINEAR)
        pixels = torch.frombuffer(bytearray(image.tobytes()), dtype=torch.uint8)
        return ((pixels.view(self.height, self.width, 3) / 255 - MEAN) / DEVIATION).permute(2, 0, 1)

    def inference(self, batch: Tensor) -> Tensor:
        # A model may return its logits alone, or as the one item of a tuple or a dict.
        (logits,) = tree_leaves(self.engine(batch.to(self.device)))
        return logits

    def postprocess(self, logits: Tensor) -> list[dict[str, float]]:
        """The likeliest classes of each image, with their probabilities."""
        probabilities, classes = logits.softmax(1).topk(min(TOP, logits.size(1)))
        return [
            dict(zip(map(str, names), row)) for names, row in zip(classes.tolist(), probabilities.tolist())
        ]
