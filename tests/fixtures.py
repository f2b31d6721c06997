"""Write the models that the Rust tests cannot make themselves: fixtures.py FOLDER."""

import enum
import io
import re
import sys
import warnings
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import torch
from safetensors.torch import save_file
from torch import Tensor, nn


class Filter(nn.Module):
    def forward(self, x):
        return torch.special.bessel_j0(x).abs()


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.filters = nn.ModuleList([Filter(), Filter()])

    def forward(self, x):
        for each in self.filters:
            x = each(x)
        return x


class Spectral(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = Encoder()

    def forward(self, x):
        return torch.linalg.matrix_exp(self.encoder(x)[..., :3]).relu()


class Extended(nn.Module):
    def forward(self, x):
        return torch.special.airy_ai(torch.ops.mine.twice(x))


class CountingBuffer(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(2))

    def forward(self, x):
        self.calls[0].add_(1)
        return x * self.calls[0]


class CountingAttribute(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        return x * self.calls


class Cached(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("keys", torch.zeros(1, 2, 12, 4))
        self.length = 0

    def forward(self, x):
        self.keys.index_copy_(2, torch.arange(x.size(2)) + self.length, x)
        self.length += x.size(2)
        return x @ self.keys.transpose(2, 3)


class GrowingState(nn.Module):
    def __init__(self):
        super().__init__()
        self.kept = torch.zeros(2)

    def forward(self, x):
        self.kept = torch.cat([self.kept, x])
        return self.kept.sum()


class LazyState(nn.Module):
    kept: torch.Tensor | None

    def __init__(self):
        super().__init__()
        self.kept = None

    def forward(self, x):
        kept = self.kept
        self.kept = x
        return x if kept is None else x + kept


class TiedState(nn.Module):
    def __init__(self):
        super().__init__()
        self.kept = torch.zeros(2)
        self.last = torch.zeros(2)

    def forward(self, x):
        before = self.last + self.kept.add_(x)
        self.last = self.kept
        return before


class FlaggedState(nn.Module):
    def __init__(self):
        super().__init__()
        self.started = False
        self.kept = torch.zeros(2)

    def forward(self, x):
        self.kept = self.kept + x if self.started else x
        self.started = True
        return self.kept * 2


class Quantizable(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 16, 3, padding=1)
        self.block = nn.Conv2d(16, 16, 3, padding=1, groups=2, bias=False)
        self.up = nn.ConvTranspose2d(16, 2, 2, stride=2)
        self.head = nn.Sequential(nn.Linear(512, 64), nn.GELU(), nn.Linear(64, 32))

    def forward(self, x):
        x = self.stem(x).relu()
        return self.head(self.up((self.block(x) + x).relu()).flatten(1))


def outlying():
    """Its first input is to be hundreds of times the others, and its weights make up for that."""
    linear = nn.Linear(64, 64, bias=False)
    linear.weight.data[:, 0] /= 300
    return linear


class Placed(nn.Module):
    """Names its device in each way that models do."""

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout(), nn.ReLU())
        self.body[1].running_mean.normal_()
        self.offset = torch.randn(6)

    def forward(self, x):
        rows = torch.arange(x.size(0), device=x.device).view(-1, 1, 1, 1)
        return self.body(x) + self.offset.to(x) + rows + torch.ones(6, device="cpu").to("cpu").to(x.dtype)


class Mode(enum.Enum):
    SUM = 1
    MEAN = 2


class Pair(NamedTuple):
    low: Tensor
    high: Tensor


class Scaler:
    def __init__(self, factor: float):
        self.factor = factor

    def apply(self, x: Tensor) -> Tensor:
        return x * self.factor


class Idioms(nn.Module):
    table: Tensor | None

    def __init__(self):
        super().__init__()
        self.table, self.mode = None, Mode.MEAN
        self.heads = nn.ModuleDict({"a": nn.Linear(4, 4), "b": nn.Tanh()})

    def forward(self, x):
        table = self.table
        if table is None:
            table = torch.arange(4.0)
            self.table = table
        with torch.no_grad():
            x = Scaler(2.0).apply(x) + table
        outputs = {name: head(x) for name, head in self.heads.items()}
        waited = torch.jit.wait(torch.jit.fork(torch.neg, outputs["a"]))
        assert bool(torch.isfinite(x).all())
        return Pair(waited, x.mean() if self.mode == Mode.MEAN else x.sum()), outputs


class NoForward(nn.Module):
    @torch.jit.export
    def encode(self, x):
        return x


class Gain(nn.Module):
    def forward(self, x):
        return x * 1e6


class Wave(nn.Module):
    def forward(self, x):
        return (x / 1e3).sin()


class Touchy(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 8))
        self.gain, self.wave, self.head = Gain(), Wave(), nn.Linear(8, 2)

    def forward(self, x):
        x = self.stem(x)
        return self.wave(self.gain(x)), self.head(x)


@torch.library.custom_op("mine::twice", mutates_args=())
def twice(x: Tensor) -> Tensor:
    return x * 2


twice.register_fake(torch.empty_like)


class Foreign(nn.Module):
    def forward(self, x):
        return torch.ops.mine.twice(x)


def rewritten(source, path, change):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)))


