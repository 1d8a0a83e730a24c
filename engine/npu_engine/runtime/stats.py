"""What a model is doing, for metrics and the console."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class KvBlocks:
    total: int = 0
    held: int = 0
    cached: int = 0  # Free, and still in the prefix cache.


@dataclass(frozen=True)
class BatchRow:
    phase: Literal["prefill", "decode"]
    prompt_tokens: int
    generated_tokens: int
    blocks: int
    adapter: str | None


@dataclass(frozen=True)
class ModelStats:
    """Preemptions and tokens count from the model's load; the rest describe this moment."""

    running: int
    waiting: int
    kv_cache_usage: float = 0  # From 0 to 1. Blocks that only the prefix cache holds count as free.
    adapter_slots: int = 0  # 0 unless LoRA is enabled.
    running_adapters: list[str] = field(default_factory=list)
    waiting_adapters: list[str] = field(default_factory=list)
    preemptions: int = 0
    prefix_cache_queries: int = 0  # In tokens, as are the counts below.
    prefix_cache_hits: int = 0
    prompt_tokens: int = 0
    generated_tokens: int = 0
    drafted_tokens: int = 0
    accepted_draft_tokens: int = 0
    kv_blocks: KvBlocks = KvBlocks()  # Of the fullest pool.
    batch: list[BatchRow] = field(default_factory=list)
