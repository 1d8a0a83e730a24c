"""Phi 1 to 2, whose attention and MLP run side by side, and Phi-3, a Llama with fused layers."""

from dataclasses import replace
from typing import Any

from npu_engine.models.families import llama
from npu_engine.models.family import Family, in_layers
from npu_engine.models.spec import DecoderSpec, NormSpec

_PHI = {
    **llama.MODULES,
    "body.norm": "model.final_layernorm",
    **in_layers(
        "model.layers",
        {
            "attention.output": "self_attn.dense",
            "attention.query_norm": "self_attn.q_layernorm",
            "attention.key_norm": "self_attn.k_layernorm",
            "mlp.up": "mlp.fc1",
            "mlp.down": "mlp.fc2",
        },
    ),
}
_PHI3 = llama.MODULES | in_layers(
    "model.layers",
    dict.fromkeys(["attention.query", "attention.key", "attention.value"], "self_attn.qkv_proj")
    | dict.fromkeys(["mlp.gate", "mlp.up"], "mlp.gate_up_proj"),
)


def describe_phi(config: Any, context: int) -> DecoderSpec:
    spec = llama.like_llama(
        config,
        context,
        norm=NormSpec(config.layer_norm_eps, centered=True),
        partial_rotary=True,
        norm_place="parallel",
        qk_norm=config.qk_layernorm,
        feed_forward=llama.mlp(config, gated=False, bias=True),
        qkv_bias=True,
        output_bias=True,
    )
    return replace(spec, head=replace(spec.head, bias=True))


def describe_phi3(config: Any, context: int) -> DecoderSpec:
    return llama.like_llama(config, context, sliding=True, layer_types=False, partial_rotary=True)


PHI = Family(describe_phi, _PHI)
PHI3 = Family(describe_phi3, _PHI3)
