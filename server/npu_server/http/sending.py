"""Replies that stop their work when the client leaves."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any

from pydantic_core import to_json
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from npu_server.http.admission import current_claim
from npu_server.http.errors import describe
from npu_server.http.json_replies import render_json

_EVENT_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),  # Or nginx holds events back.
]


class CancellableResponse(Response, ABC):
    @abstractmethod
    async def respond(self, scope: Scope, receive: Receive, send: Send) -> None:
        """It is cancelled if the client disconnects."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        responding = asyncio.create_task(self.respond(scope, receive, send))
        leaving = asyncio.create_task(_until_disconnect(receive))
        try:
            await asyncio.wait([responding, leaving], return_when=asyncio.FIRST_COMPLETED)
        finally:
            leaving.cancel()
            responding.cancel()
        await asyncio.wait([responding])  # Its files stay open until it has let go of them.
        if not responding.cancelled():
            responding.result()


async def json_response(content: Callable[[], Any]) -> Response:
    """Rendered off the event loop, since vectors and logprobs can make it megabytes."""
    body = await current_claim.get().run(lambda: render_json(content()))
    return Response(body, media_type="application/json")


def event(data: bytes) -> bytes:
    return b"data: " + data + b"\n\n"


DONE = event(b"[DONE]")


def error_event(error: Exception) -> bytes:
    return event(to_json(describe(error)[1]))


async def send_events(
    events: AsyncGenerator[bytes, None],
    send: Send,
    *,
    last: bytes = DONE,
    on_error: Callable[[Exception], bytes] = error_event,
) -> None:
    await send({"type": "http.response.start", "status": 200, "headers": [*_EVENT_HEADERS]})
    try:
        async with aclosing(events):
            async for body in events:
                await send({"type": "http.response.body", "body": body, "more_body": True})
    except Exception as error:  # A stream that just stops raises nothing in the SDK.
        last = on_error(error) + last
    await send({"type": "http.response.body", "body": last})


async def _until_disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
