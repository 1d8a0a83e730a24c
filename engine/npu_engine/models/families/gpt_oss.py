"""gpt-oss: attention sinks, alternating windows, and experts that may be stored in MXFP4."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from npu_engine.models.families import llama
from npu_engine.models.family import Family, in_layers
from npu_engine.models.spec import DecoderSpec, ExpertsSpec, StackSpec
from npu_engine.weights.checkpoint import Checkpoint

_MODULES = llama.MODULES | in_layers(
    "model.layers",
    {
        "attention": "self_attn",
        "mlp.router": "mlp.router",
        "mlp.gates": "mlp.experts.gate_up_proj",
        "mlp.ups": "mlp.experts.gate_up_proj",
        "mlp.downs": "mlp.experts.down_proj",
    },
)
_FP4_MAGNITUDES = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6], dtype=torch.bfloat16)
_FP4 = torch.cat([_FP4_MAGNITUDES, -_FP4_MAGNITUDES])


def describe(config: Any, context: int) -> DecoderSpec:
    experts = ExpertsSpec(
        num_experts=config.num_local_experts,
        top_k=config.num_experts_per_tok,
        expert=llama.mlp(config, bias=True),
        normalize=True,
        limit=float(config.swiglu_limit),
        alpha=config.swiglu_alpha,
    )
    biases = llama.attention_biases(config)
    return llama.like_llama(
        config, context, sliding=True, sinks=True, feed_forward=experts, **biases
    )


def _experts(
    columns: slice, checkpoint: Checkpoint, source: str, kind: str, _: StackSpec
) -> Tensor:
    if kind == "bias":
        return checkpoint.tensor(f"{source}_bias")[:, columns]
    if checkpoint.has(source):
        return checkpoint.tensor(source).mT[:, columns]
    blocks, exponents = (
        checkpoint.tensor(f"{source}_{p}")[:, columns] for p in ("blocks", "scales")
    )
    return torch.stack([_from_mxfp4(*expert) for expert in zip(blocks, exponents, strict=True)])


def _from_mxfp4(blocks: Tensor, exponents: Tensor) -> Tensor:
    """[columns, groups, 16] bytes, low nibble first, and [columns, groups]. Exact in bfloat16."""
    values = _FP4.to(blocks.device)[torch.stack([blocks & 15, blocks >> 4], -1).flatten(-2).int()]
    return (values * torch.exp2(exponents[..., None] - 127.0).bfloat16()).flatten(-2)


_COLUMNS = {"gates": slice(0, None, 2), "ups": slice(1, None, 2), "downs": slice(None)}
_READERS = {f"body.layers.{{}}.mlp.{name}": partial(_experts, c) for name, c in _COLUMNS.items()}
GPT_OSS = Family(describe, _MODULES, _READERS, reads_quantized="mxfp4")
