"""Ops on whole images and sequences, which have no padding rows.

An image is [batch, height, width, channels]. An op with `parts` may leave out all but that `part`
of its result, so that a long one can be run as several instructions.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from npu_engine.device.ops.matrices import plain_linear
from npu_engine.device.ops.registry import device_op, like_first
from npu_engine.device.ops.rowwise import ACTIVATIONS

Pair = Sequence[int]  # Down, and across.


def as_patch_matrix(kernels: Tensor) -> Tensor:
    """From PyTorch's [outputs, channels, height, width] to the weight of `convolve`."""
    return kernels.movedim(1, -1).flatten(1)


def _windows(x: Tensor, size: Pair, stride: Pair, padding: Pair, dilation: Pair) -> list[int]:
    axes = zip(x.shape[1:3], size, stride, padding, dilation, strict=True)
    return [len(x), *((n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in axes)]


def _convolved(x: Tensor, weight: Tensor, _: Any, *settings: Any) -> Tensor:
    return x.new_empty((*_windows(x, *settings[:4]), len(weight)))


@device_op(_convolved, matrices=("weight",), shared=("x", "bias", "batch_norm", "residual", "out"))
def convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    batch_norm: Sequence[Tensor],
    eps: float,
    residual: Tensor | None,
    activation: str,
    part: int,
    parts: int,
) -> Tensor:
    """A linear layer over each window, whose values are in the order [down, across, channel].

    The compiler adds what follows it: a `batch_norm` of a mean, a variance, a gain and an offset;
    then a `residual`; and then an `activation`.
    """
    geometry: Any = (size, dilation, padding, stride)
    columns = functional.unfold(x.permute(0, 3, 1, 2), *geometry)  # [batch, depth, windows]
    patches = columns.unflatten(1, (x.shape[-1], -1)).permute(0, 3, 2, 1).flatten(2)
    y: Tensor = plain_linear(patches, weight, bias, None, None, None, None)
    if batch_norm:
        mean, variance, gain, offset = batch_norm
        y = (y - mean) * (variance + eps).rsqrt() * gain + offset
    y = y.view(*_windows(x, size, stride, padding, dilation), -1)
    return ACTIVATIONS[activation](y if residual is None else y + residual)


@device_op(lambda x, *rest: x.new_empty((*_windows(x, *rest), x.shape[-1])), shared=("x", "out"))
def max_pool(
    x: Tensor,
    size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
) -> Tensor:
    window: Any = (size, stride, padding, dilation)
    pooled: Tensor = functional.max_pool2d(x.permute(0, 3, 1, 2), *window)
    return pooled.permute(0, 2, 3, 1)


@device_op(like_first, shared=("queries", "keys", "values", "bias", "out"))
def dense_attention(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    bias: Tensor | None,
    head_dim: int,
    scale: float,
    part: int,
    parts: int,
) -> Tensor:
    """Every query attends to all of its batch's keys. Each is [batch, tokens, heads * head_dim].

    `bias` is added to the scores. It is [batch, heads, queries, keys], or 1 in the first three.
    """
    q, k, v = (x.unflatten(-1, (-1, head_dim)).transpose(1, 2) for x in (queries, keys, values))
    scores = q @ k.mT * scale
    weights: Tensor = (scores if bias is None else scores + bias).softmax(-1)
    return torch.flatten((weights @ v).transpose(1, 2), 2)
