"""A small random checkpoint of any decoder type in transformers, with its usual layers."""

import torch
import transformers
from transformers import AutoConfig
from transformers.models.auto.modeling_auto import (
    MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    MODEL_FOR_MASKED_LM_MAPPING_NAMES,
    MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
)

from tests.support import tokenizers
from tests.support.checkpoints import VOCAB_SIZE, randomize, randomize_buffers

# transformers also lists encoders that can be masked, halves of encoder-decoders, and draft heads.
_NOT_DECODER_ONLY = {
    *MODEL_FOR_MASKED_LM_MAPPING_NAMES,
    *MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
    *("bert-generation", "musicgen", "musicgen_melody", "trocr", "whisper", "xlnet"),
    *("gemma4_assistant", "gemma4_unified_assistant"),
}
CLASSES = {
    t: name for t, name in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.items() if t not in _NOT_DECODER_ONLY
}
_MOST_PARAMETERS = 30_000_000

# Each size, with the names that configs give it. A config gets those that it has.
_SIZES = {
    VOCAB_SIZE: "vocab_size vocab_size_per_layer_input unpadded_vocab_size",
    640: "max_position_embeddings n_positions n_ctx max_seq_len",
    96: "intermediate_size ffn_dim n_inner d_ff dff ffn_hidden_size intermediate_size_mlp "
    "dense_intermediate_size prefix_dense_intermediate_size",
    64: "hidden_size n_embd d_model embed_dim word_embed_proj_dim embedding_size lru_width",
    40: "moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size "
    "moe_shared_expert_intermediate_size expert_ffn_hidden_size expert_intermediate_size",
    32: "global_head_dim q_lora_rank kv_lora_rank o_lora_rank",
    23: "sliding_window window_size attention_window_size",
    16: "head_dim kv_channels swa_head_dim linear_key_head_dim linear_value_head_dim "
    "linear_head_dim "
    "qk_nope_head_dim v_head_dim mamba_d_head mamba_head_dim mamba_d_state ssm_state_size "
    "state_size mamba_chunk_size chunk_size index_head_dim indexer_head_dim hc_lowrank",
    8: "qk_rope_head_dim rotary_dim hidden_size_per_layer_input mamba_n_heads mamba_num_heads "
    "num_experts num_local_experts n_routed_experts moe_num_experts laurel_rank",
    4: "num_hidden_layers n_layer n_layers num_layers num_attention_heads n_head n_heads num_heads "
    "attention_heads linear_num_value_heads linear_num_heads index_n_heads indexer_n_heads",
    2: "num_key_value_heads linear_num_key_heads num_experts_per_tok num_experts_per_token moe_k "
    "moe_topk top_k_experts n_group n_groups",
    1: "topk_group first_k_dense_replace depth",
}
_COMMON = {name: size for size, names in _SIZES.items() for name in names.split()}
_TOKENS = {
    "bos_token_id": tokenizers.BOS,
    "eos_token_id": tokenizers.END_OF_TURN,
    "pad_token_id": 0,
}
_LATENT = {"num_key_value_heads": 4, "head_dim": 8}

# What a type needs besides. `...` leaves a size at its default.
_LINEAR = {"layer_types": ["linear_attention", "full_attention"] * 2}
_CONV = {"layer_types": ["conv", "full_attention"] * 2}
_GEMMA4 = {
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "global_head_dim": 32,
    "num_kv_shared_layers": 2,
}
_INDEXER = {"indexer_kv_heads": 1, "indexer_budget": 640, "indexer_compress_ratio": 4}
_OWN = {
    "bailing_hybrid": {"layer_group_size": 2, "num_expert_group": 2},
    "bamba": {"attn_layer_indices": [1]},
    "cohere_compass_text": {
        "rope_parameters": {"full_attention": {"rope_type": "default", "rope_theta": 1e4}}
    },
    "dbrx": {
        "attn_config": {"kv_n_heads": 2, "rope_theta": 1e4, "clip_qkv": 8.0},
        "ffn_config": {"ffn_hidden_size": 64, "moe_num_experts": 4, "moe_top_k": 2},
    },
    "dory": {
        "num_hidden_layers": 8,
        "n_input_layers": 2,
        "n_recurrent_layers": 4,
        "n_output_layers": 2,
        "use_cache": False,
    },
    "dots1": {"n_shared_experts": 1},
    "falcon_h1": {"mamba_d_ssm": 128},
    "gemma3n_text": _GEMMA4 | {"global_head_dim": ...},
    "gemma4_text": _GEMMA4 | {"enable_moe_block": True},
    "gpt_neo": {"attention_types": [[["global", "local"], 2]]},
    "granitemoehybrid": _LINEAR,
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "kimi_linear": _LINEAR,
    "kolibri1_1": {
        "index_num_heads": 2,
        "num_hidden_layers": 5,
        "index_layers": [4],
        "kv_source_layers": [0, 1, 2, 3, 4],
    },
    "lfm2": _CONV,
    "lfm2_moe": _CONV,
    "mamba2": {"num_heads": 8},
    "qwen4_exp_text": _INDEXER,
    "youtu": {"pad_token_id": None},  # transformers zeroes that row of a table that it loads.
    "zamba": {"num_hidden_layers": 6, "attn_layer_period": 2, "attn_layer_offset": 0},
    "zamba2": {"layers_block_type": ["linear_attention", "hybrid"] * 2},
    "zaya": {"num_experts_per_tok": 1},
}


def small_config(model_type, **changes):
    default = AutoConfig.for_model(model_type)
    own = _OWN.get(model_type, {}) | changes
    parts = {
        name: {"model_type": part.model_type, **_shrunk(part, {})}
        for name in default.sub_configs
        if (part := getattr(default, name))
    }
    if "text_config" not in parts:
        return AutoConfig.for_model(model_type, **parts | _shrunk(default, own))
    text = default.text_config
    parts["text_config"] |= _shrunk(text, _OWN.get(text.model_type, {}) | changes)
    return AutoConfig.for_model(model_type, **parts, **_OWN.get(model_type, {}))


def _shrunk(default, own):
    stated = default.to_dict()
    fields = {name: size for name, size in (_COMMON | _TOKENS).items() if name in stated}
    fields |= _LATENT if "kv_lora_rank" in stated else {}
    return {name: value for name, value in (fields | own).items() if value is not ...}


def save_decoder(folder, model_type, architecture=None, **changes):
    torch.manual_seed(0)
    kind = getattr(transformers, architecture or CLASSES[model_type])
    config = small_config(model_type, **changes)
    config = config if isinstance(config, kind.config_class) else config.get_text_config()
    with torch.device("meta"):
        if (count := kind._from_config(config).num_parameters()) > _MOST_PARAMETERS:
            raise ValueError(f"it still has {count:,} parameters")
    randomize_buffers(randomize(kind._from_config(config, dtype=torch.float32))).save_pretrained(
        folder
    )
    tokenizers.byte_level().save_pretrained(folder)
    return folder
