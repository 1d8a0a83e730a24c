"""Packs a weight matrix into the order in which the native kernels read it.

The layout is described in csrc/kernels/panels.h, and is the same for every instruction set.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

from npu_engine.device.arrays import round_up
from npu_engine.device.formats import (
    GROUP,
    GROUP_BYTES,
    SCALE_BYTES,
    WeightFormat,
    in_groups,
    is_quantized,
)
from npu_engine.device.ops.matrices import STRIP

PANEL = 32


def packed_bytes(columns: int, depth: int, weight_format: WeightFormat) -> int:
    return round_up(columns, PANEL) * round_up(depth, GROUP) // GROUP * GROUP_BYTES[weight_format]


def pack(weight: Tensor) -> Tensor:
    """A matrix in any format -> [panels, a panel's values], of the same dtype."""
    groups = weight if is_quantized(weight) else in_groups(weight)
    if missing := -len(groups) % PANEL:
        groups = pad(groups, (0, 0, 0, 0, 0, missing))
    if not is_quantized(weight):
        return _interleave(groups, torch.int32).flatten(1)
    scales, levels = groups[..., :SCALE_BYTES], groups[..., SCALE_BYTES:]
    if weight.dtype == torch.int8:
        levels = levels ^ -128  # Adds 128: the kernels multiply unsigned weights.
    parts = [_interleave(scales, torch.int16), _interleave(levels, torch.int32)]
    return torch.cat(parts, dim=-1).flatten(1)


def pack_strips(matrix: Tensor) -> Tensor:
    """One slot's padded A or B, reordered within its shape as csrc/kernels/lora.h describes."""
    return _interleave(matrix[:, None], torch.int32, STRIP).view(matrix.shape)


def _interleave(groups: Tensor, lane: torch.dtype, panel: int = PANEL) -> Tensor:
    """[columns, groups, n] -> [panels, groups, panel * n]: the columns take turns, a lane each."""
    lanes = torch.unflatten(groups.contiguous().view(lane), 0, (-1, panel))
    return lanes.permute(0, 2, 3, 1).contiguous().flatten(2).view(groups.dtype)
