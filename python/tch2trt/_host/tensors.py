"""Tensors: how they lie in memory, and new ones over the compiler's bytes."""

import ctypes

import torch

from . import trees

#: The element types, by their codes in libtorch.
DTYPES = {
    0: torch.uint8,
    1: torch.int8,
    2: torch.int16,
    3: torch.int32,
    4: torch.int64,
    5: torch.float16,
    6: torch.float32,
    7: torch.float64,
    8: torch.complex32,
    9: torch.complex64,
    10: torch.complex128,
    11: torch.bool,
    12: torch.qint8,
    13: torch.quint8,
    14: torch.qint32,
    15: torch.bfloat16,
}
_CODES = {dtype: code for code, dtype in DTYPES.items()}


def layout(x: torch.Tensor) -> tuple[int, bool, tuple[int, ...], tuple[int, ...], int, int, int | None]:
    """The type's code, whether it is dense, sizes, strides, address, storage and GPU."""
    code = _CODES.get(x.dtype, -1)
    gpu = x.device.index if x.is_cuda else None
    if x.is_nested:
        return code, False, (), (), 0, 0, gpu
    if x.layout is not torch.strided:
        return code, False, x.shape, (), 0, 0, gpu
    return code, True, x.shape, x.stride(), x.data_ptr(), x.untyped_storage()._cdata, gpu


def gpu_of(values: object) -> int | None:
    """The first GPU that one of the tensors is on, or else PyTorch's current GPU if it has used any."""
    for leaf in trees.flatten(values)[0]:
        if isinstance(leaf, torch.Tensor) and leaf.is_cuda:
            return int(leaf.device.index)
    return int(torch.cuda.current_device()) if torch.cuda.is_initialized() else None


def tensor(memory: tuple[int, int, object], code: int, sizes: list[int]) -> torch.Tensor:
    """`memory` is an address, a length in bytes, and the object that keeps them alive."""
    address, length, owner = memory
    dtype = DTYPES[code]
    if length == 0:
        return torch.empty(sizes, dtype=dtype, device="cpu")
    buffer = (ctypes.c_char * length).from_address(address)
    vars(buffer)["owner"] = owner
    # PyTorch's kernels take every element to be aligned.
    is_aligned = address % dtype.itemsize == 0
    return torch.frombuffer(buffer if is_aligned else bytearray(buffer), dtype=dtype).view(sizes).detach()
