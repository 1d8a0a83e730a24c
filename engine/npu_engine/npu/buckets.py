"""The shapes that a decoder's programs are compiled for."""

from npu_engine.config import ModelConfig
from npu_engine.scheduling.drafts import MAX_DRAFT

HEAD_ROWS = 32  # Prompt logprobs are found in slices, so logits are never [prompt, vocabulary].


def decode_buckets(config: ModelConfig) -> list[int]:
    """Powers of two, and the most rows that a step can have. A drafted token takes a row."""
    most = max(config.max_num_seqs, 1 + MAX_DRAFT if config.speculates else 1)
    largest = most if config.on_host else 1 << (most - 1).bit_length()
    return [1 << power for power in range((most - 1).bit_length())] + [largest]


def prefill_shape(config: ModelConfig) -> dict[str, int]:
    """An NPU takes one sequence's chunk. The host takes rows of any sequences, each with a table.

    The host skips padding, so one bucket serves it: a chunk's rows, and a decoding row for every
    other sequence.
    """
    if config.on_host:
        return {"batch": config.prefill_chunk_size + config.max_num_seqs - 1, "tokens": 1}
    return {"batch": 1, "tokens": config.prefill_chunk_size}
