"""Ops on weight matrices, in any of the formats of `formats`."""

from collections.abc import Sequence

from torch import Tensor

from npu_engine.device.formats import narrow, widen
from npu_engine.device.ops.registry import device_op, rows_of
from npu_engine.device.ops.rowwise import activate, rms_norm


@device_op(lambda ids, weight, width: rows_of(ids, width), matrices=("weight",))
def embedding(ids: Tensor, weight: Tensor, width: int) -> Tensor:
    return widen(weight[ids.long()], width)


@device_op(lambda x, weight, *_: rows_of(x, len(weight)), matrices=("weight",), shared=("bias",))
def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Products of narrow numbers, summed in float32. The compiler turns it into `project`."""
    product = narrow(x, weight) @ widen(weight, x.shape[-1]).T
    return product if bias is None else product + bias


def _projected(
    x: Tensor, weights: list[Tensor], _: object, gated: bool, *__: object
) -> list[Tensor]:
    return [rows_of(x, len(weight)) for weight in (weights[:1] if gated else weights)]


@device_op(_projected, matrices=("weights",), shared=("norm_weight",))
def project(
    x: Tensor,
    weights: Sequence[Tensor],
    biases: Sequence[Tensor | None],
    gated: bool,
    activation: str,
    norm_weight: Tensor | None,
    eps: float,
    residual: Tensor | None,
) -> list[Tensor]:
    """Linear layers that share an input, fused with their neighbours. Only the compiler uses it."""
    if norm_weight is not None:
        x = rms_norm(x, norm_weight, eps)
    results = [linear(x, weight, bias) for weight, bias in zip(weights, biases, strict=True)]
    multiplier = results.pop() if gated else None
    results = [activate(result, activation, multiplier) for result in results]
    return results if residual is None else [result + residual for result in results]
