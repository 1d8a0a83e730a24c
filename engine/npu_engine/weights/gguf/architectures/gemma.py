"""Gemma 1 to 4, and EmbeddingGemma."""

from dataclasses import replace

from npu_engine.weights.gguf.architectures import undo
from npu_engine.weights.gguf.architectures.llama import (
    ATTENTION,
    ENDS,
    MLP,
    NORMS,
    QK_NORMS,
    layers,
    like_llama,
)
from npu_engine.weights.gguf.architectures.model import Description, GgufModel
from npu_engine.weights.gguf.architectures.rope import DEFAULT_THETA, plain_rope, share_of
from npu_engine.weights.gguf.names import Config, Module, modules

_FOUR_NORMS = layers(
    "input_layernorm",
    Module("post_attention_layernorm", stored=("post_attention_norm",)),
    Module("pre_feedforward_layernorm", stored=("ffn_norm",)),
    "post_feedforward_layernorm",
)
_GEMMA4 = [
    *modules(
        "model.embed_tokens_per_layer",
        "model.per_layer_model_projection",
        "model.per_layer_projection_norm",
    ),
    *layers(
        "per_layer_input_gate",
        "per_layer_projection",
        "post_per_layer_input_norm",
        "pre_feedforward_layernorm_2",
        "post_feedforward_layernorm_1",
        "post_feedforward_layernorm_2",
        "router.proj",
        Module("router.scale", stored=("ffn_gate_inp.scale",)),
        Module("router.per_expert_scale", stored=("ffn_down_exps.scale",)),
        Module("experts.gate_up_proj", undo.joined, ("ffn_gate_exps.weight", "ffn_up_exps.weight")),
        Module("experts.down_proj", stored=("ffn_down_exps.weight",)),
        Module("layer_scalar", stored=("layer_output_scale.weight",)),
    ),
]
_UNROTATED = 1e20  # Gemma 4 divides the frequencies that it does not use by more than this.
_KEY_ENDS = {"full_attention": "", "sliding_attention": "_swa"}


def _with_offset_norms(*norms: Module) -> list[Module]:
    table = [*ENDS, *ATTENTION, *MLP, *norms]
    return [replace(m, undo=undo.less_one) if m.name.endswith("norm") else m for m in table]


def _query_scalar(model: GgufModel, layers_of_27b: int) -> int:
    """No key holds it. llama.cpp too knows the one size that differs by its number of layers."""
    return model.width // model.heads if model.layers == layers_of_27b else model.head_dim()


def _softcap(model: GgufModel, key: str, default: float = 0.0) -> float | None:
    return model.keys.get(key, float, default) or None


def gemma(model: GgufModel) -> Description:
    config = like_llama(model, "gemma", "Gemma") | {"hidden_act": "gelu_pytorch_tanh"}
    return Description(config, _with_offset_norms(*NORMS))


def gemma2(model: GgufModel) -> Description:
    config = like_llama(model, "gemma2", "Gemma2") | {
        "sliding_window": model.keys.size("attention.sliding_window", 4096),
        "layer_types": model.window_types(2),
        "query_pre_attn_scalar": _query_scalar(model, 46),
        "attn_logit_softcapping": _softcap(model, "attn_logit_softcapping", 50.0),
        "final_logit_softcapping": _softcap(model, "final_logit_softcapping", 30.0),
    }
    return Description(config, _with_offset_norms(*_FOUR_NORMS))


def gemma3(model: GgufModel) -> Description:
    config = like_llama(model, "gemma3_text", "Gemma3")
    local = plain_rope(model.keys.positive("rope.freq_base_swa", DEFAULT_THETA))
    config |= {
        "rope_parameters": {
            "full_attention": config["rope_parameters"],
            "sliding_attention": local,
        },
        "layer_types": ["full_attention"] * model.layers,
        "query_pre_attn_scalar": _query_scalar(model, 62),
        "final_logit_softcapping": _softcap(model, "final_logit_softcapping"),
    }
    if window := model.keys.size("attention.sliding_window", 0, least=0):
        config |= {"sliding_window": window, "layer_types": model.window_types(6)}
    return Description(config, _with_offset_norms(*_FOUR_NORMS, *QK_NORMS))


def gemma_embedding(model: GgufModel) -> Description:
    model.keys.allow("attention.causal", False)
    description = gemma3(model)
    description.config["use_bidirectional_attention"] = True
    return description


def gemma4(model: GgufModel) -> Description:
    """Layers that attend to everything have heads of their own size and number."""
    keys, kinds = model.keys, model.window_types(6)
    sizes = {kind: keys.size(f"attention.key_length{end}") for kind, end in _KEY_ENDS.items()}
    for kind, end in _KEY_ENDS.items():
        keys.allow(f"attention.value_length{end}", sizes[kind])
        keys.allow(f"rope.dimension_count{end}", sizes[kind])
    widths = (model.heads * size for size in sizes.values())
    model.check_size("blk.{}.attn_output.weight", -1, "attention.key_length", *widths)
    kv_heads = keys.by_layer("attention.head_count_kv", model.layers)
    mlp_widths = keys.by_layer("feed_forward_length", model.layers)
    if kinds[-1] != "full_attention":  # transformers would make it so.
        raise keys.unsupported("attention.sliding_window_pattern")
    first_full = kinds.index("full_attention")
    config = model.sizes("gemma4_text", "Gemma4ForCausalLM") | {
        "layer_types": kinds,
        "sliding_window": keys.size("attention.sliding_window"),
        "intermediate_size": mlp_widths[0],
        "use_double_wide_mlp": mlp_widths[-1] != mlp_widths[0],
        "head_dim": sizes["sliding_attention"],
        "global_head_dim": sizes["full_attention"],
        "num_key_value_heads": kv_heads[0],
        "num_global_key_value_heads": kv_heads[first_full],
        "attention_k_eq_v": f"blk.{first_full}.attn_v.weight" not in model.tensors,
        "num_kv_shared_layers": keys.size("attention.shared_kv_layers", 0, least=0),
        "hidden_size_per_layer_input": keys.size("embedding_length_per_layer_input", 0, least=0),
        "vocab_size_per_layer_input": model.vocab_size,
        "rms_norm_eps": keys.positive("attention.layer_norm_rms_epsilon"),
        "rope_parameters": _gemma4_rope(model, sizes["full_attention"]),
        "final_logit_softcapping": _softcap(model, "final_logit_softcapping"),
        "tie_word_embeddings": "output.weight" not in model.tensors,
    }
    count, used = model.experts()
    if count:
        config |= {"enable_moe_block": True, "num_experts": count, "top_k_experts": used}
        config["moe_intermediate_size"] = keys.size("expert_feed_forward_length")
    keys.ignore("expert_feed_forward_length")
    return Description(config, [*ENDS, *ATTENTION, *QK_NORMS, *MLP, *_FOUR_NORMS, *_GEMMA4])


def _gemma4_rope(model: GgufModel, head_dim: int) -> Config:
    divisors = model.take_factors("rope_freqs.weight", head_dim // 2)
    rotated = divisors.count(1.0)
    if min(divisors[rotated:], default=_UNROTATED) < _UNROTATED:
        raise ValueError("rope_freqs.weight does more than leave frequencies out")
    full = plain_rope(model.keys.positive("rope.freq_base"))
    full |= {"rope_type": "proportional", "partial_rotary_factor": share_of(2 * rotated, head_dim)}
    local = plain_rope(model.keys.positive("rope.freq_base_swa", DEFAULT_THETA))
    return {"full_attention": full, "sliding_attention": local}
