"""One client's session: it reads events, has the turns transcribed, and sends their text."""

import asyncio
import time
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

from fastapi import WebSocket, WebSocketDisconnect
from fastapi.exceptions import RequestValidationError
from prometheus_client import CollectorRegistry, Counter, Gauge
from starlette.exceptions import HTTPException

from npu_engine import (
    EngineError,
    EngineStoppedError,
    Excerpt,
    InvalidRequestError,
    LiveTranscription,
    Transcript,
    TurnEvent,
)
from npu_server.api.bridge import QueueOptions, until_deadline
from npu_server.api.openai.realtime import events
from npu_server.api.openai.realtime.events import ClientEvent, Event, Items
from npu_server.api.openai.realtime.passes import Heard, Pass, PassRunner
from npu_server.api.openai.realtime.settings import SessionSettings
from npu_server.http import logs
from npu_server.http.admission import LARGE_BYTES, current_claim
from npu_server.http.errors import SessionExpiredError, naming, status_of
from npu_server.http.websockets import DRAINING

Result = TypeVar("Result")

_SLICE_BYTES = 8_000  # Up to a second of sound, which takes the event loop about a millisecond.
_MOST_BACKLOG = 2  # Excerpts that wait for a final pass. With more, nothing is read.
_RETRY_SECONDS = 0.5
_CHECK_SECONDS = 3  # The SDK gives up on a handshake after 10, and a model may need downloading.
# By an error's status. Any other closes with 1008, for a policy.
_CLOSE_CODES = {413: 1009, 429: 1013, 500: 1011, 503: 1012}


class Sessions:
    """What those of one server share."""

    def __init__(
        self, run_pass: PassRunner, registry: CollectorRegistry, prefix: str, engines: int = 1
    ) -> None:
        self.run_pass = run_pass
        # Partial passes take turns. Together, all would be slow, and all be lost to a final one.
        self.partial_turn = asyncio.Semaphore(engines)
        self.open = Gauge(prefix + "realtime_sessions", "Open sessions.", registry=registry)
        self.partials = Counter(
            prefix + "realtime_partial_passes",
            "Passes over a turn that was still going on, by how they ended.",
            ["outcome"],
            registry=registry,
        )
        for outcome in ("finished", "gave_way"):
            self.partials.labels(outcome)


