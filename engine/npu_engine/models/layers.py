"""The smallest modules. Their parameters only have a shape: the device holds the values."""

import torch
from torch import Tensor, nn

from npu_engine.device import ops
from npu_engine.models.spec import Rope


def placeholder(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape, device="meta"), requires_grad=False)


class Linear(nn.Module):
    def __init__(self, depth: int, columns: int, bias: bool = False) -> None:
        super().__init__()
        self.weight = placeholder(columns, depth)
        self.bias = placeholder(columns) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        return ops.linear(x, self.weight, self.bias)


class Embedding(nn.Module):
    def __init__(self, entries: int, width: int) -> None:
        super().__init__()
        self.weight = placeholder(entries, width)

    def forward(self, ids: Tensor) -> Tensor:
        return ops.embedding(ids, self.weight, self.weight.shape[1])


class RmsNorm(nn.Module):
    def __init__(self, width: int, eps: float) -> None:
        super().__init__()
        self.weight = placeholder(width)
        self.eps = eps

    def forward(self, x: Tensor) -> Tensor:
        return ops.rms_norm(x, self.weight, self.eps)


class RotaryAngles(nn.Module):
    def __init__(self, rope: Rope) -> None:
        super().__init__()
        self.frequencies = nn.Buffer(rope.frequencies)
        self.gain = rope.gain

    def forward(self, positions: Tensor) -> Tensor:
        return ops.rotary_angles(positions, self.frequencies, self.gain)
