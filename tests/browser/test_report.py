"""The HTML report, as Chromium shows it."""

import logging
import os
import shutil
import tempfile
import time
import unittest
import warnings
from pathlib import Path

import torch
from playwright.sync_api import expect, sync_playwright
from torch import nn

import tch2trt

#: Chromium would otherwise call its maker's services by itself.
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-gpu"]
#: It resolves when the page has been drawn.
DRAWN = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"


@torch.library.custom_op("browser::wave", mutates_args=())
def wave(x: torch.Tensor) -> torch.Tensor:
    return x.sin()


wave.register_fake(torch.empty_like)


class Wave(nn.Module):
    def forward(self, x):
        return wave(x)


class Keyed(nn.Module):
    def __init__(self, key):
        super().__init__()
        self.key = key

    def forward(self, x):
        return {self.key: x.tanh()}


def block(*last):
    return nn.Sequential(nn.Linear(4, 4), nn.Tanh(), *last)


class Reports(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        logging.getLogger("tch2trt").addHandler(logging.NullHandler())
        program = shutil.which("chromium") or shutil.which("chromium-browser")
        if program is None:
            raise RuntimeError("Chromium is missing; `make check-tools` installs it")
        playwright = cls.enterClassContext(sync_playwright())
        # Chromium's sandbox refuses to run as root.
        cls.browser = playwright.chromium.launch(
            executable_path=program, args=QUIET, chromium_sandbox=os.geteuid() != 0
        )
        cls.addClassCleanup(cls.browser.close)

    def setUp(self):
        torch.manual_seed(0)
        self.file = Path(self.enterContext(tempfile.TemporaryDirectory()), "report.html")
        self.page = self.browser.new_page(viewport={"width": 1100, "height": 800}, offline=True)
        self.addCleanup(self.page.close)
        self.requests, self.complaints = [], []
        self.page.on("request", lambda request: self.requests.append(request.url))
        # A load that the page's own policy blocks shows only here.
        self.page.on("console", lambda message: self.complaints.append(message.text))
        self.page.on("pageerror", self.complaints.append)

    def tearDown(self):
        self.assertEqual((self.requests, self.complaints), ([self.file.as_uri()], []))

    def convert(self, model, **options):
        tch2trt.convert(model.eval(), torch.randn(2, 4), build=False, report=self.file, **options)

    def show(self):
        self.page.goto(self.file.as_uri())
        self.page.evaluate(DRAWN)

    def module(self, path):
        return self.page.get_by_title(path, exact=True)

    def test_a_module_folds_by_the_mouse_and_by_the_keyboard(self):
        self.convert(nn.Sequential(block(), block(), block()), precision="fp16")
        self.show()
        expect(self.page.locator("h1")).to_have_text("The network matches PyTorch")
        expect(self.module("1.0")).to_be_hidden()
        self.module("1").click()
        expect(self.module("1.0")).to_be_visible()
        expect(self.module("1.0").locator("..")).to_contain_text("fp16")
        expect(self.module("2.0")).to_be_hidden()
        self.page.keyboard.press("Enter")
        expect(self.module("1.0")).to_be_hidden()

    def test_the_plot_has_a_point_for_each_module_within_its_frame(self):
        self.convert(nn.Sequential(block(), block()), precision="fp16")
        self.show()
        frame = self.page.locator("svg").bounding_box()
        points = [point.bounding_box() for point in self.page.locator("svg circle").all()]
        self.assertEqual(len(points), 4)
        for point in points:
            self.assertTrue(0 <= point["x"] - frame["x"] <= frame["width"])
            self.assertTrue(0 <= point["y"] - frame["y"] <= frame["height"])
        expect(self.page.locator("svg text.jump")).to_contain_text("largest jump")

    def test_a_users_names_stay_text(self):
        module, key = '"><b>head</b></svg><img src=picture>', "<i>&amp;</i>"
        model = block()
        model.add_module(module, Keyed(key))
        self.convert(model, precision="fp16")
        self.show()
        expect(self.module(module)).to_have_text(module)
        expect(self.page.get_by_role("cell", name=f"output.{key}")).to_be_visible()
        self.assertEqual(self.page.locator("svg circle title").last.text_content().rpartition(":")[0], module)
        expect(self.page.locator("b, i, img, script")).to_have_count(0)

    def test_a_failure_opens_the_tree_at_the_operator_in_the_way(self):
        with self.assertRaises(tch2trt.UnsupportedError):
            self.convert(nn.Sequential(block(), block(block(Wave())), block(), block(), block()))
        self.show()
        expect(self.page.locator("h1")).to_have_text("The conversion failed")
        note = self.page.locator(".note.bad")
        expect(note).to_be_visible()
        expect(note).to_contain_text("browser::wave")
        expect(note).to_contain_text("test_report.py:")
        marked = [name.get_attribute("title") for name in self.page.locator(".row > .bad").all()]
        self.assertEqual(marked, ["", "1", "1.2", "1.2.2"])
        expect(self.module("0.0")).to_be_hidden()

    def test_ten_thousand_layers_stay_quick(self):
        # Export would take minutes over so many modules, and TorchScript compiles a shared one once.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            model = nn.Tanh().eval()
            for _ in range(2):
                model = torch.jit.script(nn.Sequential(*[torch.jit.script(model)] * 100).eval())
        self.convert(model)
        self.assertLess(self.file.stat().st_size, 5 << 20)

        started = time.monotonic()
        self.show()
        self.page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        self.page.evaluate("scrollTo(0, document.body.scrollHeight)")
        self.page.evaluate(DRAWN)
        seconds = time.monotonic() - started
        self.assertGreater(self.page.evaluate("document.querySelectorAll('.row').length"), 10_000)
        expect(self.page.locator('[title="99.99"]')).to_be_in_viewport()
        self.assertLess(seconds, 15)
