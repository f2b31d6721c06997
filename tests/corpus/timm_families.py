"""A small model from each of timm's families, untrained, exported with a dynamic batch."""

import inspect
import re
from functools import partial

import timm
import torch

from case import Case, Suite
from sweep import batched_case

#: What the names of small models hold, with the smallest first.
SIZE_WORDS = "atto femto pico nano xxs xs tiny _ti _t$ _t_ b0 _s0 _m0 small _s$ _s_ 18 26 base".split()
MOST_PARAMETERS = 100_000_000


def _rank(name: str) -> int:
    return next((at for at, word in enumerate(SIZE_WORDS) if re.search(word, name)), len(SIZE_WORDS))


def _case(family: str) -> Case:
    name = min((name for name in timm.list_models(module=family) if not name.startswith("test_")), key=_rank)
    with torch.device("meta"):
        if sum(parameter.numel() for parameter in timm.create_model(name).parameters()) > MOST_PARAMETERS:
            raise ValueError(f"{name} is too large")
    model = timm.create_model(name)
    argument = next(iter(inspect.signature(model.forward).parameters))
    return batched_case(model, lambda batch: {argument: torch.randn(batch, *model.default_cfg["input_size"])})


def suite() -> Suite:
    return {family: partial(_case, family) for family in timm.list_modules()}
