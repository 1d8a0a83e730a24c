"""The forms that a weight matrix [columns, depth] takes: floats, or quantized blocks.

A quantized matrix is uint8 [columns, blocks, a block's bytes], with the depth padded by zeros. A
weight is `scale * level - minimum`. Artifacts store these bytes under their format's name, so
neither may change.
"""

from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import pad

# What the settings can ask for. A quantized checkpoint brings formats of its own.
WeightFormat = Literal["float32", "bfloat16", "int8", "int4"]
ScaleType = Literal["bfloat16", "float16", "float32"]

GROUP = 32  # Inputs that share a scale, and the weights that they meet.
FLOAT_BITS = {"float32": 32, "bfloat16": 16}

# Lloyd's algorithm on groups drawn from Student's t with 12 degrees of freedom. A group's largest
# weight goes to the first level, by a negative scale if need be.
INT4_LEVELS = (-127, -104, -76, -56, -41, -29, -19, -9, 0, 9, 18, 29, 41, 55, 73, 99)
_IQ4_LEVELS = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_TWICE_E2M1 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)


@dataclass(frozen=True)
class QuantFormat:
    """A block holds a scale, what its groups add to that, and a code for each weight.

    With zero points a level is its code, and the minimum is the scale times the zero point. A
    block of several groups has a scale of its own for those. Otherwise a code is an index into
    `table`, an FP8 number, an int8, or a narrower level plus half its range.
    """

    name: str
    bits: int
    scale: ScaleType
    zero_points: bool = False
    group: int = GROUP  # Weights under one scale.
    block: int = GROUP
    table: tuple[int, ...] = ()
    is_float: bool = False

    @property
    def fields(self) -> dict[str, tuple[torch.dtype, int]]:
        """A block's fields in order, each with its type and its number of values."""
        groups = self.block // self.group
        fields = {"scale": (getattr(torch, self.scale), 1)}
        if groups > 1 and self.zero_points:
            fields["minimum_scale"] = (torch.float16, 1)
        if groups > 1:
            fields["group_scales"] = (torch.int8, groups)
        if self.zero_points:
            fields["zero_points"] = (torch.int8, groups)
        return fields | {"codes": (torch.uint8, self.block * self.bits // 8)}

    @property
    def block_bytes(self) -> int:
        return sum(dtype.itemsize * count for dtype, count in self.fields.values())

    @property
    def fills_a_byte(self) -> bool:
        """Whether its levels are too large for a group's products to be summed in 16 bits."""
        return self.bits == 8 or any(not -16 <= level < 16 for level in self.table)

    def blocks_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*shape[:-1], -(-shape[-1] // self.block), self.block_bytes)

    def encode(self, codes: Tensor, **headers: Tensor) -> Tensor:
        """Each is [..., blocks, its number of values], with a byte for each code."""
        values = headers | {"codes": _pack_codes(codes.view(torch.uint8), self.bits)}
        fields = (values[name].to(dtype).contiguous() for name, (dtype, _) in self.fields.items())
        return torch.cat([field.view(torch.uint8) for field in fields], -1)

    def split(self, blocks: Tensor) -> dict[str, Tensor]:
        """Each field, in its own type."""
        sizes = [dtype.itemsize * count for dtype, count in self.fields.values()]
        return {
            name: view_as(part, dtype)
            for (name, (dtype, _)), part in zip(
                self.fields.items(), blocks.split(sizes, -1), strict=True
            )
        }

    def decode(self, blocks: Tensor) -> Tensor:
        """Float32 [..., blocks * block]."""
        fields = self.split(blocks)
        levels = self._levels(_unpack_codes(fields["codes"], self.bits))
        scale = fields["scale"].float()
        scales = scale * fields["group_scales"] if "group_scales" in fields else scale
        weights = scales[..., None] * torch.unflatten(levels, -1, (-1, self.group))
        if self.zero_points:
            minimums = fields.get("minimum_scale", scale).float() * fields["zero_points"]
            weights -= minimums[..., None]
        return weights.flatten(-3)

    def _levels(self, codes: Tensor) -> Tensor:
        if self.table:
            return torch.tensor(self.table, dtype=torch.int8)[codes.int()]
        if self.is_float:
            return codes.view(torch.float8_e4m3fn).float()
        is_offset = self.bits < 8 and not self.zero_points
        return codes.view(torch.int8) - (1 << self.bits - 1 if is_offset else 0)


def scaled_format(kind: str, scale: ScaleType) -> QuantFormat:
    """For checkpoints, whose scales keep their type. `kind` is a key of `_SCALED`."""
    return replace(_SCALED[kind], name=f"{kind}/{scale}", scale=scale)


_SCALED = {
    each.name: each
    for each in (
        QuantFormat("uint4b8", 4, "float16"),
        QuantFormat("uint4", 4, "float16", zero_points=True),
        QuantFormat("int8", 8, "float16"),
        QuantFormat("fp8", 8, "float16", is_float=True),
    )
}
_SCALE_TYPES: tuple[ScaleType, ...] = ("bfloat16", "float16", "float32")

QUANT_FORMATS = {
    each.name: each
    for each in (
        QuantFormat("int8", 8, "bfloat16"),
        QuantFormat("int4", 4, "bfloat16", table=INT4_LEVELS),
        QuantFormat("Q8_0", 8, "float16"),
        QuantFormat("Q5_0", 5, "float16"),
        QuantFormat("Q4_0", 4, "float16"),
        QuantFormat("Q4_K", 4, "float16", zero_points=True, block=256),
        QuantFormat("Q5_K", 5, "float16", zero_points=True, block=256),
        QuantFormat("Q6_K", 6, "float16", group=16, block=256),
        QuantFormat("IQ4_NL", 4, "float16", table=_IQ4_LEVELS),
        QuantFormat("MXFP4", 4, "bfloat16", table=_TWICE_E2M1),
        *(scaled_format(kind, scale) for kind in _SCALED for scale in _SCALE_TYPES),
    )
}


def code_bits(format_name: str) -> int:
    """Of one weight, in a format of either kind, without its scales."""
    return FLOAT_BITS.get(format_name) or QUANT_FORMATS[format_name].bits


def weight_bytes(format_name: str) -> float:
    """Of one weight, with its share of the scales."""
    quantized = QUANT_FORMATS.get(format_name)
    return quantized.block_bytes / quantized.block if quantized else FLOAT_BITS[format_name] / 8


def in_groups(x: Tensor) -> Tensor:
    """[..., depth] -> [..., groups, GROUP]"""
    depth = x.shape[-1]
    padded = pad(x, (0, -depth % GROUP)) if depth % GROUP else x
    return torch.unflatten(padded, -1, (-1, GROUP))


def view_as(data: Tensor, dtype: torch.dtype) -> Tensor:
    """Bytes as values of `dtype`. They are copied, since they need not be aligned."""
    return data.flatten().clone().view(dtype).view(*data.shape[:-1], -1)


def split_bytes(data: Tensor, bits: int, run: int) -> Tensor:
    """Each `run` bytes give their lowest `bits` bits as `run` values, then the next, and so on."""
    shifts = torch.arange(0, 8, bits, dtype=torch.uint8)[:, None]
    return (torch.unflatten(data, -1, (-1, 1, run)) >> shifts & (1 << bits) - 1).flatten(-3)


def _join_bytes(values: Tensor, bits: int, run: int) -> Tensor:
    first, *others = torch.unflatten(values, -1, (-1, 8 // bits, run)).unbind(-2)
    for index, part in enumerate(others, 1):
        first = first | part << index * bits
    return first.flatten(-2)


def _pack_codes(codes: Tensor, bits: int) -> Tensor:
    """A group has its nibbles and then its higher bits, both in runs of four, as a lane has."""
    if bits == 8:
        return codes
    groups = in_groups(codes)
    higher = [_join_bytes(groups >> 4, bits - 4, 4)] if bits > 4 else []
    return torch.cat([_join_bytes(groups & 15, 4, 4), *higher], -1).flatten(-2)


def _unpack_codes(packed: Tensor, bits: int) -> Tensor:
    if bits == 8:
        return packed
    groups = torch.unflatten(packed, -1, (-1, GROUP * bits // 8))
    codes = split_bytes(groups[..., : GROUP // 2], 4, 4)
    if bits > 4:
        codes |= split_bytes(groups[..., GROUP // 2 :], bits - 4, 4) << 4
    return codes.flatten(-2)
