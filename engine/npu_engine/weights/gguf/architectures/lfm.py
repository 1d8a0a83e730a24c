"""LFM2, most of whose layers are short convolutions."""

from npu_engine.weights.gguf.architectures import undo
from npu_engine.weights.gguf.architectures.llama import layers, like_llama
from npu_engine.weights.gguf.architectures.model import Description, GgufModel
from npu_engine.weights.gguf.names import Module, modules

_MODULES = [
    *modules(
        "model.embed_tokens",
        Module("model.embedding_norm", stored=("token_embd_norm",)),
        Module("lm_head", stored=("output",)),
    ),
    *layers(
        *("operator_norm", "ffn_norm", "conv.in_proj", "conv.out_proj"),
        Module("conv.conv", undo.as_depthwise),
        *(f"self_attn.{part}_proj" for part in ("q", "k", "v", "out")),
        *(f"self_attn.{part}_layernorm" for part in "qk"),
        *(f"feed_forward.w{number}" for number in (1, 2, 3)),
    ),
]


def lfm2(model: GgufModel) -> Description:
    config = like_llama(model, "lfm2", "Lfm2")
    kv_heads = model.keys.by_layer("attention.head_count_kv", model.layers)
    config |= {
        "layer_types": ["full_attention" if each else "conv" for each in kv_heads],
        "conv_L_cache": model.keys.size("shortconv.l_cache"),
        "conv_bias": model.has("shortconv.conv.bias"),
        "norm_eps": config.pop("rms_norm_eps"),
        "block_auto_adjust_ff_dim": False,  # The converter has done that.
    }
    return Description(config, _MODULES)
