"""Carries requests from the event loop to the engine's thread, and their parts back."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated

import fastapi

from npu_engine import Completion, Engine, Request
from npu_server.metrics import Metrics, RequestTimer

# Each part comes with the index of its choice.
Parts = asyncio.Queue[tuple[int, Completion]]


@dataclass(frozen=True)
class _Choice:
    index: int
    parts: Parts
    timer: RequestTimer


class Bridge:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.metrics = Metrics(engine)
        self._unfinished: dict[Request, _Choice] = {}

    @contextmanager
    def generating(self, requests: Sequence[Request], arrival: float) -> Iterator[Parts]:
        """Leaving the block aborts whatever has not finished."""
        self._loop = asyncio.get_running_loop()
        self.engine.submit(requests, self._hand_over)
        parts = Parts()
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

    def _hand_over(self, updates: list[tuple[Request, Completion]]) -> None:
        """On the engine's thread. All requests share it, so a step wakes the event loop once."""
        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._dispatch, updates)

    def _dispatch(self, updates: list[tuple[Request, Completion]]) -> None:
        for request, part in updates:
            if choice := self._unfinished.get(request):
                choice.timer.record(part)
                choice.parts.put_nowait((choice.index, part))
                if part.is_last:
                    del self._unfinished[request]


async def _bridge_of(request: fastapi.Request) -> Bridge:
    bridge: Bridge = request.app.state.bridge
    return bridge


BridgeDependency = Annotated[Bridge, fastapi.Depends(_bridge_of)]
