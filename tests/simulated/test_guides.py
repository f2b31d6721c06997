"""The guides in `docs/guides`, each run from its first block to its last in an empty folder.

`python` and `sh` blocks run in order. A `text` block is what the block before it prints: its numbers may be
any others, `...` stands for any text, and so it is enough to show a part. A `console` block installs packages
or needs real hardware, and is not run.
"""

import os
import re
import shlex
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

GUIDES = Path(__file__).resolve().parents[2] / "docs/guides"
BLOCK = re.compile(r"^```(?P<language>\w*)\n(?P<body>.*?)^```$", re.MULTILINE | re.DOTALL)
LANGUAGES = {"python", "sh", "text", "console", "ini"}
NUMBER = re.compile(r"-?\d+(?:[.,]\d+)*(?:e[-+]?\d+)?")
#: The script prints this after each block.
END = "\0"


def script_of(guide):
    """One Python file, in which each line of code has the number that it has in the guide."""
    lines = [""] * (guide.count("\n") + 1)
    for block in BLOCK.finditer(guide):
        first = guide.count("\n", 0, block.start("body"))
        body = block["body"].splitlines()
        if block["language"] == "python":
            lines[first : first + len(body)] = body
        elif block["language"] == "sh":
            command = ["bash", "-euo", "pipefail", "-c", block["body"]]
            lines[first] = f"__import__('subprocess').run({command!r}, check=True)"
        lines[first + len(body)] = f"print({END!r}, flush=True)"
    return "\n".join(lines)


def shows(printed, shown):
    words = [NUMBER.sub("0", " ".join(text.split())) for text in (printed, shown)]
    return (
        re.search(".*".join(re.escape(part.strip()) for part in words[1].split("...")), words[0]) is not None
    )


class Guides(unittest.TestCase):
    def follow(self, path):
        guide = path.read_text()
        blocks = list(BLOCK.finditer(guide))
        self.assertLessEqual({block["language"] for block in blocks}, LANGUAGES)
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        (folder / "example.py").write_text(script_of(guide))
        command = folder / "bin/tch2trt"
        command.parent.mkdir()
        command.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m tch2trt "$@"\n')
        command.chmod(0o755)
        done = subprocess.run(
            [sys.executable, "example.py"],
            cwd=folder,
            env=os.environ | {"PATH": f"{command.parent}:{os.environ['PATH']}"},
            capture_output=True,
            text=True,
            timeout=900,
        )
        self.assertEqual(done.returncode, 0, f"the lines of example.py are those of {path}\n{done.stderr}")
        for printed, block in zip(done.stdout.split(END), blocks[1:]):
            if block["language"] == "text" and not shows(printed, block["body"]):
                self.fail(f"{path} shows\n{block['body']}\nbut its code printed\n{printed}")

    def test_only_numbers_and_what_is_left_out_may_differ(self):
        self.assertTrue(shows("input x\nerror  1.5e-3 in fp16\nlast", "error 2.0e-7 ...\nlast\n"))
        self.assertFalse(shows("error 1.5e-3", "errors 1.5e-3"))


for page in sorted(GUIDES.glob("*.md")):
    setattr(Guides, f"test_{page.stem.replace('-', '_')}", lambda self, page=page: self.follow(page))
