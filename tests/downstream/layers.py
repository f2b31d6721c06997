"""Models whose modules and functions tests/modules.rs has converters for."""

import sys
import warnings

import torch
from torch import Tensor, nn


class Whiten(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = nn.LayerNorm(3)
        self.inner.weight.data, self.inner.bias.data = torch.rand(2, 3) + 1

    def forward(self, x):
        scaled = torch.linalg.pinv(torch.diag(self.inner.weight) + 0 * x.sum())
        return x @ scaled + self.inner.bias


def spread(x: Tensor, by: int) -> tuple[Tensor, Tensor]:
    return x - by, x + by


class Spread(nn.Module):
    def __init__(self, by):
        super().__init__()
        self.by = by

    def forward(self, x):
        low, high = spread(x, self.by)
        return low * high


def save_all():
    warnings.simplefilter("ignore")
    model = nn.Sequential(Whiten(), Whiten()).eval()
    torch.jit.script(model).save(f"{sys.argv[1]}/whiten_script.pt")
    torch.jit.trace(model, torch.ones(2, 3)).save(f"{sys.argv[1]}/whiten_trace.pt")
    for by in range(1, 5):
        torch.jit.script(Spread(by).eval()).save(f"{sys.argv[1]}/spread_{by}.pt")
