"""The programs that generation runs, and the shape of each."""

from collections.abc import Mapping

import torch

from npu_engine.compiler.link import link
from npu_engine.compiler.trace import Input, Segment
from npu_engine.config import ModelConfig
from npu_engine.device.program import Program
from npu_engine.models.attention import GLOBAL_TABLE, SOURCE_TABLE
from npu_engine.models.decoder import Decoder
from npu_engine.models.spec import ModelSpec
from npu_engine.tasks.generation.drafts import MAX_DRAFT
from npu_engine.tasks.masks import mask_words
from npu_engine.tasks.segments import FLOAT, INT, ROWS, body_segment, vectors

HEAD_ROWS = 32  # Prompt logprobs are found in slices, so logits are never [prompt, vocabulary].


def decode_buckets(config: ModelConfig) -> list[int]:
    """Powers of two, and the most rows that a step can have. A drafted token takes a row."""
    most = max(config.max_num_seqs, 1 + MAX_DRAFT if config.speculative_ngram else 1)
    largest = most if config.on_host else 1 << (most - 1).bit_length()
    return [1 << power for power in range((most - 1).bit_length())] + [largest]


def compile_programs(
    decoder: Decoder, config: ModelConfig, table_widths: Mapping[str, int]
) -> list[Program]:
    spec = decoder.spec
    mask = Input((*ROWS, mask_words(spec.vocab_size)), torch.int32)
    everywhere = {"positions": INT, **({"adapters": INT} if decoder.takes_adapters else {})}
    head_inputs = {
        "hidden": vectors(spec.width),
        "scored": INT,
        **everywhere,
        "seed": Input(ROWS, torch.int64),
        "temperature": FLOAT,
        "top_k": INT,
        "top_p": FLOAT,
        "min_p": FLOAT,
        "forced": INT,
        "adjusted": INT,
        "repetition_penalty": FLOAT,
        "seen": mask,
        "bias": vectors(spec.vocab_size),
        "allowed": mask,
    }
    embed = Segment(decoder, "embed", {"tokens": INT, **everywhere}, ["embeddings"])
    body = body_segment(decoder, "body", spec, table_widths, everywhere)
    results = ["logits", "chosen", "sound", "logprob", "top_ids", "top"]
    head = Segment(decoder, "head", head_inputs, results)
    # With a tower, the host puts an image's embeddings between the two.
    prefill = {"embed": [embed], "prefill": [body]} if decoder.tower else {"prefill": [embed, body]}
    chunk = {"batch": 1, "tokens": config.prefill_chunk_size}
    return [
        *(link(name, segments, chunk) for name, segments in prefill.items()),
        link("head", [head], {"batch": HEAD_ROWS, "tokens": 1}),
        *(
            link(f"decode_{rows}", [embed, body, head], {"batch": rows, "tokens": 1})
            for rows in decode_buckets(config)
        ),
        *([encoder_program(decoder, spec.encoder)] if spec.encoder else []),
    ]


def encoder_program(decoder: Decoder, spec: ModelSpec) -> Program:
    """One source, to its slot."""
    spectrogram = Input((1, spec.mel_bins, 2 * spec.context), torch.float32)
    if spec.mel_bins:
        given = {"spectrogram": spectrogram, "positions": Input((1, spec.context), torch.int32)}
    elif spec.features:
        given = {"features": vectors(spec.features), "positions": INT}
    else:
        given = {"tokens": INT, "positions": INT}
    slot = Input(("batch", 1), torch.int32)
    written = {"hidden": vectors(spec.width), "positions": INT, SOURCE_TABLE: slot}
    segments = [
        Segment(decoder, "encoder.embed", given, ["embeddings"]),
        body_segment(decoder, "encoder.body", spec, {GLOBAL_TABLE: 1}),
        Segment(decoder, "memorize", written, []),
    ]
    return link("encode", segments, {"batch": 1, "tokens": spec.context}, pausing=True)
