"""Qwen2, which has biases on Q, K and V, and Qwen3, which normalizes Q and K."""

from typing import Any

from npu_engine.models.families.llama import MODULES, attention_biases, like_llama
from npu_engine.models.family import Family
from npu_engine.models.spec import DecoderSpec


def describe_qwen2(config: Any, context: int) -> DecoderSpec:
    return like_llama(config, context, sliding=True, qkv_bias=getattr(config, "qkv_bias", True))


def describe_qwen3(config: Any, context: int, **differences: Any) -> DecoderSpec:
    differences |= attention_biases(config)
    return like_llama(config, context, sliding=True, qk_norm=True, **differences)


QWEN2 = Family(describe_qwen2, MODULES)
QWEN3 = Family(describe_qwen3, MODULES)
