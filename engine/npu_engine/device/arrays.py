"""Device memory is NumPy arrays. NumPy has no bfloat16, so uint16 stands for it."""

import math
import mmap
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from npu_engine.device.formats import QUANT_FORMATS, QuantFormat
from npu_engine.device.quantized import QuantizedTensor
from npu_engine.errors import OutOfMemoryError

Array = NDArray[Any]

CACHE_LINE = 64
HUGE_PAGE = 2 << 20

_DTYPES = ("float32", "uint16", "uint8", "int32", "int64", "bool")


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


class QuantizedArray(np.ndarray[Any, Any]):
    """A quantized matrix's bytes, as an executor has laid them out."""

    format: QuantFormat


def with_format(array: Array, format_name: str | None) -> Array:
    """The same memory, which now says what it holds if that is a quantized matrix."""
    if format_name not in QUANT_FORMATS:
        return array
    quantized = array.view(QuantizedArray)
    quantized.format = QUANT_FORMATS[format_name]
    return quantized


def as_tensor(array: Array) -> torch.Tensor:
    tensor = torch.from_numpy(array)
    if isinstance(array, QuantizedArray):
        return QuantizedTensor(tensor, array.format)
    return tensor.view(torch.bfloat16) if tensor.dtype == torch.uint16 else tensor


def as_array(tensor: torch.Tensor) -> Array:
    return (tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


def dtype_name(dtype: torch.dtype) -> str:
    return "uint16" if dtype == torch.bfloat16 else str(dtype).removeprefix("torch.")


@dataclass(frozen=True)
class Buffer:
    """A place in a slab of memory."""

    shape: tuple[int, ...]
    dtype: str
    offset: int = 0

    def __post_init__(self) -> None:
        # NumPy would take a negative offset, or make pointers of the bytes.
        if self.dtype not in _DTYPES or self.offset < 0 or self.offset % CACHE_LINE:
            raise ValueError(f"a buffer cannot hold {self.dtype!r:.50} at offset {self.offset}")
        if min(self.shape, default=1) < 1:
            raise ValueError(f"a buffer cannot have the shape {self.shape}")

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def view(self, slab: Array) -> Array:
        return np.ndarray(self.shape, self.dtype, slab, self.offset)


def prefer_huge_pages(region: mmap.mmap) -> None:
    with suppress(AttributeError, OSError):  # Only Linux has them, and not in every build.
        region.madvise(mmap.MADV_HUGEPAGE)


def allocate(nbytes: int, huge_pages: bool = True) -> Array:
    """Zeroed bytes that take no memory until they are touched."""
    try:
        region = mmap.mmap(-1, nbytes + HUGE_PAGE, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    except (OSError, OverflowError) as error:
        raise OutOfMemoryError(f"the system refused {nbytes:,} bytes: {error}") from error
    if huge_pages:
        prefer_huge_pages(region)
    whole = np.frombuffer(region, np.uint8)
    start = -whole.ctypes.data % HUGE_PAGE
    return whole[start : start + nbytes]


def allocate_together(buffers: Mapping[str, Buffer]) -> dict[str, Array]:
    """In one slab, since each allocation takes a huge page at least."""
    sizes = (round_up(each.nbytes, CACHE_LINE) for each in buffers.values())
    *offsets, total = accumulate(sizes, initial=0)
    slab = allocate(total)
    return {name: buffers[name].view(slab[at:]) for name, at in zip(buffers, offsets, strict=True)}
