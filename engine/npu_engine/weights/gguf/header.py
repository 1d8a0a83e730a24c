"""Parses one file's header, and trusts nothing in it.

`gguf.GGUFReader` makes two NumPy arrays for each string of a vocabulary, which takes many seconds,
and it loops for as long as the file's counts say.
"""

import os
import struct
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from gguf import (
    GGML_QUANT_SIZES,
    GGUF_DEFAULT_ALIGNMENT,
    GGUF_MAGIC,
    GGMLQuantizationType,
    GGUFReader,
    GGUFValueType,
    dequantize,
)

from npu_engine.weights.gguf.stored import StoredTensor

# Gemma 4's header, which is among the largest, has 16 MiB and 1.3 million values.
_MAX_BYTES = 64 << 20
_MAX_VALUES = 1 << 22
MAX_ENTRIES = 1 << 16
_MAX_DIMENSIONS = 4
_VERSIONS = (2, 3)


@dataclass
class Header:
    metadata: dict[str, Any]
    tensors: dict[str, StoredTensor]


def read_header(path: Path) -> Header:
    """Raises ValueError, with the fault in words."""
    with path.open("rb") as file:
        cursor = _Cursor(file)
        _check_version(*cursor.unpack("<II"))
        tensor_count, key_count = cursor.unpack("<QQ")
        if max(tensor_count, key_count) > MAX_ENTRIES:
            raise ValueError(f"it claims {tensor_count} tensors and {key_count} metadata keys")
        metadata = _by_name([cursor.entry() for _ in range(key_count)], "metadata key")
        tensors = _by_name([cursor.tensor(path) for _ in range(tensor_count)], "tensor")
    alignment = metadata.get("general.alignment", GGUF_DEFAULT_ALIGNMENT)
    if type(alignment) is not int or alignment < 1 or alignment.bit_count() != 1:
        raise ValueError(f"general.alignment is {alignment!r:.50}, and not a power of two")
    start = cursor.position + -cursor.position % alignment
    _check_places(tensors, alignment, cursor.size - start)
    return Header(metadata, {n: replace(t, offset=start + t.offset) for n, t in tensors.items()})


def _check_version(magic: int, version: int) -> None:
    if magic != GGUF_MAGIC:
        raise ValueError("it does not start with GGUF's magic number")
    if version and not version & 0xFFFF:
        raise ValueError("it is big-endian, and only little-endian files are supported")
    if version not in _VERSIONS:
        raise ValueError(f"it is of GGUF version {version}, and only 2 and 3 are supported")


def _by_name(entries: list[tuple[str, Any]], what: str) -> dict[str, Any]:
    found = {}
    for name, entry in entries:
        if name in found:
            raise ValueError(f"it has the {what} {name!r:.100} twice")
        found[name] = entry
    return found


def _check_places(tensors: dict[str, StoredTensor], alignment: int, data_bytes: int) -> None:
    """Tensors lie end to end, so a gap too means that a shape, a type or an offset is wrong."""
    end = 0
    for name, tensor in sorted(tensors.items(), key=lambda entry: entry[1].offset):
        expected, end = end + -end % alignment, tensor.offset + tensor.nbytes
        if end > data_bytes:
            raise ValueError(f"it is cut short, and ends before the tensor {name!r:.100} does")
        if tensor.offset != expected:
            fault = "overlaps" if tensor.offset < expected else "does not follow"
            raise ValueError(f"the tensor {name!r:.100} {fault} the one before it")


class _Cursor:
    def __init__(self, file: BinaryIO) -> None:
        self._file, self.position, self._values = file, 0, 0
        self.size = os.fstat(file.fileno()).st_size

    def take(self, count: int) -> bytes:
        self.position += count
        if self.position > self.size:
            raise ValueError("it is cut short, or a length in its header is wrong")
        if self.position > _MAX_BYTES:
            raise ValueError(f"its header is longer than {_MAX_BYTES >> 20} MiB")
        return self._file.read(count)

    def unpack(self, layout: str) -> tuple[int, ...]:
        return struct.unpack(layout, self.take(struct.calcsize(layout)))

    def string(self) -> str:
        return self.take(int.from_bytes(self.take(8), "little")).decode()

    def entry(self) -> tuple[str, Any]:
        key, (kind,) = self.string(), self.unpack("<I")
        if kind == GGUFValueType.ARRAY:
            return key, self._array(key, *self.unpack("<IQ"))
        (value,) = self._array(key, kind, 1)
        # The shortest decimal that rounds to it, which is what the config said: 1e-05.
        return key, float(str(np.float32(value))) if kind == GGUFValueType.FLOAT32 else value

    def tensor(self, path: Path) -> tuple[str, StoredTensor]:
        name, (rank,) = self.string(), self.unpack("<I")
        subject = f"the tensor {name!r:.100}"
        if not 0 < rank <= _MAX_DIMENSIONS:
            raise ValueError(f"{subject} has {rank} dimensions")
        *sizes, number, offset = self.unpack(f"<{rank}QIQ")
        if (ggml_type := _readable_type(number)) is None:
            known = {each.value: each.name for each in GGMLQuantizationType}
            raise ValueError(f"{subject} has the unsupported type {known.get(number, number)}")
        if not all(sizes) or sizes[0] % GGML_QUANT_SIZES[ggml_type][0]:
            raise ValueError(f"{subject} cannot be {ggml_type.name} of shape {sizes[::-1]}")
        return name, StoredTensor(path, offset, ggml_type, tuple(sizes[::-1]))

    def _array(self, key: str, kind: int, count: int) -> list[Any]:
        self._values += count
        if self._values > _MAX_VALUES:
            raise ValueError(f"{key!r:.100} claims {count} values, which is too many")
        if kind == GGUFValueType.STRING:
            return [self.string() for _ in range(count)]
        scalars: dict[Any, Any] = GGUFReader.gguf_scalar_to_np
        if kind not in scalars:
            raise ValueError(f"{key!r:.100} has the unsupported value type {kind}")
        dtype = np.dtype(scalars[kind]).newbyteorder("<")
        return list(np.frombuffer(self.take(count * dtype.itemsize), dtype).tolist())


@cache
def _readable_type(number: int) -> GGMLQuantizationType | None:
    """The type, if the installed `gguf` can dequantize it."""
    try:
        ggml_type = GGMLQuantizationType(number)
        dequantize(np.zeros(GGML_QUANT_SIZES[ggml_type][1], np.uint8), ggml_type)
    except (ValueError, NotImplementedError):
        return None
    return ggml_type
