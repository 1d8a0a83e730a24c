"""The smallest modules. Their parameters only have a shape: the device holds the values."""

import torch
from torch import Tensor, nn

from npu_engine.device import ops
from npu_engine.models.spec import NormSpec, Rope


def placeholder(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape, device="meta"), requires_grad=False)


def state() -> Tensor:
    """Only a name, for memory that is sized when the programs are loaded."""
    return nn.Buffer(torch.empty(0, device="meta"))


class Linear(nn.Module):
    keeps_float32 = False  # Whatever format the other matrices have.
    lora_a: Tensor | None
    lora_b: Tensor | None
    lora_ranks: Tensor | None

    def __init__(self, depth: int, columns: int, bias: bool = False) -> None:
        super().__init__()
        self.weight = placeholder(columns, depth)
        self.bias = placeholder(columns) if bias else None
        for name in ("lora_a", "lora_b", "lora_ranks"):
            self.register_buffer(name, None)

    def add_adapter_slots(self) -> None:
        self.lora_a, self.lora_b, self.lora_ranks = state(), state(), state()

    def forward(self, x: Tensor, adapters: Tensor | None) -> Tensor:
        lora = (self.lora_a, self.lora_b, self.lora_ranks)
        return ops.linear(x, self.weight, self.bias, adapters, *lora)


class Embedding(nn.Module):
    def __init__(self, entries: int, width: int, scale: float = 1.0) -> None:
        super().__init__()
        self.weight = placeholder(entries, width)
        self.scale = scale

    def forward(self, ids: Tensor) -> Tensor:
        return ops.embedding(ids, self.weight, self.weight.shape[1], self.scale)


class Norm(nn.Module):
    def __init__(self, width: int, spec: NormSpec) -> None:
        super().__init__()
        self.weight = placeholder(width)
        self.bias = placeholder(width) if spec.centered and spec.bias else None
        self.spec = spec

    def forward(self, x: Tensor) -> Tensor:
        return ops.norm(x, self.weight, self.bias, self.spec.eps, self.spec.centered)


def norm_if(present: bool, width: int, spec: NormSpec) -> nn.Module:
    return Norm(width, spec) if present else nn.Identity()


class Convolution(nn.Module):
    """Along time, on [1, channels, time]. The device has none, so it is a host instruction."""

    def __init__(self, *shape: int, stride: int = 1, groups: int = 1, bias: bool = True) -> None:
        """`shape` is the weight's: output channels, input channels of a group, kernel."""
        super().__init__()
        self.weight = placeholder(*shape)
        self.bias = placeholder(shape[0]) if bias else None
        self.stride, self.groups = stride, groups

    def forward(self, x: Tensor, padding: int = 0) -> Tensor:
        return torch.conv1d(x, self.weight, self.bias, [self.stride], [padding], [1], self.groups)


class Recurrence(nn.Module):
    """A mixer whose state is one float32 matrix [depth, columns] for each head."""

    def __init__(self, heads: int, depth: int, columns: int) -> None:
        super().__init__()
        self.sizes, self.state = (heads, depth, columns), state()


class RotaryAngles(nn.Module):
    def __init__(self, rope: Rope) -> None:
        super().__init__()
        self.frequencies = nn.Buffer(rope.frequencies)
        self.gain = rope.attention_factor

    def forward(self, positions: Tensor) -> Tensor:
        return ops.rotary_angles(positions, self.frequencies, self.gain)
