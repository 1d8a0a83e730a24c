"""nomic-bert and gte: BERT with rotary positions and a gated MLP.

The names are those of their first checkpoints, which transformers also writes.
"""

import re
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from npu_engine.models.families import bert
from npu_engine.models.family import Family, activation_named, in_layers
from npu_engine.models.rope import rope_for
from npu_engine.models.spec import DenseSpec, LayerSpec, MlpSpec, NormSpec, StackSpec, multi_head
from npu_engine.weights.checkpoint import Checkpoint

_QKV = ("attention.query", "attention.key", "attention.value")


def describe(config: Any, context: int, *, bias: bool) -> StackSpec:
    attention = multi_head(config.hidden_size, config.num_attention_heads, bias)
    head_dim = getattr(config, "head_dim", None) or attention.head_dim
    rope = rope_for(config, head_dim, context, "full_attention", partial_rotary=False)
    activation = activation_named(config.hidden_act)
    layer = LayerSpec(
        replace(attention, head_dim=head_dim, scale=head_dim**-0.5, rope=rope),
        MlpSpec(config.intermediate_size, activation, gated=True, down_bias=bias),
        "post",
    )
    return StackSpec(
        context=context,
        width=config.hidden_size,
        embed=bert.token_embed(config, positions=0, segment_types=config.type_vocab_size),
        layers=[layer] * config.num_hidden_layers,
        norm=NormSpec(config.layer_norm_eps, centered=True),
        final_norm=False,
    )


_NOMIC_LAYER = {
    **dict.fromkeys(_QKV, "attn.Wqkv"),
    "attention.output": "attn.out_proj",
    "attention_norm": "norm1",
    "mlp.gate": "mlp.fc12",
    "mlp.up": "mlp.fc11",
    "mlp.down": "mlp.fc2",
    "mlp_norm": "norm2",
}
NOMIC_BERT = replace(
    bert.BERT,
    describe=partial(describe, bias=False),
    modules={
        **bert.embedding_names("nomic_bert"),
        "embed.norm": "nomic_bert.emb_ln",
        **in_layers("nomic_bert.encoder.layers", _NOMIC_LAYER),
    },
    heads={
        bert.SEQUENCE: partial(bert.pooled_labels, root="nomic_bert"),
        bert.TOKEN: bert.labels,
        bert.MASKED: partial(bert.masked, norm="layer_norm"),
    },
)


def _gate_first(checkpoint: Checkpoint, source: str, kind: str, _: StackSpec) -> Tensor:
    up, gate = checkpoint.tensor(f"{source}.{kind}").chunk(2)
    return torch.cat([gate, up])


def _gte_masked(config: Any) -> list[DenseSpec]:
    transform = DenseSpec("lm_head.dense", config.hidden_size, "gelu", "lm_head.norm")
    return [transform, bert.vocabulary(config, "lm_head.decoder")]


_GTE_LAYER = {
    **dict.fromkeys(_QKV, "attention.qkv_proj"),
    "attention.output": "attention.o_proj",
    "attention_norm": "attn_ln",
    **dict.fromkeys(("mlp.gate", "mlp.up"), "mlp.up_gate_proj"),
    "mlp.down": "mlp.down_proj",
    "mlp_norm": "mlp_ln",
}
GTE = Family(
    partial(describe, bias=True),
    bert.embedding_names("gte") | in_layers("gte.encoder.layer", _GTE_LAYER),
    {f"body.layers.{{}}.mlp.{part}": _gate_first for part in ("gate", "up")},
    pipeline="encode_text",
    unused=(bert.POOLER, r"lm_head\.(dense|norm|decoder)\.\w+"),
    architectures=bert.ARCHITECTURES,
    heads={
        bert.SEQUENCE: partial(bert.pooled_labels, root="gte"),
        bert.TOKEN: bert.labels,
        bert.MASKED: _gte_masked,
    },
    rename=lambda stored: re.sub(r"^(gte\.)?new\.|^new\.(gte\.)?", "gte.", stored),
)
