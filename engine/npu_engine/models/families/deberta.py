"""DeBERTa-v2 and v3: BERT whose scores also come from tokens meeting relative positions."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import layer_norm, linear

from npu_engine.models.config_keys import unsupported
from npu_engine.models.families import bert
from npu_engine.models.family import Family, activation_named, in_layers, stored_as
from npu_engine.models.spec import DenseSpec, Disentangled, StackSpec
from npu_engine.weights.checkpoint import Checkpoint

_LAYER = bert.LAYER | {
    **{f"attention.{part}": f"attention.self.{part}_proj" for part in ("query", "key", "value")},
    "attention.relative": "attention.self",
}


def describe(config: Any, context: int) -> StackSpec:
    width, heads = config.hidden_size, config.num_attention_heads
    for key, usual in {"conv_kernel_size": 0, "embedding_size": width}.items():
        if getattr(config, key, usual) != usual:
            raise unsupported(key, getattr(config, key))
    positions = config.max_position_embeddings if config.position_biased_input else 0
    spec = bert.like_bert(
        config, context, bert.token_embed(config, positions, config.type_vocab_size)
    )
    head_dim = getattr(config, "attention_head_size", width // heads)
    if heads * head_dim != width:
        raise unsupported("attention_head_size", head_dim)
    terms = [term in (config.pos_att_type or ()) for term in ("c2p", "p2c")]
    is_relative = config.relative_attention and any(terms)
    changes = {
        "scale": (head_dim * (1 + sum(terms))) ** -0.5,
        "disentangled": Disentangled(*_buckets(config, context), *terms) if is_relative else None,
    }
    return spec.with_layers(lambda _, layer: layer.with_mixer(**changes))


def _buckets(config: Any, context: int) -> tuple[Tensor, int]:
    """Near distances have a bucket each, and far ones share theirs on a log scale."""
    furthest = config.max_relative_positions
    furthest = furthest if furthest > 0 else config.max_position_embeddings
    span = getattr(config, "position_buckets", -1)
    behind = torch.arange(context - 1, -context, -1)
    if span > 0:
        exact = span // 2
        growth = (behind.abs() / exact).log() / torch.tensor((furthest - 1) / exact).log()
        far = (growth * (exact - 1)).ceil() + exact
        behind = torch.where(behind.abs() <= exact, behind, far * behind.sign())
    span = span if span > 0 else furthest
    return (behind + span).clamp(0, 2 * span - 1).int(), 2 * span


def _positions(checkpoint: Checkpoint, source: str, kind: str, spec: StackSpec) -> Tensor:
    """A layer's "keys" or "queries" of the buckets, which no input changes."""

    def affine(module: str) -> list[Tensor]:
        return [checkpoint.tensor(f"{module}.{each}").float() for each in ("weight", "bias")]

    config = checkpoint.raw_config
    table = checkpoint.tensor("deberta.encoder.rel_embeddings.weight").float()
    if "layer_norm" in map(str.strip, config.get("norm_rel_ebd", "").lower().split("|")):
        weight, bias = affine("deberta.encoder.LayerNorm")
        table = layer_norm(table, [spec.width], weight, bias, spec.norm.eps)
    name = ("" if config.get("share_att_key") else "pos_") + ("key" if kind == "keys" else "query")
    projected = linear(table, *affine(f"{source}.{name}_proj"))
    return projected.T.reshape(spec.layers[0].mixer.heads, -1, len(table)).contiguous()


def _pooled_labels(config: Any) -> list[DenseSpec]:
    activation = activation_named(config.pooler_hidden_act)
    return [DenseSpec("pooler.dense", config.pooler_hidden_size, activation), *bert.labels(config)]


def _masked(config: Any) -> list[DenseSpec]:
    transform, vocabulary = bert.masked(config)
    if config.legacy:
        return [transform, vocabulary]
    root = "lm_predictions.lm_head"
    return [
        replace(transform, source=f"{root}.dense", norm_source=f"{root}.LayerNorm"),
        replace(vocabulary, source=root, tied=True),
    ]


DEBERTA_V2 = Family(
    describe,
    bert.embedding_names("deberta") | in_layers("deberta.encoder.layer", _LAYER),
    {
        "body.layers.{}.attention.relative": _positions,
        "cls.predictions.decoder": stored_as("cls.predictions"),
    },
    pipeline="encode_text",
    unused=(
        bert.POOLER,
        r"(cls\.predictions|lm_predictions|mask_predictions)\..+",
        # Pretraining left these behind, and transformers skips them too.
        r"embeddings\.(position_embeddings\.weight|\w+\._weight)",
    ),
    architectures=bert.ARCHITECTURES,
    heads={bert.SEQUENCE: _pooled_labels, bert.TOKEN: bert.labels, bert.MASKED: _masked},
)
