"""Continuous batching: which sequences run, and which of their tokens the next step computes.

Sequences rank by priority, and then by how few running sequences their client has, and their owner.
The best waiting one is admitted first, and equals take turns. The worst running one is preempted
first, and of equals the last admitted. So some sequence of the best priority is never preempted,
and ends as long as it fits the pool by itself, which callers ensure.

A sequence may branch into beams. They stand in for it in the batch, and it stays the one that is
ranked, admitted, preempted and removed, so they all come and go together.
"""

from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from itertools import takewhile
from typing import Generic, NamedTuple, TypeVar

from npu_engine.scheduling.cache_groups import CacheGroup, common_prefix
from npu_engine.scheduling.sequence import Sequence

S = TypeVar("S", bound=Sequence)
QueueKey = tuple[int, Hashable, Hashable]  # A priority, a client and an owner.


class Span(NamedTuple, Generic[S]):
    """The tokens of a sequence, from `start` up to `end`, that a step computes."""

    sequence: S
    start: int
    end: int


class Scheduler(Generic[S]):
    """A step is `schedule`, then running the spans, then `advance` and `remove` for the results.

    With `mixed_batches`, a step holds a row for each decoding sequence, and up to `chunk_size`
    rows of prompts. Without, as on an NPU, it holds those rows or one prompt's chunk, in turn.
    """

    def __init__(
        self, caches: Iterable[CacheGroup], max_running: int, chunk_size: int, mixed_batches: bool
    ) -> None:
        self.running: list[S] = []  # In order of admission.
        self.preemptions = 0
        self.prefix_queries = 0  # In tokens, as are the hits.
        self.prefix_hits = 0
        self._caches = list(caches)
        self._max_running, self._chunk_size = max_running, chunk_size
        self._mixed_batches = mixed_batches
        self._queues: OrderedDict[QueueKey, list[S]] = OrderedDict()  # Equals are served in turn.
        self._num_running: Counter[Hashable] = Counter()  # By owner.
        self._num_of_client: Counter[Hashable] = Counter()
        self._may_admit = False  # Set by whatever could let a waiting sequence in.
        self._decode_is_next = self._oldest_prompt_is_next = False

    @property
    def waiting(self) -> list[S]:
        """Any thread may ask."""
        return [sequence for queue in self._queues.copy().values() for sequence in queue]

    def add(self, sequence: S) -> None:
        self._queues.setdefault(_queue_key(sequence), []).append(sequence)
        self._may_admit = True

    def start_now(self, sequence: S) -> bool:
        """Admit a sequence ahead of any queue, if it fits beside those that run."""
        prefix = self._common_prefix(sequence)
        if fits := self._fits(sequence, prefix, []):
            self.add(sequence)
            self._admit(sequence, prefix)
        return fits

    def remove(self, sequence: S) -> None:
        """Drop a sequence that has finished or was aborted."""
        if sequence in self.running:
            self._release(sequence)
        else:
            self._dequeue(sequence)
        self._may_admit = True

    def restart(self, sequence: S, tokens: Iterable[int]) -> None:
        """Begin a running sequence again with other tokens. If they fit, it keeps its slots."""
        self._requeue(sequence)
        sequence.tokens, sequence.block_hashes, sequence.reach = list(tokens), {}, 0
        if self._caches_fit(sequence, 0, []):
            self._admit(sequence, 0)

    def branch(self, sequence: S, steps: Iterable[tuple[int, int]]) -> None:
        """Give a running sequence new rows: each is an old row, by its index, and one more token.

        The old rows must all have been advanced to their ends.
        """
        parents, beams = sequence.rows, []
        for index, token in steps:
            beams.append(beam := parents[index].followed_by(token))
            for cache in self._caches:
                cache.fork(parents[index], beam)
        self._release_rows(sequence)
        sequence.beams, sequence.reach = beams, max(sequence.reach, len(beams[0].tokens))

    def schedule(self, is_ready: Callable[[Span[S]], bool] = lambda _: True) -> list[Span[S]]:
        """The next step's work. It is empty only if no sequence runs, or is ready to.

        A prompt's span that is not ready, as it waits for an encoder, takes none of the rows.
        """
        if self._may_admit:
            self._admit_waiting()
        decodes = self._decode_spans()
        if self._mixed_batches:
            return decodes + self._prefill_spans(is_ready)
        chunks = [] if decodes and self._decode_is_next else self._prefill_spans(is_ready)
        self._decode_is_next = bool(chunks)
        return chunks or decodes

    def reserve(self, sequence: S, length: int) -> bool:
        """Let a running sequence hold `length` tokens, if that needs no preemption."""
        return all(cache.reserve(sequence, length) for cache in self._caches)

    def advance(self, sequence: S, count: int) -> None:
        """Record that `count` more of its tokens are computed. Append a new token after this."""
        start = sequence.num_computed
        sequence.num_computed += count
        for cache in self._caches:
            cache.commit(sequence, start, start + count)
        if not sequence.is_decoding:
            sequence.is_decoding = sequence.num_computed == len(sequence.tokens)
            self._may_admit = True  # Another may have waited for these blocks.

    def _decode_spans(self) -> list[Span[S]]:
        """A row for each decoding sequence or beam. If blocks run out, the worst give theirs up."""
        decoding = [each for each in self.running if each.is_decoding]
        for sequence in decoding:
            while sequence.is_decoding and not self._reserve_next(sequence):
                self._preempt(self._worst_running())
        rows = (row for each in decoding if each.is_decoding for row in each.rows)
        return [Span(row, row.num_computed, row.num_computed + 1) for row in rows]

    def _reserve_next(self, sequence: S) -> bool:
        if not sequence.beams:
            return self.reserve(sequence, len(sequence.tokens))
        return all(
            cache.reserve(beam, len(beam.tokens)) and cache.unshare(beam)
            for beam in sequence.beams
            for cache in self._caches
        )

    def _prefill_spans(self, is_ready: Callable[[Span[S]], bool]) -> list[Span[S]]:
        """The prompts nearest their end go first, but the oldest never waits twice in a row."""
        prompts = [each for each in self.running if not each.is_decoding]
        if not prompts:
            return []
        oldest = min(prompts, key=lambda each: each.priority)
        first = oldest if self._oldest_prompt_is_next else None
        prompts.sort(key=lambda s: (s.priority, s is not first, len(s.tokens) - s.num_computed))
        spans, budget = [], self._chunk_size
        for sequence in prompts:
            start, end = sequence.num_computed, sequence.chunk_end(budget)
            if sequence is oldest:  # If it is cut to under half a chunk, it goes first next step.
                is_cut_short = end < sequence.chunk_end(self._chunk_size)
                self._oldest_prompt_is_next = is_cut_short and 2 * (end - start) < self._chunk_size
            if end > start:
                spans.append(span := Span(sequence, start, end))
                if is_ready(span):
                    budget = budget - (end - start) if self._mixed_batches else 0
        return spans

    def _admit_waiting(self) -> None:
        eligible, admitted = set(self._queues), set[QueueKey]()
        while keys := [key for key in self._queues if key in eligible]:
            key = min(keys, key=self._rank)
            sequence = self._queues[key][0]
            prefix = self._common_prefix(sequence)
            if self._is_being_computed(sequence, prefix):
                eligible.remove(key)
            elif not self._make_room(sequence, prefix):
                # It blocks the line, or it might starve. Only owners just admitted may add more.
                eligible &= admitted - {key}
            elif any(cache.restore(sequence) for cache in self._caches):
                return  # Those that run take a step, and then it is looked at again.
            else:
                self._admit(sequence, prefix)
                admitted.add(key)
        self._may_admit = False

    def _common_prefix(self, sequence: S) -> int:
        return common_prefix(sequence, [partial(c.cached_prefix, sequence) for c in self._caches])

    def _is_being_computed(self, sequence: S, prefix: int) -> bool:
        """Whether a running prompt will soon cache more of it, so that it should wait for that."""
        prompts = (s for s in self.running if not s.is_decoding and s.priority <= sequence.priority)
        return any(c.will_cache(s, sequence, prefix) for s in prompts for c in self._caches)

    def _make_room(self, sequence: S, prefix: int) -> bool:
        """Preempts only those whose leaving lets it in."""
        if self._fits(sequence, prefix, []):
            return True
        victims = self._may_displace(sequence, prefix)
        if not victims or not self._fits(sequence, prefix, victims):
            return False
        for spared in victims.copy():
            if self._fits(sequence, prefix, fewer := [s for s in victims if s is not spared]):
                victims = fewer
        for victim in reversed(victims):
            self._preempt(victim)
        return True

    def _may_displace(self, sequence: S, prefix: int) -> list[S]:
        """Best first. A worse priority gives up anything; an equal, only a place in the batch."""
        if worse := [each for each in self.running if each.priority > sequence.priority]:
            return sorted(worse, key=lambda each: self._rank(_queue_key(each)))
        worst = self._worst_running()
        lead = self._num_running[worst.owner] - self._num_running[sequence.owner]
        has_too_many = worst.priority == sequence.priority and lead > 1
        return [worst] if has_too_many and self._caches_fit(sequence, prefix, []) else []

    def _fits(self, sequence: S, prefix: int, leaving: list[S]) -> bool:
        has_place = self._places_kept(leaving) + sequence.width <= self._max_running
        return has_place and self._caches_fit(sequence, prefix, leaving)

    def _caches_fit(self, sequence: S, prefix: int, leaving: list[S]) -> bool:
        staying, rows = self._places_kept(leaving), [row for each in leaving for row in each.rows]
        return all(cache.can_admit(sequence, prefix, staying, rows) for cache in self._caches)

    def _places_kept(self, leaving: list[S]) -> int:
        return sum(each.width for each in self.running) - sum(each.width for each in leaving)

    def _rank(self, key: QueueKey) -> tuple[int, int, int]:
        priority, client, owner = key
        return priority, self._num_of_client[client], self._num_running[owner]

    def _worst_running(self) -> S:
        return max(reversed(self.running), key=lambda each: self._rank(_queue_key(each)))

    def _admit(self, sequence: S, prefix: int) -> None:
        self._dequeue(sequence)
        if (key := _queue_key(sequence)) in self._queues:
            self._queues.move_to_end(key)
        self.running.append(sequence)
        self._num_running[sequence.owner] += 1
        self._num_of_client[sequence.client] += 1
        for cache in self._caches:
            cache.admit(sequence, prefix)
        sequence.num_computed = prefix
        if sequence.num_cached is None:
            sequence.num_cached = prefix
            self.prefix_queries += len(sequence.tokens)
            self.prefix_hits += prefix

    def _preempt(self, sequence: S) -> None:
        """It will be computed again, from whatever of it the prefix cache still holds.

        Of beams, it keeps the tokens that all have. Its owner branches it again from there.
        """
        if sequence.beams:
            columns = zip(*(beam.tokens for beam in sequence.beams), strict=True)
            sequence.tokens = [same[0] for same in takewhile(lambda c: len(set(c)) == 1, columns)]
        self._requeue(sequence)
        self.preemptions += 1

    def _requeue(self, sequence: S) -> None:
        self._release(sequence)
        self._queues.setdefault(key := _queue_key(sequence), []).insert(0, sequence)
        self._queues.move_to_end(key, last=False)
        self._may_admit = True

    def _release(self, sequence: S) -> None:
        self.running.remove(sequence)
        self._num_running -= Counter([sequence.owner])
        self._num_of_client -= Counter([sequence.client])
        self._release_rows(sequence)
        sequence.num_computed, sequence.is_decoding, sequence.beams = 0, False, []

    def _release_rows(self, sequence: S) -> None:
        for row in sequence.rows:
            for cache in self._caches:
                cache.release(row)

    def _dequeue(self, sequence: S) -> None:
        queue = self._queues[key := _queue_key(sequence)]
        queue.remove(sequence)
        if not queue:
            del self._queues[key]


def _queue_key(sequence: Sequence) -> QueueKey:
    return sequence.priority, sequence.client, sequence.owner
