"""The one thread that owns the device. Models take turns on it, a step each."""

import logging
import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from npu_engine.device.profiler import Profiler
from npu_engine.errors import EngineStoppedError, InvalidRequestError, OverloadedError
from npu_engine.tasks.generation.results import Completion
from npu_engine.tasks.job import Job, Listener, ModelStats, Task, Update
from npu_engine.tasks.watchdog import Watchdog

logger = logging.getLogger(__name__)


class EngineLoop:
    def __init__(
        self,
        tasks: Mapping[str, Task],
        max_queued: int,
        profiler: Profiler | None = None,
        runtime_timeout: float | None = None,
    ) -> None:
        self._profiler = profiler
        self._tasks = tasks
        self._max_queued = max_queued
        self._listeners: dict[Job, Listener[Any]] = {}  # Of each job that a task holds.
        self._outbox: list[tuple[Listener[Any], list[Update[Any]]]] = []
        # Other threads touch only these, under the lock.
        self._mail = threading.Condition()
        self._arrivals: list[tuple[Job, Listener[Any]]] = []
        self._aborts: list[Job] = []
        self._closed = self._stuck = False
        self._over = threading.Event()  # Set once every job has had its last part.
        self._runtime_timeout = runtime_timeout
        self._watchdog = Watchdog(runtime_timeout, self._give_up)
        self._thread = threading.Thread(target=self._run, name="npuserve-engine", daemon=True)
        self._thread.start()

    @property
    def alive(self) -> bool:
        return not self._closed

    def submit(self, jobs: Sequence[Job], listener: Listener[Any], *, owed: bool = False) -> None:
        """Jobs that are `owed` continue a request which was accepted, so no queue is too full."""
        with self._mail:
            self.check_room(0 if owed else len(jobs))
            fresh = {job for job in jobs if not job.submitted and job.model in self._tasks}
            if len(fresh) < len(jobs):
                raise InvalidRequestError("A request can be submitted once, to its model's engine.")
            for job in jobs:
                job.submitted = True
            self._arrivals += [(job, listener) for job in jobs]
            self._mail.notify()

    def check_room(self, jobs: int) -> None:
        if self._closed:
            raise EngineStoppedError("The engine has stopped.")
        queued = sum(stats.waiting for stats in self.stats().values())
        # An empty queue takes any one call, which could otherwise never be served.
        if jobs and queued and queued + jobs > self._max_queued:
            raise OverloadedError(f"The queue is full, with {queued} requests waiting.")

    def stats(self) -> dict[str, ModelStats]:
        with self._mail:
            arrived = Counter(job.model for job, _ in self._arrivals)
            return {name: task.stats(arrived[name]) for name, task in self._tasks.items()}

    def abort(self, jobs: Iterable[Job]) -> None:
        with self._mail:
            self._aborts += jobs
            self._mail.notify()

    def close(self) -> None:
        with self._mail:
            self._closed = True
            self._mail.notify()
        self._over.wait()
        if not self._stuck:
            self._thread.join()

    def _run(self) -> None:
        try:
            while not self._closed:
                self._sleep_while_idle()
                for name, task in self._tasks.items():
                    self._take_mail()
                    with self._watchdog:
                        if self._profiler:
                            updates = self._profiled_step(name, task, self._profiler)
                        else:
                            updates = task.step(before_running=self._deliver)
                    with self._mail:
                        if self._stuck:
                            return
                        self._post(updates)
        except Exception:
            logger.exception("The engine's thread failed.")
        finally:
            self._watchdog.dismiss()
            self._fail_all("The engine stopped before the request finished.")
            if self._profiler:
                self._profiler.close()

    def _give_up(self) -> None:
        """On the watchdog's thread. A call into the core cannot be interrupted."""
        cause = f"The engine stopped, since a step ran for over {self._runtime_timeout:g} s."
        logger.error(cause)
        self._stuck = True
        self._fail_all(cause)

    def _fail_all(self, cause: str) -> None:
        with self._mail:
            self._closed = True
            self._listeners |= self._arrivals
            self._arrivals.clear()
            error = EngineStoppedError(cause)
            self._post([(job, Completion(error=error)) for job in self._listeners])
        self._deliver()
        self._over.set()

    def _profiled_step(self, name: str, task: Task, profiler: Profiler) -> list[Update[Any]]:
        before = task.stats(0)
        if not (before.running or before.waiting):
            return task.step(before_running=self._deliver)
        with profiler.span(name, "turn"):
            updates = task.step(before_running=self._deliver)
        after = task.stats(0)
        profiler.count(f"{name} requests", {"running": after.running, "waiting": after.waiting})
        profiler.count(f"{name} KV", {"held": after.kv_cache_usage})
        return updates

    def _take_mail(self) -> None:
        with self._mail:
            for job, listener in self._arrivals:
                self._listeners[job] = listener
                self._tasks[job.model].add(job)
            for job in self._aborts:
                if self._listeners.pop(job, None) is not None:
                    self._tasks[job.model].remove(job)
            self._arrivals.clear()
            self._aborts.clear()

    def _sleep_while_idle(self) -> None:
        if not self._listeners:
            self._deliver()
            with self._mail:
                self._mail.wait_for(lambda: self._arrivals or self._aborts or self._closed)

    def _post(self, updates: list[Update[Any]]) -> None:
        batches: defaultdict[Listener[Any], list[Update[Any]]] = defaultdict(list)
        for job, part in updates:
            listener = self._listeners.pop(job) if part.is_last else self._listeners[job]
            batches[listener].append((job, part))
        self._outbox += batches.items()

    def _deliver(self) -> None:
        """Put off until the device is about to run, when listeners can have the GIL."""
        outbox, self._outbox = self._outbox, []
        for listener, batch in outbox:
            try:
                listener(batch)
            except Exception:
                logger.exception("A listener failed, so its requests are aborted.")
                self.abort(job for job, _ in batch)
