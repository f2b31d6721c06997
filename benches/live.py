#!/usr/bin/env python3
"""Time `tch2trt.convert` of live modules beside the ONNX route, in fp32 at the samples' shapes.

Each measurement has a new process. Its clock starts once the imports are done and the model is made, and
stops when the plan is in memory. Only tch2trt verifies its result.
"""

import argparse
import importlib
import json
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from compare import MODELS

CORPUS = Path(__file__).resolve().parents[1] / "tests" / "corpus"
#: What the exporters import only once they are called.
EXPORT_IMPORTS = "torch._dynamo", "torch.export._trace"
ONNX_IMPORTS = "onnx", "onnx_ir", "onnxscript.optimizer", "torch.onnx._internal.exporter._compat"

Route = Callable[[Any, Any], None]


@dataclass
class Timing:
    seconds: float = 0
    #: Of those, the seconds in `torch.export.export` for tch2trt, and in `torch.onnx.export` for ONNX.
    export_seconds: float = 0

    def count_as_export(self, module: Any) -> None:
        """Adds up the time that is spent in `module.export`."""
        export = module.export

        def timed(*args: Any, **kwargs: Any) -> Any:
            started = time.perf_counter()
            try:
                return export(*args, **kwargs)
            finally:
                self.export_seconds += time.perf_counter() - started

        module.export = timed

    def cells(self) -> str:
        return f"{self.seconds:.1f} | {self.export_seconds:.1f} ({self.export_seconds / self.seconds:.0%})"


def through_tch2trt(timing: Timing) -> Route:
    from tch2trt import convert

    def route(model: Any, samples: Any) -> None:
        convert(model, samples)

    timing.count_as_export(importlib.import_module("torch.export"))
    return route


def through_onnx(timing: Timing) -> Route:
    import onnx_route
    import tensorrt_rtx_bindings as trt

    def route(model: Any, samples: Any) -> None:
        logger = trt.Logger(trt.Logger.ERROR)
        builder = trt.Builder(logger)
        network, _parser = onnx_route.parse(builder, logger, model, samples)
        if builder.build_serialized_network(network, onnx_route.fp32_config(builder)) is None:
            sys.exit("TensorRT cannot build the network")

    for name in ONNX_IMPORTS:
        importlib.import_module(name)
    timing.count_as_export(importlib.import_module("torch.onnx"))
    return route


ROUTES = {"tch2trt": through_tch2trt, "onnx": through_onnx}


def measure_here(route_name: str, case_name: str) -> Timing:
    warnings.simplefilter("ignore")
    sys.path.append(str(CORPUS))
    importlib.import_module("torch").manual_seed(0)
    suite, name = case_name.split("/")
    case = importlib.import_module(suite).suite()[name]()
    model = case.model.eval()
    for module in EXPORT_IMPORTS:
        importlib.import_module(module)
    timing = Timing()
    route = ROUTES[route_name](timing)
    started = time.perf_counter()
    route(model, case.samples)
    timing.seconds = time.perf_counter() - started
    return timing


def measure(route_name: str, case_name: str) -> Timing:
    command = [sys.executable, __file__, "--measure", route_name, case_name]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{case_name} failed through {route_name}:\n{done.stderr}")
    return Timing(**json.loads(done.stdout.splitlines()[-1]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="SUITE/CASE", help="in place of those of `make bench`")
    parser.add_argument("--measure", choices=ROUTES, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        print(json.dumps(asdict(measure_here(args.measure, *args.cases))))
        return

    print("| Model | tch2trt, s | In `torch.export` | ONNX, s | In `torch.onnx.export` | Times faster |")
    print("|---" * 6 + "|")
    pairs = []
    for case in args.cases or [str(Path(model).parent) for model in MODELS]:
        ours = measure("tch2trt", case)
        theirs = measure("onnx", case)
        pairs.append((ours, theirs))
        ratio = theirs.seconds / ours.seconds
        print(f"| {Path(case).name} | {ours.cells()} | {theirs.cells()} | {ratio:.1f} |", flush=True)
    faster = geometric_mean(theirs.seconds / ours.seconds for ours, theirs in pairs)
    share = sum(ours.export_seconds for ours, _ in pairs) / sum(ours.seconds for ours, _ in pairs)
    print(f"\n{faster:.2f} times faster with verification (geometric mean)")
    print(f"{share:.0%} of tch2trt's time is in `torch.export`")


if __name__ == "__main__":
    main()
