"""What several of the tests use."""

import logging
import unittest

import torch
from torch import nn
from torch.testing import assert_close
from torch.utils import _pytree as pytree

import tch2trt


class Wrap(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.eval()

    def forward(self, x):
        return self.function(x)


class Model(nn.Module):
    """It calls `function` with itself and the arguments."""

    def __init__(self, function, buffers=None, **attributes):
        super().__init__()
        self.function = function
        for name, value in (buffers or {}).items():
            self.register_buffer(name, value)
        for name, value in attributes.items():
            setattr(self, name, value)
        self.eval()

    def forward(self, *inputs):
        return self.function(self, *inputs)


def rows(count=2):
    return torch.randn(count, 4)


def dense(inputs=4, outputs=4):
    return nn.Linear(inputs, outputs).eval()


def unbuilt(model, *args, **options):
    return tch2trt.convert(model, args, build=False, **options)


def copies(value):
    return pytree.tree_map_only(torch.Tensor, torch.clone, value)


def relative_error(got, expected):
    return float((got.double() - expected).abs().max() / expected.abs().max())


class Case(unittest.TestCase):
    """Its tests are seeded, quiet, and record no gradients."""

    def setUp(self):
        torch.manual_seed(0)
        logging.getLogger("tch2trt").addHandler(logging.NullHandler())
        self.addCleanup(torch.set_grad_enabled, torch.is_grad_enabled())
        torch.set_grad_enabled(False)

    def check(self, model, sample=None, feeds=None, **options):
        """The engine matches over a run of calls. A feed is a tensor or a tuple of arguments."""
        sample = rows() if sample is None else sample
        engine = unbuilt(model, *(sample if type(sample) is tuple else (sample,)), **options)
        for feed in feeds or [torch.randn_like(sample) for _ in range(12)]:
            args = feed if type(feed) is tuple else (feed,)
            assert_close(engine.evaluate(*copies(args)), model(*copies(args)), rtol=1e-4, atol=1e-4)
        return engine
