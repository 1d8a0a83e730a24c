"""Carries requests from the event loop to the engine's thread, and their parts back."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Hashable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import Annotated, Self, TypeVar
from weakref import WeakValueDictionary

import fastapi

from npu_engine import (
    Ability,
    Completion,
    Engine,
    EngineError,
    InvalidRequestError,
    Job,
    OverloadedError,
)
from npu_server.api.response_store import ResponseStore
from npu_server.http import logs
from npu_server.http.admission import Admission, Claim, current_claim
from npu_server.http.errors import DeadlineError, SlowReaderError
from npu_server.http.metrics import Metrics, RequestTimer
from npu_server.http.sharing import Gate, Quota

Found = TypeVar("Found")

_PREPARED_AT_ONCE = 2  # The device reads one while the next is made ready.


@dataclass(frozen=True)
class QueueOptions:
    """How a request waits for the engine."""

    arrival: float
    priority: int
    seconds: float  # From its arrival to its deadline.

    @property
    def seconds_left(self) -> float:
        return self.arrival + self.seconds - time.monotonic()


@asynccontextmanager
async def until_deadline(queueing: QueueOptions) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(queueing.seconds_left):
            yield
    except TimeoutError:
        raise DeadlineError(queueing.seconds) from None


class Parts:
    """Each part of some requests, with its request's index, until all have ended or one fails."""

    def __init__(self, requests: Sequence[Job]) -> None:
        self.requests = requests
        self.queue: asyncio.Queue[tuple[int, Completion]] = asyncio.Queue()
        self._unfinished = len(requests)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> tuple[int, Completion]:
        if not self._unfinished:
            raise StopAsyncIteration
        index, part = await self.queue.get()
        if part.error:
            raise part.error
        self._unfinished -= part.is_last
        return index, part


@dataclass(frozen=True)
class _Choice:
    index: int
    parts: Parts
    timer: RequestTimer | None  # A job that gives way is no request of a client's.
    claim: Claim


class Bridge:
    def __init__(self, engine: Engine, admission: Admission, metrics_prefix: str) -> None:
        self.engine, self.admission, self.limits = engine, admission, admission.limits
        self.metrics = Metrics(engine, metrics_prefix, admission, self.unprepared)
        # By model: the requests with images or sounds that wait for their turn.
        self._unprepared = defaultdict[str, Quota](
            lambda: Quota(lambda: self.limits.max_queued_requests, admission.clients)
        )
        self._file_gates = WeakValueDictionary[Hashable, Gate]()
        self.responses = ResponseStore(
            self.limits.max_stored_responses_mib * 2**20, admission.clients
        )
        self.loading_adapter = asyncio.Lock()
        self._unfinished: dict[Job, _Choice] = {}
        self._scan: asyncio.Task[object] | None = None

    @asynccontextmanager
    async def leasing(
        self,
        model: str | None,
        ability: Ability | None,
        queueing: QueueOptions,
        keep_alive: float | None = None,
    ) -> AsyncIterator[str]:
        """Waits until the model is loaded, keeps it so, and gives its name."""
        async with until_deadline(queueing):
            lease = await self.finding(
                lambda: self.engine.lease(model, ability, keep_alive=keep_alive)
            )
        try:
            if not lease.ready.done():
                async with until_deadline(queueing):
                    await asyncio.wrap_future(lease.ready)
            lease.ready.result()
            yield lease.name
        finally:
            lease.release()

    @asynccontextmanager
    async def turn_for_files(
        self, model: str, ability: Ability | None, queueing: QueueOptions
    ) -> AsyncIterator[None]:
        """Waits until a request is about to run, since its tiles would take megabytes to queue."""
        claim, model = current_claim.get(), self.engine.status(model).base_name
        # A place is kept until the first part, so only those that the engine ranks alike share one.
        kind = (model, ability, claim.client, queueing.priority)
        gate = self._file_gates.setdefault(kind, Gate(_PREPARED_AT_ONCE))
        if not (room := self._unprepared[model]).hold(claim, claim.client, 1):
            raise OverloadedError(f"The queue is full, with {room.total} requests waiting.")
        try:
            async with until_deadline(queueing):
                leave = claim.on_first_part = await gate.enter(claim.arrival)
        finally:
            room.hold(claim, claim.client, 0)
        try:
            yield
        finally:
            leave()

    def unprepared(self, model: str) -> int:
        """Requests that wait for their turn, which the engine has not yet heard of."""
        return self._unprepared[model].total if model in self._unprepared else 0

    async def finding(self, use: Callable[[], Found]) -> Found:
        """For a call that names a model, whose files may be newer than the last scan."""
        try:
            return use()
        except InvalidRequestError:
            await self.rescan()
            return use()

    async def rescan(self) -> None:
        """Looks at --models-dir as it is now. Callers share scans, so they take one thread."""
        if self._scan and not self._scan.done():  # It may have passed the newest file.
            await asyncio.shield(self._scan)
        await asyncio.shield(self.start_rescan())

    def start_rescan(self) -> asyncio.Task[object]:
        if not self._scan or self._scan.done():
            self._scan = asyncio.create_task(asyncio.to_thread(self.engine.offered, rescan=True))
        return self._scan

    @contextmanager
    def running(self, requests: Sequence[Job], queueing: QueueOptions) -> Iterator[Parts]:
        """Leaving the block aborts whatever has not finished."""
        self._loop = asyncio.get_running_loop()
        logs.note(model=requests[0].model)
        claim = current_claim.get()
        claim.hold("jobs", sum(request.nbytes for request in requests))
        for request in requests:
            request.priority, request.client = queueing.priority, claim.client
        self.engine.submit(requests, self._hand_over)
        parts = Parts(requests)
        for index, request in enumerate(requests):
            timer = (
                None if request.gives_way else RequestTimer(self.metrics, request, queueing.arrival)
            )
            self._unfinished[request] = _Choice(index, parts, timer, claim)
        deadline = self._loop.call_later(
            queueing.seconds_left, self._abort, parts, DeadlineError(queueing.seconds)
        )
        try:
            yield parts
        finally:
            deadline.cancel()
            self._abort(parts)

    def _abort(self, parts: Parts, error: EngineError | None = None) -> None:
        """Frees the engine now, even if the reader is stalled and will see the error only later."""
        unfinished = [request for request in parts.requests if request in self._unfinished]
        self.engine.abort(unfinished)
        outcome = "error" if isinstance(error, DeadlineError) else "abort"
        for request in unfinished:
            if timer := self._unfinished.pop(request).timer:
                timer.record_cut(outcome)
        if unfinished and error:
            parts.queue.put_nowait((0, Completion(error=error)))

    def _hand_over(self, updates: list[tuple[Job, Completion]]) -> None:
        """On the engine's thread. All requests share it, so a step wakes the event loop once."""
        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._dispatch, updates)

    def _dispatch(self, updates: list[tuple[Job, Completion]]) -> None:
        for request, part in updates:
            if choice := self._unfinished.get(request):
                if choice.timer:
                    choice.timer.record(part)
                choice.claim.on_first_part()
                choice.parts.queue.put_nowait((choice.index, part))
                if part.is_last:
                    del self._unfinished[request]
                elif choice.parts.queue.qsize() > (limit := self.limits.max_unread_tokens):
                    self._abort(choice.parts, SlowReaderError(limit))


async def _bridge_of(request: fastapi.Request) -> Bridge:
    bridge: Bridge = request.app.state.bridge
    return bridge


BridgeDependency = Annotated[Bridge, fastapi.Depends(_bridge_of)]
