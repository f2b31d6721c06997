"""What the sweeps over whole libraries of models share."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn

from case import Case, enliven


class ByKeyword(nn.Module):
    """Passes its inputs under their names, and keeps the tensors at the top of the result."""

    def __init__(self, model: nn.Module, names: list[str]) -> None:
        super().__init__()
        self.model = model
        self.names = names

    def forward(self, *inputs: Tensor) -> list[Tensor]:
        result = self.model(**dict(zip(self.names, inputs)))
        if isinstance(result, Tensor):
            return [result]
        values = result.values() if isinstance(result, Mapping) else result
        return [value for value in values if isinstance(value, Tensor)]


@torch.no_grad()
def batched_case(model: nn.Module, inputs: Callable[[int], dict[str, Tensor]]) -> Case:
    """An exported case with a dynamic batch. `inputs` makes the arguments for a batch of a given size."""
    named = inputs(2)
    samples = tuple(named.values())
    wrapped = enliven(ByKeyword(model, list(named)), samples)
    outputs = wrapped(*samples)
    if not outputs or not all(output.isfinite().all() for output in outputs):
        raise ValueError("it gives no finite tensors")
    shapes = {str(at): "x".join(["1..4", *map(str, x.shape[1:])]) for at, x in enumerate(samples)}
    return Case(wrapped, samples, [tuple(inputs(3).values())], ("export",), shapes, tolerance=1e-3)
