"""Writes small archives, as PyTorch and NumPy do, for `tests/suite/damage.rs` to damage."""

import sys
import warnings
import zipfile
from pathlib import Path

import numpy as np
import torch
from torch import nn


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.linear = nn.Linear(4, 4)
        self.constant = torch.randn(4)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        # Only the stored sample is large enough to overflow fp16, which shows that it was used.
        return self.linear(x * x) + self.constant


def deflate(source: Path, path: Path) -> None:
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            with new.open(name, "w", force_zip64=True) as entry:
                entry.write(old.read(name))


def drop_checksums(source: Path, path: Path) -> None:
    writer = torch._C.PyTorchFileWriter(str(path), False)
    with zipfile.ZipFile(source) as old:
        for name in old.namelist():
            record, content = name.split("/", 1)[1], old.read(name)
            if not record.endswith("serialization_id"):
                writer.write_record(record, content, len(content))
    writer.write_end_of_file()


def main(folder: Path) -> None:
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    folder.mkdir(parents=True, exist_ok=True)
    model, x = Model().eval(), torch.randn(2, 4) * 1000
    program = torch.export.export(model, (x,))
    torch.jit.trace(model, x).save(folder / "plain.pt")
    torch.export.save(program, folder / "plain.pt2")
    np.savez(folder / "plain", x=x.numpy(), y=np.arange(3))
    np.savez_compressed(folder / "deflated", x=x.numpy(), y=np.arange(3))

    # This option reaches only what `torch.save` writes, which in a program is the samples.
    torch.serialization.set_crc32_options(False)
    torch.export.save(program, folder / "unchecked_samples.pt2")
    for suffix in ["pt", "pt2"]:
        deflate(folder / f"plain.{suffix}", folder / f"deflated.{suffix}")
        drop_checksums(folder / f"plain.{suffix}", folder / f"unchecked.{suffix}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
