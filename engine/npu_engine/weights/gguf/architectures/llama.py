"""Llama, whose config and names most others start from, and those that differ little from it."""

from functools import partial

from torch import Tensor

from npu_engine.weights.gguf.architectures.model import Description, GgufModel
from npu_engine.weights.gguf.architectures.rope import plain_rope, rope_parameters
from npu_engine.weights.gguf.names import Config, Module, in_layers, modules

layers = partial(in_layers, "model.layers")


def _unpermuted(heads: str, config: Config, tensor: Tensor) -> Tensor:
    """llama.cpp rotates neighbouring rows of a head, and transformers its two halves."""
    pairs = tensor.reshape(config[heads], -1, 2, *tensor.shape[1:])
    return pairs.transpose(1, 2).reshape(tensor.shape)


ENDS = modules("model.embed_tokens", "model.norm", Module("lm_head", stored=("output",)))
NORMS = layers("input_layernorm", "post_attention_layernorm")
QK_NORMS = layers("self_attn.q_norm", "self_attn.k_norm")
ATTENTION = layers(*(f"self_attn.{part}_proj" for part in "qkvo"))
PERMUTED_ATTENTION = layers(
    Module("self_attn.q_proj", partial(_unpermuted, "num_attention_heads")),
    Module("self_attn.k_proj", partial(_unpermuted, "num_key_value_heads")),
    "self_attn.v_proj",
    "self_attn.o_proj",
)
MLP = layers("mlp.gate_proj", "mlp.up_proj", "mlp.down_proj")
LLAMA = [*ENDS, *NORMS, *PERMUTED_ATTENTION, *MLP]
_MIXTRAL_EXPERTS = layers(
    "block_sparse_moe.gate",
    *(
        Module(f"block_sparse_moe.experts.*.{name}", stored=(f"ffn_{part}_exps",))
        for name, part in {"w1": "gate", "w2": "down", "w3": "up"}.items()
    ),
)


def like_llama(
    model: GgufModel, model_type: str, class_prefix: str, *, partial_rotary: bool = False
) -> Config:
    head_dim = model.head_dim()
    return model.sizes(model_type, f"{class_prefix}ForCausalLM") | {
        "intermediate_size": model.mlp_width(),
        "num_key_value_heads": model.kv_heads(),
        "head_dim": head_dim,
        "rms_norm_eps": model.keys.positive("attention.layer_norm_rms_epsilon"),
        "rope_parameters": rope_parameters(model, head_dim, may_be_partial=partial_rotary),
        "tie_word_embeddings": "output.weight" not in model.tensors,
    }


def biases(model: GgufModel) -> Config:
    return {"attention_bias": model.has("attn_output.bias"), "mlp_bias": model.has("ffn_down.bias")}


def llama(model: GgufModel) -> Description:
    count, used = model.experts()
    if not count:
        return Description(like_llama(model, "llama", "Llama") | biases(model), LLAMA)
    config = like_llama(model, "mixtral", "Mixtral")
    config |= {"num_local_experts": count, "num_experts_per_tok": used}
    return Description(config, [*ENDS, *NORMS, *PERMUTED_ATTENTION, *_MIXTRAL_EXPERTS])


def mistral3(model: GgufModel) -> Description:
    """Ministral 3 scales its queries by position. Mistral Small 3 is a Llama."""
    if "attention.temperature_scale" not in model.keys:
        return llama(model)
    config = like_llama(model, "ministral3", "Ministral3")
    config["rope_parameters"] |= {
        "llama_4_scaling_beta": model.keys.get("attention.temperature_scale", float),
        "original_max_position_embeddings": model.keys.size("rope.scaling.original_context_length"),
    }
    return Description(config, LLAMA)


def smollm3(model: GgufModel) -> Description:
    config = like_llama(model, "smollm3", "SmolLM3") | biases(model)
    if "attention.rope_pattern" in model.keys:  # Its entries are true where a layer does rotate.
        config["no_rope_layers"] = list(map(int, model.flags("attention.rope_pattern")))
    return Description(config, LLAMA)


def olmo2(model: GgufModel) -> Description:
    """OLMo 3 is stored under this name too, and has a window."""
    if window := model.keys.size("attention.sliding_window", 0, least=0):
        config = like_llama(model, "olmo3", "Olmo3")
        full = config["rope_parameters"]
        local = plain_rope(model.keys.positive("rope.freq_base_swa", full["rope_theta"]))
        config |= {
            "sliding_window": window,
            "layer_types": model.window_types(4),
            "rope_parameters": {"full_attention": full, "sliding_attention": local},
        }
    else:
        config = like_llama(model, "olmo2", "Olmo2")
    norms = layers("post_attention_layernorm", "post_feedforward_layernorm")
    return Description(config, [*ENDS, *norms, *ATTENTION, *QK_NORMS, *MLP])


def phi3(model: GgufModel) -> Description:
    config = like_llama(model, "phi3", "Phi3", partial_rotary=True)
    context = config["max_position_embeddings"]
    config |= {
        "sliding_window": model.keys.size("attention.sliding_window", 0, least=0) or None,
        "original_max_position_embeddings": config["rope_parameters"].get(
            "original_max_position_embeddings", context
        ),
    }
    fused = layers("self_attn.qkv_proj", "self_attn.o_proj", "mlp.gate_up_proj", "mlp.down_proj")
    return Description(config, [*ENDS, *NORMS, *fused])
