"""Added to a copy of `tch2trt_runner.py`, so that the code around a runner can serve with no GPU.

The manifest and its checks are real. The values come from `tch2trt eval`, whose arguments are beside
the plan.
"""

import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file


class Runner:
    def __init__(self, plan, device=0):
        self.manifest = json.loads(Path(f"{plan}.json").read_bytes())
        self.command = json.loads(Path(plan).with_name("eval.json").read_bytes())
        self.states = tempfile.TemporaryDirectory()

    def run(self, inputs, sequence=None):
        inputs = with_noise(self.manifest, inputs)  # noqa: F821
        choose_profile(self.manifest, inputs)  # noqa: F821
        with tempfile.TemporaryDirectory() as folder:
            save_file({name: array.copy() for name, array in inputs.items()}, f"{folder}/in")
            files = ["--feed", f"{folder}/in", "--save", f"{folder}/out"]
            subprocess.run([*self.command, *files, "--state", f"{self.states.name}/{sequence}"], check=True)
            outputs = load_file(f"{folder}/out")
        # `eval` trims, and an engine does not.
        shapes = {spec["name"]: spec["shape"] for spec in self.manifest["outputs"]}
        for count in self.manifest["padding"]["counts"]:
            real = outputs[count["output"]]
            outputs[count["count"]] = np.array(real.shape[count["axis"]])
            outputs[count["output"]] = np.pad(
                real, [(0, n - m) for n, m in zip(shapes[count["output"]], real.shape)]
            )
        return outputs

    def forget(self, sequence=None):
        Path(self.states.name, str(sequence)).unlink(missing_ok=True)

    def close(self):
        self.states.cleanup()
