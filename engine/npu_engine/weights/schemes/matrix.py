"""A matrix that a checkpoint stores as several tensors: codes, scales and zero points."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from typing import ClassVar, Literal, Protocol

import torch
from torch import Tensor
from torch.nn.functional import pad

from npu_engine.device.formats import (
    GROUP,
    QUANT_FORMATS,
    QuantFormat,
    ScaleType,
    in_groups,
    scaled_format,
)
from npu_engine.device.quantized import QuantizedTensor

Parts = Mapping[str, Tensor]  # By role: "codes", "scales", and so on.
Levels = Literal["integer", "e4m3", "e5m2", "e2m1"]

_SCALE_TYPES: dict[torch.dtype, ScaleType] = {
    torch.float16: "float16",
    torch.bfloat16: "bfloat16",
    torch.float32: "float32",
    # Exponents, which are widened to this.
    torch.uint8: "bfloat16",
    torch.float8_e8m0fnu: "bfloat16",
}


class Settings(Protocol):
    """What the config says that the tensors' shapes do not."""

    @property
    def label(self) -> str: ...
    @property
    def bits(self) -> Collection[int]: ...
    @property
    def group_shapes(self) -> Collection[tuple[int, int]]: ...
    @property
    def is_symmetric(self) -> bool: ...
    @property
    def is_reordered(self) -> bool: ...
    @property
    def zeros_less_one(self) -> bool: ...


