"""What the engine's loop knows of a piece of work, and of the model that does it."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, TypeVar

from npu_engine.errors import GenerationError, summarize
from npu_engine.tasks.generation.results import Completion

# After this long, an encoder returns between two segments so that other work gets a turn.
TURN_SECONDS = 0.02


class Job:
    """Once it is submitted, only the engine's thread may change it, until its last part."""

    model: str  # The base model's name.
    priority = 0  # Among one model's jobs, lower goes first.
    submitted = False


J = TypeVar("J", bound=Job)

# A job that makes no tokens gets one empty part, when it ends.
Update = tuple[J, Completion]
# Called on the engine's thread, once a step, with all that the step made for it. It must be quick.
Listener = Callable[[list[Update[J]]], object]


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
    """Preemptions and tokens count from the start; the rest describe this moment."""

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


class Task(Protocol):
    """One model's share of the loop."""

    def add(self, job: Any) -> None: ...

    def remove(self, job: Any) -> None:
        """Drop a job that was aborted."""

    def step(self, before_running: Callable[[], None]) -> list[Update[Any]]:
        """Do one piece of work, if there is any. If it fails, so do its jobs, and no others."""

    def stats(self, arrived: int) -> ModelStats:
        """Any thread may ask. `arrived` jobs are on their way to it."""


def take_turn(work: Iterator[None]) -> bool:
    """Run work that yields wherever it may pause, for one turn. True once it has ended."""
    deadline = time.monotonic() + TURN_SECONDS
    return all(time.monotonic() < deadline for _ in work)


def failed_step(error: Exception) -> Completion:
    return Completion(error=GenerationError(f"The step failed: {summarize(error)}."))


def unsound() -> GenerationError:
    return GenerationError("The model's results are not finite; its weights may be damaged.")
