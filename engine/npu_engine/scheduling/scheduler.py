"""Continuous batching: each turn is one prefill chunk or one decode step, and the two alternate.

Sequences rank by priority and then by arrival. The best is admitted first, and the worst is
preempted when blocks run out. The best that runs therefore always advances, as long as it fits the
pool by itself, which callers ensure.
"""

from bisect import insort, insort_left
from collections.abc import Iterable
from dataclasses import dataclass
from operator import attrgetter
from typing import Generic, TypeVar

from npu_engine.scheduling.cache_groups import CacheGroup
from npu_engine.scheduling.sequence import Sequence

S = TypeVar("S", bound=Sequence)

_PRIORITY = attrgetter("priority")


@dataclass(frozen=True)
class Prefill(Generic[S]):
    """Compute one sequence's tokens from `start` up to `end`."""

    sequence: S
    start: int
    end: int


@dataclass(frozen=True)
class Decode(Generic[S]):
    """Compute the last token of each sequence."""

    sequences: list[S]


class Scheduler(Generic[S]):
    """A turn is `schedule`, then running the work, then `advance` and `remove` for its results."""

    def __init__(self, caches: Iterable[CacheGroup], max_running: int, chunk_size: int) -> None:
        self.waiting: list[S] = []  # Best first, as is the next.
        self.running: list[S] = []
        self.preemptions = 0
        self.prefix_queries = 0  # In tokens, as are the hits.
        self.prefix_hits = 0
        self._caches = list(caches)
        self._max_running = max_running
        self._chunk_size = chunk_size
        # One at a time, so that the next can reuse its blocks.
        self._prefilling: S | None = None
        self._decode_is_due = False

    def add(self, sequence: S) -> None:
        insort(self.waiting, sequence, key=_PRIORITY)

    def remove(self, sequence: S) -> None:
        """Drop a sequence that has finished or was aborted."""
        if sequence in self.running:
            self._evict(sequence)
        else:
            self.waiting.remove(sequence)

    def restart(self, sequence: S) -> None:
        """Compute a running sequence afresh. It precedes its equals, so its slots stay filled."""
        self._evict(sequence)
        insort_left(self.waiting, sequence, key=_PRIORITY)

    def schedule(self) -> Prefill[S] | Decode[S] | None:
        """The next piece of work; None only when there are no sequences."""
        if self._prefilling is None:
            self._admit_next()
        if (self._decode_is_due or self._prefilling is None) and (batch := self._decode_batch()):
            self._decode_is_due = False
            return Decode(batch)
        if (sequence := self._prefilling) is None:
            return None
        self._decode_is_due = True
        return Prefill(sequence, sequence.computed, sequence.chunk_end(self._chunk_size))

    def make_room(self, sequence: S, length: int) -> bool:
        """Let a running sequence hold `length` tokens, if that needs no preemption."""
        return all(cache.grow(sequence, length) for cache in self._caches)

    def advance(self, sequence: S, count: int) -> None:
        """Record that `count` more of its tokens are computed. Append a new token after this."""
        before = sequence.computed
        sequence.computed += count
        for cache in self._caches:
            cache.commit(sequence, before)
        if sequence is self._prefilling and sequence.computed == len(sequence.tokens):
            self._prefilling = None

    def _admit_next(self) -> None:
        if not self.waiting or len(self.running) == self._max_running:
            return
        if not all(cache.can_admit(self.waiting[0], len(self.running)) for cache in self._caches):
            return
        sequence = self._prefilling = self.waiting.pop(0)
        insort(self.running, sequence, key=_PRIORITY)
        for cache in self._caches:
            cache.admit(sequence)
        if sequence.cached_tokens is None:
            sequence.cached_tokens = sequence.computed
            self.prefix_queries += len(sequence.tokens)
            self.prefix_hits += sequence.computed

    def _decode_batch(self) -> list[S]:
        ready = 0
        while ready < len(self.running):
            sequence = self.running[ready]
            if sequence is self._prefilling or self.make_room(sequence, len(sequence.tokens)):
                ready += 1
            else:
                self._preempt(self.running[-1])
        return [sequence for sequence in self.running if sequence is not self._prefilling]

    def _preempt(self, sequence: S) -> None:
        """It will be computed again, from whatever of it the prefix cache still holds."""
        self.restart(sequence)
        self.preemptions += 1

    def _evict(self, sequence: S) -> None:
        self.running.remove(sequence)
        for cache in self._caches:
            cache.release(sequence)
        sequence.computed = 0
        if sequence is self._prefilling:
            self._prefilling = None
