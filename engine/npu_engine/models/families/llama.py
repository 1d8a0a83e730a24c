"""Llama, whose config and names most other families start from, and Mistral, which may slide."""

from functools import partial
from typing import Any

from npu_engine.models.family import Family, activation_named, in_layers
from npu_engine.models.rope import rope_for
from npu_engine.models.spec import (
    AttentionSpec,
    DecoderSpec,
    ExpertsSpec,
    HeadSpec,
    LayerSpec,
    MlpSpec,
    NormPlace,
    NormSpec,
    TokenEmbedSpec,
)

MODULES = {
    "embed.table": "model.embed_tokens",
    "body.norm": "model.norm",
    "head.logits": "lm_head",
    **in_layers(
        "model.layers",
        {
            "attention_norm": "input_layernorm",
            "attention.query": "self_attn.q_proj",
            "attention.key": "self_attn.k_proj",
            "attention.value": "self_attn.v_proj",
            "attention.output": "self_attn.o_proj",
            "attention.query_norm": "self_attn.q_norm",
            "attention.key_norm": "self_attn.k_norm",
            "mlp_norm": "post_attention_layernorm",
            "mlp.gate": "mlp.gate_proj",
            "mlp.up": "mlp.up_proj",
            "mlp.down": "mlp.down_proj",
        },
    ),
}


def like_llama(
    config: Any,
    context: int,
    *,
    sliding: bool = False,
    layer_types: bool = True,
    partial_rotary: bool = False,
    feed_forward: MlpSpec | ExpertsSpec | None = None,
    norm: NormSpec | None = None,
    norm_place: NormPlace = "pre",
    **attention: Any,
) -> DecoderSpec:
    """`attention` holds the fields of an `AttentionSpec` in which the family differs.

    `sliding` says that it has `sliding_window`: in every layer, or by `layer_types`.
    """
    head_dim = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    window = config.sliding_window if sliding else None
    uniform = ["sliding_attention" if window else "full_attention"] * config.num_hidden_layers
    types = (sliding and layer_types and getattr(config, "layer_types", None)) or uniform
    layers = {
        kind: LayerSpec(
            AttentionSpec(
                heads=config.num_attention_heads,
                kv_heads=config.num_key_value_heads,
                head_dim=head_dim,
                rope=rope_for(config, head_dim, context, kind, partial_rotary),
                window=window if "sliding" in kind else None,
                **{"scale": head_dim**-0.5} | attention,
            ),
            feed_forward or mlp(config),
            norm_place,
        )
        for kind in set(types)
    }
    return DecoderSpec(
        context=context,
        width=config.hidden_size,
        embed=TokenEmbedSpec(config.vocab_size),
        layers=[layers[kind] for kind in types],
        norm=norm or NormSpec(config.rms_norm_eps),
        head=HeadSpec(config.vocab_size, tied=config.tie_word_embeddings),
    )


def mlp(
    config: Any, width: int | None = None, *, gated: bool = True, bias: bool = False
) -> MlpSpec:
    activation = activation_named(config.hidden_act)
    return MlpSpec(width or config.intermediate_size, activation, gated, bias)


def attention_biases(config: Any) -> dict[str, Any]:
    return {"qkv_bias": config.attention_bias, "output_bias": config.attention_bias}


def describe(config: Any, context: int) -> DecoderSpec:
    feed_forward = mlp(config, bias=config.mlp_bias)
    return like_llama(config, context, feed_forward=feed_forward, **attention_biases(config))


LLAMA = Family(describe, MODULES)
MISTRAL = Family(partial(like_llama, sliding=True), MODULES)
