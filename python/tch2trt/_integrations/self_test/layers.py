"""Small functions that between them use every kind of TensorRT layer that tch2trt makes."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

#: Each takes a tensor of this shape.
SHAPE = (2, 4, 16, 16)
#: The batch varies, so the layers that compute with sizes run too.
RANGE = "1..4x4x16x16"

Function = Callable[[Tensor], Tensor | tuple[Tensor, ...]]


class Applying(nn.Module):  # type: ignore[misc]
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: Tensor) -> Tensor | tuple[Tensor, ...]:
        return self.function(x)


class Recurrent(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(16, 8, batch_first=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.lstm(x.flatten(1, 2))[0]


class Cached(nn.Module):  # type: ignore[misc]
    """Each call adds its first row to a cache, and reads all of that."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("keys", torch.zeros(1, SHAPE[1], 8 * SHAPE[2], SHAPE[3]))
        self.register_buffer("length", torch.zeros((), dtype=torch.int64))

    def forward(self, x: Tensor) -> Tensor:
        self.keys.index_copy_(2, self.length + torch.arange(SHAPE[2]), x[:1])
        self.length.add_(SHAPE[2])
        return x @ self.keys.transpose(2, 3)


class Quantized(nn.Module):  # type: ignore[misc]
    """The input's scale is a power of two, so every right program rounds it alike."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("weight", torch.randn(16, SHAPE[1], 3, 3))
        self.register_buffer("scales", torch.linspace(0.02, 0.04, 16))
        self.register_buffer("zeros", torch.zeros(16, dtype=torch.int32))

    def forward(self, x: Tensor) -> Tensor:
        x = torch.fake_quantize_per_tensor_affine(x, 1 / 32, 0, -128, 127)
        weight = torch.fake_quantize_per_channel_affine(self.weight, self.scales, self.zeros, 0, -128, 127)
        return functional.conv2d(x, weight)


def _pointwise(x: Tensor) -> tuple[Tensor, ...]:
    chosen = torch.where(x > 0, x.sin(), x.exp())
    return chosen, functional.gelu(x) * x.sigmoid(), (x * 4).long() // 3


def _movement(x: Tensor) -> tuple[Tensor, ...]:
    joined = torch.cat([x.transpose(1, 3).flatten(1), x[:, :, ::2].flatten(1)], 1)
    return joined, functional.pad(x, (1, 2, 2, 1), mode="reflect")


def _sizes(x: Tensor) -> Tensor:
    return x.flatten(1) / x.size(0) + torch.arange(x.size(0), device=x.device)[:, None]


def _reductions(x: Tensor) -> tuple[Tensor, ...]:
    return x.mean((2, 3)), x.amax(1), x.cumsum(2), x.softmax(3), functional.layer_norm(x, (16,))


def _indexing(x: Tensor) -> tuple[Tensor, ...]:
    largest, order = x.topk(3)
    return x.gather(3, order), x.scatter(3, order, -largest), x.index_select(2, order[0, 0, 0])


def _sampling(x: Tensor) -> tuple[Tensor, ...]:
    resized = functional.interpolate(x, size=(21, 9), mode="bilinear")
    grid = x[:, :2].permute(0, 2, 3, 1).tanh()
    return resized, functional.grid_sample(x, grid, align_corners=False)


def _attention(x: Tensor) -> tuple[Tensor, ...]:
    visible = (x[:, :1, :1] > -0.5).expand(-1, -1, 16, -1)
    masked = functional.scaled_dot_product_attention(x, x.cos(), x.sin(), visible)
    return masked, functional.scaled_dot_product_attention(x, x.sin(), x.cos(), is_causal=True)


def _branch(x: Tensor) -> Tensor:
    return torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), (x,))


def _halving(x: Tensor) -> Tensor:
    return torch.while_loop(lambda x: x.abs().max() > 0.1, lambda x: (x / 2,), (x.clone(),))[0]


def _convolutions() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(4, 8, 3, padding=1, groups=2),
        nn.PReLU(8),
        nn.MaxPool2d(2),
        nn.ConvTranspose2d(8, 4, 2, stride=2),
        nn.AvgPool2d(2),
        nn.Linear(8, 8),
    )


#: What makes each model, and the precision that it is built in.
LAYERS: dict[str, tuple[Callable[[], nn.Module], str]] = {
    "pointwise": (partial(Applying, _pointwise), "fp32"),
    "movement": (partial(Applying, _movement), "fp32"),
    "sizes": (partial(Applying, _sizes), "fp32"),
    "reductions": (partial(Applying, _reductions), "fp32"),
    "indexing": (partial(Applying, _indexing), "fp32"),
    "sampling": (partial(Applying, _sampling), "fp32"),
    "convolutions in fp32": (_convolutions, "fp32"),
    "convolutions in fp16": (_convolutions, "fp16"),
    "attention in fp32": (partial(Applying, _attention), "fp32"),
    "attention in fp16": (partial(Applying, _attention), "fp16"),
    "counted loop": (Recurrent, "fp32"),
    "while loop": (partial(Applying, _halving), "fp32"),
    "conditional": (partial(Applying, _branch), "fp32"),
    "cache": (Cached, "fp32"),
    "int8": (Quantized, "fp32"),
}

#: The operators that have plugins.
PLUGINS: dict[str, Function] = {
    "leaky ReLU": partial(functional.leaky_relu, negative_slope=0.2),
    "nearest": partial(functional.interpolate, size=(21, 9), mode="nearest"),
    "bilinear": partial(functional.interpolate, size=(21, 9), mode="bilinear"),
    "bicubic": partial(functional.interpolate, size=(21, 9), mode="bicubic", align_corners=True),
}
