"""Qwen2, Qwen3 and their mixtures of experts; and Qwen3.5, most of whose layers are delta nets."""

from functools import partial

import torch
from torch import Tensor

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
from npu_engine.weights.gguf.names import Config, Module, modules

_PARTS = ("gate", "up", "down")
_EXPERTS = layers(
    "mlp.gate",
    *(Module(f"mlp.experts.*.{part}_proj", stored=(f"ffn_{part}_exps",)) for part in _PARTS),
    *(f"mlp.shared_expert.{part}_proj" for part in _PARTS),
    Module("mlp.shared_expert_gate", undo.as_matrix, ("ffn_gate_inp_shexp",)),
)


def qwen2(model: GgufModel) -> Description:
    return Description(like_llama(model, "qwen2", "Qwen2"), [*ENDS, *NORMS, *ATTENTION, *MLP])


def qwen3(model: GgufModel) -> Description:
    config = like_llama(model, "qwen3", "Qwen3") | {"attention_bias": model.has("attn_output.bias")}
    return Description(config, [*ENDS, *NORMS, *ATTENTION, *QK_NORMS, *MLP])


def _experts(model: GgufModel, *, normalizes: bool) -> Config:
    count, used = model.experts()
    # Older files lack these keys, so the tensors say.
    model.keys.ignore("expert_feed_forward_length", "expert_shared_feed_forward_length")
    config = {
        "num_experts": count,
        "num_experts_per_tok": used,
        "moe_intermediate_size": model.shape("blk.0.ffn_down_exps.weight")[-1],
        "norm_topk_prob": model.keys.get("expert_weights_norm", bool, normalizes),
    }
    if model.has("ffn_down_shexp.weight"):
        config["shared_expert_intermediate_size"] = model.shape("blk.0.ffn_down_shexp.weight")[-1]
    return config


def qwen2moe(model: GgufModel) -> Description:
    config = like_llama(model, "qwen2_moe", "Qwen2Moe") | _experts(model, normalizes=False)
    return Description(config, [*ENDS, *NORMS, *ATTENTION, *_EXPERTS])


def qwen3moe(model: GgufModel) -> Description:
    config = like_llama(model, "qwen3_moe", "Qwen3Moe") | _experts(model, normalizes=True)
    return Description(config, [*ENDS, *NORMS, *ATTENTION, *QK_NORMS, *_EXPERTS])


def _grouped(config: Config, tensor: Tensor, axis: int = 0) -> Tensor:
    """transformers has each key head's value heads together, and llama.cpp deals them in turn."""
    key_heads = config["linear_num_key_heads"]
    if (each := config["linear_num_value_heads"] // key_heads) == 1:
        return tensor
    dealt = tensor.reshape(*tensor.shape[:axis], each, key_heads, -1, *tensor.shape[axis + 1 :])
    return dealt.transpose(axis, axis + 1).reshape(tensor.shape)


def _values_grouped(config: Config, qkv: Tensor) -> Tensor:
    start = 2 * config["linear_num_key_heads"] * config["linear_key_head_dim"]
    return torch.cat([qkv[:start], _grouped(config, qkv[start:])])


def _convolution(config: Config, tensor: Tensor) -> Tensor:
    return undo.as_depthwise(config, _values_grouped(config, tensor))


def _decay(config: Config, tensor: Tensor) -> Tensor:
    return _grouped(config, undo.log_of_decay(config, tensor))


_QWEN35 = [
    *modules("model.embed_tokens", Module("model.norm", undo.less_one), "lm_head"),
    *(Module(norm.name, undo.less_one) for norm in (*NORMS, *QK_NORMS)),
    *ATTENTION,
    *layers(
        Module("linear_attn.in_proj_qkv", _values_grouped),
        *(Module(f"linear_attn.in_proj_{part}", _grouped) for part in "zba"),
        Module("linear_attn.conv1d", _convolution),
        Module("linear_attn.A_log", _decay),
        Module("linear_attn.dt_bias", _grouped, ("ssm_dt.bias",)),
        Module("linear_attn.out_proj", partial(_grouped, axis=1)),
        "linear_attn.norm",
    ),
]


def _like_qwen35(model: GgufModel, model_type: str, class_prefix: str) -> Config:
    keys = model.keys
    config = like_llama(model, model_type, class_prefix, partial_rotary=True)
    config["rope_parameters"].setdefault("partial_rotary_factor", 1.0)
    sections = keys.array("rope.dimension_sections", int, 4)[:3]
    config["rope_parameters"] |= {"mrope_section": sections, "mrope_interleaved": True}
    period = keys.size("full_attention_interval", 4)
    recurrent = [(layer + 1) % period != 0 for layer in range(model.layers)]
    if "attention.recurrent_layers" in keys:
        recurrent = model.flags("attention.recurrent_layers")
    value_heads, inner = keys.size("ssm.time_step_rank"), keys.size("ssm.inner_size")
    model.check_size("blk.{}.ssm_out.weight", -1, "ssm.inner_size", inner)
    return config | {
        "layer_types": ["linear_attention" if each else "full_attention" for each in recurrent],
        "linear_conv_kernel_dim": keys.size("ssm.conv_kernel"),
        "linear_num_key_heads": keys.size("ssm.group_count"),
        "linear_key_head_dim": keys.size("ssm.state_size"),
        "linear_num_value_heads": value_heads,
        "linear_value_head_dim": inner // value_heads,
    }


def qwen35(model: GgufModel) -> Description:
    return Description(_like_qwen35(model, "qwen3_5_text", "Qwen3_5"), [*_QWEN35, *MLP])


def qwen35moe(model: GgufModel) -> Description:
    model.keys.allow("expert_weights_norm", True)
    config = _like_qwen35(model, "qwen3_5_moe_text", "Qwen3_5Moe")
    return Description(config | _experts(model, normalizes=True), [*_QWEN35, *_EXPERTS])
