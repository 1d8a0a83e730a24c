"""Whisper: BART's names, with norms first and an encoder of spectrograms."""

from operator import attrgetter
from typing import Any

import torch
from torch import Tensor

from npu_engine.models.checkpoint import Checkpoint
from npu_engine.models.families import bart
from npu_engine.models.family import Family
from npu_engine.models.spec import ModelSpec

_MODULES = bart.MODULES | {
    "head.logits": "proj_out",
    "encoder.embed.first": "model.encoder.conv1",
    "encoder.embed.second": "model.encoder.conv2",
}
_KEYS = [name for name in _MODULES if name.endswith(".key")]


def describe(config: Any, context: int) -> ModelSpec:
    frames = config.max_source_positions
    encoder = bart.stack(
        config, "encoder", frames, learned_positions=frames, mel_bins=config.num_mel_bins
    )
    return bart.stack(
        config, "decoder", context, learned_positions=config.max_target_positions, encoder=encoder
    )


def _without_bias(checkpoint: Checkpoint, source: str, kind: str, spec: ModelSpec) -> Tensor:
    return checkpoint.tensor(f"{source}.weight") if kind == "weight" else torch.zeros(spec.width)


WHISPER = Family(
    describe,
    _MODULES,
    dict.fromkeys(_KEYS, _without_bias),
    context=attrgetter("max_target_positions"),
    architectures=("ForConditionalGeneration",),
)
