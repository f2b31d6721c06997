"""Noticing that the tensors which an engine holds as constants have changed."""

import ctypes
import hashlib
from collections.abc import Iterator, Sequence

import torch

#: Small tensors are compared together, up to this many bytes, because each comparison waits for the GPU.
_BATCH_BYTES = 64 << 20


class Watch:
    """The values that some tensors had.

    A version counter would miss a write through `.data` or NumPy, so this keeps a copy to compare with.
    """

    def __init__(self, tensors: Sequence[torch.Tensor], is_frozen: bool) -> None:
        self.digests = [digest(tensor) for tensor in tensors]
        self._versions = _versions(tensors)
        self._copies = None if is_frozen else [batch.clone() for batch in _batches(tensors)]

    def matches(self, tensors: Sequence[torch.Tensor]) -> bool:
        if self._copies is None:
            return self._versions == _versions(tensors)
        return all(map(torch.equal, self._copies, _batches(tensors)))


def digest(tensor: torch.Tensor) -> str:
    return f"{tensor.dtype}{list(tensor.shape)}{hashlib.sha256(to_bytes(tensor)).hexdigest()}"


def to_bytes(tensor: torch.Tensor) -> bytes:
    """PyTorch's own way to a tensor's bytes needs NumPy."""
    flat = _flat(tensor).cpu()
    return bytes((ctypes.c_char * flat.numel()).from_address(flat.data_ptr())) if flat.numel() else b""


def _flat(tensor: torch.Tensor) -> torch.Tensor:
    """As bytes, in which a NaN equals itself."""
    dense = tensor.detach().resolve_conj().resolve_neg().contiguous()
    return dense.as_strided([dense.numel()], [1]).view(torch.uint8)


def _versions(tensors: Sequence[torch.Tensor]) -> list[tuple[int, int]]:
    return [(tensor.data_ptr(), 0 if tensor.is_inference() else tensor._version) for tensor in tensors]


def _batches(tensors: Sequence[torch.Tensor]) -> Iterator[torch.Tensor]:
    batch: list[torch.Tensor] = []
    size = 0
    for flat in map(_flat, tensors):
        if batch and (size + flat.numel() > _BATCH_BYTES or flat.device != batch[0].device):
            yield _joined(batch)
            batch = []
            size = 0
        batch.append(flat)
        size += flat.numel()
    if batch:
        yield _joined(batch)


def _joined(batch: Sequence[torch.Tensor]) -> torch.Tensor:
    joined = batch[0] if len(batch) == 1 else torch.cat(batch)
    # Words compare several times faster than bytes.
    is_aligned = joined.numel() % 8 == 0 and joined.storage_offset() % 8 == 0
    return joined.view(torch.int64) if is_aligned and joined.numel() else joined
