"""The worker of a model that answers in one pass. A batch takes from each waiting job in turn."""

from bisect import insort
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from npu_engine.device.arrays import Array
from npu_engine.runtime.job import End, Job, Update, non_finite_error, run_for_a_turn, step_error
from npu_engine.runtime.stats import ModelStats

_BYTES_PER_RESULT = 48  # Of one value: as a float, and twice as text while a reply is joined.


@dataclass(eq=False)
class BatchItem:
    """One input of a job."""

    length: int
    result: Array = field(init=False)

    @property
    def nbytes(self) -> int:
        return 1024 + 8 * self.length


ItemType = TypeVar("ItemType", bound=BatchItem)


class BatchJob(Job, Generic[ItemType]):
    def __init__(self, model: str, items: Sequence[ItemType], result_values: int = 0) -> None:
        self.model = model
        self.items = items
        self.nbytes = sum(item.nbytes for item in items) + _BYTES_PER_RESULT * result_values
        self.started = 0  # How many of its items have been put in a batch.

    @property
    def prompt_tokens(self) -> int:
        return sum(item.length for item in self.items)


class BatchRunner(Protocol):
    batch_rows: int  # A batch has at most this many, unless it is one longer item.
    batch_items: int

    def run(self, items: Sequence[Any]) -> Iterator[None]:
        """Set each item's result, yielding wherever it may pause."""


class BatchWorker:
    def __init__(self, runner: BatchRunner) -> None:
        self._runner = runner
        self._queue: list[BatchJob[Any]] = []  # Those with items to start, by priority.
        self._batch: dict[BatchJob[Any], list[BatchItem]] = {}
        self._work: Iterator[None] = iter(())
        self._tokens = 0

    def add(self, job: BatchJob[Any]) -> None:
        insort(self._queue, job, key=lambda each: each.priority)

    def remove(self, job: BatchJob[Any]) -> None:
        self._batch.pop(job, None)
        if job in self._queue:
            self._queue.remove(job)

    def stats(self) -> ModelStats:
        running = set(self._batch)
        waiting = len(set(self._queue) - running)
        return ModelStats(len(running), waiting, prompt_tokens=self._tokens)

    def step(self, before_running: Callable[[], None]) -> list[Update]:
        if not self._batch:
            if not self._queue:
                return []
            self._work = self._runner.run(self._fill_batch())
        before_running()
        try:
            if not run_for_a_turn(self._work):
                return []
            updates = list(self._finished_jobs())
        except Exception as error:
            failure = End(step_error(error))
            updates = [(job, failure) for job in self._batch]
        self._batch = {}
        for job, part in updates:
            if part.error:
                self.remove(job)
        return updates

    def _fill_batch(self) -> list[BatchItem]:
        items: list[BatchItem] = []
        room = self._runner.batch_rows
        while self._queue and len(items) < self._runner.batch_items:
            job = self._queue[0]
            item = job.items[job.started]
            if items and item.length > room:
                break
            items.append(item)
            room -= item.length
            self._batch.setdefault(job, []).append(item)
            del self._queue[0]
            job.mark_started()
            job.started += 1
            if job.started < len(job.items):
                self.add(job)
        return items

    def _finished_jobs(self) -> Iterator[Update]:
        for job, items in self._batch.items():
            self._tokens += sum(item.length for item in items)
            if not all(np.isfinite(item.result).all() for item in items):
                yield job, End(non_finite_error())
            elif job.started == len(job.items):
                yield job, End()
