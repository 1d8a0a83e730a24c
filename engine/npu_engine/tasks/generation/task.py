"""One model's share of the engine's loop. A step is: schedule, run, record."""

import logging
from collections.abc import Callable, Iterable

from npu_engine.config import ModelConfig
from npu_engine.scheduling.cache_groups import PagedCache
from npu_engine.scheduling.scheduler import Decode, Prefill, Scheduler
from npu_engine.scheduling.slots import Slots
from npu_engine.tasks.generation.drafts import MAX_DRAFT
from npu_engine.tasks.generation.request import ADAPTER_SLOTS, Request
from npu_engine.tasks.generation.results import Completion
from npu_engine.tasks.generation.runner import Choice, Row, Runner
from npu_engine.tasks.job import BatchRow, KvBlocks, ModelStats, Update, failed_step, unsound

logger = logging.getLogger(__name__)


class GenerationTask:
    def __init__(
        self,
        runner: Runner,
        config: ModelConfig,
        caches: list[PagedCache | Slots],
        adapter_slots: int,
    ) -> None:
        self._runner = runner
        self._speculates = config.speculative_ngram
        self._paged = [cache for cache in caches if isinstance(cache, PagedCache)]
        self._adapter_slots = adapter_slots
        self.scheduler: Scheduler[Request] = Scheduler(
            [*caches, Slots(ADAPTER_SLOTS, adapter_slots)],
            config.max_num_seqs,
            config.prefill_chunk_size,
        )
        self._prompt_tokens = self._generated = self._drafted = self._accepted = 0

    def add(self, job: Request) -> None:
        self.scheduler.add(job)

    def remove(self, job: Request) -> None:
        self.scheduler.remove(job)

    def stats(self, arrived: int) -> ModelStats:
        scheduler = self.scheduler
        fullest = min(self._paged, key=lambda cache: cache.pool.free / cache.pool.size)
        pool = fullest.pool
        return ModelStats(
            running=len(scheduler.running),
            waiting=len(scheduler.waiting) + arrived,
            kv_cache_usage=1 - pool.free / pool.size,
            adapter_slots=self._adapter_slots,
            running_adapters=_adapter_names(scheduler.running),
            waiting_adapters=_adapter_names(scheduler.waiting),
            preemptions=scheduler.preemptions,
            prefix_cache_queries=scheduler.prefix_queries,
            prefix_cache_hits=scheduler.prefix_hits,
            prompt_tokens=self._prompt_tokens,
            generated_tokens=self._generated,
            drafted_tokens=self._drafted,
            accepted_draft_tokens=self._accepted,
            kv_blocks=KvBlocks(pool.size, pool.size - pool.free, pool.cached),
            batch=[_row(request, fullest.name) for request in list(scheduler.running)],
        )

    def step(self, before_running: Callable[[], None]) -> list[Update[Request]]:
        work = self.scheduler.schedule()
        if work is None:
            return []
        self._runner.before_running = before_running
        try:
            updates = self._prefill(work) if isinstance(work, Prefill) else self._decode(work)
        except Exception as error:
            logger.exception("A step failed.")
            requests = [work.sequence] if isinstance(work, Prefill) else work.sequences
            updates = [(request, failed_step(error)) for request in requests]
        for request, part in updates:
            self._generated += len(part.token_ids)
            if part.is_last:
                self.scheduler.remove(request)
            elif request.starts_over:
                request.starts_over = False
                self.scheduler.restart(request)
        return updates

    def _prefill(self, work: Prefill[Request]) -> list[Update[Request]]:
        request = work.sequence
        if self._runner.encode(request, work.start, work.end):
            return []
        is_last_chunk = work.end == len(request.tokens)
        samples = is_last_chunk and request.max_tokens > 0
        unscored = request.unscored_prompt
        first = unscored.start if unscored else len(request.tokens) - 1
        wanted = range(first, work.end - (is_last_chunk and not samples))

        choices = self._runner.prefill(request, work.start, work.end, wanted)
        if not all(choice.sound for choice in choices):
            return [(request, Completion(error=unsound()))]
        self.scheduler.advance(request, work.end - work.start)
        sampled = choices.pop() if samples else None
        request.prompt_logprobs += [choice.logprob for choice in choices if choice.logprob]
        if not is_last_chunk:
            return []
        if request.generated == 0:
            self._prompt_tokens += request.prompt_tokens
        part = request.start_part()
        if sampled:
            request.append(sampled.token, sampled.logprob, part)
        return [(request, part)]

    def _decode(self, work: Decode[Request]) -> list[Update[Request]]:
        drafts = self._drafts(work.sequences)
        rows, tokens = [], []
        for request, draft in zip(work.sequences, drafts, strict=True):
            rows += [Row(request, request.computed + ahead) for ahead in range(1 + len(draft))]
            tokens += [request.tokens[-1], *draft]
        choices = iter(self._runner.decode(rows, tokens))
        return [
            (request, self._record(request, draft, [next(choices) for _ in range(1 + len(draft))]))
            for request, draft in zip(work.sequences, drafts, strict=True)
        ]

    def _drafts(self, requests: list[Request]) -> list[list[int]]:
        """Extra rows are nearly free only while the step waits on memory, so they are few."""
        spare_rows = 1 + MAX_DRAFT - len(requests) if self._speculates else 0
        drafts: list[list[int]] = []
        for request in requests:
            limit = min(spare_rows, request.max_tokens - request.generated - 1)
            draft = request.draft(limit) if limit > 0 else []
            if draft and not self.scheduler.make_room(request, len(request.tokens) + len(draft)):
                draft = []
            spare_rows -= len(draft)
            self._drafted += len(draft)
            drafts.append(draft)
        return drafts

    def _record(self, request: Request, draft: list[int], choices: list[Choice]) -> Completion:
        """A row counts only if the draft before it was right, so drafts never change the answer."""
        part = request.start_part()
        for choice, guess in zip(choices, [*draft, None], strict=True):
            if not choice.sound:
                part.error = unsound()
                break
            self.scheduler.advance(request, 1)
            request.append(choice.token, choice.logprob, part)
            if part.is_last or choice.token != guess:
                break
            self._accepted += 1
        return part


def _row(request: Request, cache: str) -> BatchRow:
    is_decoding = request.generated and request.computed >= len(request.tokens) - 1
    return BatchRow(
        "decode" if is_decoding else "prefill",
        request.prompt_tokens,
        request.generated,
        len(request.blocks.get(cache, ())),
        request.adapter.name if request.adapter else None,
    )


def _adapter_names(requests: Iterable[Request]) -> list[str]:
    snapshot = list(requests)  # One step under the GIL, while the engine's thread changes them.
    return sorted({request.adapter.name for request in snapshot if request.adapter})
