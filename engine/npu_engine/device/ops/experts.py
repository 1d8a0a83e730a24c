"""A mixture of experts. Each matrix is a stack: [experts, ...a matrix in any format]."""

import torch
from torch import Tensor

from npu_engine.device.ops.matrices import plain_linear
from npu_engine.device.ops.registry import device_op, like_first, rows_of
from npu_engine.device.ops.rowwise import activate


@device_op(
    lambda x, _, __, count, ___: (rows_of(x, count, torch.int32), rows_of(x, count)),
    shared=("weight", "bias"),
)
def route(
    x: Tensor, weight: Tensor, bias: Tensor | None, count: int, normalize: bool
) -> tuple[Tensor, Tensor]:
    """Each row's `count` best experts and their shares, which sum to 1 if normalized."""
    scores = torch.nn.functional.linear(x, weight, bias)
    ids = scores.argsort(dim=-1, descending=True, stable=True)[..., :count]
    shares = scores.softmax(-1).gather(-1, ids)
    return ids.int(), shares / shares.sum(-1, keepdim=True) if normalize else shares


@device_op(
    like_first, matrices=("gate", "up", "down"), shared=("gate_bias", "up_bias", "down_bias")
)
def experts(
    x: Tensor,
    ids: Tensor,
    shares: Tensor,
    gate: Tensor,
    up: Tensor,
    down: Tensor,
    gate_bias: Tensor | None,
    up_bias: Tensor | None,
    down_bias: Tensor | None,
    inner: int,
    activation: str,
    limit: float,
    alpha: float,
) -> Tensor:
    """Gated units of `inner` width. A `limit` other than 0 selects gpt-oss's clamped unit."""
    total = torch.zeros_like(x)
    for expert in ids.unique().tolist():
        chosen = ids == expert
        rows = chosen.any(-1)
        gates, ups = _apply(x[rows], gate, gate_bias, expert), _apply(x[rows], up, up_bias, expert)
        if limit:
            gates = gates.clamp(max=limit)
            hidden = gates * (alpha * gates).sigmoid() * (ups.clamp(-limit, limit) + 1)
        else:
            hidden = activate(gates, activation, ups)
        share = (shares * chosen).sum(-1, keepdim=True)[rows]
        total[rows] += share * _apply(hidden, down, down_bias, expert)
    return total


@device_op(
    lambda x, ids, weight, *_: rows_of(x, ids.shape[-1] * weight.shape[1]),
    matrices=("weight",),
    shared=("bias",),
)
def expert_linear(x: Tensor, ids: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """A row of `x` holds an input for each of its experts, end to end, as does the result."""
    inputs = x.unflatten(-1, (ids.shape[-1], -1))
    result = x.new_empty(*ids.shape, weight.shape[1])
    for expert in ids.unique().tolist():
        result[ids == expert] = _apply(inputs[ids == expert], weight, bias, expert)
    return result.flatten(-2)


def _apply(rows: Tensor, stack: Tensor, biases: Tensor | None, expert: int) -> Tensor:
    bias = None if biases is None else biases[expert]
    result: Tensor = plain_linear(rows, stack[expert], bias, None, None, None, None)
    return result
