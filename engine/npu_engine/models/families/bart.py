"""BART, and Pegasus, which puts its norms first and has fixed positions."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from npu_engine.models.checkpoint import Checkpoint
from npu_engine.models.family import (
    Family,
    activation_named,
    in_encoder,
    in_layers,
    skipping_rows,
    stored_as,
)
from npu_engine.models.spec import LayerSpec, ModelSpec, NormSpec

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


def stack(config: Any, side: str, context: int, **differences: Any) -> ModelSpec:
    """The "encoder" or the "decoder"."""
    heads = getattr(config, f"{side}_attention_heads")
    head_dim = config.d_model // heads
    return ModelSpec(
        context=context,
        vocab_size=config.vocab_size,
        width=config.d_model,
        layers=[LayerSpec(head_dim**-0.5, None)] * getattr(config, f"{side}_layers"),
        heads=heads,
        kv_heads=heads,
        head_dim=head_dim,
        mlp_width=getattr(config, f"{side}_ffn_dim"),
        activation=activation_named(config.activation_function),
        norm=NormSpec(1e-5, centered=True),
        tied_head=config.tie_word_embeddings,
        causal=side == "decoder",
        gated_mlp=False,
        qkv_bias=True,
        output_bias=True,
        mlp_bias=True,
        **differences,
    )


def _describe(config: Any, context: int, **shared: Any) -> ModelSpec:
    if not config.tie_word_embeddings:
        raise ValueError("its encoder and decoder must share their embeddings")
    shared["learned_positions"] = config.max_position_embeddings
    shared["embedding_scale"] = config.d_model**0.5 if config.scale_embedding else 1.0
    encoder = stack(config, "encoder", context, **shared)
    return stack(config, "decoder", context, encoder=encoder, head_bias=True, **shared)


def describe_bart(config: Any, context: int) -> ModelSpec:
    return _describe(config, context, norm_place="sum", final_norm=False, embedding_norm=True)


def _logits_bias(checkpoint: Checkpoint, _: str, __: str, spec: ModelSpec) -> Tensor:
    stored = checkpoint.has("final_logits_bias")
    return checkpoint.tensor("final_logits_bias")[0] if stored else torch.zeros(spec.vocab_size)


def sinusoids(checkpoint: Checkpoint, source: str, kind: str, spec: ModelSpec) -> Tensor:
    if checkpoint.has(f"{source}.{kind}"):
        return checkpoint.tensor(f"{source}.{kind}")
    exponents = torch.arange(0, spec.width, 2, dtype=torch.float64) / spec.width
    angles = torch.arange(spec.learned_positions)[:, None] / 10000**exponents
    return torch.cat([angles.sin(), angles.cos()], dim=-1)


_READERS = {
    "embed.table": stored_as("model.shared", "model.encoder.embed_tokens", "lm_head"),
    "head.logits": _logits_bias,
}
_POSITIONS = ("embed.positions", "encoder.embed.positions")

BART = Family(
    describe_bart,
    MODULES,
    _READERS | dict.fromkeys(_POSITIONS, skipping_rows(2)),
    unused=(r"(en|de)coder\.version", r"(classification_head|qa_outputs)\..+"),
    tied=("model.shared",),
    architectures=("ForConditionalGeneration",),
)
PEGASUS = replace(BART, describe=_describe, readers=_READERS | dict.fromkeys(_POSITIONS, sinusoids))
