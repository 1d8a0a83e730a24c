"""Mi:dm 1: GPT-2's config and names on a Megatron model. docs/models.md says what is assumed."""

from dataclasses import replace
from typing import Any

from npu_engine.models.families import gpt2
from npu_engine.models.family import Family, require
from npu_engine.models.rope import plain_rope
from npu_engine.models.spec import ModelSpec


def describe(config: Any, context: int) -> ModelSpec:
    require(config, activation_function="silu", scale_attn_by_inverse_layer_idx=False)
    spec = gpt2.describe(config, context)
    rope = None
    if getattr(config, "use_rotary_position_embedding", False):
        rope = plain_rope(10_000, int(spec.head_dim * getattr(config, "rotary_percentage", 1)))
    is_offset = getattr(config, "normalization_type", None) == "layernorm1p"
    has_positions = getattr(config, "use_absolute_position_embedding", True)
    # scale_qk_by_inverse_layer_idx only guards float16: it is undone before the softmax.
    return replace(
        spec,
        layers=[replace(layer, rope=rope) for layer in spec.layers],
        norm=replace(spec.norm, offset=float(is_offset)),
        learned_positions=spec.learned_positions if has_positions else 0,
        float32_head=False,
        gated_mlp=True,
        qkv_bias=False,
        output_bias=False,
        mlp_bias=False,
    )


MIDM = Family(describe, gpt2.MODULES, unused=(gpt2.STORED_MASKS,), config_type="gpt2")
