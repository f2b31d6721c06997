"""What several of the tests use."""

from torch import nn


class Wrap(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.eval()

    def forward(self, x):
        return self.function(x)
