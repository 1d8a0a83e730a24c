"""Gemma; Gemma 2, which adds windows, output norms and soft caps; and Gemma 3's text model."""

from dataclasses import replace
from typing import Any

from npu_engine.models.families import llama
from npu_engine.models.family import Family, activation_named, in_layers, require
from npu_engine.models.spec import ModelSpec, NormSpec

_FOUR_NORMS = llama.MODULES | in_layers(
    "model.layers",
    {
        "attention_output_norm": "post_attention_layernorm",
        "mlp_norm": "pre_feedforward_layernorm",
        "mlp_output_norm": "post_feedforward_layernorm",
    },
)


def describe_gemma(config: Any, context: int, **differences: Any) -> ModelSpec:
    require(config, use_bidirectional_attention=False)
    return llama.like_llama(
        config,
        context,
        norm=NormSpec(config.rms_norm_eps, offset=1),
        embedding_scale=config.hidden_size**0.5,
        **llama.attention_biases(config),
        **differences,
    )


def describe_gemma2(config: Any, context: int) -> ModelSpec:
    return describe_gemma(
        config,
        context,
        sliding=True,
        scale=config.query_pre_attn_scalar**-0.5,
        activation=activation_named(config.hidden_activation),
        norm_place="both",
        attention_softcap=float(config.attn_logit_softcapping or 0),
        logit_softcap=float(config.final_logit_softcapping or 0),
    )


def describe_gemma3(config: Any, context: int) -> ModelSpec:
    return replace(describe_gemma2(config, context), qk_norm=True, attention_softcap=0.0)


GEMMA = Family(describe_gemma, llama.MODULES)
GEMMA2 = Family(describe_gemma2, _FOUR_NORMS)
GEMMA3 = Family(describe_gemma3, _FOUR_NORMS)
