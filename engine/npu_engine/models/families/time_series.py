"""The Time Series Transformer: BART's layers, between vectors of features and a distribution."""

import copy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from npu_engine.models.checkpoint import Checkpoint
from npu_engine.models.config_keys import unsupported
from npu_engine.models.families import bart
from npu_engine.models.family import Family, in_encoder
from npu_engine.models.spec import ModelSpec

# For each value that is predicted.
PARAMETERS = {
    "student_t": ("df", "loc", "scale"),
    "normal": ("loc", "scale"),
    "negative_binomial": ("total_count", "logits"),
}


def describe(config: Any, context: int) -> ModelSpec:
    # With these, transformers would scale a series in another way.
    for key in ("minimum_scale", "default_scale", "scaling_dim", "keepdim"):
        if getattr(config, key, None) is not None:
            raise unsupported(key, getattr(config, key))
    outputs = len(PARAMETERS[config.distribution_output]) * config.input_size
    sizes = copy.copy(config)
    sizes.vocab_size, sizes.tie_word_embeddings = outputs, False
    shared = {"norm_place": "sum", "final_norm": False, "embedding_norm": True}
    shared |= {"features": config.feature_size}
    past, future = config.context_length, config.prediction_length
    encoder = bart.stack(sizes, "encoder", past, learned_positions=past, **shared)
    decoder = bart.stack(sizes, "decoder", context, learned_positions=future, **shared)
    categories = zip(config.cardinality, config.embedding_dimension, strict=True)
    return replace(
        decoder,
        encoder=encoder,
        head_bias=True,
        float32_head=True,
        categories=list(categories)[: config.num_static_categorical_features],
    )


def _positions(checkpoint: Checkpoint, source: str, kind: str, spec: ModelSpec) -> Tensor:
    """One table runs through the past and on into the future."""
    assert spec.encoder is not None
    past = spec.encoder.context
    whole = replace(spec, learned_positions=past + spec.learned_positions)
    table = bart.sinusoids(checkpoint, source, kind, whole)
    return table[:past] if ".encoder." in source else table[past:]


def _parameters(checkpoint: Checkpoint, source: str, kind: str, _: ModelSpec) -> Tensor:
    names = (f"{source}.{index}.{kind}" for index in range(max(map(len, PARAMETERS.values()))))
    return torch.cat([checkpoint.tensor(name) for name in names if checkpoint.has(name)])


TIME_SERIES = Family(
    describe,
    {
        **bart.MODULES,
        "embed.values": "model.decoder.value_embedding.value_projection",
        **in_encoder({"embed.values": "model.encoder.value_embedding.value_projection"}),
        "categories.{}": "model.embedder.embedders.{}",
        "head.logits": "parameter_projection.proj",
    },
    {
        "embed.positions": _positions,
        "encoder.embed.positions": _positions,
        "head.logits": _parameters,
    },
    context=lambda config: config.prediction_length,
    architectures=("ForPrediction",),
)
