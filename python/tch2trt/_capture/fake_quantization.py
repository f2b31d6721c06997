"""What PyTorch needs in order to capture its own fake quantization."""

import torch


def settle_switches(model: torch.nn.Module) -> None:
    """`FakeQuantize` branches on two buffers, which export can follow only as Python's own values."""
    for module in model.modules():
        if getattr(module.forward, "__qualname__", "") == "FakeQuantize.forward":
            for name in {"observer_enabled", "fake_quant_enabled"} & module._buffers.keys():
                setattr(module, name, module._buffers.pop(name).tolist())
