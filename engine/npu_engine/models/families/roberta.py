"""RoBERTa and XLM-RoBERTa, and MPNet, which adds a bias by distance."""

from dataclasses import replace
from typing import Any

from npu_engine.models.distance_buckets import bucketed_bias
from npu_engine.models.families import bert
from npu_engine.models.family import Family, in_layers, require, skipping_rows, stored_as
from npu_engine.models.spec import DenseSpec, StackSpec

_FIRST_POSITION = 2  # Positions start after the padding token's id.


def _context(config: Any) -> int:
    return int(config.max_position_embeddings) - _FIRST_POSITION


def describe(config: Any, context: int) -> StackSpec:
    require(config, pad_token_id=_FIRST_POSITION - 1)
    embed = bert.token_embed(config, _context(config), getattr(config, "type_vocab_size", 0))
    return bert.like_bert(config, context, embed)


def describe_mpnet(config: Any, context: int) -> StackSpec:
    require(config, relative_attention_num_buckets=32)
    spec = describe(config, context)
    return replace(spec, embed=replace(spec.tokens, segment_types=0), max_relative_distance=128)


def _pooled_labels(config: Any) -> list[DenseSpec]:
    dense = DenseSpec("classifier.dense", config.hidden_size, "tanh")
    return [dense, *bert.labels(config, "classifier.out_proj")]


def _masked(config: Any) -> list[DenseSpec]:
    transform = DenseSpec("lm_head.dense", config.hidden_size, "gelu", "lm_head.layer_norm")
    return [transform, bert.vocabulary(config, "lm_head.decoder")]


ROBERTA = Family(
    describe,
    bert.embedding_names("roberta") | in_layers("roberta.encoder.layer", bert.LAYER),
    {"embed.positions": skipping_rows(_FIRST_POSITION), "lm_head.decoder": stored_as("lm_head")},
    unused=(bert.POOLER, r"(lm_head|classifier)\.(dense|layer_norm|decoder|out_proj)\.\w+"),
    context=_context,
    pipeline="encode_text",
    architectures=bert.ARCHITECTURES,
    heads={bert.SEQUENCE: _pooled_labels, bert.TOKEN: bert.labels, bert.MASKED: _masked},
)

_MPNET_LAYER = bert.LAYER | {
    **{f"attention.{p}": f"attention.attn.{p[0]}" for p in ("query", "key", "value", "output")},
    "attention_norm": "attention.LayerNorm",
}
MPNET = replace(
    ROBERTA,
    describe=describe_mpnet,
    modules={
        **bert.embedding_names("mpnet"),
        **in_layers("mpnet.encoder.layer", _MPNET_LAYER),
        "body.distance_bias": "mpnet.encoder.relative_attention_bias",
    },
    readers={**ROBERTA.readers, "body.distance_bias": bucketed_bias(bidirectional=True)},
)
