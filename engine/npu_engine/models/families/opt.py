"""OPT. Its 350M size puts norms after each sum, and has narrower embeddings."""

from typing import Any

from npu_engine.models.family import Family, activation_named, in_layers, require, skipping_rows
from npu_engine.models.spec import (
    DecoderSpec,
    HeadSpec,
    LayerSpec,
    MlpSpec,
    NormSpec,
    TokenEmbedSpec,
    multi_head,
)

_MODULES = {
    "embed.table": "model.decoder.embed_tokens",
    "embed.positions": "model.decoder.embed_positions",
    "embed.widen": "model.decoder.project_in",
    "body.norm": "model.decoder.final_layer_norm",
    "head.narrow": "model.decoder.project_out",
    "head.logits": "lm_head",
    **in_layers(
        "model.decoder.layers",
        {
            "attention_norm": "self_attn_layer_norm",
            "attention.query": "self_attn.q_proj",
            "attention.key": "self_attn.k_proj",
            "attention.value": "self_attn.v_proj",
            "attention.output": "self_attn.out_proj",
            "mlp_norm": "final_layer_norm",
            "mlp.up": "fc1",
            "mlp.down": "fc2",
        },
    ),
}


def describe(config: Any, context: int) -> DecoderSpec:
    require(config, layer_norm_elementwise_affine=True)
    width, narrow = config.hidden_size, config.word_embed_proj_dim
    layer = LayerSpec(
        multi_head(width, config.num_attention_heads, config.enable_bias),
        MlpSpec(
            config.ffn_dim, activation_named(config.activation_function), bias=config.enable_bias
        ),
        "pre" if config.do_layer_norm_before else "post",
    )
    return DecoderSpec(
        context=context,
        width=width,
        embed=TokenEmbedSpec(
            config.vocab_size,
            narrow_width=narrow if narrow != width else None,
            learned_positions=config.max_position_embeddings,
        ),
        layers=[layer] * config.num_hidden_layers,
        norm=NormSpec(1e-5, centered=True),
        final_norm=config.do_layer_norm_before and not config._remove_final_layer_norm,
        head=HeadSpec(config.vocab_size, tied=config.tie_word_embeddings),
    )


OPT = Family(describe, _MODULES, {"embed.positions": skipping_rows(2)})
