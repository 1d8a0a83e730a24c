"""Replies that stop their work when the client leaves."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from typing import Any

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from npu_server.http.admission import current_claim
from npu_server.http.dialects import OPENAI, Dialect
from npu_server.http.errors import describe
from npu_server.http.json_replies import render_json

_STREAM_HEADERS = {
    "cache-control": "no-cache",
    "x-accel-buffering": "no",
}  # Or nginx holds it back.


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


async def json_response(
    content: Callable[[], Any], headers: Mapping[str, str] | None = None
) -> Response:
    """Rendered off the event loop, since vectors and logprobs can make it megabytes."""
    body = await current_claim.get().run(lambda: render_json(content()))
    return Response(body, headers=headers, media_type="application/json")


def error_frame(dialect: Dialect, error: Exception) -> bytes:
    return dialect.frame(dialect.error_body(*describe(error)))


async def send_events(
    events: AsyncGenerator[bytes, None],
    send: Send,
    dialect: Dialect = OPENAI,
    *,
    headers: Mapping[str, str] | None = None,
    on_error: Callable[[Exception], bytes] | None = None,
) -> None:
    fields = Headers({"content-type": dialect.stream_type, **_STREAM_HEADERS, **(headers or {})})
    await send({"type": "http.response.start", "status": 200, "headers": fields.raw})
    last = dialect.stream_end
    try:
        async with aclosing(events):
            async for body in events:
                await send({"type": "http.response.body", "body": body, "more_body": True})
    except Exception as error:  # A stream that just stops raises nothing in the SDK.
        last = (on_error(error) if on_error else error_frame(dialect, error)) + last
    await send({"type": "http.response.body", "body": last})


async def _until_disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
