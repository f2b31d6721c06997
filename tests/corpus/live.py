#!/usr/bin/env python3
"""Convert libraries' models as live modules, with no change to them: live.py [--only REGEX]."""

import argparse
import logging
import re
import sys
import time
import warnings
import zlib
from collections import Counter

import torch

import libraries
import tch2trt
from case import Case, cloned, leaves


def difference(case: Case, engine: tch2trt.Engine) -> str | None:
    """How the engine first differs from the model."""
    for feed in case.samples, *case.feeds:
        got = dict(leaves(engine.evaluate(*cloned(feed)), "output"))
        for path, expected in leaves(case.model(*cloned(feed)), "output"):
            if path not in got or got[path].shape != expected.shape:
                return f"{path} is not {list(expected.shape)}"
            if not expected.numel():
                continue
            gap = (got[path].double() - expected.double()).nan_to_num().abs().max()
            if gap > (
                case.tolerance * expected.nan_to_num().abs().max() if expected.is_floating_point() else 0
            ):
                return f"{path} is off by {gap:.3g}"
    return None


def outcome(case: Case) -> tuple[str, str]:
    try:
        engine = tch2trt.convert(case.model, cloned(case.samples), shapes=case.shapes or None)
        wrong = difference(case, engine)
    except tch2trt.Error as error:
        return "refused", " ".join(str(error).split())[:400]
    return ("wrong", wrong) if wrong else ("passed", "; ".join(engine.assumptions)[:400])


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="only the models whose name matches")
    parser.add_argument("--at-least", type=float, default=1.0, help="the share that must pass")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.getLogger("tch2trt").addHandler(logging.NullHandler())
    torch.set_grad_enabled(False)
    tally = Counter[str]()
    for name, build in libraries.suite().items():
        if re.search(args.only, name):
            torch.manual_seed(zlib.crc32(name.encode()))
            case = build()
            started = time.monotonic()
            verdict, detail = outcome(case)
            tally[verdict] += 1
            print(f"{name}: {verdict} in {time.monotonic() - started:.0f} s  {detail}", flush=True)
    print(f"{tally['passed']} of {tally.total()} passed; {tally['refused']} refused, {tally['wrong']} wrong")
    return 0 < args.at_least * tally.total() <= tally["passed"] and not tally["wrong"]


if __name__ == "__main__":
    sys.exit(not main())
