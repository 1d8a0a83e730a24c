"""The one thread that owns the device. Models take turns on it, a step each."""

import logging
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

from npu_engine.errors import GenerationError, InvalidRequestError, OverloadedError
from npu_engine.tasks.generation.request import Request
from npu_engine.tasks.generation.results import Completion
from npu_engine.tasks.generation.task import GenerationTask, ModelStats, Update

logger = logging.getLogger(__name__)

# Called on the engine's thread, once a step, with all that the step made for it. It must be quick.
Listener = Callable[[list[Update]], object]


class EngineLoop:
    def __init__(self, tasks: Mapping[str, GenerationTask], max_queued: int) -> None:
        self._tasks = tasks
        self._max_queued = max_queued
        self._listeners: dict[Request, Listener] = {}  # Of each request that a scheduler holds.
        self._outbox: list[tuple[Listener, list[Update]]] = []
        # Other threads touch only these, under the lock.
        self._mail = threading.Condition()
        self._arrivals: list[tuple[Request, Listener]] = []
        self._aborts: list[Request] = []
        self._closed = False
        self._thread = threading.Thread(target=self._run, name="npuserve-engine", daemon=True)
        self._thread.start()

    @property
    def alive(self) -> bool:
        return not self._closed

    def submit(self, requests: Sequence[Request], listener: Listener) -> None:
        with self._mail:
            if self._closed:
                raise GenerationError("The engine has stopped.")
            queued = sum(stats.waiting for stats in self.stats().values())
            # An empty queue takes any one call, which could otherwise never be served.
            if queued and queued + len(requests) > self._max_queued:
                raise OverloadedError(f"The queue is full, with {queued} requests waiting.")
            if len({r for r in requests if not r.submitted and r.model in self._tasks}) < len(
                requests
            ):
                raise InvalidRequestError("A request can be submitted once, to its model's engine.")
            for request in requests:
                request.submitted = True
            self._arrivals += [(request, listener) for request in requests]
            self._mail.notify()

    def stats(self) -> dict[str, ModelStats]:
        with self._mail:
            arrived = Counter(request.model for request, _ in self._arrivals)
            return {name: task.stats(arrived[name]) for name, task in self._tasks.items()}

    def abort(self, requests: Iterable[Request]) -> None:
        with self._mail:
            self._aborts += requests
            self._mail.notify()

    def close(self) -> None:
        with self._mail:
            self._closed = True
            self._mail.notify()
        self._thread.join()

    def _run(self) -> None:
        try:
            while not self._closed:
                self._sleep_while_idle()
                for task in self._tasks.values():
                    self._take_mail()
                    self._post(task.step(before_running=self._deliver))
        except Exception:
            logger.exception("The engine's thread failed.")
        finally:
            with self._mail:
                self._closed = True
                self._listeners |= self._arrivals
            error = GenerationError("The engine stopped before the request finished.")
            self._post([(request, Completion(error=error)) for request in self._listeners])
            self._deliver()

    def _take_mail(self) -> None:
        with self._mail:
            for request, listener in self._arrivals:
                self._listeners[request] = listener
                self._tasks[request.model].scheduler.add(request)
            for request in self._aborts:
                if self._listeners.pop(request, None) is not None:
                    self._tasks[request.model].scheduler.remove(request)
            self._arrivals.clear()
            self._aborts.clear()

    def _sleep_while_idle(self) -> None:
        if not self._listeners:
            self._deliver()
            with self._mail:
                self._mail.wait_for(lambda: self._arrivals or self._aborts or self._closed)

    def _post(self, updates: list[Update]) -> None:
        batches: defaultdict[Listener, list[Update]] = defaultdict(list)
        for request, part in updates:
            listener = self._listeners.pop(request) if part.is_last else self._listeners[request]
            batches[listener].append((request, part))
        self._outbox += batches.items()

    def _deliver(self) -> None:
        """Put off until the device is about to run, when listeners can have the GIL."""
        outbox, self._outbox = self._outbox, []
        for listener, batch in outbox:
            try:
                listener(batch)
            except Exception:
                logger.exception("A listener failed, so its requests are aborted.")
                self.abort(request for request, _ in batch)
