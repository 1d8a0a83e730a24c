"""Packs a weight matrix into the order in which the native kernels read it.

The layout is described in csrc/kernels/panels.h, and is the same for every instruction set.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

from npu_engine.device.arrays import round_up
from npu_engine.device.formats import GROUP, in_groups, weight_bytes
from npu_engine.device.ops.matrices import STRIP
from npu_engine.device.quantized import QuantizedTensor

PANEL = 32


def packed_bytes(columns: int, depth: int, format_name: str) -> int:
    return int(round_up(columns, PANEL) * round_up(depth, GROUP) * weight_bytes(format_name))


def pack(weight: Tensor) -> Tensor:
    """A matrix in any format -> [panels, a panel's values]. Quantized ones become bytes."""
    blocks = weight.blocks if isinstance(weight, QuantizedTensor) else in_groups(weight)
    if missing := -len(blocks) % PANEL:
        blocks = pad(blocks, (0, 0, 0, 0, 0, missing))
    if not isinstance(weight, QuantizedTensor):
        return _interleave(blocks, torch.int32).flatten(1)
    *headers, codes = weight.format.split(blocks).values()
    if weight.format.is_float:
        codes = _interleave(codes, torch.uint8)
    else:  # The kernels multiply unsigned weights, so an int8 has 128 added.
        codes = _interleave(codes ^ 128 if weight.format.bits == 8 else codes, torch.int32)
    parts = [_interleave(field, field.dtype).view(torch.uint8) for field in headers]
    return torch.cat([*parts, codes], dim=-1).flatten(1)


def pack_strips(matrix: Tensor) -> Tensor:
    """One slot's padded A or B, reordered within its shape as csrc/kernels/lora.h describes."""
    return _interleave(matrix[:, None], torch.int32, STRIP).view(matrix.shape)


def _interleave(groups: Tensor, lane: torch.dtype, panel: int = PANEL) -> Tensor:
    """[columns, groups, n] -> [panels, groups, panel * n]: the columns take turns, a lane each."""
    lanes = torch.unflatten(groups.contiguous().view(lane), 0, (-1, panel))
    return lanes.permute(0, 2, 3, 1).contiguous().flatten(2).view(groups.dtype)
