"""An encoder's share of the engine's loop: batches that take from each waiting job in turn."""

import logging
from bisect import insort
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from npu_engine.device.arrays import Array
from npu_engine.tasks.generation.results import Completion
from npu_engine.tasks.job import Job, ModelStats, Update, failed_step, take_turn, unsound

logger = logging.getLogger(__name__)


@dataclass(eq=False)
class Item:
    """One input of a job."""

    length: int
    result: Array = field(init=False)


ItemType = TypeVar("ItemType", bound=Item)


class BatchJob(Job, Generic[ItemType]):
    def __init__(self, model: str, items: Sequence[ItemType]) -> None:
        self.model = model
        self.items = items
        self.started = 0  # How many of its items have been put in a batch.

    @property
    def prompt_tokens(self) -> int:
        return sum(item.length for item in self.items)


class BatchRunner(Protocol):
    batch_rows: int  # A batch has at most this many, unless it is one longer item.
    batch_items: int

    def run(self, items: Sequence[Any]) -> Iterator[None]:
        """Set each item's result, yielding wherever it may pause."""


class BatchTask:
    def __init__(self, runner: BatchRunner) -> None:
        self._runner = runner
        self._queue: list[BatchJob[Any]] = []  # Those with items to start, by priority.
        self._batch: dict[BatchJob[Any], list[Item]] = {}
        self._work: Iterator[None] = iter(())
        self._tokens = 0

    def add(self, job: BatchJob[Any]) -> None:
        insort(self._queue, job, key=lambda each: each.priority)

    def remove(self, job: BatchJob[Any]) -> None:
        self._batch.pop(job, None)
        if job in self._queue:
            self._queue.remove(job)

    def stats(self, arrived: int) -> ModelStats:
        running = set(self._batch)
        waiting = len(set(self._queue) - running) + arrived
        return ModelStats(len(running), waiting, prompt_tokens=self._tokens)

    def step(self, before_running: Callable[[], None]) -> list[Update[BatchJob[Any]]]:
        if not self._batch:
            if not self._queue:
                return []
            self._work = self._runner.run(self._fill_batch())
        before_running()
        try:
            if not take_turn(self._work):
                return []
            updates = list(self._conclude())
        except Exception as error:
            logger.exception("A step failed.")
            updates = [(job, failed_step(error)) for job in self._batch]
        self._batch = {}
        for job, part in updates:
            if part.error:
                self.remove(job)
        return updates

    def _fill_batch(self) -> list[Item]:
        items: list[Item] = []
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
            job.started += 1
            if job.started < len(job.items):
                self.add(job)
        return items

    def _conclude(self) -> Iterator[Update[BatchJob[Any]]]:
        for job, items in self._batch.items():
            self._tokens += sum(item.length for item in items)
            if not all(np.isfinite(item.result).all() for item in items):
                yield job, Completion(error=unsound())
            elif job.started == len(job.items):
                yield job, Completion(finish_reason="stop")
