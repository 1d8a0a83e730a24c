"""Chronos-Bolt: T5's layers, between patches of a series and quantiles of what follows."""

from dataclasses import replace
from typing import Any

from torch import Tensor

from npu_engine.models.config_keys import unsupported
from npu_engine.models.families import t5
from npu_engine.models.family import activation_named
from npu_engine.models.spec import (
    HeadSpec,
    MlpSpec,
    PatchEmbedSpec,
    QuantileForecasterSpec,
    StackSpec,
    TokenEmbedSpec,
)
from npu_engine.weights.checkpoint import Checkpoint

_MAX_ROUNDS = 16  # Of forecasting on from its own forecast, which has no limit of its own.
_REGISTER_TOKEN = 1
_KEYS = (
    *("context_length", "prediction_length", "quantiles"),
    *("input_patch_size", "input_patch_stride", "use_reg_token"),
)
_BLOCK = {"up": "hidden_layer", "down": "output_layer", "skip": "residual_layer"}


def describe(config: Any, context: int) -> QuantileForecasterSpec:
    own = config.chronos_config
    if unknown := min(own.keys() - {*_KEYS}, default=None):
        raise unsupported(f"chronos_config.{unknown}", own[unknown])
    history, steps, quantiles = own["context_length"], own["prediction_length"], own["quantiles"]
    if 0.5 not in quantiles or quantiles != sorted({*quantiles}):
        raise unsupported("chronos_config.quantiles", quantiles)
    mlp = MlpSpec(config.d_ff, activation_named(config.dense_act_fn), bias=True)
    patches = PatchEmbedSpec(own["input_patch_size"], own["input_patch_stride"], mlp)
    has_register = bool(own.get("use_reg_token"))
    rows = (history - 1) // patches.size * patches.size // patches.stride + 1 + has_register
    if not 0 <= config.decoder_start_token_id <= has_register:
        raise unsupported("decoder_start_token_id", config.decoder_start_token_id)
    changes: dict[str, Any] = {
        "embed": TokenEmbedSpec(1 + has_register),
        "head": HeadSpec(len(quantiles) * steps),
        "encoder": replace(t5.describe_encoder(config, rows), embed=patches),
    }
    return QuantileForecasterSpec(
        **vars(t5.describe(config, context=1)) | changes,
        history=history,
        steps=steps,
        quantiles=quantiles,
        start_token=config.decoder_start_token_id,
        has_register=has_register,
    )


def _register(checkpoint: Checkpoint, source: str, kind: str, _: StackSpec) -> Tensor:
    return checkpoint.tensor(f"{source}.{kind}")[_REGISTER_TOKEN:]


CHRONOS_BOLT = replace(
    t5.T5,
    describe=describe,
    modules={
        **t5.T5.modules,
        **{f"encoder.embed.{ours}": f"input_patch_embedding.{t}" for ours, t in _BLOCK.items()},
        **{f"head.{ours}": f"output_patch_embedding.{t}" for ours, t in _BLOCK.items()},
        "register": "shared",
    },
    readers={
        # Unlike T5, it never scales what its head is given.
        **{module: reader for module, reader in t5.T5.readers.items() if module != "body.norm"},
        "register": _register,
    },
    unused=(r"lm_head\.weight",),
    context=lambda config: _MAX_ROUNDS * config.chronos_config["prediction_length"],
    pipeline="forecast_quantiles",
    architectures=("ChronosBoltModelForForecasting",),
)
