"""Write the exported programs that the Rust tests read: exported.py FOLDER.

Beside `NAME.pt2` go `NAME.N.feed` and `NAME.N.expected`: the tensors of a call of the eager model, in order.
"""

import dataclasses
import json
import logging
import math
import sys
import warnings
import zipfile
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import Tensor, nn, randn
from torch.export import Dim
from torch.utils._pytree import tree_leaves


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Stateful(nn.Module):
    """Every way to store a tensor."""

    def __init__(self):
        super().__init__()
        self.first, self.tied = nn.Linear(4, 4), nn.Linear(4, 4)
        self.tied.weight = self.first.weight
        self.strided = nn.Parameter(randn(6, 5)[2:, 1:].t())
        self.saved = nn.Buffer(randn(4))
        self.unsaved = nn.Buffer(randn(4) > 0, persistent=False)
        self.plain = torch.tensor([3, 0, 1, 2])

    def forward(self, x):
        y = self.tied(self.first(x)) @ self.strided + self.saved
        return y.masked_fill(self.unsaved, -2)[:, self.plain] * torch.tensor([1.0, 2.0, 3.0, 4.0])


class Nested(nn.Module):
    def forward(self, pair, table, power, *, shift, mode):
        y = pair[0] * table["gain"] + pair[1][0] ** power
        return {"sum": y + shift if mode == "add" else y, "parts": [y.neg(), (shift.exp(), None)]}


