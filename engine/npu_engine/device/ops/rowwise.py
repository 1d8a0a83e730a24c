"""Norms and elementwise ops."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from npu_engine.device.ops.registry import device_op, like_first

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "identity": torch.clone,
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "relu": functional.relu,
    "tanh": torch.tanh,
}


@device_op(like_first)
def add(x: Tensor, other: Tensor) -> Tensor:
    return x + other


@device_op(like_first)
def activate(x: Tensor, activation: str, multiplier: Tensor | None) -> Tensor:
    """A gated unit passes its second projection as `multiplier`."""
    activated = ACTIVATIONS[activation](x)
    return activated if multiplier is None else activated * multiplier


@device_op(like_first, shared=("weight", "bias"))
def norm(x: Tensor, weight: Tensor, bias: Tensor | None, eps: float, centered: bool) -> Tensor:
    """RMS norm or, if centered, layer norm, of each run of `len(weight)` values."""
    runs = x.unflatten(-1, (-1, len(weight)))
    if centered:
        runs = runs - runs.mean(-1, keepdim=True)
    scaled = runs * torch.rsqrt(runs.square().mean(-1, keepdim=True) + eps) * weight
    return torch.flatten(scaled if bias is None else scaled + bias, -2)


@device_op(like_first)
def softcap(x: Tensor, cap: float) -> Tensor:
    return cap * torch.tanh(x / cap)


@device_op(like_first)
def sigmoid_gate(x: Tensor, gate: Tensor) -> Tensor:
    """`gate` has one value a row."""
    return x * gate.sigmoid()
