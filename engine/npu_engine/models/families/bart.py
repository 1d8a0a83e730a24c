"""BART, and Pegasus, which puts its norms first and has fixed positions."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from npu_engine.models.family import (
    Family,
    activation_named,
    in_encoder,
    in_layers,
    skipping_rows,
    stored_as,
)
from npu_engine.models.spec import (
    DecoderSpec,
    EmbedSpec,
    HeadSpec,
    LayerSpec,
    MlpSpec,
    NormSpec,
    StackSpec,
    TokenEmbedSpec,
    multi_head,
)
from npu_engine.weights.checkpoint import Checkpoint

_PARTS = {"query": "q_proj", "key": "k_proj", "value": "v_proj", "output": "out_proj"}
_LAYER = {
    **{f"attention.{ours}": f"self_attn.{theirs}" for ours, theirs in _PARTS.items()},
    **{f"cross.{ours}": f"encoder_attn.{theirs}" for ours, theirs in _PARTS.items()},
    "attention_norm": "self_attn_layer_norm",
    "cross_norm": "encoder_attn_layer_norm",
    "mlp_norm": "final_layer_norm",
    "mlp.up": "fc1",
    "mlp.down": "fc2",
}


def _names(side: str) -> dict[str, str]:
    return {
        "embed.table": f"model.{side}.embed_tokens",
        "embed.positions": f"model.{side}.embed_positions",
        "embed.norm": f"model.{side}.layernorm_embedding",
        "body.norm": f"model.{side}.layer_norm",
        **in_layers(f"model.{side}.layers", _LAYER),
    }


MODULES = {"head.logits": "lm_head", **_names("decoder"), **in_encoder(_names("encoder"))}


def stack(
    config: Any, side: str, context: int, embed: EmbedSpec, norms_first: bool
) -> dict[str, Any]:
    """The fields of a `StackSpec`, for the "encoder" or the "decoder"."""
    attention = multi_head(config.d_model, getattr(config, f"{side}_attention_heads"))
    activation = activation_named(config.activation_function)
    layer = LayerSpec(
        attention,
        MlpSpec(getattr(config, f"{side}_ffn_dim"), activation, bias=True),
        "pre" if norms_first else "post",
        cross=attention if side == "decoder" else None,
    )
    return {
        "context": context,
        "width": config.d_model,
        "embed": embed,
        "layers": [layer] * getattr(config, f"{side}_layers"),
        "norm": NormSpec(1e-5, centered=True),
        "final_norm": norms_first,
    }


def _describe(config: Any, context: int, norms_first: bool) -> DecoderSpec:
    if not config.tie_word_embeddings:
        raise ValueError("its encoder and decoder must share their embeddings")
    embed = TokenEmbedSpec(
        config.vocab_size,
        scale=config.d_model**0.5 if config.scale_embedding else 1.0,
        learned_positions=config.max_position_embeddings,
        has_norm=not norms_first,
    )
    return DecoderSpec(
        **stack(config, "decoder", context, embed, norms_first),
        head=HeadSpec(config.vocab_size, tied=True, bias=True),
        encoder=StackSpec(**stack(config, "encoder", context, embed, norms_first)),
    )


def _logits_bias(checkpoint: Checkpoint, _: str, __: str, spec: StackSpec) -> Tensor:
    stored = checkpoint.has("final_logits_bias")
    return (
        checkpoint.tensor("final_logits_bias")[0] if stored else torch.zeros(spec.tokens.vocab_size)
    )


def sinusoids(
    checkpoint: Checkpoint, source: str, kind: str, spec: StackSpec, rows: int = 0
) -> Tensor:
    if checkpoint.has(f"{source}.{kind}"):
        return checkpoint.tensor(f"{source}.{kind}")
    exponents = torch.arange(0, spec.width, 2, dtype=torch.float64) / spec.width
    angles = torch.arange(rows or spec.tokens.learned_positions)[:, None] / 10000**exponents
    return torch.cat([angles.sin(), angles.cos()], dim=-1)


_READERS = {
    "embed.table": stored_as("model.shared", "model.encoder.embed_tokens", "lm_head"),
    "head.logits": _logits_bias,
}
_POSITIONS = ("embed.positions", "encoder.embed.positions")

BART = Family(
    partial(_describe, norms_first=False),
    MODULES,
    _READERS | dict.fromkeys(_POSITIONS, skipping_rows(2)),
    pipeline="seq2seq",
    unused=(r"(en|de)coder\.version", r"(classification_head|qa_outputs)\..+"),
    tied=("model.shared",),
    architectures=("ForConditionalGeneration",),
)
PEGASUS = replace(
    BART,
    describe=partial(_describe, norms_first=True),
    readers=_READERS | dict.fromkeys(_POSITIONS, sinusoids),
)
