"""Writes the models of tests/suite/values.rs to the given folder, each beside its feeds and eager results."""

import sys
import warnings
from pathlib import Path
from typing import Any

import numpy
import torch
from torch import Tensor, nn
from torch.export import Dim


class Encoder(nn.Module):
    def __init__(self, **options: Any) -> None:
        super().__init__()
        layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        norm = nn.LayerNorm(8)
        nn.init.normal_(norm.bias)
        self.encoder = nn.TransformerEncoder(layer, 2, norm, **options)

    def forward(self, x: Tensor, padding: Tensor) -> Tensor:
        result: Tensor = self.encoder(x, src_key_padding_mask=padding)
        return result


class Share(nn.Module):
    def forward(self, x: Tensor, length: int) -> Tensor:
        return x[: int(length * 0.5) + 1] * 0.25


class Floats(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.share = Share()

    def forward(self, k: Tensor) -> tuple[Tensor, ...]:
        positions = torch.arange(k.size(0)) / 2.5
        return k * (1 / 80), k.sum() - 0.5, k.float().mean() * 0.1, k // 0.7, positions, self.share(k, 4)


def save_feeds(file: Path, model: Any, feeds: list[tuple[Tensor, ...]]) -> None:
    arrays: dict[str, Any] = {}
    for number, feed in enumerate(feeds):
        result = model(*feed)
        for role, tensors in ("input", feed), ("output", result if isinstance(result, tuple) else (result,)):
            arrays |= {f"{number}.{role}{index}": x.numpy() for index, x in enumerate(tensors)}
    numpy.savez(file.with_suffix(".npz"), **arrays)


def padded(*rows: str) -> tuple[Tensor, ...]:
    padding = torch.tensor([[mark == "." for mark in row] for row in rows])
    return torch.randn(*padding.shape, 8), padding


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    at_the_ends = [padded("xxxx", "xx.."), padded("xxx..", "x....", "xx..."), padded("xx")]
    empty_row = padded("xx.", "...")
    scattered = padded("x.x.", ".xxx")
    checked = Encoder().eval()
    unchecked = Encoder(mask_check=False).eval()
    floats = Floats().eval()
    counts: list[tuple[Tensor, ...]] = [(torch.arange(9),), (torch.arange(20) * 7,)]
    for name, model, saved, feeds in [
        ("scripted_encoder.pt", checked, torch.jit.script(checked), [*at_the_ends, empty_row, scattered]),
        ("unchecked_encoder.pt", unchecked, torch.jit.script(unchecked), [*at_the_ends, scattered]),
        (
            "traced_encoder.pt",
            checked,
            torch.jit.trace(checked, at_the_ends[0], check_trace=False),
            at_the_ends,
        ),
        ("traced_floats.pt", floats, torch.jit.trace(floats, counts[0]), counts),
    ]:
        saved.save(folder / name)
        save_feeds(folder / name, model, feeds)

    # Export never nests, so the program leaves values where eager PyTorch has zeros.
    sizes = {0: Dim("batch", max=3), 1: Dim("length", max=6)}
    program = torch.export.export(checked, at_the_ends[0], dynamic_shapes=(sizes, sizes))
    torch.export.save(program, folder / "exported_encoder.pt2")
    save_feeds(folder / "exported_encoder.pt2", program.module(), [*at_the_ends, scattered])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    with torch.no_grad():
        main(Path(sys.argv[1]))
