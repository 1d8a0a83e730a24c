"""The small random models that llama.cpp's converter made the fixtures from."""

import zlib
from dataclasses import dataclass, field

import numpy as np
import torch
import transformers

VOCAB_SIZE = 400  # More than the tokenizers have, so that the converter pads them.
TEXTS = [
    "",
    " ",
    "Hello world",
    " the quick  brown   fox's\n\n\tDOG'LL jump\r\n",
    "Zoë, Zoe\u0308 and ＡＢＣ paid 1234567.89 € ½",  # noqa: RUF001
    "日本語のテキスト 🦙🚀 нещо на български ▁x",
    f"if a:\n{' ' * 7}b\n\n\n{' ' * 41}c",
    "<s>the</s> dog <|end|>sleeps<|end|>\n[SEP] [MASK] <pad> <unk> <0x41> ##ing [PAD399]",
]

_SIZES = {
    "vocab_size": VOCAB_SIZE,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 128,
}
_DECODER = {
    "num_key_value_heads": 2,
    **{f"{role}_token_id": None for role in ("bos", "eos", "pad")},
}


@dataclass(frozen=True)
class Original:
    model_class: str
    config: dict = field(default_factory=dict)
    tokenizer: str = "byte_level"
    stated: dict = field(default_factory=dict)  # In config.json as published, for the converter.
    options: dict = field(default_factory=dict)  # The converter's.
    pooling: str | None = None

    def build(self):
        """Each weight is one of a few values, drawn by its name, so the fixtures compress well."""
        kind = getattr(transformers, self.model_class)
        is_encoder = "bert" in self.model_class.lower()
        fields = _SIZES | ({} if is_encoder else _DECODER) | self.config
        model = kind._from_config(
            kind.config_class(**fields), attn_implementation="eager", experts_implementation="eager"
        )
        for name, tensor in model.state_dict().items():
            random = np.random.RandomState(zlib.crc32(name.encode()))
            levels = [0.5, 0.75, 1.0, 1.25] if tensor.ndim == 1 else [-0.25, -0.125, 0.125, 0.25]
            values = torch.from_numpy(random.choice(levels, tensor.shape))
            tensor.copy_(values - 0.875 if name.endswith("bias") and tensor.ndim == 1 else values)
        return model.eval()


def _rope(kind, **parameters):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 500.0, **parameters}}


_FIRST = {"original_max_position_embeddings": 16}
_LLAMA3 = _rope("llama3", factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0, **_FIRST)
_YARN = _rope("yarn", factor=8.0, **_FIRST)
_LONG = {"short_factor": [1.0, 1.5], "long_factor": [2.0, 7.0], "partial_rotary_factor": 0.5}
_TWO_ROPES = {
    "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 900.0},
    "sliding_attention": {"rope_type": "default", "rope_theta": 50.0},
}
_WINDOW = {"sliding_window": 6}
_GEMMA = {"head_dim": 16, "query_pre_attn_scalar": 16, **_WINDOW}
_GEMMA3 = _GEMMA | {"num_hidden_layers": 6, "rope_parameters": _TWO_ROPES}
_GEMMA4 = _WINDOW | {
    "head_dim": 8,
    "global_head_dim": 16,
    "num_hidden_layers": 4,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "final_logit_softcapping": 3.0,
}
_PER_LAYER = {"hidden_size_per_layer_input": 8, "vocab_size_per_layer_input": VOCAB_SIZE}
_EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
_QWEN_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
_SHARED = {"shared_expert_intermediate_size": 24}
_DELTA_NET = {
    "head_dim": 16,
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 16,
}
_GRANITE = {
    "attention_multiplier": 0.2,
    "embedding_multiplier": 3.0,
    "residual_multiplier": 0.6,
    "logits_scaling": 1.5,
}
_MAMBA = _GRANITE | {"mamba_n_heads": 4, "mamba_d_state": 8, "shared_intermediate_size": 24}
_FUSED = {"fuse_qkv": True}
_ROBERTA = {"type_vocab_size": 1, "pad_token_id": 1}
_NOMIC = {
    **dict.fromkeys(("causal", "prenorm", "rotary_emb_interleaved"), False),
    **dict.fromkeys(("qkv_proj_bias", "mlp_fc1_bias", "mlp_fc2_bias"), False),
    "n_positions": 8192,
    "activation_function": "swiglu",
    "rotary_emb_fraction": 1.0,
    "rotary_emb_scale_base": None,
}

