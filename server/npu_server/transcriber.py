"""Runs transcriptions on threads of their own, since they decode audio and wait for the engine."""

import asyncio
import time
from collections.abc import AsyncGenerator
from concurrent.futures import ThreadPoolExecutor

from npu_engine import OverloadedError, Segment, Transcription
from npu_server.metrics import Metrics

# The others wait as files on disk, so memory does not grow with the queue.
MAX_AT_ONCE = 32


class Transcriber:
    def __init__(self, metrics: Metrics, max_waiting: int) -> None:
        self._metrics = metrics
        self._threads = ThreadPoolExecutor(MAX_AT_ONCE, "npuserve-audio")
        self._room = MAX_AT_ONCE + max_waiting

    async def follow(
        self, transcription: Transcription, model: str
    ) -> AsyncGenerator[Segment, None]:
        """Closing it ends the work."""
        if self._room == 0:
            raise OverloadedError("Too many recordings are waiting.")
        loop, arrival = asyncio.get_running_loop(), time.monotonic()
        segments: asyncio.Queue[Segment | None] = asyncio.Queue()

        def work() -> None:
            try:
                for segment in transcription:
                    loop.call_soon_threadsafe(segments.put_nowait, segment)
            finally:
                loop.call_soon_threadsafe(segments.put_nowait, None)

        self._room -= 1
        running, outcome = self._threads.submit(work), "abort"
        try:
            while segment := await segments.get():
                yield segment
            outcome = "error"
            await asyncio.wrap_future(running)
            outcome = "stop"
        finally:
            self._room += 1
            transcription.cancel()
            audio_seconds = transcription.transcript.duration
            self._metrics.record_audio(model, outcome, time.monotonic() - arrival, audio_seconds)
            if outcome == "abort" and not running.cancel():  # It still reads the upload.
                await asyncio.gather(asyncio.wrap_future(running), return_exceptions=True)
