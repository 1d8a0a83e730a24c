"""Ops on weight matrices, in any of the formats of `formats`."""

from collections.abc import Sequence

from torch import Tensor
from torch.nn.functional import pad

from npu_engine.device.arrays import round_up
from npu_engine.device.formats import GROUP
from npu_engine.device.ops.registry import OPS, device_op, rows_of
from npu_engine.device.ops.rowwise import activate, norm
from npu_engine.device.quantized import narrow, widen

STRIP = 16


def lora_shapes(slots: int, rank: int, columns: int, depth: int) -> list[tuple[int, int, int]]:
    """Of a layer's A and B. The order within a slot is each executor's own."""
    rank = round_up(rank, STRIP)
    return [(slots, rank, round_up(depth, GROUP)), (slots, round_up(columns, GROUP), rank)]


@device_op(lambda ids, weight, width, _: rows_of(ids, width), matrices=("weight",))
def embedding(ids: Tensor, weight: Tensor, width: int, scale: float) -> Tensor:
    return widen(weight[ids.reshape(ids.shape[:2]).long()], width) * scale


@device_op(
    lambda x, weight, *_: rows_of(x, len(weight)),
    matrices=("weight",),
    shared=("bias", "lora_a", "lora_b", "lora_ranks"),
)
def linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    adapters: Tensor | None,
    lora_a: Tensor | None,
    lora_b: Tensor | None,
    lora_ranks: Tensor | None,
) -> Tensor:
    """Products of narrow numbers, summed in float32. The compiler turns it into `project`.

    A row's entry in `adapters` is 0 for none, or else one more than its slot. A slot's rank is 0
    if its adapter leaves this layer alone.
    """
    product = narrow(x, weight) @ widen(weight, x.shape[-1]).T
    if (
        adapters is not None
        and lora_a is not None
        and lora_b is not None
        and lora_ranks is not None
    ):
        padded = pad(x, (0, lora_a.shape[-1] - x.shape[-1]))
        for slot, rank in enumerate(lora_ranks.tolist()):
            rows = adapters == slot + 1
            shrunk = narrow(padded[rows], lora_a) @ lora_a[slot, :rank].float().T
            product[rows] += narrow(shrunk, lora_b) @ lora_b[slot, : len(weight), :rank].float().T
    return product if bias is None else product + bias


# For other definitions. PyTorch's dispatcher would widen a quantized weight on the way.
plain_linear = OPS["linear"].definition


@device_op(lambda x, weight: rows_of(x, len(weight) * weight.shape[2]), shared=("weight",))
def linear_by_head(x: Tensor, weight: Tensor) -> Tensor:
    """Each head of `x` times its own matrix. `weight` is float32 [heads, depth, columns]."""
    heads: Tensor = x.unflatten(-1, (len(weight), 1, -1))
    return (heads @ weight).flatten(-3)


def _projected(x: Tensor, weights: list[Tensor], gated: bool, *_: object) -> list[Tensor]:
    return [rows_of(x, len(weight)) for weight in (weights[:1] if gated else weights)]


@device_op(
    _projected,
    matrices=("weights",),
    shared=("biases", "lora_a", "lora_b", "lora_ranks", "norm_weight", "norm_bias"),
)
def project(
    x: Tensor,
    weights: Sequence[Tensor],
    gated: bool,
    biases: Sequence[Tensor | None],
    adapters: Tensor | None,
    lora_a: Sequence[Tensor | None],
    lora_b: Sequence[Tensor | None],
    lora_ranks: Sequence[Tensor | None],
    norm_weight: Tensor | None,
    norm_bias: Tensor | None,
    eps: float,
    centered: bool,
    activation: str,
    residual: Tensor | None,
) -> list[Tensor]:
    """Linear layers that share an input, fused with their neighbours. Only the compiler uses it."""
    if norm_weight is not None:
        x = norm(x, norm_weight, norm_bias, eps, centered)
    layers = zip(weights, biases, lora_a, lora_b, lora_ranks, strict=True)
    results = [plain_linear(x, weight, bias, adapters, *lora) for weight, bias, *lora in layers]
    multiplier = results.pop() if gated else None
    results = [activate(result, activation, multiplier) for result in results]
    return results if residual is None else [result + residual for result in results]
