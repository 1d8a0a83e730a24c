"""A forecaster's share of the engine's loop, with the scheduler and the slots that T5 uses."""

import logging
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from npu_engine.device.runtime import LoadedProgram
from npu_engine.models.attention import SOURCE_TABLE
from npu_engine.scheduling.cache_groups import CacheGroup
from npu_engine.scheduling.scheduler import Prefill, Scheduler
from npu_engine.tasks.forecasting.model import ForecastJob, Path
from npu_engine.tasks.generation.results import Completion
from npu_engine.tasks.generation.runner import write_tables
from npu_engine.tasks.generation.sources import SourceEncoder
from npu_engine.tasks.job import ModelStats, Update, failed_step, unsound

logger = logging.getLogger(__name__)


class ForecastTask:
    def __init__(
        self,
        programs: Mapping[str, LoadedProgram],
        caches: Iterable[CacheGroup],
        table_widths: Mapping[str, int],
        scratch_blocks: Mapping[str, int],
        max_running: int,
    ) -> None:
        self._encoder = SourceEncoder(programs["encode"])
        buckets = [program for name, program in programs.items() if name.startswith("decode")]
        self._buckets = sorted(buckets, key=lambda program: program.rows)
        self._widths, self._scratch = table_widths, scratch_blocks
        # A path has no prompt, so a chunk is one step: its first, or one again after a preemption.
        self._scheduler: Scheduler[Path] = Scheduler(caches, max_running, 1)
        self._unfinished: dict[ForecastJob, set[Path]] = {}

    def add(self, job: ForecastJob) -> None:
        self._unfinished[job] = set(job.paths)
        for path in job.paths:
            path.priority = job.priority
            self._scheduler.add(path)

    def remove(self, job: ForecastJob) -> None:
        for path in self._unfinished.pop(job):
            self._scheduler.remove(path)

    def stats(self, arrived: int) -> ModelStats:
        running = len({path.job for path in list(self._scheduler.running)})
        waiting = max(len(self._unfinished) - running, 0) + arrived
        return ModelStats(running, waiting, preemptions=self._scheduler.preemptions)

    def step(self, before_running: Callable[[], None]) -> list[Update[ForecastJob]]:
        if (work := self._scheduler.schedule()) is None:
            return []
        paths = [work.sequence] if isinstance(work, Prefill) else work.sequences
        before_running()
        try:
            ended = self._advance(paths)
        except Exception as error:
            logger.exception("A step failed.")
            ended = {path.job: failed_step(error) for path in paths}
        for job in ended:
            self.remove(job)
        return list(ended.items())

    def _advance(self, paths: list[Path]) -> dict[ForecastJob, Completion]:
        source, (slot,) = paths[0].job.source, paths[0].blocks[SOURCE_TABLE]
        if not self._encoder.holds(source, slot):  # Only a path that was just admitted lacks it.
            self._encoder.advance(source, slot)
            return {}
        program = next(bucket for bucket in self._buckets if bucket.rows >= len(paths))
        program.write("features", np.stack([path.features(path.computed) for path in paths]))
        program.write("positions", np.array([path.computed for path in paths], np.int32))
        program.write("source_ends", np.full(len(paths), source.length - 1, np.int32))
        blocks = {name: [path.blocks[name] for path in paths] for name in self._widths}
        write_tables(program, self._widths, blocks, self._scratch)
        program.run(len(paths))

        ended = {}
        for path, outputs in zip(paths, program.read("parameters"), strict=False):
            self._scheduler.advance(path, 1)
            if not np.isfinite(outputs).all():
                ended[path.job] = Completion(error=unsound())
            elif path.computed == len(path.tokens):
                path.draw(outputs)
                if len(path.drawn) == path.job.series.steps:
                    self._scheduler.remove(path)
                    self._unfinished[path.job].remove(path)
                    if not self._unfinished[path.job]:
                        ended[path.job] = Completion(finish_reason="stop")
        return ended
