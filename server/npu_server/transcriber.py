"""Runs transcriptions on threads of their own, since they decode audio and wait for the engine."""

import asyncio
import time
from collections.abc import AsyncGenerator
from concurrent.futures import ThreadPoolExecutor

from npu_engine import OverloadedError, Segment, Transcription
from npu_server import logs
from npu_server.errors import DeadlineError
from npu_server.metrics import Metrics
from npu_server.schemas.queued import Terms

# The others wait as files on disk, so memory does not grow with the queue.
MAX_AT_ONCE = 32


class Transcriber:
    def __init__(self, metrics: Metrics, max_waiting: int) -> None:
        self._metrics = metrics
        self._threads = ThreadPoolExecutor(MAX_AT_ONCE, "npuserve-audio")
        self._room = MAX_AT_ONCE + max_waiting

    async def follow(
        self, transcription: Transcription, model: str, terms: Terms
    ) -> AsyncGenerator[Segment, None]:
        """Closing it ends the work."""
        if self._room == 0:
            raise OverloadedError("Too many recordings are waiting.")
        logs.note(model=model)
        loop = asyncio.get_running_loop()
        segments: asyncio.Queue[Segment | DeadlineError | None] = asyncio.Queue()

        def work() -> None:
            try:
                for segment in transcription:
                    loop.call_soon_threadsafe(segments.put_nowait, segment)
            finally:
                loop.call_soon_threadsafe(segments.put_nowait, None)

        def expire() -> None:
            segments.put_nowait(DeadlineError(terms.seconds))
            transcription.cancel()

        self._room -= 1
        running, outcome = self._threads.submit(work), "abort"
        timer = loop.call_later(terms.seconds_left, expire)
        try:
            while isinstance(news := await segments.get(), Segment):
                yield news
            outcome = "error"
            if news:
                raise news
            await asyncio.wrap_future(running)
            outcome = "stop"
        finally:
            self._room += 1
            timer.cancel()
            transcription.cancel()
            seconds = time.monotonic() - terms.arrival
            self._metrics.record_audio(model, outcome, seconds, transcription.transcript.duration)
            if not running.cancel():  # It may still read the upload.
                await asyncio.gather(asyncio.wrap_future(running), return_exceptions=True)
