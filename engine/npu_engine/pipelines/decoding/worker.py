"""A decoder's share of the engine's loop. A step is: schedule, encode, run, record."""

import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

from npu_engine.config import ModelConfig
from npu_engine.pipelines.decoding.adapters import ADAPTER_SLOTS
from npu_engine.pipelines.decoding.drafters import Drafter
from npu_engine.pipelines.decoding.policy import Branch, Continue, Decision, Finish, Restart, Sample
from npu_engine.pipelines.decoding.runner import Runner
from npu_engine.pipelines.decoding.sequence import DecodeJob, DecodeSequence, DecodeSpan
from npu_engine.runtime.job import End, Update, non_finite_error, run_for_a_turn, step_error
from npu_engine.runtime.stats import BatchRow, KvBlocks, ModelStats
from npu_engine.scheduling.cache_groups import CacheGroup, PagedCache
from npu_engine.scheduling.drafts import MAX_DRAFT
from npu_engine.scheduling.scheduler import Scheduler, Span
from npu_engine.scheduling.slots import Slots

# The work that an encoder must do before a span can run, if there is any. It yields to pause.
EncoderStage = Callable[[DecodeSpan], Iterator[None] | None]


class DecodeWorker:
    def __init__(
        self,
        runner: Runner,
        encoder_stage: EncoderStage | None,
        config: ModelConfig,
        caches: list[CacheGroup],
        adapter_slots: int,
        drafters: list[Drafter],
    ) -> None:
        """A sequence takes its draft from the first of the `drafters` that has one."""
        self._runner, self._encoder_stage = runner, encoder_stage
        self._drafters = drafters
        self._paged = [cache for cache in caches if isinstance(cache, PagedCache)]
        self._adapter_slots = adapter_slots
        self._scheduler: Scheduler[DecodeSequence[Any]] = Scheduler(
            [*caches, Slots(ADAPTER_SLOTS, adapter_slots)],
            config.max_num_seqs,
            config.prefill_chunk_size,
            mixed_batches=config.on_host,
        )
        self._job_of: dict[DecodeSequence[Any], DecodeJob] = {}  # Of each unfinished sequence.
        self._num_unfinished: dict[DecodeJob, int] = {}
        self._encoding: tuple[DecodeSequence[Any], Iterator[None]] | None = None  # If it is paused.
        self._beam_samples: list[Sample] = []  # Of one sequence's rows, as a step is recorded.
        self._prompt_tokens = self._generated = self._drafted = self._accepted = 0

    def add(self, job: DecodeJob) -> None:
        self._num_unfinished[job] = len(job.sequences)
        for sequence in job.sequences:
            sequence.priority, sequence.client, sequence.owner = job.priority, job.client, job.owner
            self._job_of[sequence] = job
            self._scheduler.add(sequence)

    def remove(self, job: DecodeJob) -> None:
        del self._num_unfinished[job]
        for sequence in job.sequences:
            if self._job_of.pop(sequence, None):
                self._scheduler.remove(sequence)

    def step(self, before_running: Callable[[], None]) -> list[Update]:
        self._runner.before_running = before_running
        blocked: dict[DecodeSpan, Iterator[None]] = {}

        def is_ready(span: DecodeSpan) -> bool:
            self._job_of[span.sequence].mark_started()
            if self._encoder_stage and (work := self._encoder_stage(span)):
                blocked[span] = work
            return span not in blocked

        spans = self._scheduler.schedule(is_ready)
        failures: list[Update] = []
        if blocked:
            before_running()
            failures = self._encode(*next(iter(blocked.items())))
            spans = [
                span
                for span in spans
                if span not in blocked and span.sequence.leader in self._job_of
            ]
        return failures + self._run(spans) if spans else failures

    def _encode(self, span: DecodeSpan, work: Iterator[None]) -> list[Update]:
        """Spend a turn on the encoder. What it has begun comes first, so that none is lost."""
        sequence = span.sequence
        if self._encoding and self._encoding[0] in self._scheduler.running:
            sequence, work = self._encoding
        self._encoding = None
        try:
            if not run_for_a_turn(work):
                self._encoding = sequence, work
        except Exception as error:
            return self._fail([self._job_of[sequence]], error)
        return []

    def _run(self, spans: list[DecodeSpan]) -> list[Update]:
        began = time.perf_counter()
        try:
            if all(span.sequence.is_decoding for span in spans):
                spans = self._with_drafts(spans)
                samples = deque(self._runner.run_decode(spans))
            else:
                samples = deque(self._runner.run_mixed(spans))
        except Exception as error:
            return self._fail({self._job_of[span.sequence.leader] for span in spans}, error)
        updates: list[Update] = []
        for span in spans:
            sequence, start, end = span
            own = [samples.popleft() for _ in range(max(start, sequence.first_sampled), end)]
            if job := self._job_of.get(sequence.leader):  # Or else another of its rows has failed.
                try:
                    if self._record(span, own):
                        updates += self._report(job)
                except Exception as error:
                    updates += self._fail([job], error)
        for drafter in self._drafters:
            drafter.settle(spans, time.perf_counter() - began)
        return updates

    def _with_drafts(self, spans: list[DecodeSpan]) -> list[DecodeSpan]:
        """Extra rows are nearly free only while the step waits on memory, so they are few."""
        spare_rows = 1 + MAX_DRAFT - len(spans)
        if not self._drafters or spare_rows <= 0:
            return spans
        self._runner.before_running()  # The last tokens need not wait for a draft model.
        for span in spans:
            span.sequence.draft = []
        for drafter in self._drafters:
            undrafted = [s for s, _, _ in spans if not s.draft and s.policy.max_draft > 0]
            for sequence, guess in drafter.propose(undrafted, spare_rows).items():
                draft = sequence.policy.check_draft(guess)
                if self._scheduler.reserve(sequence, len(sequence.tokens) + len(draft)):
                    sequence.draft = draft
                    spare_rows -= len(draft)
                    self._drafted += len(draft)
        return [Span(each, start, end + len(each.draft)) for each, start, end in spans]

    def _record(self, span: DecodeSpan, samples: list[Sample]) -> bool:
        """Give a span's samples to its policy. True if that led to a decision."""
        sequence, start, end = span
        num_known = len(sequence.tokens)
        # Samples before the last known token give the prompt's logprobs. The others are new tokens.
        num_scored = len(range(max(start, sequence.first_sampled), min(end, num_known - 1)))
        if not all(sample.is_finite for sample in samples[: num_scored + 1]):
            raise non_finite_error()  # Before its blocks can enter the prefix cache.
        self._scheduler.advance(sequence, min(end, num_known) - start)
        for sample in samples[:num_scored]:
            sequence.policy.score(sample)
        if not (new := samples[num_scored:]):
            return False
        if sequence.width > 1:
            return self._record_beam(sequence, *new)
        self._accept_tokens(sequence, *new)
        return True

    def _record_beam(self, row: DecodeSequence[Any], sample: Sample) -> bool:
        """A sequence's rows come one after another, and its policy decides after the last."""
        sequence, rows = row.leader, row.leader.rows
        if row is rows[0]:
            self._beam_samples = []
        self._beam_samples.append(sample)
        if is_last := row is rows[-1]:
            samples, self._beam_samples = self._beam_samples, []
            self._obey(sequence, sequence.policy.decide_beams([r.tokens for r in rows], samples))
        return is_last

    def _accept_tokens(self, sequence: DecodeSequence[Any], first: Sample, *rest: Sample) -> None:
        """A drafted row counts only if its token was the one chosen, so drafts change no answer."""
        goes_on = self._obey(sequence, sequence.policy.decide(first))
        for drafted, sample in zip(sequence.draft, rest, strict=False):
            if not goes_on or sequence.tokens[-1] != drafted:
                return
            if not sample.is_finite:
                raise non_finite_error()
            self._scheduler.advance(sequence, 1)
            self._accepted += 1
            goes_on = self._obey(sequence, sequence.policy.decide(sample))

    def _obey(self, sequence: DecodeSequence[Any], decision: Decision) -> bool:
        """True if the sequence goes on from where it is."""
        if isinstance(decision, Restart):
            self._scheduler.restart(sequence, decision.prompt)
            return False
        if not sequence.num_generated:
            self._prompt_tokens += sequence.num_prompt_tokens
        if isinstance(decision, Branch):
            is_new = len(sequence.rows[0].tokens) >= sequence.reach  # Or else it is catching up.
            self._scheduler.branch(sequence, decision.steps)
        elif is_new := decision.token is not None:
            sequence.tokens.append(decision.token)
        sequence.num_generated += is_new
        self._generated += is_new
        if isinstance(decision, Finish):
            self._scheduler.remove(sequence)
            self._num_unfinished[self._job_of.pop(sequence)] -= 1
        return isinstance(decision, Continue)

    def _report(self, job: DecodeJob) -> list[Update]:
        is_last = not self._num_unfinished[job]
        part = job.take_part(is_last)
        if is_last:
            del self._num_unfinished[job]
        return [(job, part)] if part else []

    def _fail(self, jobs: Collection[DecodeJob], error: Exception) -> list[Update]:
        failure = End(step_error(error))
        for job in jobs:
            self.remove(job)
        return [(job, failure) for job in jobs]

    def stats(self) -> ModelStats:
        scheduler = self._scheduler
        running = list(scheduler.running)  # A copy, since the engine's thread changes it.
        num_running = len({self._job_of.get(each) for each in running} - {None})
        fullest = min(self._paged, key=lambda cache: cache.pool.free / cache.pool.size)
        pool = fullest.pool
        return ModelStats(
            running=num_running,
            waiting=max(len(self._num_unfinished) - num_running, 0),
            kv_cache_usage=1 - pool.free / pool.size,
            adapter_slots=self._adapter_slots,
            running_adapters=_adapter_names(running),
            waiting_adapters=_adapter_names(scheduler.waiting if self._adapter_slots else ()),
            preemptions=scheduler.preemptions,
            prefix_cache_queries=scheduler.prefix_queries,
            prefix_cache_hits=scheduler.prefix_hits,
            prompt_tokens=self._prompt_tokens,
            generated_tokens=self._generated,
            drafted_tokens=self._drafted,
            accepted_draft_tokens=self._accepted,
            kv_blocks=KvBlocks(pool.size, pool.size - pool.free, pool.cached),
            batch=[_batch_row(row, fullest.name) for sequence in running for row in sequence.rows],
        )


def _batch_row(sequence: DecodeSequence[Any], cache: str) -> BatchRow:
    return BatchRow(
        "decode" if sequence.is_decoding else "prefill",
        sequence.num_prompt_tokens,
        sequence.leader.num_generated,
        len(sequence.block_tables.get(cache, ())),
        sequence.adapter.name if sequence.adapter else None,
    )


def _adapter_names(sequences: Iterable[DecodeSequence[Any]]) -> list[str]:
    return sorted({each.adapter.name for each in sequences if each.adapter})
