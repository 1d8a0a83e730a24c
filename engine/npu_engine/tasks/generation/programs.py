"""The programs that generation runs, and the shape of each."""

from collections.abc import Mapping

import torch

from npu_engine.compiler.link import link
from npu_engine.compiler.trace import Input, Segment
from npu_engine.config import ModelConfig
from npu_engine.device.program import Program
from npu_engine.models.decoder import Decoder
from npu_engine.tasks.generation.adjustments import mask_words
from npu_engine.tasks.generation.drafts import MAX_DRAFT

HEAD_ROWS = 32  # Prompt logprobs are found in slices, so logits are never [prompt, vocabulary].

_ROWS = ("batch", "tokens")
_INT, _FLOAT = Input(_ROWS, torch.int32), Input(_ROWS, torch.float32)


def decode_buckets(config: ModelConfig) -> list[int]:
    """Powers of two, and the most rows that a step can have. A drafted token takes a row."""
    most = max(config.max_num_seqs, 1 + MAX_DRAFT if config.speculative_ngram else 1)
    return [1 << power for power in range((most - 1).bit_length())] + [most]


def compile_programs(
    decoder: Decoder, config: ModelConfig, table_widths: Mapping[str, int]
) -> list[Program]:
    spec = decoder.spec
    states = Input((*_ROWS, spec.width), torch.float32)
    mask = Input((*_ROWS, mask_words(spec.vocab_size)), torch.int32)
    everywhere = {"positions": _INT, **({"adapters": _INT} if config.enable_lora else {})}
    tables = {name: Input(("batch", width), torch.int32) for name, width in table_widths.items()}
    head_inputs = {
        "hidden": states,
        "scored": _INT,
        **everywhere,
        "seed": Input(_ROWS, torch.int64),
        "temperature": _FLOAT,
        "top_k": _INT,
        "top_p": _FLOAT,
        "min_p": _FLOAT,
        "forced": _INT,
        "adjusted": _INT,
        "repetition_penalty": _FLOAT,
        "seen": mask,
        "bias": Input((*_ROWS, spec.vocab_size), torch.float32),
        "allowed": mask,
    }
    embed = Segment(decoder, "embed", {"tokens": _INT, **everywhere}, ["embeddings"])
    body = Segment(decoder, "body", {"embeddings": states, **everywhere, **tables}, ["hidden"])
    results = ["logits", "chosen", "sound", "logprob", "top_ids", "top"]
    head = Segment(decoder, "head", head_inputs, results)
    return [
        link("prefill", [embed, body], {"batch": 1, "tokens": config.prefill_chunk_size}),
        link("head", [head], {"batch": HEAD_ROWS, "tokens": 1}),
        *(
            link(f"decode_{rows}", [embed, body, head], {"batch": rows, "tokens": 1})
            for rows in decode_buckets(config)
        ),
    ]
