"""Qwen2-MoE, which also has a shared expert, and Qwen3-MoE."""

from dataclasses import replace
from typing import Any

import torch

from npu_engine.models.checkpoint import Checkpoint
from npu_engine.models.families import llama, qwen
from npu_engine.models.family import Family, in_layers
from npu_engine.models.spec import ExpertsSpec, ModelSpec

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


def _experts(config: Any, shared_width: int = 0) -> ExpertsSpec:
    step = config.decoder_sparse_step
    return ExpertsSpec(
        layers={*range(step - 1, config.num_hidden_layers, step)} - {*config.mlp_only_layers},
        count=config.num_experts,
        chosen=config.num_experts_per_tok,
        width=config.moe_intermediate_size,
        normalize=config.norm_topk_prob,
        shared_width=shared_width,
    )


def describe_qwen2_moe(config: Any, context: int) -> ModelSpec:
    experts = _experts(config, config.shared_expert_intermediate_size)
    return replace(qwen.describe_qwen2(config, context), experts=experts)


def describe_qwen3_moe(config: Any, context: int) -> ModelSpec:
    return qwen.describe_qwen3(config, context, layer_types=False, experts=_experts(config))


def _stacked(checkpoint: Checkpoint, source: str, kind: str, spec: ModelSpec) -> torch.Tensor:
    names = (source.replace("*", str(n)) for n in range(spec.experts.count if spec.experts else 0))
    return torch.stack([checkpoint.tensor(f"{name}.{kind}") for name in names])


_MODULES = llama.MODULES | _STACKS | _OTHERS
QWEN2_MOE = Family(describe_qwen2_moe, _MODULES, dict.fromkeys(_STACKS, _stacked))
QWEN3_MOE = replace(QWEN2_MOE, describe=describe_qwen3_moe)
