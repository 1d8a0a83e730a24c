"""Granite: dense, with experts, and Granite 4, some of whose layers are Mamba 2."""

from npu_engine.weights.gguf.architectures import undo
from npu_engine.weights.gguf.architectures.llama import (
    ENDS,
    LLAMA,
    NORMS,
    PERMUTED_ATTENTION,
    biases,
    layers,
    like_llama,
)
from npu_engine.weights.gguf.architectures.model import Description, GgufModel
from npu_engine.weights.gguf.names import Config, Module

_MAMBA = layers(
    "mamba.in_proj",
    "mamba.out_proj",
    Module("mamba.conv1d", undo.as_depthwise),
    Module("mamba.norm", undo.as_vector),
    Module("mamba.A_log", undo.log_of_decay),
    Module("mamba.D", undo.as_vector),
    Module("mamba.dt_bias", stored=("ssm_dt.bias",)),
)


def _fused_mlp(name: str, ending: str) -> list[Module]:
    return layers(
        Module(f"{name}.input_linear", undo.joined, (f"ffn_gate{ending}", f"ffn_up{ending}")),
        Module(f"{name}.output_linear", stored=(f"ffn_down{ending}",)),
    )


_WITHOUT_MLP = [*ENDS, *NORMS, *PERMUTED_ATTENTION]
_EXPERTS = [
    *layers(Module("block_sparse_moe.router.layer", stored=("ffn_gate_inp",))),
    *_fused_mlp("block_sparse_moe", "_exps"),
    *_fused_mlp("shared_mlp", "_shexp"),
]


def granite(model: GgufModel) -> Description:
    """A Granite 4 with no Mamba layer is stored as an older Granite, but keeps those keys."""
    count, used = model.experts()
    experts = {"num_local_experts": count, "num_experts_per_tok": used}
    shared = model.keys.size("expert_shared_feed_forward_length", 0, least=0)
    if "ssm.conv_kernel" in model.keys:
        config = _like_granite(model, "granitemoehybrid", "GraniteMoeHybrid") | _hybrid(model)
        config |= experts | {"shared_intermediate_size": shared}
        mlp = _EXPERTS if count else _fused_mlp("shared_mlp", "")
        return Description(config, [*_WITHOUT_MLP, *mlp, *(_MAMBA if model.has("ssm_a") else ())])
    if not model.keys.get("rope.scaling.finetuned", bool, True):
        raise model.keys.unsupported("rope.scaling.finetuned")
    if not count:
        return Description(_like_granite(model, "granite", "Granite"), LLAMA)
    names = ("granitemoeshared", "GraniteMoeShared") if shared else ("granitemoe", "GraniteMoe")
    config = _like_granite(model, *names) | experts | {"shared_intermediate_size": shared}
    return Description(config, [*_WITHOUT_MLP, *_EXPERTS])


def _like_granite(model: GgufModel, model_type: str, class_prefix: str) -> Config:
    keys, config = model.keys, like_llama(model, model_type, class_prefix) | biases(model)
    # For llama.cpp, a scale of 0 is none.
    return config | {
        "attention_multiplier": keys.get("attention.scale", float, 0.0) or model.head_dim() ** -0.5,
        "embedding_multiplier": keys.get("embedding_scale", float, 0.0) or 1.0,
        "residual_multiplier": keys.get("residual_scale", float, 0.0) or 1.0,
        "logits_scaling": keys.get("logit_scale", float, 0.0) or 1.0,
    }


def _hybrid(model: GgufModel) -> Config:
    keys = model.keys
    inner, heads = keys.size("ssm.inner_size"), keys.size("ssm.time_step_rank")
    model.check_size("blk.{}.ssm_out.weight", -1, "ssm.inner_size", inner)
    kv_heads = keys.by_layer("attention.head_count_kv", model.layers)
    rotates = keys.get("rope.scaling.finetuned", bool, True)  # So llama.cpp uses it for Granite.
    return {
        "layer_types": ["full_attention" if each else "linear_attention" for each in kv_heads],
        "position_embedding_type": "rope" if rotates else "nope",
        "mamba_expand": inner // model.width,
        "mamba_n_heads": heads,
        "mamba_d_head": inner // heads,
        "mamba_n_groups": keys.size("ssm.group_count"),
        "mamba_d_state": keys.size("ssm.state_size"),
        "mamba_d_conv": keys.size("ssm.conv_kernel"),
        "mamba_conv_bias": model.has("ssm_conv1d.bias"),
        "mamba_proj_bias": model.has("ssm_in.bias"),
    }
