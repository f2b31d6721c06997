"""A TorchServe handler for an image classifier's engine. `docs/serving.md` shows how to package it."""

import io
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tch2trt_runner import Array, Runner

MEAN, DEVIATION = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)
TOP = 5


class Classifier:
    """The engine takes `[batch, 3, height, width]` of a fixed height and width, and returns logits."""

    def initialize(self, context: Any) -> None:
        plan = Path(context.system_properties["model_dir"], context.manifest["model"]["serializedFile"])
        self.runner = Runner(plan, context.system_properties.get("gpu_id") or 0)
        (self.input,) = self.runner.manifest["inputs"]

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
            for index, response in zip(
                images, self.postprocess(self.inference(np.stack([*images.values()])))
            ):
                responses[index] = response
        return responses

    def preprocess(self, body: Any) -> Array:
        height, width = self.input["shape"][2:]
        image = Image.open(io.BytesIO(body)).convert("RGB").resize((width, height), Image.Resampling.BILINEAR)
        pixels: Array = (np.asarray(image, np.float32) / 255 - MEAN) / DEVIATION
        return pixels.transpose(2, 0, 1)

    def inference(self, batch: Array) -> Array:
        (logits,) = self.runner.run({self.input["name"]: batch}).values()
        return logits

    def postprocess(self, logits: Array) -> list[dict[str, float]]:
        """The likeliest classes of each image, with their probabilities."""
        weights = np.exp(logits - logits.max(axis=1, keepdims=True))
        rows = weights / weights.sum(axis=1, keepdims=True)
        return [{str(index): float(row[index]) for index in np.argsort(-row)[:TOP]} for row in rows]
