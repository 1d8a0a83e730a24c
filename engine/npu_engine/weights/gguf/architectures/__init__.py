"""The supported architectures, by `general.architecture`."""

from collections.abc import Callable

from gguf import ExpertGatingFuncType

from npu_engine.weights.gguf.architectures import bert, gemma, gpt, granite, lfm, llama, qwen
from npu_engine.weights.gguf.architectures.model import Description, GgufModel
from npu_engine.weights.gguf.architectures.pooling import with_pooling

ARCHITECTURES: dict[str, Callable[[GgufModel], Description]] = {
    "bert": bert.bert,
    "gemma": gemma.gemma,
    "gemma-embedding": gemma.gemma_embedding,
    "gemma2": gemma.gemma2,
    "gemma3": gemma.gemma3,
    "gemma4": gemma.gemma4,
    "gpt-oss": gpt.gpt_oss,
    "gpt2": gpt.gpt2,
    "granite": granite.granite,
    "granitehybrid": granite.granite,
    "granitemoe": granite.granite,
    "lfm2": lfm.lfm2,
    "llama": llama.llama,
    "mistral3": llama.mistral3,
    "nomic-bert": bert.nomic_bert,
    "olmo2": llama.olmo2,
    "phi3": llama.phi3,
    "qwen2": qwen.qwen2,
    "qwen2moe": qwen.qwen2moe,
    "qwen3": qwen.qwen3,
    "qwen35": qwen.qwen35,
    "qwen35moe": qwen.qwen35moe,
    "qwen3moe": qwen.qwen3moe,
    "smollm3": llama.smollm3,
}

# Keys that any file may have, with the values that change nothing.
_NEUTRAL = {
    "attention.causal": (True,),
    "attention.sliding_window": (0,),
    "attn_logit_softcapping": (0,),
    "tensor_data_layout": ("Meta AI original pth",),
    "expert_count": (0,),
    "expert_weights_scale": (0, 1),
    "expert_used_count": (0,),
    "expert_group_count": (0, 1),
    "expert_group_used_count": (0, 1),
    "expert_gating_func": (ExpertGatingFuncType.SOFTMAX,),
}


def describe(model: GgufModel, architecture: str) -> Description:
    """A key that nothing has read might change the answers, and is refused."""
    description = with_pooling(model, ARCHITECTURES[architecture](model))
    for key, values in _NEUTRAL.items():
        model.keys.allow(key, *values)
    # They describe an encoder whose tensors are in an mmproj file.
    model.keys.ignore(*(key for key in model.keys if key.startswith(("vision.", "mm."))))
    model.keys.refuse_unread()
    return description