class Related(nn.Module):
    """Its sizes depend on each other."""

    def forward(self, x, twice):
        pairs = twice.view(x.size(0), 2)
        return (x[:, : x.size(1) // 2].sum(1, True) + pairs) / x.size(1) ** 0.5, torch.arange(x.numel() + 1)


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = nn.Buffer(torch.zeros(1))

    def forward(self, x):
        return x + self.calls.add_(1)


class Regions(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def forward(self, x):
        with torch.no_grad():
            scale = x.abs().amax(1, True) + 1
        with torch.autocast("cpu", torch.float16):
            half = self.linear(x / scale)
            with torch.autocast("cpu", enabled=False):
                exact = self.linear(x)
        return half, exact


class Layers(nn.Module):
    """Layers that `run_decompositions` takes apart."""

    def __init__(self):
        super().__init__()
        self.image = nn.Sequential(
            nn.Conv2d(3, 4, 3, padding=1, padding_mode="reflect"),
            nn.BatchNorm2d(4),
            nn.Hardswish(inplace=True),
            nn.MaxPool2d(2),
            nn.ConvTranspose2d(4, 4, 2, 2),
            nn.GroupNorm(2, 4),
            nn.Upsample(scale_factor=1.5, mode="bilinear"),
            nn.InstanceNorm2d(4),
            nn.PReLU(4),
            nn.AdaptiveAvgPool2d((2, 4)),
            nn.Flatten(2),
        )
        self.image[1].running_var.uniform_(0.5, 2)
        self.encoder = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True)

    def forward(self, x):
        y = self.encoder(self.image(x))
        y[:, 1:3] *= 2
        return F.scaled_dot_product_attention(y, y, y, is_causal=True).log_softmax(-1), y.unfold(2, 3, 2)


class Keywords(nn.Module):
    def forward(self, *tensors, **others):
        return tensors[0] + tensors[1].first[1:] * others["y"]


@dataclasses.dataclass
class Box:
    first: Tensor


torch.export.register_dataclass(Box, serialized_type_name="Box")


class Call(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, y, z=None):
        return self.function(x, y) if z is None else self.function(x, y, z)


def within_mask(new, mask, past):
    torch._check(past.size(0) + new.size(0) <= mask.size(0))
    return torch.cat([past, new]).sum() + mask.sum()


def patches(x):
    """Positions as DINOv3 makes them, and a square as Swin pads it."""
    grid = F.avg_pool2d(x, 4)
    rows, columns = (torch.arange(0.5, size) / size for size in grid.shape[2:])
    tokens = (grid + rows[:, None] * columns).flatten(2).transpose(1, 2)
    return tokens.reshape(x.size(0), -1), F.pad(grid, [0, -grid.size(3) % 3])


def rounded(x):
    length = x.size(0)
    part = x[: torch.sym_int(length * 0.29)].sum() + x[: torch.sym_int(length**0.5)].sum()
    is_tall = length / x.size(1) > 1.15 and math.ceil(length * 0.3) < math.floor(length / 1.5)
    return part if is_tall else x.sum()


def branching(x):
    return x.sin() if x.size(0) > 4 else x.cos()


def checked(x):
    torch._check(x.size(0) % 3 == 0)
    return x.view(3, -1).sum(0)


@torch.library.custom_op("transformers::grouped_mm_fallback", mutates_args=())
def grouped_mm(input: Tensor, weight: Tensor, offs: Tensor) -> Tensor:
    """The operator of that name, without the seconds that importing its library takes."""
    return torch.cat([rows @ matrix for rows, matrix in zip(input.tensor_split(offs.tolist()), weight)])


grouped_mm.register_fake(lambda input, weight, offs: input.new_empty(input.size(0), weight.size(2)))


def experts(x):
    ends = torch.stack([x[:, 0].gt(0).sum(), x[:, 0].isfinite().sum()]).int()
    return grouped_mm(x, torch.arange(32.0).view(2, 4, 4).sin(), ends)


def aliases(x):
    y = x.multiply(2).subtract(1).divide(3).negative().absolute().clip(0.1, 0.9)
    return torch.concat([y.arcsin(), y.fix().swapaxes(0, 1).moveaxis(0, 1)]), y.greater(0.5)


def strided(x):
    return x.permute(2, 0, 1).as_strided([2, 3], [5, 2], 1)


def deciding(x):
    scale = x.abs().mean() / 100
    steps, x = torch.while_loop(
        lambda n, x: x.abs().max() > 1, lambda n, x: (n + 1, x / 2 + scale / 50), (torch.tensor(0), x)
    )
    return steps, torch.cond(x.sum() > 0, lambda x: x.exp(), lambda x: x.cos(), (x,))


def choosing(x):
    rows = x[x[:, 0] > 0]
    count = (x[0] > 0).sum().item()
    torch._check(count >= 0)
    torch._check(count <= 4)
    return rows.view(-1, 2).sum(0), rows * 2, x.nonzero(), x.narrow(1, 0, count)


def main(folder: Path) -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.manual_seed(0)
    folder.mkdir(parents=True, exist_ok=True)

    def save(name, model, calls, dynamic=None, decompose=False, keywords=None, strict=False):
        """The first of `calls` is the sample."""
        model, keywords = (model if isinstance(model, nn.Module) else Function(model)).eval(), keywords or {}
        calls = [call if isinstance(call, tuple) else (call,) for call in calls]
        program = torch.export.export(model, calls[0], keywords, dynamic_shapes=dynamic, strict=strict)
        torch.export.save(program.run_decompositions() if decompose else program, folder / f"{name}.pt2")
        for index, call in enumerate(calls):
            for kind, value in [("feed", (call, keywords)), ("expected", model(*call, **keywords))]:
                tensors = [x.detach().contiguous() for x in tree_leaves(value) if isinstance(x, Tensor)]
                numbered = {str(position): x.clone() for position, x in enumerate(tensors)}
                save_file(numbered, folder / f"{name}.{index}.{kind}")

    def batches(*rest):
        return [randn(batch, *rest) for batch in (3, 1, 8)]

    batch, any_batch = [{0: Dim("batch", max=8)}], [{0: Dim.DYNAMIC}]
    save("stateful", Stateful(), batches(4), batch)
    save("large", lambda x: F.linear(x, x), [randn(2, 4) * 1000])
    save("lowest", lambda x: x.masked_fill(x < 0, torch.finfo(x.dtype).min), [randn(2, 4)])
    save("experts", experts, batches(4), batch)
    save("unbounded", torch.relu, batches(4), any_batch)
    save("from_two", torch.relu, batches(4), [{0: Dim("batch", min=2, max=8)}])
    save("from_three", torch.relu, [randn(3, 4)], [{0: Dim("batch", min=3, max=8)}])
    save("fixed", aliases, [randn(3, 4), randn(3, 4)])
    nested = [((randn(2), [randn(2)]), {"gain": randn(())}, 3) for _ in range(2)]
    save("nested", Nested(), nested, keywords={"shift": randn(2), "mode": "add"})
    rows = Dim("rows", max=6)
    related = [(randn(n, width), randn(2 * n)) for n, width in [(3, 7), (1, 4), (6, 9)]]
    save("related", Related(), related, [{0: rows, 1: Dim.DYNAMIC(min=4, max=9)}, {0: 2 * rows}])
    save("branching", branching, [randn(6), randn(5)], any_batch)
    save("deciding", deciding, [randn(3, 4) * 9, -randn(1, 4).abs(), randn(8, 4).abs() * 30], batch)
    save("choosing", choosing, batches(4), batch)
    save("checked", checked, [randn(9), randn(12)], [{0: Dim.AUTO}])
    save("regions", Regions(), batches(4), batch)
    save("regions_decomposed", Regions(), batches(4), batch, decompose=True)
    save("layers", Layers(), batches(3, 8, 8), any_batch)
    save("layers_decomposed", Layers(), batches(3, 8, 8), any_batch, decompose=True)
    save("counting", Counting(), [randn(2)])
    save("counting_decomposed", Counting(), [randn(2)], decompose=True)
    save("strided", strided, [randn(2, 3, 4), randn(2, 3, 4)])
    save("strided_part", lambda x: x[:, 1:].as_strided([2, 2], [1, 2]), [randn(3, 4)])
    save(
        "spectral",
        nn.Sequential(nn.ReLU(), Function(lambda x: torch.special.bessel_j0(x).abs())),
        [randn(2, 8)],
    )

    up_to_eight, free = {0: Dim.DYNAMIC(max=8)}, {0: Dim.DYNAMIC}
    boxed = [(randn(3), Box(randn(4)))]
    shapes = {"tensors": (up_to_eight, [free]), "y": free}
    save("keywords", Keywords(), boxed, shapes, keywords={"y": randn(3)})
    pairs = [(randn(a), randn(b)) for a, b in [(5, 3), (8, 1), (2, 1)]]
    longer = Call(lambda x, y: x.sum() - y.sum() if x.size(0) >= y.size(0) else y.sum())
    save("ordered", longer, pairs, [up_to_eight] * 2)
    save("ordered_strictly", longer, pairs, [up_to_eight] * 2, strict=True)
    save(
        "even",
        lambda x: x * 2 if x.size(0) % 2 != 1 else x,
        [randn(4), randn(2), randn(8)],
        [{0: Dim.DYNAMIC(max=9)}],
    )
    steps = [(randn(new), randn(new + past), randn(past)) for new, past in [(3, 6), (1, 8), (8, 8)]]
    save(
        "step",
        Call(lambda new, mask, past: torch.cat([past, new]) * mask),
        steps,
        [up_to_eight, free, up_to_eight],
    )
    layers = [
        (randn(new), randn(new + past), [randn(past) for _ in range(24)]) for new, past in [(3, 6), (1, 8)]
    ]
    attend = Call(lambda new, mask, pasts: sum(torch.cat([past, new]) * mask for past in pasts))
    save("step_of_layers", attend, layers, [free, free, [free] * 24])
    save("step_within", Call(within_mask), steps, [free] * 3)
    pictures = [randn(2, 1, 16, 20), randn(1, 1, 8, 8), randn(3, 1, 37, 55)]
    save("patches", patches, pictures, [{0: Dim.AUTO, 2: Dim.AUTO, 3: Dim.AUTO}])
    save("rounded", rounded, [randn(20, 4), randn(100, 86), randn(49, 9)], [{0: Dim.AUTO, 1: Dim.AUTO}])
    save("reciprocal", lambda x: x * (1 / (x.size(0) - 1)), [randn(4), randn(3)], [{0: Dim.AUTO(max=8)}])
    save("squeezed", Call(lambda x, y: x.squeeze() + y.sum()), pairs[:2], [up_to_eight] * 2)
    save("indexed", Call(lambda x, y: x[y]), [(randn(9), torch.tensor([8, 7]))], [free, None])
    save("large_dynamic", lambda x: F.linear(x, x), [randn(2, 4) * 1000], any_batch)
    for name, function, dynamic in [
        ("timestep", lambda x, t: x * t + t // 7 if t > 5 else x, [None, Dim.DYNAMIC]),
        ("bounded_integer", lambda x, t: torch.arange(t) * x.sum(), [None, Dim.DYNAMIC(max=20)]),
        ("unbounded_integer", lambda x, t: torch.arange(t) * x.sum(), [None, Dim.DYNAMIC]),
        ("integer_is_a_size", lambda x, t: torch.arange(t) * x, [free, Dim.DYNAMIC]),
    ]:
        save(name, Call(function), [(torch.ones(9), 9)], dynamic)

    def edited(source, target, edit):
        with zipfile.ZipFile(folder / source) as old, zipfile.ZipFile(folder / target, "w") as new:
            for name in old.namelist():
                content = old.read(name)
                is_program = name.endswith("models/model.json")
                new.writestr(name, json.dumps(edit(json.loads(content))) if is_program else content)

    future = {"schema_version": {"major": 99, "minor": 1}, "laid_out": "otherwise"}
    edited("fixed.pt2", "future.pt2", lambda _: future)
    obscure = {"guards_code": ["log(L['x'].size()[0]) < 2"]}
    edited("unbounded.pt2", "obscure.pt2", lambda old: old | obscure)
    edited("from_two.pt2", "obscure_bounded.pt2", lambda old: old | obscure)
    long = " + ".join(f"L['x'].size()[0] % {divisor}" for divisor in range(2, 400)) + " < 2000"
    edited("unbounded.pt2", "long_guard.pt2", lambda old: old | {"guards_code": [long]})


if __name__ == "__main__":
    main(Path(sys.argv[1]))
