"""Writes `VERSION.pt2` beside itself, for `tests/suite/versions.rs`. Run it with PyTorch 2.6, 2.7 and 2.8."""

from pathlib import Path

import torch
from torch import Tensor, nn


class Model(nn.Module):
    """It has a tensor of each kind that a state dict or the constants can hold."""

    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.arange(9.0).view(3, 3))
        self.tied = self.weight
        self.empty = nn.Parameter(torch.empty(0, 3))
        self.register_buffer("strided", torch.arange(12.0).view(3, 4).t()[1:])
        self.register_buffer("bf16", torch.tensor([0.5, -2, 3], dtype=torch.bfloat16), persistent=False)
        self.mask = torch.tensor([False, True, False])

    def forward(self, x: Tensor, *, shift: Tensor) -> dict[str, Tensor]:
        y = x @ torch.cat([self.weight, self.empty]) @ self.strided @ self.tied
        return {"y": y * self.bf16, "masked": shift.masked_fill(self.mask, -torch.inf)}


def main() -> None:
    version = ".".join(torch.__version__.split(".")[:2])
    # One file has a named dimension, which needs no guards, and a later protocol than the default.
    is_other = version == "2.7"
    batch = torch.export.Dim("batch", max=8) if is_other else torch.export.Dim.DYNAMIC
    program = torch.export.export(
        Model(),
        (torch.ones(2, 3),),
        {"shift": torch.ones(3)},
        dynamic_shapes={"x": {0: batch}, "shift": None},
    )
    # A trace has this machine's paths.
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)
    options = {"pickle_protocol": 4} if is_other else {}
    torch.export.save(program, Path(__file__).with_name(f"{version}.pt2"), **options)


if __name__ == "__main__":
    main()
