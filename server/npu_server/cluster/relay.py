"""Carries one request to a replica, and its reply back."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any

import ray
from fastapi import Request
from ray.exceptions import RayError
from ray.serve.exceptions import RayServeException
from ray.serve.handle import DeploymentResponseGenerator
from starlette.concurrency import run_in_threadpool
from starlette.types import Receive, Scope, Send

from npu_engine import EngineError, EngineStoppedError
from npu_server.cluster.messages import AdapterTable, Call, ReplyChunk
from npu_server.http import logs
from npu_server.http.connections import ARRIVAL
from npu_server.http.dialects import Dialect
from npu_server.http.errors import DeadlineError, SlowReaderError
from npu_server.http.middleware.keys import CLIENT
from npu_server.http.sending import CancellableResponse, error_frame
from npu_server.settings import Limits

REPLICA_FAULTS = (RayError, RayServeException)

_CHUNK_BYTES = 4 << 20
_GRACE_SECONDS = 5  # A replica that has the request reports its deadline first.


def replica_lost() -> EngineStoppedError:
    return EngineStoppedError("The replica stopped before the request finished.")


async def read_call(request: Request, adapters: AdapterTable, *, is_upload: bool) -> Call:
    """An upload goes to the object store as it comes, which spills to disk."""
    stored: list[bytes | Awaitable[bytes]] = []
    rest, start = bytearray(), time.monotonic()
    if request.method == "POST":  # No other body is held to the limits, or read by a route.
        async for chunk in request.stream():
            rest += chunk
            if is_upload and len(rest) >= _CHUNK_BYTES:
                stored.append(await run_in_threadpool(ray.put, bytes(rest)))
                rest.clear()
    return Call(
        logs.request_fields.get()["request_id"],
        request.method,
        request.scope["path"],
        request.headers.get("content-type", ""),
        [*stored, bytes(rest)],
        adapters,
        request.scope.get(CLIENT, 0),
        time.time() - (time.monotonic() - request.scope.get(ARRIVAL, start)),
    )


class Relay(CancellableResponse):
    """Ray does not hold a replica back for a slow reader, so this reads ahead, to a limit."""

    def __init__(
        self, start: Callable[[], Any], dialect: Dialect, limits: Limits, relays: set["Relay"]
    ) -> None:
        super().__init__()
        self._start, self._limits, self._relays = start, limits, relays
        self._queue: asyncio.Queue[ReplyChunk | EngineError] = asyncio.Queue()
        self._dialect, self._unread = dialect, 0

    def fail(self, error: EngineError) -> None:
        self._queue.put_nowait(error)

    async def respond(self, scope: Scope, receive: Receive, send: Send) -> None:
        reading = asyncio.create_task(self._read())
        self._relays.add(self)
        try:
            await self._pass_on(send)
        finally:
            self._relays.discard(self)
            reading.cancel()

    async def _pass_on(self, send: Send) -> None:
        started = is_last = False
        while not is_last:
            chunk = await self._queue.get()
            if isinstance(chunk, EngineError):
                if not started:  # Only a stream comes in several chunks.
                    raise chunk
                last = error_frame(self._dialect, chunk) + self._dialect.stream_end
                chunk = ReplyChunk(body=last, is_last=True)
            if not started:
                head = {"status": chunk.status, "headers": chunk.headers}
                await send({"type": "http.response.start", **head})
            logs.note(**chunk.log_fields)
            started, is_last = True, chunk.is_last
            await send({"type": "http.response.body", "body": chunk.body, "more_body": not is_last})
            self._unread -= chunk.body.count(self._dialect.frame_end)

    async def _read(self) -> None:
        chunks: DeploymentResponseGenerator[ReplyChunk] = self._start()
        limits, ended = self._limits, False
        try:
            async with asyncio.timeout(limits.request_timeout + _GRACE_SECONDS):
                async for chunk in chunks:
                    self._queue.put_nowait(chunk)
                    if ended := chunk.is_last:
                        return None
                    if self._unread > limits.max_unread_tokens:
                        return self.fail(SlowReaderError(limits.max_unread_tokens))
                    self._unread += chunk.body.count(self._dialect.frame_end)
        except REPLICA_FAULTS:
            pass
        except TimeoutError:
            self.fail(DeadlineError(limits.request_timeout))
        finally:
            if not ended:
                chunks.cancel()
                self.fail(replica_lost())  # Of several errors, the first is sent.
