"""The op set. Each op's PyTorch body is its specification; csrc/kernels holds its kernel.

Activations are float32 [batch, tokens, width]. Only weights, matrix inputs and KV are narrow.
"""

from npu_engine.device.ops.attention import (
    PAGE,
    attention,
    attention_weights,
    cache_shape,
    cache_update,
    rotary,
    rotary_angles,
    rotary_cache_update,
)
from npu_engine.device.ops.dense import convolve, dense_attention, max_pool
from npu_engine.device.ops.experts import expert_linear, experts, route
from npu_engine.device.ops.formula import formula
from npu_engine.device.ops.matrices import embedding, linear, linear_by_head, lora_shapes, project
from npu_engine.device.ops.recurrence import causal_conv, linear_attention, state_shape
from npu_engine.device.ops.registry import NAMESPACE, OPS
from npu_engine.device.ops.rowwise import activate, add, norm, sigmoid_gate, softcap
from npu_engine.device.ops.sampling import logprobs, sample, timestamp_filter

__all__ = [
    "NAMESPACE",
    "OPS",
    "PAGE",
    "activate",
    "add",
    "attention",
    "attention_weights",
    "cache_shape",
    "cache_update",
    "causal_conv",
    "convolve",
    "dense_attention",
    "embedding",
    "expert_linear",
    "experts",
    "formula",
    "linear",
    "linear_attention",
    "linear_by_head",
    "logprobs",
    "lora_shapes",
    "max_pool",
    "norm",
    "project",
    "rotary",
    "rotary_angles",
    "rotary_cache_update",
    "route",
    "sample",
    "sigmoid_gate",
    "softcap",
    "state_shape",
    "timestamp_filter",
]
