"""Serves the plan beside this file through Triton's Python back end. It needs tch2trt and NumPy."""

import itertools
import json
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as triton
from numpy.typing import NDArray

import tch2trt

Feed = dict[str, NDArray[Any]]


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        config = json.loads(args["model_config"])
        folder = Path(__file__).parent
        self.runner = tch2trt.NumpyRunner(
            folder / "model.plan",
            int(args["model_instance_device_id"]),
            plugin_libraries=sorted(folder.glob("plugins/*")),
            # A server that runs this file trusts the folder that it is in.
            allow_host_code=True,
        )
        self.batched = config["max_batch_size"] > 0
        self.scalars = {spec["name"] for spec in self.runner.manifest["inputs"] if not spec["shape"]}
        oldest = config.get("sequence_batching", {}).get("oldest", {})
        self.most_sequences = oldest.get("max_candidate_sequences")
        #: The open sequences, from the one that has been idle longest.
        self.sequences: list[int] = []

    def execute(self, requests: list[Any]) -> list[Any]:
        feeds = [{tensor.name(): tensor.as_numpy() for tensor in request.inputs()} for request in requests]
        if self.runner.manifest.get("state"):
            return [self.step(request.correlation_id(), feed) for request, feed in zip(requests, feeds)]
        groups = [[feed] for feed in feeds]
        if self.batched:
            # The requests of a batch agree in their other sizes, but only some may bring their own noise.
            groups = [list(group) for _, group in itertools.groupby(feeds, sorted)]
        return [response for group in groups for response in self.respond(group)]

    def finalize(self) -> None:
        del self.runner

    def step(self, sequence: int, feed: Feed) -> Any:
        """Triton does not say when it drops an idle sequence, so the oldest goes once there are too many."""
        starts = feed.pop("sequence.start").item()
        ends = feed.pop("sequence.end").item()
        if starts:
            self.runner.forget(sequence)
        elif sequence not in self.sequences:
            return failure(tch2trt.InputError(f"the state of sequence {sequence} is gone; start it again"))
        self.sequences = [other for other in self.sequences if other != sequence] + [sequence]
        if self.most_sequences and len(self.sequences) > self.most_sequences:
            self.runner.forget(self.sequences.pop(0))
        (response,) = self.respond([feed], sequence)
        if ends:
            self.runner.forget(self.sequences.pop())
        return response

    def respond(self, feeds: list[Feed], sequence: int | None = None) -> list[Any]:
        try:
            results = self.run_together(feeds) if self.batched else [self.run_alone(feeds[0], sequence)]
        except tch2trt.Error as error:
            return [failure(error) for _ in feeds]
        return [
            triton.InferenceResponse([triton.Tensor(*item) for item in result.items()]) for result in results
        ]

    def run_alone(self, feed: Feed, sequence: int | None) -> Feed:
        """Triton has no tensors of rank 0, so they travel with the shape [1]."""
        feed = {name: array.reshape(()) if name in self.scalars else array for name, array in feed.items()}
        # Padded outputs are served as the TensorRT back end serves them.
        outputs = self.runner.run(feed, sequence, trim=False)
        return {name: np.atleast_1d(array) for name, array in outputs.items()}

    def run_together(self, feeds: list[Feed]) -> list[Feed]:
        outputs = self.runner.run({name: np.concatenate([feed[name] for feed in feeds]) for name in feeds[0]})
        ends = np.cumsum([len(next(iter(feed.values()))) for feed in feeds])[:-1]
        parts = {name: np.split(array, ends) for name, array in outputs.items()}
        return [{name: rows[index] for name, rows in parts.items()} for index in range(len(feeds))]


def failure(error: tch2trt.Error) -> Any:
    is_clients = isinstance(error, tch2trt.InputError)
    code = triton.TritonError.INVALID_ARG if is_clients else triton.TritonError.INTERNAL
    return triton.InferenceResponse([], triton.TritonError(str(error), code))
