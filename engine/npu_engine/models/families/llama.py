"""Llama, and the many models that share its layout."""

from typing import Any

from npu_engine.models.family import Family, activation_named
from npu_engine.models.rope import rope_for
from npu_engine.models.spec import DecoderSpec

MODULES = {
    "embed.table": "model.embed_tokens",
    "body.layers.{}.attention_norm": "model.layers.{}.input_layernorm",
    "body.layers.{}.attention.query": "model.layers.{}.self_attn.q_proj",
    "body.layers.{}.attention.key": "model.layers.{}.self_attn.k_proj",
    "body.layers.{}.attention.value": "model.layers.{}.self_attn.v_proj",
    "body.layers.{}.attention.output": "model.layers.{}.self_attn.o_proj",
    "body.layers.{}.mlp_norm": "model.layers.{}.post_attention_layernorm",
    "body.layers.{}.mlp.gate": "model.layers.{}.mlp.gate_proj",
    "body.layers.{}.mlp.up": "model.layers.{}.mlp.up_proj",
    "body.layers.{}.mlp.down": "model.layers.{}.mlp.down_proj",
    "body.norm": "model.norm",
    "head.logits": "lm_head",
}


def describe(config: Any, context: int) -> DecoderSpec:
    return DecoderSpec(
        context=context,
        vocab_size=config.vocab_size,
        width=config.hidden_size,
        layers=config.num_hidden_layers,
        heads=config.num_attention_heads,
        kv_heads=config.num_key_value_heads,
        head_dim=config.head_dim,
        mlp_width=config.intermediate_size,
        activation=activation_named(config.hidden_act),
        norm_eps=config.rms_norm_eps,
        rope=rope_for(config, config.head_dim, context),
        tied_head=config.tie_word_embeddings,
        qkv_bias=config.attention_bias,
        output_bias=config.attention_bias,
        mlp_bias=config.mlp_bias,
    )


FAMILY = Family(describe, MODULES)
