"""The forms that a weight matrix [columns, depth] takes. Its dtype says which.

    float32, bfloat16   [columns, depth]
    int8                int8  [columns, groups, 2 + 32]   a bfloat16 scale, then a byte a weight
    int4                uint8 [columns, groups, 2 + 16]   a bfloat16 scale, then a nibble a weight

A group is 32 weights along the depth, which is padded with zeros. A nibble indexes `INT4_LEVELS`;
in each four bytes, the low nibbles hold the first four weights and the high ones the next four.
"""

from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import pad

WeightFormat = Literal["float32", "bfloat16", "int8", "int4"]

GROUP = 32
SCALE_BYTES = 2
GROUP_BYTES: dict[WeightFormat, int] = {
    "float32": 4 * GROUP,
    "bfloat16": 2 * GROUP,
    "int8": SCALE_BYTES + GROUP,
    "int4": SCALE_BYTES + GROUP // 2,
}

# Lloyd's algorithm on groups drawn from Student's t with 12 degrees of freedom. A group's largest
# weight goes to the first level, by a negative scale if need be.
INT4_LEVELS = (-127, -104, -76, -56, -41, -29, -19, -9, 0, 9, 18, 29, 41, 55, 73, 99)


def is_quantized(weight: Tensor) -> bool:
    return not weight.is_floating_point()


def in_groups(x: Tensor) -> Tensor:
    """[..., depth] -> [..., groups, GROUP]"""
    depth = x.shape[-1]
    padded = pad(x, (0, -depth % GROUP)) if depth % GROUP else x
    return torch.unflatten(padded, -1, (-1, GROUP))


def encode_int8(scales: Tensor, levels: Tensor) -> Tensor:
    """`scales` is bfloat16 [columns, groups, 1]; `levels` is [columns, groups, GROUP]."""
    return torch.cat([scales.view(torch.int8), levels.to(torch.int8)], dim=-1)


def encode_int4(scales: Tensor, indices: Tensor) -> Tensor:
    low, high = indices.to(torch.uint8).unflatten(-1, (-1, 2, 4)).unbind(-2)
    return torch.cat([scales.view(torch.uint8), (low | high << 4).flatten(-2)], dim=-1)


def widen(weight: Tensor, depth: int) -> Tensor:
    """The float32 [..., depth] that a matrix, or some rows of it, stands for."""
    if not is_quantized(weight):
        return weight.float()
    scales = weight[..., :SCALE_BYTES].contiguous().view(torch.bfloat16).float()
    levels = weight[..., SCALE_BYTES:]
    if weight.dtype == torch.uint8:
        quads = levels.unflatten(-1, (-1, 4))
        levels = torch.tensor(INT4_LEVELS)[
            torch.cat([quads & 15, quads >> 4], -1).flatten(-2).long()
        ]
    return (scales * levels).flatten(-2)[..., :depth]


def narrow(x: Tensor, weight: Tensor) -> Tensor:
    """`x` as it enters a product with `weight`: rounded to its float type, or to int8 by groups."""
    if not is_quantized(weight):
        return x.to(weight.dtype).float()
    groups = in_groups(x)
    peak = groups.abs().amax(-1, keepdim=True).clamp_min(1e-30)
    levels = (groups * torch.tensor(127.0).div(peak)).round()
    return (levels * (peak * (1 / 127))).flatten(-2)[..., : x.shape[-1]]
