"""Whole models with seeded weights. They are written here so that nothing but PyTorch is needed."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

_WIDTH = 512
_HEADS = 8
_TOKENS = 1000


class Residual(nn.Sequential):  # type: ignore[misc]
    def forward(self, x: Tensor) -> Tensor:
        return (x + super().forward(x)).relu()


class Block(nn.Module):  # type: ignore[misc]
    """A transformer layer. It is causal if it is given no mask."""

    def __init__(self) -> None:
        super().__init__()
        self.projections = nn.Sequential(nn.LayerNorm(_WIDTH), nn.Linear(_WIDTH, 3 * _WIDTH))
        self.output = nn.Linear(_WIDTH, _WIDTH)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(_WIDTH), nn.Linear(_WIDTH, 4 * _WIDTH), nn.GELU(), nn.Linear(4 * _WIDTH, _WIDTH)
        )

    def forward(self, x: Tensor, mask: Tensor | None) -> Tensor:
        query, key, value = self.projections(x).unflatten(2, (3, _HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(query, key, value, mask, is_causal=mask is None)
        x = x + self.output(attended.transpose(1, 2).flatten(2))
        return x + self.feed_forward(x)


class Transformer(nn.Module):  # type: ignore[misc]
    def __init__(self, causal: bool) -> None:
        super().__init__()
        self.causal = causal
        self.embedding = nn.Embedding(_TOKENS, _WIDTH)
        self.blocks = nn.ModuleList(Block() for _ in range(2))

    def forward(self, tokens: Tensor) -> Tensor:
        # The encoder takes the first tenth of the vocabulary for padding.
        mask = None if self.causal else (tokens >= _TOKENS // 10)[:, None, None]
        x = self.embedding(tokens)
        for block in self.blocks:
            x = block(x, mask)
        return x


def _convolution(before: int, after: int, stride: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(before, after, 3, stride, 1, bias=False), nn.BatchNorm2d(after)]


def _classifier() -> tuple[nn.Module, Tensor]:
    layers: list[nn.Module] = []
    for before, after in [(3, 32), (32, 64), (64, 128), (128, 256)]:
        block = Residual(*_convolution(after, after), nn.ReLU(), *_convolution(after, after))
        layers += [*_convolution(before, after, 2), nn.ReLU(), block]
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(256, 100))
    return model, torch.randn(8, 3, 128, 128)


def _transformer(causal: bool, shape: tuple[int, int]) -> tuple[nn.Module, Tensor]:
    return Transformer(causal), torch.randint(_TOKENS, shape)


#: What makes each model and its input.
MODELS: dict[str, Callable[[], tuple[nn.Module, Tensor]]] = {
    "residual network": _classifier,
    "encoder": partial(_transformer, causal=False, shape=(4, 256)),
    "decoder": partial(_transformer, causal=True, shape=(1, 1024)),
}