class Session:
    def __init__(self, websocket: WebSocket, shared: Sessions) -> None:
        self._websocket, self._shared, self._claim = websocket, shared, current_claim.get()
        self._limits = self._claim.admission.limits
        self._id, self._settings = f"sess_{uuid.uuid4().hex}", SessionSettings()
        self._live, self._items = LiveTranscription(), Items()
        self._sending = asyncio.Lock()  # It is fair, so events go out in the order that they arose.
        self._changed = asyncio.Condition()  # Whenever `_live` has.
        self._checking: asyncio.Future[Heard] | None = None

    async def run(self, model: str | None) -> None:
        """Until it has accepted, an error is an HTTP reply."""
        await self._configure(self._settings.with_model(model))
        is_offered = "realtime" in self._websocket.scope.get("subprotocols", ())
        await self._websocket.accept("realtime" if is_offered else None)
        with self._shared.open.track_inprogress(), suppress(WebSocketDisconnect):
            try:
                await self._send([self._described("session.created")])
                await self._until_any_ends()
            except WebSocketDisconnect:
                raise
            except Exception as error:
                await self._send([events.error_event(error)])
                await self._websocket.close(_CLOSE_CODES.get(status_of(error), 1008))

    async def _until_any_ends(self) -> None:
        work = (self._read(), self._run_finals(), self._run_partials())
        tasks = list(map(asyncio.create_task, work))
        try:
            for first in asyncio.as_completed(tasks):
                await first
        finally:
            for task in tasks:
                task.cancel()
            if self._checking:
                self._checking.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            logs.note(audio_seconds=round(self._live.seconds, 1))

    async def _read(self) -> None:
        """When a limit or the server ends the session, what has been said is still transcribed."""
        try:
            while True:
                await self._take(await self._receive())
        except (EngineError, HTTPException):
            await self._report(self._live.finish())
            await self._until(lambda: not self._live.backlog)
            raise

    async def _receive(self) -> bytes:
        await self._until(lambda: len(self._live.backlog) <= _MOST_BACKLOG)
        lifetime = self._limits.request_timeout
        try:
            async with asyncio.timeout(self._claim.arrival + lifetime - time.monotonic()):
                await asyncio.sleep(0)  # A flood of events that have come must let others run.
                message = await self._websocket.receive()
        except TimeoutError:
            raise SessionExpiredError(f"A session lasts at most {lifetime:g} seconds.") from None
        if message["type"] == "websocket.disconnect":
            logs.note(close_code=message["code"])
            raise WebSocketDisconnect(message["code"])
        if DRAINING in message:
            raise EngineStoppedError("The server is stopping; connect again.")
        data: bytes = message.get("bytes") or (message.get("text") or "").encode()
        return data

    async def _take(self, data: bytes) -> None:
        """A bad event gets an error, and the session goes on."""
        event_id, audio = None, b""
        try:
            event = await self._work(partial(events.read_event, data, self._limits.max_json_depth))
            event_id = event.event_id
            if event.type == events.APPEND:
                audio = await self._work(event.audio)
            else:
                await self._obey(event)
        except (EngineError, HTTPException, RequestValidationError) as error:
            await self._send([events.error_event(error, event_id)])
        await self._append(audio)

    async def _obey(self, event: ClientEvent) -> None:
        match event.type:
            case events.COMMIT:
                try:
                    committed = self._live.commit()
                except InvalidRequestError as error:
                    refusal = events.error_event(error, event.event_id)
                    refusal["error"]["code"] = "input_audio_buffer_commit_empty"
                    return await self._send([refusal])
                return await self._report(committed)
            case events.CLEAR:
                self._live.clear()
                return await self._send([{"type": "input_audio_buffer.cleared"}])
            case events.UPDATE:
                changes = event.fields.get("session")
                await self._configure(await self._work(partial(self._settings.updated, changes)))
                return await self._send([self._described("session.updated")])
        known = ", ".join((events.UPDATE, events.APPEND, events.COMMIT, events.CLEAR))
        message = f"A transcription session takes {known}; not {event.type!r:.100}."
        raise InvalidRequestError(message, "type")

    async def _configure(self, settings: SessionSettings) -> None:
        """A bad setting changes nothing. Turns that have ended keep the settings that they had."""
        given = settings.audio.input
        detection, params = given.detection(), given.transcription.params()
        with naming({"hotwords": "keywords"}):
            model = await self._checked(Pass(given.transcription.model, params))
        await self._until(lambda: not self._live.backlog)
        self._live.configure(given.format.encoding, detection)
        self._settings, self._pass = settings.with_model(model), Pass(model, params)
        logs.note(model=model)

    async def _checked(self, asked: Pass) -> str | None:
        """The model's name. If it is slow to load, any fault is left for a final pass to report."""
        if self._checking:
            self._checking.cancel()
        self._checking = checking = asyncio.ensure_future(self._shared.run_pass(asked))
        checking.add_done_callback(lambda done: done.cancelled() or done.exception())
        await asyncio.wait([checking], timeout=_CHECK_SECONDS)
        return checking.result().model if checking.done() else asked.model

    async def _append(self, audio: bytes) -> None:
        for first in range(0, len(audio), _SLICE_BYTES):
            await self._report(self._live.append(audio[first : first + _SLICE_BYTES]))
            self._claim.hold("audio", self._live.nbytes)
            if self._live.seconds > (limit := self._limits.max_audio_seconds):
                raise SessionExpiredError(f"A session takes at most {limit:g} seconds of audio.")
            await asyncio.sleep(0)
            await self._until(lambda: len(self._live.backlog) <= _MOST_BACKLOG)

    async def _run_finals(self) -> None:
        while True:
            await self._until(lambda: bool(self._live.backlog))
            excerpt = self._live.backlog[0]
            try:
                transcript = await self._insist(excerpt)
            except EngineError as error:
                if excerpt in self._live.backlog:  # Or else its turn has been cleared.
                    await self._send([self._items.failed(excerpt.turn, error)])
                transcript = None
            await self._report(self._live.record(excerpt, transcript))
            self._claim.hold("audio", self._live.nbytes, force=True)

    async def _insist(self, excerpt: Excerpt) -> Transcript:
        """A client cannot send a turn again, so one that finds the queue full waits for room."""
        async with until_deadline(QueueOptions(time.monotonic(), 0, self._limits.request_timeout)):
            while True:
                try:
                    return await self._transcribe(excerpt)
                except EngineError as error:
                    if status_of(error) != 429:
                        raise
                await asyncio.sleep(_RETRY_SECONDS)

    async def _run_partials(self) -> None:
        while True:
            await self._until(lambda: self._live.has_partial)
            transcript = None
            async with self._shared.partial_turn:
                if (excerpt := self._live.partial()) is None:
                    continue
                with suppress(EngineError):  # If the cause lasts, the final pass will tell of it.
                    transcript = await self._transcribe(excerpt)
            self._shared.partials.labels("finished" if transcript else "gave_way").inc()
            await self._report(self._live.record(excerpt, transcript))

    async def _transcribe(self, excerpt: Excerpt) -> Transcript:
        params = self._pass.params
        params = replace(params, language=params.language_code or excerpt.language)
        asked = Pass(self._pass.model, params, excerpt.samples, excerpt.is_partial)
        return (await self._shared.run_pass(asked)).transcript

    async def _work(self, work: Callable[[], Result]) -> Result:
        """On a thread only if the message is large, since most are twenty milliseconds of sound."""
        cost = self._claim.held("body")
        return await self._claim.run(work, cost) if cost > LARGE_BYTES else work()

    async def _until(self, holds: Callable[[], bool]) -> None:
        async with self._changed:
            await self._changed.wait_for(holds)

    async def _report(self, news: list[TurnEvent]) -> None:
        await self._send([event for each in news for event in self._items.events(each)])
        async with self._changed:
            self._changed.notify_all()

    async def _send(self, outgoing: Iterable[Event]) -> None:
        """While the client does not read, this waits, and so the client is not read either."""
        async with self._sending:
            try:
                for event in outgoing:
                    async with asyncio.timeout(self._limits.stall_timeout):
                        await self._websocket.send_text(events.render(event))
            except TimeoutError:
                logs.note(error="slow_reader")
                raise WebSocketDisconnect from None
            except RuntimeError:  # The connection has closed it, and the reader is yet to hear.
                raise WebSocketDisconnect from None

    def _described(self, kind: str) -> Event:
        about = {"id": self._id, "object": "realtime.transcription_session"}
        return {"type": kind, "session": about | self._settings.model_dump()}