class StoredMatrix(ABC):
    """A subclass reads one layout. It raises ValueError at the first tensor that does not fit."""

    # By role, the ends that its tensors' names may have, after those of `WHOLE` are cut off.
    NAMES: ClassVar[dict[str, tuple[str, ...]]]
    WHOLE: ClassVar[str] = ""  # The end of the unquantized tensor's name.
    is_transposed: ClassVar[bool] = False

    shape: tuple[int, ...]  # [..., columns, depth]
    levels: Levels = "integer"
    bits: int
    group_shape: tuple[int, int]  # The rows, and the weights of each, that share a scale.
    has_zero_points = False
    is_reordered = False  # Whether a group's weights lie scattered along the row.

    def __init__(self, headers: Parts, settings: Settings) -> None:
        self.settings, self._scale_dtype = settings, headers["scales"].dtype
        self.describe(headers)

    @abstractmethod
    def describe(self, headers: Parts) -> None:
        """Sets the attributes above."""

    @abstractmethod
    def codes(self, parts: Parts) -> Tensor:
        """A byte for each weight. Integers are unsigned."""

    def scales(self, parts: Parts) -> Tensor:
        """[..., groups of rows, groups]"""
        scales = parts["scales"]
        is_exponent = scales.dtype in (torch.uint8, torch.float8_e8m0fnu)
        return torch.exp2(scales.view(torch.uint8) - 127.0) if is_exponent else scales.float()

    def zero_points(self, parts: Parts) -> Tensor | None:
        """Shaped as the scales are. Without them, zero is the middle code."""
        return None

    @property
    def format(self) -> QuantFormat | None:
        """The one that holds its values exactly, if the kernels have any."""
        scale, group = _SCALE_TYPES.get(self._scale_dtype), self.group_shape[1]
        if not scale or self.is_reordered or (group % GROUP and group < self.shape[-1]):
            return None
        return native_format(self.levels, self.bits, self.has_zero_points, scale)

    def header(self) -> Tensor:
        meta = torch.empty(self.shape, device="meta")
        matrix = QuantizedTensor.placeholder(self.format, self.shape) if self.format else meta
        return matrix.mT if self.is_transposed else matrix

    def load(self, parts: Parts) -> Tensor:
        codes, scales, zeros = self.codes(parts), self.scales(parts), self.zero_points(parts)
        if self.levels == "e4m3" and (codes & 127 == 127).any():
            raise ValueError("a weight is not a number")
        if not scales.isfinite().all():
            raise ValueError("a scale is not finite")
        if not self.has_zero_points and zeros is not None and (zeros != self._middle).any():
            raise ValueError("its zero points are not symmetric, though config.json says so")
        group = self._groups(parts)
        if self.format:
            matrix = self._encode(self.format, codes, scales, zeros, group[::GROUP])
        else:
            offset = self._middle if zeros is None else self._spread(zeros, group).float()
            matrix = (self._levels(codes) - offset) * self._spread(scales, group)
        return matrix.mT if self.is_transposed else matrix

    def find_groups(self, rows: int, groups: int) -> None:
        """Sets `group_shape`, given how many scales there are each way."""
        columns, depth = self.shape[-2:]
        if groups == 1 and rows in (1, columns):
            self.group_shape = (columns // rows, depth)
            return
        stated = self.settings.group_shapes
        fitting = [
            (r, g) for r, g in stated if (-(-columns // r), -(-depth // g)) == (rows, groups)
        ]
        if len(fitting) != 1:
            raise ValueError(
                f"{rows} by {groups} scales for {columns} by {depth} weights do not fit the "
                "size of group that config.json states"
            )
        self.group_shape = fitting[0]

    @property
    def _middle(self) -> int:
        return 1 << self.bits - 1 if self.levels == "integer" else 0

    def _groups(self, parts: Parts) -> Tensor:
        """The group of each weight in a row."""
        in_order = torch.arange(self.shape[-1]) // self.group_shape[1]
        stated = parts.get("groups", in_order)
        if not torch.equal((stated.sort()[0] if self.is_reordered else stated).long(), in_order):
            raise ValueError("its g_idx does not fit the groups that config.json states")
        return stated.long()

    def _spread(self, values: Tensor, groups: Tensor) -> Tensor:
        """One for each row, and each of `groups`."""
        rows = torch.arange(self.shape[-2]) // self.group_shape[0]
        return values[..., groups].index_select(-2, rows)

    def _levels(self, codes: Tensor) -> Tensor:
        if self.levels == "e2m1":
            return torch.tensor(QUANT_FORMATS["MXFP4"].table)[codes.int()] / 2
        dtypes = {"e4m3": torch.float8_e4m3fn, "e5m2": torch.float8_e5m2, "integer": torch.uint8}
        return codes.view(dtypes[self.levels]).float()

    def _encode(
        self,
        target: QuantFormat,
        codes: Tensor,
        scales: Tensor,
        zeros: Tensor | None,
        groups: Tensor,
    ) -> Tensor:
        headers = {"scale": scales / 2 if self.levels == "e2m1" else scales}
        if target.zero_points and zeros is not None:
            headers["zero_points"] = zeros
        elif self.levels == "integer":  # It wraps around into an int8.
            codes = codes - self._middle + (8 if target.bits == 4 else 0)
        spread = {name: self._spread(each, groups)[..., None] for name, each in headers.items()}
        return QuantizedTensor(target.encode(in_groups(codes), **spread), target, self.shape[-1])


def native_format(
    levels: Levels, bits: int, has_zero_points: bool, scale: ScaleType
) -> QuantFormat | None:
    if levels == "e2m1":
        return QUANT_FORMATS["MXFP4"] if scale == "bfloat16" else None
    if levels == "integer" and bits <= 4:
        return scaled_format("uint4" if has_zero_points else "uint4b8", scale)
    if levels == "e5m2" or has_zero_points:
        return None
    return scaled_format("fp8" if levels == "e4m3" else "int8", scale)


def expect(headers: Parts, role: str, dtype: torch.dtype | None, *shape: int) -> None:
    """A part that is there must have this shape, and this dtype or else any of floats."""
    found = headers.get(role)
    if found is None:
        return
    is_typed = found.dtype == dtype if dtype else found.is_floating_point()
    if not is_typed or found.shape != shape:
        raise ValueError(
            f"its {role.replace('_', ' ')} are {found.dtype} {list(found.shape)}, "
            f"not {dtype or 'floats'} {list(shape)}"
        )


def unpack_words(words: Tensor, bits: int, count: int) -> Tensor:
    """`count` values from each row of int32, which is one stream of bits, the lowest first."""
    data = pad(words.contiguous().flatten().view(torch.uint8).view(len(words), -1), (0, 1))
    start = torch.arange(count) * bits
    low, shift = data[:, start // 8], (start % 8).to(torch.uint8)
    if 8 % bits:  # A value may reach into the next byte.
        low = low.short() | data[:, start // 8 + 1].short() << 8
    return (low >> shift & (1 << bits) - 1).to(torch.uint8)
