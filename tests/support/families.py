"""A small random checkpoint of each family, with every option that sets it apart turned on."""

import torch
from safetensors.torch import load_file, save_file

from tests.support.checkpoints import edit_json, save_checkpoint

WINDOW = {"sliding_window": 23}
HYBRID = {**WINDOW, "layer_types": ["sliding_attention", "full_attention"]}
QWEN_WINDOW = {**WINDOW, "use_sliding_window": True, "max_window_layers": 1}
QWEN_EXPERTS = {"num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 38}
GEMMA = {**HYBRID, "query_pre_attn_scalar": 30, "final_logit_softcapping": 4.0}
NOT_LLAMA = {"head_dim": ..., "num_key_value_heads": ..., "intermediate_size": ...}
OPT = {**NOT_LLAMA, "ffn_dim": 106}

# Name -> its model type, and its config beyond the common sizes.
FAMILIES = {
    "llama": ("llama", {}),
    "mistral": ("mistral", WINDOW),
    "qwen2": ("qwen2", {**QWEN_WINDOW, "head_dim": ...}),
    "qwen3": ("qwen3", {"tie_word_embeddings": True}),
    "gemma": ("gemma", {}),
    "gemma2": ("gemma2", {**GEMMA, "attn_logit_softcapping": 2.0}),
    "gemma3": ("gemma3_text", GEMMA),
    "phi": ("phi", {"head_dim": ..., "qk_layernorm": True}),
    "phi3": ("phi3", {**WINDOW, "head_dim": ..., "partial_rotary_factor": 0.5}),
    "gpt2": ("gpt2", {**NOT_LLAMA, "scale_attn_by_inverse_layer_idx": True}),
    "opt": ("opt", OPT),
    "opt-350m": ("opt", {**OPT, "do_layer_norm_before": False, "word_embed_proj_dim": 40}),
    "exaone": ("exaone", {}),
    "exaone4": ("exaone4", HYBRID),
    "qwen2_moe": (
        "qwen2_moe",
        {**QWEN_EXPERTS, **QWEN_WINDOW, "shared_expert_intermediate_size": 50},
    ),
    "qwen3_moe": ("qwen3_moe", {**QWEN_EXPERTS, "norm_topk_prob": True, "mlp_only_layers": [0]}),
    "gpt_oss": (
        "gpt_oss",
        {**WINDOW, "num_local_experts": 5, "num_experts_per_tok": 2, "swiglu_limit": 1.5},
    ),
}
WITH_EXPERTS = ("qwen2_moe", "qwen3_moe", "gpt_oss")


def save_family(folder, family, **changes):
    model_type, config = FAMILIES[family]
    return save_checkpoint(folder, model_type, **config | changes)


def save_midm_twin(folder):
    """Mi:dm 1 has no class in transformers, but StableLM computes the same under other names.

    Returns the folders of a random StableLM, and of its weights as Mi:dm stores them.
    """
    sizes = {"head_dim": ..., "num_key_value_heads": 6, "partial_rotary_factor": 0.5}
    twin, midm = (save_checkpoint(folder / name, "stablelm", **sizes) for name in ("twin", "midm"))
    old = {name: tensor.float() for name, tensor in load_file(twin / "model.safetensors").items()}
    new = {"lm_head.weight": old["lm_head.weight"]}
    new["transformer.wte.weight"] = old["model.embed_tokens.weight"]
    norms = {"transformer.ln_f": "model.norm"}
    for n in range(2):
        ours, theirs = f"transformer.h.{n}", f"model.layers.{n}"
        norms[f"{ours}.ln_1"] = f"{theirs}.input_layernorm"
        norms[f"{ours}.ln_2"] = f"{theirs}.post_attention_layernorm"
        for name, parts in {
            "attn.c_attn": ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
            "attn.c_proj": ["self_attn.o_proj"],
            "mlp.c_fc": ["mlp.gate_proj", "mlp.up_proj"],
            "mlp.c_proj": ["mlp.down_proj"],
        }.items():
            new[f"{ours}.{name}.weight"] = torch.cat([old[f"{theirs}.{p}.weight"] for p in parts])
    for ours, theirs in norms.items():
        new[f"{ours}.weight"], new[f"{ours}.bias"] = (
            old[f"{theirs}.weight"] - 1,
            old[f"{theirs}.bias"],
        )
    save_file(new, midm / "model.safetensors")
    (midm / "config.json").write_text("{}")
    edit_json(
        midm / "config.json",
        architectures=["MidmLMHeadModel"],
        model_type="midm-bitext-S",
        n_embd=72,
        n_head=6,
        n_inner=106,
        n_layer=2,
        n_positions=640,
        vocab_size=333,
        activation_function="silu",
        normalization_type="layernorm1p",
        rotary_percentage=0.5,
        scale_qk_by_inverse_layer_idx=True,
        tie_word_embeddings=False,
        use_absolute_position_embedding=False,
        use_rotary_position_embedding=True,
    )
    return twin, midm
