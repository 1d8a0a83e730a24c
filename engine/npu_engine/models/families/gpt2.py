"""GPT-2: learned positions, fused Q, K and V, and matrices stored transposed."""

from typing import Any

from torch import Tensor

from npu_engine.models.checkpoint import Checkpoint
from npu_engine.models.family import Family, activation_named, in_layers
from npu_engine.models.spec import LayerSpec, ModelSpec, NormSpec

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


def describe(config: Any, context: int) -> ModelSpec:
    head_dim = config.n_embd // config.n_head
    scale = head_dim**-0.5 if config.scale_attn_weights else 1.0
    divides = config.scale_attn_by_inverse_layer_idx
    return ModelSpec(
        context=context,
        vocab_size=config.vocab_size,
        width=config.n_embd,
        layers=[LayerSpec(scale / (n + 1 if divides else 1), None) for n in range(config.n_layer)],
        heads=config.n_head,
        kv_heads=config.n_head,
        head_dim=head_dim,
        mlp_width=config.n_inner or 4 * config.n_embd,
        activation=activation_named(config.activation_function),
        norm=NormSpec(config.layer_norm_epsilon, centered=True),
        tied_head=config.tie_word_embeddings,
        gated_mlp=False,
        qkv_bias=True,
        output_bias=True,
        mlp_bias=True,
        # Its logits are small differences of values near -100, which a narrow head would blur.
        float32_head=True,
        learned_positions=config.n_positions,
    )


def _transposed(checkpoint: Checkpoint, source: str, kind: str, _: ModelSpec) -> Tensor:
    return checkpoint.tensor(f"{source}.{kind}").t()


GPT2 = Family(describe, MODULES, dict.fromkeys(_LINEARS, _transposed), unused=(STORED_MASKS,))
