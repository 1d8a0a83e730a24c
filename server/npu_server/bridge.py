"""Carries requests from the event loop to the engine's thread, and their parts back."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Self

import fastapi

from npu_engine import Completion, Engine, Job
from npu_server.metrics import Metrics, RequestTimer
from npu_server.settings import Limits
from npu_server.transcriber import Transcriber


class Parts:
    """Each part of some requests, with its request's index, until all have ended or one fails."""

    def __init__(self, requests: int) -> None:
        self.queue: asyncio.Queue[tuple[int, Completion]] = asyncio.Queue()
        self._unfinished = requests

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
    timer: RequestTimer


class Bridge:
    def __init__(self, engine: Engine, limits: Limits) -> None:
        self.engine = engine
        self.metrics = Metrics(engine)
        self.limits = limits
        self.transcriber = Transcriber(self.metrics, limits.max_queued_requests)
        self._unfinished: dict[Job, _Choice] = {}

    @contextmanager
    def running(self, requests: Sequence[Job], arrival: float) -> Iterator[Parts]:
        """Leaving the block aborts whatever has not finished."""
        self._loop = asyncio.get_running_loop()
        self.engine.submit(requests, self._hand_over)
        parts = Parts(len(requests))
        for index, request in enumerate(requests):
            timer = RequestTimer(self.metrics, request.model, arrival)
            self._unfinished[request] = _Choice(index, parts, timer)
        try:
            yield parts
        finally:
            abandoned = [request for request in requests if request in self._unfinished]
            self.engine.abort(abandoned)
            for request in abandoned:
                self._unfinished.pop(request).timer.record_abort()

    def _hand_over(self, updates: list[tuple[Job, Completion]]) -> None:
        """On the engine's thread. All requests share it, so a step wakes the event loop once."""
        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._dispatch, updates)

    def _dispatch(self, updates: list[tuple[Job, Completion]]) -> None:
        for request, part in updates:
            if choice := self._unfinished.get(request):
                choice.timer.record(part)
                choice.parts.queue.put_nowait((choice.index, part))
                if part.is_last:
                    del self._unfinished[request]


async def _bridge_of(request: fastapi.Request) -> Bridge:
    bridge: Bridge = request.app.state.bridge
    return bridge


BridgeDependency = Annotated[Bridge, fastapi.Depends(_bridge_of)]
