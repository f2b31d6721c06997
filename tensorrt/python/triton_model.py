"""Serves the plan beside this file through Triton's Python back end."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as triton
from tch2trt_runner import Array, InputError, Runner, trim, with_noise


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        config = json.loads(args["model_config"])
        self.batched = config["max_batch_size"] > 0
        self.most_sequences = (
            config.get("sequence_batching", {}).get("oldest", {}).get("max_candidate_sequences")
        )
        #: The open sequences, from the one that has been idle longest.
        self.sequences: list[int] = []
        self.runner = Runner(Path(__file__).with_name("model.plan"), int(args["model_instance_device_id"]))
        self.scalars = {spec["name"] for spec in self.runner.manifest["inputs"] if not spec["shape"]}

    def execute(self, requests: list[Any]) -> list[Any]:
        feeds = [{tensor.name(): tensor.as_numpy() for tensor in request.inputs()} for request in requests]
        if self.runner.manifest.get("state"):
            return [self.step(request.correlation_id(), feed) for request, feed in zip(requests, feeds)]
        # Triton batches only requests whose other sizes agree, so one error is every request's.
        groups = [feeds] if self.batched else [[feed] for feed in feeds]
        return [response for group in groups for response in self.respond(group)]

    def finalize(self) -> None:
        self.runner.close()

    def step(self, sequence: int, feed: dict[str, Array]) -> Any:
        """Triton does not say when it drops an idle sequence, so the oldest goes once there are too many."""
        starts = feed.pop("sequence.start").item()
        ends = feed.pop("sequence.end").item()
        if starts:
            self.runner.forget(sequence)
        self.sequences = [other for other in self.sequences if other != sequence] + [sequence]
        if self.most_sequences and len(self.sequences) > self.most_sequences:
            self.runner.forget(self.sequences.pop(0))
        (response,) = self.respond([feed], sequence)
        if ends:
            self.runner.forget(self.sequences.pop())
        return response

    def respond(self, feeds: list[dict[str, Array]], sequence: int | None = None) -> list[Any]:
        try:
            results = self.run_together(feeds) if self.batched else [self.run_alone(feeds[0], sequence)]
        except (InputError, RuntimeError) as error:
            code = (
                triton.TritonError.INVALID_ARG
                if isinstance(error, InputError)
                else triton.TritonError.INTERNAL
            )
            return [triton.InferenceResponse([], triton.TritonError(str(error), code)) for _ in feeds]
        return [
            triton.InferenceResponse([triton.Tensor(*item) for item in result.items()]) for result in results
        ]

    def run_alone(self, feed: dict[str, Array], sequence: int | None) -> dict[str, Array]:
        """Triton has no tensors of rank 0, so they travel with the shape [1]."""
        feed = {name: array.reshape(()) if name in self.scalars else array for name, array in feed.items()}
        outputs = self.runner.run(feed, sequence)
        # Padded outputs are served as the TensorRT back end serves them, but a failed check is an error.
        trim(self.runner.manifest, outputs)
        return {name: np.atleast_1d(array) for name, array in outputs.items()}

    def run_together(self, feeds: list[dict[str, Array]]) -> list[dict[str, Array]]:
        feeds = [with_noise(self.runner.manifest, feed) for feed in feeds]
        outputs = self.runner.run({name: np.concatenate([feed[name] for feed in feeds]) for name in feeds[0]})
        ends = np.cumsum([len(next(iter(feed.values()))) for feed in feeds])[:-1]
        parts = {name: np.split(array, ends) for name, array in outputs.items()}
        return [{name: rows[index] for name, rows in parts.items()} for index in range(len(feeds))]
