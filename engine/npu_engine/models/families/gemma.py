"""Gemma; Gemma 2, which adds windows, output norms and soft caps; and Gemma 3's text model."""

from dataclasses import replace
from typing import Any

from npu_engine.models.config_keys import bidirectional
from npu_engine.models.families import llama
from npu_engine.models.family import Family, activation_named, in_layers, require
from npu_engine.models.spec import DecoderSpec, MlpSpec, NormSpec

_FOUR_NORMS = llama.MODULES | in_layers(
    "model.layers",
    {
        "attention_output_norm": "post_attention_layernorm",
        "mlp_norm": "pre_feedforward_layernorm",
        "mlp_output_norm": "post_feedforward_layernorm",
    },
)


def describe_gemma(
    config: Any, context: int, logit_softcap: float = 0.0, **differences: Any
) -> DecoderSpec:
    if config.model_type != "gemma3_text":  # Only its masks follow this key.
        require(config, use_bidirectional_attention=False)
    differences |= llama.attention_biases(config)
    norm = NormSpec(config.rms_norm_eps, offset=1)
    spec = llama.like_llama(config, context, norm=norm, **differences)
    embed = replace(spec.tokens, scale=config.hidden_size**0.5)
    return replace(spec, embed=embed, head=replace(spec.head, softcap=logit_softcap))


def describe_gemma2(config: Any, context: int) -> DecoderSpec:
    activation = activation_named(config.hidden_activation)
    return describe_gemma(
        config,
        context,
        logit_softcap=float(config.final_logit_softcapping or 0),
        sliding=True,
        feed_forward=MlpSpec(config.intermediate_size, activation, gated=True),
        norm_place="sandwich",
        scale=config.query_pre_attn_scalar**-0.5,
        softcap=float(config.attn_logit_softcapping or 0),
    )


def describe_gemma3(config: Any, context: int) -> DecoderSpec:
    spec = describe_gemma2(config, context)
    spec = spec.with_layers(lambda _, layer: layer.with_mixer(qk_norm=True, softcap=0.0))
    return bidirectional(spec) if config.use_bidirectional_attention else spec  # EmbeddingGemma


GEMMA = Family(describe_gemma, llama.MODULES)
GEMMA2 = Family(describe_gemma2, _FOUR_NORMS)
GEMMA3 = Family(describe_gemma3, _FOUR_NORMS)
