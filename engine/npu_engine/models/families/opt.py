"""OPT. Its 350M size puts norms after each sum, and has narrower embeddings."""

from typing import Any

from npu_engine.models.family import Family, activation_named, in_layers, require, skipping_rows
from npu_engine.models.spec import LayerSpec, ModelSpec, NormSpec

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


def describe(config: Any, context: int) -> ModelSpec:
    require(config, layer_norm_elementwise_affine=True)
    width, narrow = config.hidden_size, config.word_embed_proj_dim
    head_dim = width // config.num_attention_heads
    return ModelSpec(
        context=context,
        vocab_size=config.vocab_size,
        width=width,
        layers=[LayerSpec(head_dim**-0.5, None)] * config.num_hidden_layers,
        heads=config.num_attention_heads,
        kv_heads=config.num_attention_heads,
        head_dim=head_dim,
        mlp_width=config.ffn_dim,
        activation=activation_named(config.activation_function),
        norm=NormSpec(1e-5, centered=True),
        tied_head=config.tie_word_embeddings,
        norm_place="input" if config.do_layer_norm_before else "sum",
        final_norm=config.do_layer_norm_before and not config._remove_final_layer_norm,
        gated_mlp=False,
        qkv_bias=config.enable_bias,
        output_bias=config.enable_bias,
        mlp_bias=config.enable_bias,
        embedding_width=narrow if narrow != width else None,
        learned_positions=config.max_position_embeddings,
    )


OPT = Family(describe, _MODULES, {"embed.positions": skipping_rows(2)})
