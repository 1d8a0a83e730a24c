"""Jobs with a stage on the host, such as decoding audio, which would hold up the device."""

import queue
import threading
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, cast

from npu_engine.errors import GenerationError
from npu_engine.runtime.job import End, Job, Part, Update, UpdateListener, step_error

MAX_RUNNING = 32  # The others have not opened their input yet, so a long queue costs no memory.


class HostJob(Job, ABC):
    """It runs on a thread of its own, and gives the device child jobs as it goes."""

    thread: threading.Thread | None = None  # Once it has started.

    def wait_until_stopped(self) -> None:
        """Once it has ended or been aborted: until its thread has let go of its input."""
        if self.thread:
            self.thread.join()

    @abstractmethod
    def run(self, children: "Children") -> Iterator[Part]:
        """Yields its parts, up to the last."""


class Children:
    """The device jobs of one host job. They pass a full queue, as their parent was accepted."""

    def __init__(self, parent: HostJob, submit: Callable[[Job, UpdateListener], None]) -> None:
        self.unfinished: set[Job] = set()
        self._parent, self._submit = parent, submit
        self._updates: queue.SimpleQueue[Update | None] = queue.SimpleQueue()
        self._is_aborted = False

    def start(self, job: Job) -> None:
        self.raise_if_aborted()
        parent = self._parent
        job.priority, job.client, job.owner = parent.priority, parent.client, parent.owner
        job.gives_way = parent.gives_way
        self.unfinished.add(job)
        self._submit(job, self._listen)

    def wait(self) -> None:
        """Until one of them reports. Raises its error, if it has failed."""
        update = self._updates.get()
        self.raise_if_aborted()
        job, part = cast(tuple[Job, Part], update)
        if part.is_last:
            self.unfinished.remove(job)
        if part.error:
            raise part.error

    def abort(self) -> None:
        self._is_aborted = True
        self._updates.put(None)

    def raise_if_aborted(self) -> None:
        if self._is_aborted:
            raise GenerationError("The job was aborted.")

    def _listen(self, updates: list[Update]) -> None:
        for update in updates:
            self._updates.put(update)


class HostJobs:
    """The loop calls it under its lock, and gives it callbacks that any thread may use."""

    def __init__(
        self,
        submit: Callable[[Job, UpdateListener], None],
        abort: Callable[[set[Job]], None],
        report: Callable[[Update], None],
    ) -> None:
        self.waiting: list[HostJob] = []
        self._running: dict[HostJob, Children] = {}
        self._submit, self._abort, self._report = submit, abort, report

    def add(self, job: Any) -> None:
        self.waiting.append(job)

    def remove(self, job: Any) -> None:
        """Drop a job that has ended or was aborted."""
        if self._running.pop(job, None) is None:
            self.waiting.remove(job)

    def interrupt(self, job: Any) -> None:
        """Let its thread end now, if it has one, even while the device is in a long step."""
        if job in self._running:
            self._running[job].abort()

    def start_waiting(self) -> None:
        while self.waiting and len(self._running) < MAX_RUNNING:
            job = self._next_waiting()
            self.waiting.remove(job)
            job.mark_started()
            children = self._running[job] = Children(job, self._submit)
            job.thread = threading.Thread(target=self._run, args=(job, children), daemon=True)
            job.thread.start()

    def _next_waiting(self) -> HostJob:
        running = Counter(job.client for job in self._running)
        return min(self.waiting, key=lambda job: (job.priority, running[job.client]))

    def _run(self, job: HostJob, children: Children) -> None:
        try:
            for part in job.run(children):
                self._report((job, part))
        except Exception as error:
            self._abort(children.unfinished)
            self._report((job, End(step_error(error))))
