"""Qwen2-MoE, which also has a shared expert, and Qwen3-MoE."""

from dataclasses import replace
from typing import Any

import torch

from npu_engine.models.families import llama, qwen
from npu_engine.models.family import Family, in_layers
from npu_engine.models.spec import DecoderSpec, ExpertsSpec, MlpSpec, StackSpec
from npu_engine.weights.checkpoint import Checkpoint

_STACKS = in_layers(
    "model.layers",
    {f"mlp.{part}s": f"mlp.experts.*.{part}_proj" for part in ("gate", "up", "down")},
)
_OTHERS = in_layers(
    "model.layers",
    {
        "mlp.router": "mlp.gate",
        "mlp.shared_gate": "mlp.shared_expert_gate",
        **{f"mlp.shared.{p}": f"mlp.shared_expert.{p}_proj" for p in ("gate", "up", "down")},
    },
)


def _with_experts(config: Any, spec: DecoderSpec, shared: MlpSpec | None = None) -> DecoderSpec:
    experts = ExpertsSpec(
        num_experts=config.num_experts,
        top_k=config.num_experts_per_tok,
        expert=llama.mlp(config, config.moe_intermediate_size),
        normalize=config.norm_topk_prob,
        shared=shared,
    )
    step = config.decoder_sparse_step
    sparse = {*range(step - 1, config.num_hidden_layers, step)} - {*config.mlp_only_layers}
    return spec.with_layers(
        lambda n, each: replace(each, feed_forward=experts) if n in sparse else each
    )


def describe_qwen2_moe(config: Any, context: int) -> DecoderSpec:
    width = config.shared_expert_intermediate_size
    shared = llama.mlp(config, width) if width else None
    return _with_experts(config, qwen.describe_qwen2(config, context), shared)


def describe_qwen3_moe(config: Any, context: int) -> DecoderSpec:
    return _with_experts(config, qwen.describe_qwen3(config, context, layer_types=False))


def _stacked(checkpoint: Checkpoint, source: str, kind: str, spec: StackSpec) -> torch.Tensor:
    parts = (layer.feed_forward for layer in spec.layers)
    count = next(each.num_experts for each in parts if isinstance(each, ExpertsSpec))
    names = (source.replace("*", str(n)) for n in range(count))
    return torch.stack([checkpoint.tensor(f"{name}.{kind}") for name in names])


_MODULES = llama.MODULES | _STACKS | _OTHERS
QWEN2_MOE = Family(describe_qwen2_moe, _MODULES, dict.fromkeys(_STACKS, _stacked))
QWEN3_MOE = replace(QWEN2_MOE, describe=describe_qwen3_moe)
