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
}


@device_op(like_first)
def add(x: Tensor, other: Tensor) -> Tensor:
    return x + other


@device_op(like_first)
def activate(x: Tensor, activation: str, multiplier: Tensor | None) -> Tensor:
    """A gated unit passes its second projection as `multiplier`."""
    activated = ACTIVATIONS[activation](x)
    return activated if multiplier is None else activated * multiplier


@device_op(like_first, shared=("weight",))
def rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + eps) * weight
