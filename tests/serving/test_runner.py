"""What the Python runner does without a GPU."""

import json
import runpy
import unittest

import numpy as np
from support import ROOT

RUNNER = runpy.run_path(str(ROOT / "tensorrt/python/tch2trt_runner.py"))
MANIFEST = json.loads((ROOT / "tests/manifest_v1.json").read_text())


class Trim(unittest.TestCase):
    def trim(self, count, status):
        outputs = {
            "output.0": np.eye(2, 4),
            "output.0.count.1": np.array(count),
            "status": np.array([status]),
        }
        return {name: array.tolist() for name, array in RUNNER["trim"](MANIFEST, outputs).items()}

    def test_padding_counts_and_status_are_removed(self):
        self.assertEqual(self.trim(1, 0), {"output.0": [[1], [0]]})
        self.assertEqual(self.trim(0, 0), {"output.0": [[], []]})

    def test_a_status_is_an_error(self):
        self.assertRaisesRegex(RUNNER["InputError"], "a size is negative", self.trim, 1, 1)


class Shapes(unittest.TestCase):
    def test_either_way_of_failing_is_the_callers_mistake(self):
        def invalid():
            raise RuntimeError("error code: -1")

        require, mistake = RUNNER["require_shapes"], RUNNER["InputError"]
        self.assertIsNone(require(list))
        self.assertRaisesRegex(mistake, "do not suit the engine", require, invalid)
        self.assertRaisesRegex(mistake, "lacks the shapes of .*mask", require, lambda: ["mask"])
