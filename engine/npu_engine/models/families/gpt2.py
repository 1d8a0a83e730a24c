"""GPT-2: learned positions, fused Q, K and V, and matrices stored transposed."""

from typing import Any

from torch import Tensor

from npu_engine.models.family import Family, activation_named, in_layers
from npu_engine.models.spec import (
    DecoderSpec,
    HeadSpec,
    LayerSpec,
    MlpSpec,
    NormSpec,
    StackSpec,
    TokenEmbedSpec,
    multi_head,
)
from npu_engine.weights.checkpoint import Checkpoint

STORED_MASKS = r"attn\.(masked_)?bias"  # Older releases saved the causal mask.
_LINEARS = in_layers(
    "transformer.h",
    {
        **dict.fromkeys(["attention.query", "attention.key", "attention.value"], "attn.c_attn"),
        "attention.output": "attn.c_proj",
        **dict.fromkeys(["mlp.gate", "mlp.up"], "mlp.c_fc"),
        "mlp.down": "mlp.c_proj",
    },
)
MODULES = {
    "embed.table": "transformer.wte",
    "embed.positions": "transformer.wpe",
    "body.norm": "transformer.ln_f",
    "head.logits": "lm_head",
    **in_layers("transformer.h", {"attention_norm": "ln_1", "mlp_norm": "ln_2"}),
    **_LINEARS,
}


def describe(config: Any, context: int) -> DecoderSpec:
    activation = activation_named(config.activation_function)
    mlp = MlpSpec(config.n_inner or 4 * config.n_embd, activation, bias=True)
    layer = LayerSpec(multi_head(config.n_embd, config.n_head), mlp)
    scale = layer.mixer.scale if config.scale_attn_weights else 1.0
    divides = config.scale_attn_by_inverse_layer_idx
    return DecoderSpec(
        context=context,
        width=config.n_embd,
        embed=TokenEmbedSpec(config.vocab_size, learned_positions=config.n_positions),
        layers=[
            layer.with_mixer(scale=scale / (n + 1 if divides else 1)) for n in range(config.n_layer)
        ],
        norm=NormSpec(config.layer_norm_epsilon, centered=True),
        # Its logits are small differences of values near -100, which a narrow head would blur.
        head=HeadSpec(config.vocab_size, tied=config.tie_word_embeddings, float32=True),
    )


def _transposed(checkpoint: Checkpoint, source: str, kind: str, _: StackSpec) -> Tensor:
    return checkpoint.tensor(f"{source}.{kind}").t()


GPT2 = Family(describe, MODULES, dict.fromkeys(_LINEARS, _transposed), unused=(STORED_MASKS,))
