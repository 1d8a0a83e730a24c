"""GPT-2 and gpt-oss, whose checkpoints hold their matrices transposed."""

import torch
from torch import Tensor

from npu_engine.weights.gguf.architectures import undo
from npu_engine.weights.gguf.architectures.llama import ATTENTION, ENDS, layers, like_llama
from npu_engine.weights.gguf.architectures.model import Description, GgufModel
from npu_engine.weights.gguf.names import Config, Module, in_layers, modules

_GPT2_LINEARS = ("attn.c_attn", "attn.c_proj", "mlp.c_fc", "mlp.c_proj")
_GPT2 = [
    *modules("transformer.wte", "transformer.wpe", "transformer.ln_f", "lm_head"),
    *in_layers(
        "transformer.h", "ln_1", "ln_2", *(Module(n, undo.transposed) for n in _GPT2_LINEARS)
    ),
]


def gpt2(model: GgufModel) -> Description:
    sizes = model.sizes("gpt2", "GPT2LMHeadModel")
    context = sizes["max_position_embeddings"]
    model.check_size("position_embd.weight", 0, "context_length", context)
    model.keys.ignore("feed_forward_length")  # The converter writes four times the width, always.
    config = sizes | {
        "n_inner": model.shape("blk.0.ffn_down.weight")[-1],
        "layer_norm_epsilon": model.keys.positive("attention.layer_norm_epsilon"),
        "tie_word_embeddings": "output.weight" not in model.tensors,
    }
    return Description(config, _GPT2)


def _interleaved(_: Config, gate: Tensor, up: Tensor) -> Tensor:
    """[experts, outputs, ...] each, with the outputs in turn."""
    return torch.stack([gate, up], dim=2).reshape(len(gate), -1, *gate.shape[2:])


def _gate_up(config: Config, gate: Tensor, up: Tensor) -> Tensor:
    return _interleaved(config, gate, up).mT


_GPT_OSS = layers(
    "input_layernorm",
    Module("post_attention_layernorm", stored=("post_attention_norm",)),
    Module("self_attn.sinks", stored=("attn_sinks.weight",)),
    "mlp.router",
    Module("mlp.experts.gate_up_proj", _gate_up, ("ffn_gate_exps.weight", "ffn_up_exps.weight")),
    Module(
        "mlp.experts.gate_up_proj_bias", _interleaved, ("ffn_gate_exps.bias", "ffn_up_exps.bias")
    ),
    Module("mlp.experts.down_proj", undo.transposed, ("ffn_down_exps.weight",)),
    Module("mlp.experts.down_proj_bias", stored=("ffn_down_exps.bias",)),
)


def gpt_oss(model: GgufModel) -> Description:
    keys, (count, used) = model.keys, model.experts()
    config: Config = like_llama(model, "gpt_oss", "GptOss") | {
        "num_local_experts": count,
        "num_experts_per_tok": used,
        "intermediate_size": keys.size("expert_feed_forward_length"),
        "sliding_window": keys.size("attention.sliding_window"),
        "layer_types": model.window_types(2),
    }
    if "truncate" in config["rope_parameters"]:  # The first files lack the key.
        config["rope_parameters"]["truncate"] = keys.get("rope.scaling.yarn_truncate", bool, False)
    return Description(config, [*ENDS, *ATTENTION, *_GPT_OSS])
