"""Llama, whose config and names most other families start from."""

from typing import Any

from npu_engine.models.family import Family, activation_named, in_layers
from npu_engine.models.rope import rope_for
from npu_engine.models.spec import LayerSpec, ModelSpec, NormSpec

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
    scale: float | None = None,
    **differences: Any,
) -> ModelSpec:
    """`sliding` says that the family has `sliding_window`: in every layer, or by `layer_types`."""
    head_dim = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    window = config.sliding_window if sliding else None
    uniform = ["sliding_attention" if window else "full_attention"] * config.num_hidden_layers
    types = (sliding and layer_types and getattr(config, "layer_types", None)) or uniform
    ropes = {kind: rope_for(config, head_dim, context, kind, partial_rotary) for kind in set(types)}
    fields = {
        "context": context,
        "vocab_size": config.vocab_size,
        "width": config.hidden_size,
        "layers": [
            LayerSpec(scale or head_dim**-0.5, ropes[kind], window if "sliding" in kind else None)
            for kind in types
        ],
        "heads": config.num_attention_heads,
        "kv_heads": config.num_key_value_heads,
        "head_dim": head_dim,
        "mlp_width": config.intermediate_size,
        "activation": differences.get("activation") or activation_named(config.hidden_act),
        "norm": differences.get("norm") or NormSpec(config.rms_norm_eps),
        "tied_head": config.tie_word_embeddings,
    }
    return ModelSpec(**fields | differences)


def attention_biases(config: Any) -> dict[str, Any]:
    return {"qkv_bias": config.attention_bias, "output_bias": config.attention_bias}


def describe(config: Any, context: int) -> ModelSpec:
    return like_llama(config, context, mlp_bias=config.mlp_bias, **attention_biases(config))


LLAMA = Family(describe, MODULES)
