"""The one thread that owns the device. Models take turns on it, a step each."""

import logging
import queue
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Generator, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain

from npu_engine.device.profiler import Profiler
from npu_engine.errors import EngineError, EngineStoppedError, InvalidRequestError, OverloadedError
from npu_engine.runtime.host_jobs import HostJob, HostJobs
from npu_engine.runtime.job import End, Job, Part, Update, UpdateListener, Worker
from npu_engine.runtime.stats import ModelStats
from npu_engine.runtime.watchdog import Watchdog

logger = logging.getLogger(__name__)


class EngineLoop:
    def __init__(
        self,
        workers: Mapping[str, Worker],
        max_queued: int,
        profiler: Profiler | None = None,
        runtime_timeout: float | None = None,
    ) -> None:
        self._workers = workers  # Replaced under the lock, and never changed.
        self._max_queued, self._profiler = max_queued, profiler
        self._host_jobs = HostJobs(self._enqueue, self.abort, self._report)
        self._listeners: dict[
            Job, UpdateListener
        ] = {}  # Of each job that has arrived, until it ends.
        self._outbox: list[tuple[UpdateListener, list[Update]]] = []

        # The inbox. Other threads touch only these, under the lock.
        self._lock = threading.Condition()
        self._arrivals: list[tuple[Job, UpdateListener]] = []
        self._aborts: list[tuple[Job, EngineError | None]] = []
        self._host_updates: list[Update] = []
        self._last_ended: dict[str, float] = {}  # When a job did, by model.
        self._closed = self._stuck = False

        self._all_ended = threading.Event()
        self._runtime_timeout = runtime_timeout
        self._watchdog = Watchdog(runtime_timeout, self._give_up)
        self._thread = threading.Thread(target=self._run, name="npuserve-engine", daemon=True)
        self._thread.start()

    @property
    def alive(self) -> bool:
        return not self._closed

    @property
    def is_own_thread(self) -> bool:
        """Whether the caller, such as a listener, would wait for ever for the engine."""
        return threading.current_thread() in (self._thread, self._watchdog.thread)

    def add_worker(self, model: str, worker: Worker) -> None:
        with self._lock:
            self._workers = {**self._workers, model: worker}

    def remove_worker(self, model: str) -> bool:
        """False, with nothing changed, if it has a job."""
        with self._lock:
            if self.idle_since(model) is None:
                return False
            self._workers = {name: each for name, each in self._workers.items() if name != model}
            return True

    def idle_since(self, model: str) -> float | None:
        """When its last job ended, by `time.monotonic`. None while it has one."""
        with self._lock:
            is_busy = any(job.model == model for job in self._unfinished())
            return None if is_busy else self._last_ended.get(model, 0)

    def submit(self, jobs: Sequence[Job], listener: UpdateListener) -> None:
        with self._lock:
            self._check_open()
            for (model, client), count in Counter((job.model, job.client) for job in jobs).items():
                self.check_room(model, client, count)
            fresh = {job for job in jobs if not job.submitted and job.model in self._workers}
            if len(fresh) < len(jobs):
                raise InvalidRequestError(
                    "A request can be submitted once, to its model's engine, while that model is "
                    "loaded; a lease keeps it so."
                )
            owner = object()
            for job in jobs:
                job.submitted, job.owner = True, owner
                self._enqueue(job, listener)

    def follow(self, job: Job) -> Generator[Part, None, None]:
        """Submit a job, and yield its parts or raise its error. Closing the iterator aborts it."""
        if self.is_own_thread:
            raise InvalidRequestError("A listener cannot wait for the engine; it may only submit.")
        steps: queue.SimpleQueue[list[Update]] = queue.SimpleQueue()
        self.submit([job], steps.put)
        try:
            while True:
                for _, part in steps.get():
                    if part.error:
                        raise part.error
                    yield part
                    if part.is_last:
                        return
        finally:
            self.abort([job])
            if isinstance(job, HostJob) and not self.is_own_thread:
                job.wait_until_stopped()

    def check_room(self, model: str, client: Hashable, jobs: int) -> None:
        """Each model has a queue. When it is full, a client may still fill an equal share of it."""
        with self._lock:
            self._check_open()
            queued = self._stats_of(model).waiting if model in self._workers else 0
            # An empty queue takes any one call, which could otherwise never be served.
            if not queued or queued + jobs <= self._max_queued:
                return
            unstarted = (job for job in self._unfinished() if job.started_at is None)
            waiting = Counter(job.client for job in unstarted if job.model == model)
        others = len(waiting.keys() - {client})
        if not others or waiting[client] + jobs > max(self._max_queued // (1 + others), 1):
            raise OverloadedError(f"The queue is full, with {queued} requests waiting.")

    def stats(self) -> dict[str, ModelStats]:
        with self._lock:
            return {name: self._stats_of(name) for name in self._workers}

    def abort(self, jobs: Iterable[Job], error: EngineError | None = None) -> None:
        """Parts already made may still arrive. No last part follows, unless it is the `error`."""
        with self._lock:
            for job in jobs:
                self._aborts.append((job, error))
                self._host_jobs.interrupt(job)
            self._lock.notify()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._lock.notify()
        if not self.is_own_thread:
            self._all_ended.wait()
            if not self._stuck:
                self._thread.join()

    def _check_open(self) -> None:
        if self._closed:
            raise EngineStoppedError("The engine has stopped.")

    def _unfinished(self) -> Iterable[Job]:
        return chain(self._listeners, (job for job, _ in self._arrivals))

    def _stats_of(self, model: str) -> ModelStats:
        early = chain((job for job, _ in self._arrivals), self._host_jobs.waiting)
        stats = self._workers[model].stats()
        return replace(stats, waiting=stats.waiting + sum(job.model == model for job in early))

    def _enqueue(self, job: Job, listener: UpdateListener) -> None:
        with self._lock:
            if job.model in self._workers:  # A host job may start a child as it is aborted.
                self._arrivals.append((job, listener))
                self._lock.notify()

    def _report(self, update: Update) -> None:
        with self._lock:
            self._host_updates.append(update)
            self._lock.notify()

    def _run(self) -> None:
        try:
            while not (self._closed or self._stuck):
                self._sleep_while_idle()
                self._take_turns()
        except Exception:
            logger.exception("The engine's thread failed.")
        finally:
            self._watchdog.dismiss()
            self._fail_all("The engine stopped before the request finished.")
            if self._profiler:
                self._profiler.close()

    def _take_turns(self) -> None:
        """A function of its own, so that the sleeping thread holds on to no worker."""
        if not (names := list(self._workers)):
            self._read_inbox()
        for name in names:
            self._read_inbox()
            with self._watchdog:
                updates = self._step(name)
            with self._lock:
                if self._stuck:
                    return
                self._post(updates)

    def _step(self, name: str) -> list[Update]:
        if (worker := self._workers.get(name)) is None:
            return []
        if not (self._profiler and any(job.model == name for job in self._listeners)):
            return worker.step(before_running=self._deliver)
        with self._profiler.span(name, "turn"):
            updates = worker.step(before_running=self._deliver)
        now = worker.stats()
        self._profiler.count(f"{name} requests", {"running": now.running, "waiting": now.waiting})
        self._profiler.count(f"{name} KV", {"held": now.kv_cache_usage})
        return updates

    def _give_up(self) -> None:
        """On the watchdog's thread. A call into the core cannot be interrupted."""
        cause = f"The engine stopped, since a step ran for over {self._runtime_timeout:g} s."
        logger.error(cause)
        self._stuck = True
        self._fail_all(cause)

    def _fail_all(self, cause: str) -> None:
        with self._lock:
            self._closed = True
            self._listeners |= self._arrivals
            self._arrivals.clear()
            for job in self._listeners:
                self._host_jobs.interrupt(job)
            self._post([(job, End(EngineStoppedError(cause))) for job in self._listeners])
        self._deliver()
        self._all_ended.set()

    def _read_inbox(self) -> None:
        with self._lock:
            for job, listener in self._arrivals:
                self._listeners[job] = listener
                self._holder_of(job).add(job)
            if self._arrivals:
                self._give_way()
            for job, error in self._aborts:
                if job in self._listeners:
                    self._holder_of(job).remove(job)
                    self._post([(job, End(error))] if error else [])
                    self._listeners.pop(job, None)
                    self._last_ended[job.model] = time.monotonic()
            for job, part in self._host_updates:
                if job in self._listeners:
                    self._post([(job, part)])
                    if part.is_last:
                        self._host_jobs.remove(job)
            self._arrivals, self._host_updates, self._aborts = [], [], []
            self._host_jobs.start_waiting()

    def _give_way(self) -> None:
        optional = [job for job in self._listeners if job.gives_way]
        if 0 < len(optional) < len(self._listeners):
            self.abort(optional, OverloadedError("The job gave way to other work."))

    def _holder_of(self, job: Job) -> Worker | HostJobs:
        return self._host_jobs if isinstance(job, HostJob) else self._workers[job.model]

    def _sleep_while_idle(self) -> None:
        if all(isinstance(job, HostJob) for job in self._listeners):
            self._deliver()
            with self._lock:
                self._lock.wait_for(
                    lambda: self._arrivals or self._aborts or self._host_updates or self._closed
                )

    def _post(self, updates: list[Update]) -> None:
        batches: defaultdict[UpdateListener, list[Update]] = defaultdict(list)
        for job, part in updates:
            batches[self._listeners[job]].append((job, part))
            if part.is_last:
                del self._listeners[job]
                self._last_ended[job.model] = time.monotonic()
        self._outbox += batches.items()

    def _deliver(self) -> None:
        """Called just before the device runs, so listeners' threads work while the GIL is free."""
        outbox, self._outbox = self._outbox, []
        for listener, batch in outbox:
            try:
                listener(batch)
            except Exception:
                logger.exception("A listener failed, so its requests are aborted.")
                self.abort(job for job, _ in batch)