def write_mistakes(folder):
    x, linear = torch.randn(2, 4), nn.Linear(4, 4)
    torch.save({"epoch": 3, "model": linear.state_dict()}, folder / "checkpoint.pt")
    torch.save(linear.state_dict(), folder / "legacy.pt", _use_new_zipfile_serialization=False)
    torch.save(linear, folder / "pickled.pt")
    relu = '<ir_version: 10, opset_import: ["": 22]> g (float[2] x) => (float[2] y) { y = Relu(x) }'
    onnx.save(onnx.parser.parse_model(relu), folder / "relu.onnx")
    torch.jit.script(linear.double()).save(folder / "double.pt")
    unready = {"dropout.training": nn.Dropout(), "norm.training": nn.BatchNorm1d(4), "foreign": Foreign()}
    for name, model in unready.items():
        torch.jit.trace(model, x, check_trace=False).save(folder / f"{name}.pt")
        torch.export.save(torch.export.export(model, (x,)), folder / f"{name}.pt2")
    rewritten(
        folder / "frozen.pt",
        folder / "newer.pt",
        lambda name, data: b"99" if name.endswith("/version") else data,
    )
    rewritten(
        folder / "exported.pt2",
        folder / "newer.pt2",
        lambda _, data: re.sub(rb'"major": \d+', b'"major": 99', data),
    )


def write_arrays(folder):
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    arrays = {
        "c": x,
        "fortran": np.asfortranarray(x),
        "big_endian": x.astype(">f4"),
        "double": x.astype(float) * 10,
        "dates": np.zeros(2, "datetime64[D]"),
        "objects": {"x": x},
    }
    for name, array in arrays.items():
        np.save(folder / name, array)
    with open(folder / "version_2.npy", "wb") as file:
        np.lib.format.write_array(file, x, (2, 0))
    (folder / "short.npy").write_bytes((folder / "c.npy").read_bytes()[:-1])
    np.savez(folder / "unnamed", x)
    np.savez_compressed(folder / "compressed", x)
    np.savez(folder / "named", b=x * 10, a=x)
    np.savez(
        folder / "types", *[x.astype(code) for code in ["f2", "f8", "i8", "i4", "i1", "u1", "?"]], 5, x[:0]
    )


def as_if_from_gpu(module, path):
    """Save with every storage and device constant on cuda:0, as a machine with a GPU would have."""
    saved = io.BytesIO()
    torch.jit.save(module, saved)

    def moved(name, data):
        if name.endswith(".pkl"):
            return data.replace(b"X\x03\x00\x00\x00cpu", b"X\x06\x00\x00\x00cuda:0")
        if name.endswith(".py"):
            data = data.replace(b'"cpu"', b'"cuda:0"')
            return data.replace(b"offset = self.offset", b"offset = self.offset.cuda()")
        return data

    rewritten(saved, path, moved)


def scale_input(module, inputs: tuple[Tensor]) -> tuple[Tensor]:
    return (inputs[0] / 255,)


def shift_output(module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
    return output + 1


def hooked():
    model = nn.ReLU()
    model.register_forward_pre_hook(scale_input)
    model.register_forward_hook(shift_output)
    return model


def main(folder):
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    folder.mkdir(parents=True, exist_ok=True)
    for name, model in {"spectral": Spectral(), "extended": Extended()}.items():
        torch.jit.trace(model.eval(), torch.randn(1, 3, 8)).save(folder / f"{name}.trace.pt")
        torch.jit.script(model).save(folder / f"{name}.script.pt")
    torch.jit.trace(lambda x: x / len(x), torch.randn(12)).save(str(folder / "length.pt"))
    scripted = {
        "counting_buffer": CountingBuffer(),
        "two_layers": nn.Sequential(OrderedDict(first=nn.Linear(4, 4), second=nn.Linear(4, 3))),
        "counting_attribute": CountingAttribute(),
        "cached": Cached(),
        "quantizable": Quantizable(),
        "outlying": outlying(),
        "growing_state": GrowingState(),
        "lazy_state": LazyState(),
        "tied_state": TiedState(),
        "flagged_state": FlaggedState(),
        "idioms": Idioms(),
        "no_forward": NoForward(),
        "touchy": Touchy(),
        "hooked": hooked(),
    }
    for name, model in scripted.items():
        torch.jit.script(model.eval()).save(folder / f"{name}.pt")

    model, x = Placed(), torch.randn(3, 3, 8, 8)
    torch.jit.script(model).save(folder / "training.pt")
    torch.jit.freeze(torch.jit.script(model.eval())).save(folder / "frozen.pt")
    torch.save(model.state_dict(), folder / "weights.pt")
    torch.export.save(torch.export.export(nn.ReLU(), (torch.randn(2, 3),)), folder / "exported.pt2")
    (folder / "truncated.pt").write_bytes((folder / "frozen.pt").read_bytes()[:900])
    for name, expected, dtype in [("cuda", "float", torch.float32), ("cuda_half", "half", torch.float16)]:
        model, x = model.to(dtype), x.to(dtype)
        save_file({"input": x, "output": model(x).detach()}, folder / f"{expected}.safetensors")
        as_if_from_gpu(torch.jit.trace(model, x[:2]), folder / f"{name}.trace.pt")
        as_if_from_gpu(torch.jit.script(model), folder / f"{name}.script.pt")
    (folder / "names").mkdir(exist_ok=True)
    script, program = (
        torch.jit.script(nn.Linear(8, 8).eval()),
        torch.export.export(nn.Linear(8, 8), (torch.ones(8),)),
    )
    for length in range(1, 25):
        script.save(folder / "names" / f"{'m' * length}.pt")
        torch.export.save(program, folder / "names" / f"{'m' * length}.pt2")
    write_mistakes(folder)
    write_arrays(folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
