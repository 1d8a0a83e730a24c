"""The Time Series Transformer: BART's layers, between vectors of features and a distribution."""

from typing import Any

import torch
from torch import Tensor

from npu_engine.models.config_keys import unsupported
from npu_engine.models.families import bart
from npu_engine.models.family import Family, in_encoder
from npu_engine.models.spec import FeatureEmbedSpec, ForecasterSpec, HeadSpec, StackSpec
from npu_engine.weights.checkpoint import Checkpoint

# For each value that is predicted.
PARAMETERS = {
    "student_t": ("df", "loc", "scale"),
    "normal": ("loc", "scale"),
    "negative_binomial": ("total_count", "logits"),
}


def describe(config: Any, context: int) -> ForecasterSpec:
    # With these, transformers would scale a series in another way.
    for key in ("minimum_scale", "default_scale", "scaling_dim", "keepdim"):
        if getattr(config, key, None) is not None:
            raise unsupported(key, getattr(config, key))
    outputs = len(PARAMETERS[config.distribution_output]) * config.input_size
    past, future = config.context_length, config.prediction_length
    before, after = (FeatureEmbedSpec(config.feature_size, steps) for steps in (past, future))
    categories = zip(config.cardinality, config.embedding_dimension, strict=True)
    return ForecasterSpec(
        **bart.stack(config, "decoder", context, after, norms_first=False),
        head=HeadSpec(outputs, bias=True, float32=True),
        encoder=StackSpec(**bart.stack(config, "encoder", past, before, norms_first=False)),
        categories=list(categories)[: config.num_static_categorical_features],
    )


def _positions(checkpoint: Checkpoint, source: str, kind: str, spec: StackSpec) -> Tensor:
    """One table runs through the past and on into the future."""
    config = checkpoint.config()
    past = config.context_length
    table = bart.sinusoids(checkpoint, source, kind, spec, past + config.prediction_length)
    return table[:past] if ".encoder." in source else table[past:]


def _parameters(checkpoint: Checkpoint, source: str, kind: str, _: StackSpec) -> Tensor:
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
    pipeline="forecast",
    architectures=("ForPrediction",),
)
