"""Mi:dm 1: GPT-2's config and names on a Megatron model. docs/models.md says what is assumed."""

from dataclasses import replace
from typing import Any

from npu_engine.models.families import gpt2
from npu_engine.models.family import Family, require
from npu_engine.models.rope import plain_rope
from npu_engine.models.spec import DecoderSpec, LayerSpec, MlpSpec


def describe(config: Any, context: int) -> DecoderSpec:
    require(config, activation_function="silu", scale_attn_by_inverse_layer_idx=False)
    spec = gpt2.describe(config, context)
    layer, rope = spec.layers[0], None
    if getattr(config, "use_rotary_position_embedding", False):
        rope = plain_rope(
            10_000, int(layer.mixer.head_dim * getattr(config, "rotary_percentage", 1))
        )
    is_offset = getattr(config, "normalization_type", None) == "layernorm1p"
    has_positions = getattr(config, "use_absolute_position_embedding", True)
    # scale_qk_by_inverse_layer_idx only guards float16: it is undone before the softmax.
    attention = replace(layer.mixer, rope=rope, qkv_bias=False, output_bias=False)
    mlp = MlpSpec(layer.feed_forward.width, "silu", gated=True)
    return replace(
        spec,
        embed=spec.embed if has_positions else replace(spec.tokens, learned_positions=0),
        layers=[LayerSpec(attention, mlp)] * len(spec.layers),
        norm=replace(spec.norm, offset=float(is_offset)),
        head=replace(spec.head, float32=False),
    )


MIDM = Family(describe, gpt2.MODULES, unused=(gpt2.STORED_MASKS,), config_type="gpt2")