DECODERS = {
    "llama": Original("LlamaForCausalLM", _LLAMA3 | {"head_dim": 16}),
    "llama-biases": Original(
        "LlamaForCausalLM",
        _rope("linear", factor=2.0) | {"attention_bias": True, "mlp_bias": True},
        "sentencepiece",
        options=_FUSED,
    ),
    "mistral": Original("MistralForCausalLM", {"sliding_window": None}, "sentencepiece_json"),
    "mixtral": Original("MixtralForCausalLM", _EXPERTS, options={"split_max_tensors": 9}),
    "ministral3": Original(
        "Ministral3ForCausalLM",
        _rope(
            "yarn", factor=8.0, mscale=1.0, mscale_all_dim=1.0, llama_4_scaling_beta=0.3, **_FIRST
        )
        | {"head_dim": 8},
    ),
    "smollm3": Original("SmolLM3ForCausalLM", {"num_hidden_layers": 4}),
    "olmo2": Original("Olmo2ForCausalLM"),
    "olmo3": Original(
        "Olmo3ForCausalLM",
        _WINDOW
        | {
            "layer_types": ["sliding_attention", "full_attention"],
            "rope_parameters": _TWO_ROPES | {"full_attention": _YARN["rope_parameters"]},
        },
    ),
    "phi3": Original(
        "Phi3ForCausalLM", _rope("longrope", **_LONG) | _FIRST | _WINDOW, "sentencepiece"
    ),
    "qwen2": Original("Qwen2ForCausalLM", _YARN | {"tie_word_embeddings": True}),
    "qwen3": Original("Qwen3ForCausalLM", {"head_dim": 16}),
    "qwen2moe": Original("Qwen2MoeForCausalLM", _QWEN_EXPERTS | _SHARED),
    "qwen3moe": Original(
        "Qwen3MoeForCausalLM", _QWEN_EXPERTS | {"norm_topk_prob": True}, options=_FUSED
    ),
    "qwen35": Original("Qwen3_5ForCausalLM", _DELTA_NET),
    "qwen35moe": Original(
        "Qwen3_5MoeForCausalLM",
        _DELTA_NET | _QWEN_EXPERTS | _SHARED,
        options={"fuse_gate_up_exps": True},
    ),
    "gemma": Original("GemmaForCausalLM", {"head_dim": 16}, "gemma"),
    "gemma2": Original("Gemma2ForCausalLM", _GEMMA | {"attn_logit_softcapping": 2.0}, "gemma"),
    "gemma3": Original("Gemma3ForCausalLM", _GEMMA3, "gemma"),
    "gemma4": Original(
        "Gemma4ForCausalLM",
        _GEMMA4 | _PER_LAYER | {"num_kv_shared_layers": 2, "use_double_wide_mlp": True},
        "gemma_json",
    ),
    "gemma4-experts": Original(
        "Gemma4ForCausalLM",
        _GEMMA4
        | {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2}
        | {"moe_intermediate_size": 16, "hidden_size_per_layer_input": 0}
        | {"attention_k_eq_v": True, "num_global_key_value_heads": 1},
        "gemma_json",
    ),
    "granite": Original("GraniteForCausalLM", _GRANITE),
    "granitemoe": Original("GraniteMoeForCausalLM", _GRANITE | _EXPERTS),
    "granite4": Original(
        "GraniteMoeHybridForCausalLM",
        _MAMBA
        | {"num_local_experts": 0, "num_experts_per_tok": 0, "shared_intermediate_size": 48}
        | {"layer_types": ["full_attention"] * 2, "position_embedding_type": "rope"},
        stated={"layer_types": ["attention"] * 2},
    ),
    "granitehybrid": Original(
        "GraniteMoeHybridForCausalLM",
        _MAMBA | _EXPERTS | {"layer_types": ["linear_attention", "full_attention"]},
        stated={"layer_types": ["mamba", "attention"]},
    ),
    "lfm2": Original(
        "Lfm2ForCausalLM", {"layer_types": ["conv", "full_attention"], "block_multiple_of": 16}
    ),
    "gpt-oss": Original(
        "GptOssForCausalLM",
        _rope("yarn", factor=8.0, truncate=False, **_FIRST) | _EXPERTS | _WINDOW | {"head_dim": 16},
    ),
    "gpt2": Original("GPT2LMHeadModel", stated={"n_ctx": 128}),
}
EMBEDDERS = {
    "bert": Original("BertModel", tokenizer="wordpiece", pooling="cls"),
    "roberta": Original("RobertaModel", _ROBERTA, "roberta", pooling="mean"),
    "xlm-roberta": Original("XLMRobertaModel", _ROBERTA, "unigram", pooling="cls"),
    "nomic-bert": Original("NomicBertModel", {}, "wordpiece", _NOMIC, pooling="mean"),
    "qwen3-embedding": Original("Qwen3ForCausalLM", {"head_dim": 16}, pooling="lasttoken"),
    "gemma-embedding": Original(
        "Gemma3TextModel", _GEMMA3 | {"use_bidirectional_attention": True}, "gemma", pooling="mean"
    ),
}
RERANKERS = {
    "xlm-roberta-reranker": Original(
        "XLMRobertaForSequenceClassification", _ROBERTA | {"num_labels": 1}, "unigram"
    ),
    "bert-reranker": Original("BertForSequenceClassification", {"num_labels": 1}, "wordpiece"),
    # The converter knows it by the name of its folder.
    "qwen3-reranker": Original(
        "Qwen3ForCausalLM", {"head_dim": 16, "max_position_embeddings": 512}
    ),
}
ORIGINALS = DECODERS | EMBEDDERS | RERANKERS
