"""EXAONE 3, a Llama under other names, and EXAONE 4, which normalizes each branch's output."""

from typing import Any

from npu_engine.models.families import llama
from npu_engine.models.family import Family, in_layers
from npu_engine.models.spec import DecoderSpec

_EXAONE3 = {
    "embed.table": "transformer.wte",
    "body.norm": "transformer.ln_f",
    "head.logits": "lm_head",
    **in_layers(
        "transformer.h",
        {
            "attention_norm": "ln_1",
            "attention.query": "attn.attention.q_proj",
            "attention.key": "attn.attention.k_proj",
            "attention.value": "attn.attention.v_proj",
            "attention.output": "attn.attention.out_proj",
            "mlp_norm": "ln_2",
            "mlp.gate": "mlp.c_fc_0",
            "mlp.up": "mlp.c_fc_1",
            "mlp.down": "mlp.c_proj",
        },
    ),
}
_EXAONE4 = llama.MODULES | in_layers(
    "model.layers",
    {
        "attention_output_norm": "post_attention_layernorm",
        "mlp_output_norm": "post_feedforward_layernorm",
    },
)


def describe_exaone4(config: Any, context: int) -> DecoderSpec:
    spec = llama.like_llama(config, context, sliding=True, qk_norm=True, norm_place="output")
    if config.sliding_window is None:
        return spec
    # In a hybrid model, only the sliding layers see positions.
    return spec.with_layers(
        lambda _, each: each if each.mixer.window else each.with_mixer(rope=None)
    )


# transformers runs EXAONE 3 as Llama, so adapters trained there have Llama's names.
EXAONE3 = Family(llama.describe, _EXAONE3, other_names=llama.MODULES)
EXAONE4 = Family(describe_exaone4, _EXAONE4)
