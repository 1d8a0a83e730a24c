"""DistilBERT: BERT under other names, with no segment types."""

from typing import Any

from npu_engine.models.families import bert
from npu_engine.models.family import Family, activation_named, in_layers
from npu_engine.models.spec import DenseSpec, MlpSpec, StackSpec

_LAYER = {
    **{f"attention.{part}": f"attention.{part[0]}_lin" for part in ("query", "key", "value")},
    "attention.output": "attention.out_lin",
    "attention_norm": "sa_layer_norm",
    "mlp.up": "ffn.lin1",
    "mlp.down": "ffn.lin2",
    "mlp_norm": "output_layer_norm",
}


def describe(config: Any, context: int) -> StackSpec:
    embed = bert.token_embed(config, config.max_position_embeddings, segment_types=0)
    mlp = MlpSpec(config.hidden_dim, activation_named(config.activation), bias=True)
    return bert.like_bert(config, context, embed, mlp=mlp, norm_eps=1e-12)


def _pooled_labels(config: Any) -> list[DenseSpec]:
    return [DenseSpec("pre_classifier", config.dim, "relu"), *bert.labels(config)]


def _masked(config: Any) -> list[DenseSpec]:
    activation = activation_named(config.activation)
    transform = DenseSpec("vocab_transform", config.dim, activation, "vocab_layer_norm")
    return [transform, bert.vocabulary(config, "vocab_projector")]


DISTILBERT = Family(
    describe,
    bert.embedding_names("distilbert") | in_layers("distilbert.transformer.layer", _LAYER),
    pipeline="encode_text",
    unused=(r"(pre_classifier|vocab_(transform|layer_norm|projector))\.(weight|bias)",),
    architectures=bert.ARCHITECTURES,
    heads={bert.SEQUENCE: _pooled_labels, bert.TOKEN: bert.labels, bert.MASKED: _masked},
)
