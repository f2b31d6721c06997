"""No output replaces a file that is not ours, and a plan changes together with its manifest."""

import os
import tempfile
import threading
from pathlib import Path

import torch
from support import Case, Model, dense, rows

import tch2trt


class Files(Case):
    def setUp(self):
        super().setUp()
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def contents(self):
        return {path.name: path.read_bytes() for path in self.folder.iterdir()}

    def test_a_bad_output_fails_before_the_model_runs_and_changes_nothing(self):
        model = Model(lambda s, x: self.fail("the work has started"))
        theirs = self.folder / "labels.json"
        theirs.write_text('{"labels": []}')
        before = self.contents()
        for options in [
            {"output": theirs},
            {"output": self.folder / "labels"},
            {"output": self.folder},
            {"output": theirs / "engine"},
            {"output": self.folder / ("x" * 253)},
            {"output": self.folder / "engine", "build": False},
            {"output": self.folder / "engine", "dump_network": self.folder / "engine"},
            {"dump_network": theirs},
            {"save_scales": theirs, "quantize": "int8"},
        ]:
            with self.subTest(options), self.assertRaises((tch2trt.FileError, tch2trt.InputError)):
                tch2trt.convert(model, rows(), **options)
        self.assertEqual(self.contents(), before)

    def test_an_input_is_never_replaced(self):
        path = self.folder / "model.pt2"
        torch.export.save(torch.export.export(dense(), (rows(),)), path)
        before = self.contents()
        in_parts = tch2trt.convert(Model(lambda s, x: torch.special.bessel_j0(x) * 2), rows(), fallback=True)
        for save in [lambda to: tch2trt.convert(path, output=to), tch2trt.convert(path).save, in_parts.save]:
            with self.assertRaises((tch2trt.FileError, tch2trt.InputError)):
                save(path)
        self.assertEqual(self.contents(), before)

    def test_saving_through_a_link_leaves_both_names_whole(self):
        tch2trt.convert(dense(), rows(), output=self.folder / "first")
        os.symlink("first", self.folder / "latest")
        engine = tch2trt.convert(dense(), rows(3), output=self.folder / "latest")
        for name in ("first", "latest"):
            self.assertEqual(tch2trt.load(self.folder / name).manifest, engine.manifest)

    def test_two_writers_leave_one_engine(self):
        engines = [tch2trt.convert(dense(), rows(count)) for count in (2, 3)]
        path = self.folder / "engine"
        for _ in range(50):
            threads = [threading.Thread(target=engine.save, args=[path]) for engine in engines]
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
            self.assertIn(tch2trt.load(path).manifest, [engine.manifest for engine in engines])
        self.assertEqual(sorted(self.contents()), ["engine", "engine.json"])
