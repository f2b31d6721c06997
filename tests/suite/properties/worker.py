"""Exports random programs for `exported.rs`, and runs them, with files in the current folder.

Each line of input is a request in JSON. Each line of output is `ok`, or the name of an exception.
"""

import builtins
import gc
import json
import logging
import math
import os
import re
import signal
import sys
import textwrap
import warnings
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from safetensors.torch import load_file, save_file
from torch.export import Dim

#: SymPy can take for ever over nested divisions.
SECONDS = 20


class Timeout(BaseException):
    """Not an `Exception`, which PyTorch would catch and go on."""


class Operators:
    """What `torch` means in TorchScript's own files: any ATen operator, on numbers too."""

    ceil = staticmethod(math.ceil)
    floor = staticmethod(math.floor)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        for home in (torch, torch._C._nn):
            if hasattr(home, name):
                return getattr(home, name)
        return getattr(torch.ops.aten, name)


class Weights(torch.nn.Module):
    """Holds each `self.w(shape)` of a body as a buffer."""

    def __init__(self, body: str) -> None:
        super().__init__()
        for shape in map(json.loads, re.findall(r"self\.w\((.*?)\)", body)):
            values = torch.arange(math.prod(shape)).mul(1.7).add(0.5).sin()
            self.register_buffer(self.name_of(shape), values.reshape(shape))

    @staticmethod
    def name_of(shape: list[int]) -> str:
        return "w" + "_".join(map(str, shape))

    def w(self, shape: list[int]) -> torch.Tensor:
        # The program may write to it.
        return getattr(self, self.name_of(shape)).clone()


class Program:
    def __init__(self, body: str, inputs: list[Any], style: dict[str, Any]) -> None:
        self.body = body
        #: The range of each axis of each input, or `None` for an integer.
        self.ranges: dict[str, list[list[int]] | None] = dict(inputs)
        self.style = style

    def module(self) -> torch.nn.Module:
        first, *others = self.ranges
        if self.style["keywords"] == "gathered":
            parameters = f"{first}, **others"
            body = "".join(f"{name} = others['{name}']\n" for name in others) + self.body
        else:
            parameters = ", ".join(self.ranges)
            body = self.body
        scope: dict[str, Any] = {"torch": Operators(), "__builtins__": builtins}
        if self.style["symbolic_casts"]:
            scope |= {"int": torch.sym_int, "float": torch.sym_float}
        exec(f"def forward(self, {parameters}):\n{textwrap.indent(body, '    ')}", scope)
        return type("Model", (Weights,), {"forward": scope["forward"]})(body)

    def arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        feed = load_file("feed.safetensors")
        values = [
            (name, feed[name].clone() if axes else int(feed[name])) for name, axes in self.ranges.items()
        ]
        positional = len(values) if self.style["keywords"] == "none" else 1
        return tuple(value for _, value in values[:positional]), dict(values[positional:])

    def dynamic_shapes(self, dims: str) -> dict[str, Any]:
        hint = Dim.AUTO if dims == "auto" else Dim.DYNAMIC
        named: dict[str, Any] = {}

        def dim(low: int, high: int) -> Any:
            if low == high:
                return None
            name = f"from{low}to{high}"
            return named.setdefault(name, Dim(name, min=low, max=high)) if dims == "named" else hint

        return {name: [dim(*axis) for axis in axes] if axes else hint for name, axes in self.ranges.items()}

    def export_with(self, dims: str) -> torch.export.ExportedProgram:
        return torch.export.export(
            self.module(),
            *self.arguments(),
            dynamic_shapes=self.dynamic_shapes(dims),
            prefer_deferred_runtime_asserts_over_guards=self.style["deferred_guards"],
        )

    def export(self) -> None:
        try:
            program = self.export_with(self.style["dims"])
        except (torch._dynamo.exc.UserError, ValueError):
            # Only `Dim.AUTO` takes whatever guards the program has.
            if self.style["dims"] == "auto":
                raise
            program = self.export_with("auto")
        if self.style["decomposed"]:
            program = program.run_decompositions()
        # Tracing may have written to the samples.
        program.example_inputs = self.arguments()
        torch.export.save(program, "program.pt2")

    def run(self) -> None:
        positional, keywords = self.arguments()
        results = torch.export.load("program.pt2").module()(*positional, **keywords)
        copies = {str(at): x.clone(memory_format=torch.contiguous_format) for at, x in enumerate(results)}
        save_file(copies, "results.safetensors")


def time_out(*_: object) -> NoReturn:
    raise Timeout


def main() -> None:
    # PyTorch prints the graphs that it fails on, which must not pass for replies.
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w", buffering=1)
    sys.stdout = sys.stderr = open(os.devnull, "w")
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    torch.set_num_threads(1)
    signal.signal(signal.SIGALRM, time_out)
    print("ok", file=replies)
    program = None
    for count, request in enumerate(map(json.loads, sys.stdin)):
        signal.alarm(SECONDS if count else 0)
        try:
            if request == "run":
                program.run()
            else:
                program = Program(**request)
                program.export()
            reply = "ok"
        except (Exception, Timeout) as error:
            reply = type(error).__name__
        signal.alarm(0)
        print(reply, file=replies)
        if count == 0:
            # By now PyTorch has imported the rest of itself, which the collector need not walk again.
            gc.freeze()
    # What is frozen is never freed, and extension modules would report that at a normal exit.
    os._exit(0)


if __name__ == "__main__":
    main()
