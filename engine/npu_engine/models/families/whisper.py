"""Whisper: BART's names, with norms first and an encoder of spectrograms."""

from operator import attrgetter
from typing import Any

import torch
from torch import Tensor

from npu_engine.models.families import bart
from npu_engine.models.family import Family
from npu_engine.models.spec import (
    DecoderSpec,
    HeadSpec,
    SpectrogramEmbedSpec,
    StackSpec,
    TokenEmbedSpec,
)
from npu_engine.weights.checkpoint import Checkpoint

_MODULES = bart.MODULES | {
    "head.logits": "proj_out",
    "encoder.embed.first": "model.encoder.conv1",
    "encoder.embed.second": "model.encoder.conv2",
}
_KEYS = [name for name in _MODULES if name.endswith(".key")]


def describe(config: Any, context: int) -> DecoderSpec:
    frames, audio = config.max_source_positions, SpectrogramEmbedSpec(config.num_mel_bins)
    tokens = TokenEmbedSpec(config.vocab_size, learned_positions=config.max_target_positions)
    return DecoderSpec(
        **bart.stack(config, "decoder", context, tokens, norms_first=True),
        head=HeadSpec(config.vocab_size, tied=config.tie_word_embeddings),
        encoder=StackSpec(**bart.stack(config, "encoder", frames, audio, norms_first=True)),
    )


def _without_bias(checkpoint: Checkpoint, source: str, kind: str, spec: StackSpec) -> Tensor:
    return checkpoint.tensor(f"{source}.weight") if kind == "weight" else torch.zeros(spec.width)


WHISPER = Family(
    describe,
    _MODULES,
    dict.fromkeys(_KEYS, _without_bias),
    context=attrgetter("max_target_positions"),
    pipeline="whisper",
    architectures=("ForConditionalGeneration",),
)
