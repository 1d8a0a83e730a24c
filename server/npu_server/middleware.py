"""Plain ASGI middleware. Starlette's BaseHTTPMiddleware would hide disconnects from the routes."""

import re
import uuid

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from npu_server.errors import error_response

MAX_BODY_BYTES = 16 << 20

_SAFE_ID = re.compile(r"[\w.:-]{1,128}", re.ASCII)


class RequestId:
    """Marks every reply with `x-request-id`, the client's if it sent a plain one."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        given = Headers(scope=scope).get("x-request-id", "")
        request_id = given if _SAFE_ID.fullmatch(given) else f"req_{uuid.uuid4().hex}"
        started = False

        async def send_marked(message: Message) -> None:
            nonlocal started
            if message["type"] == "http.response.start":
                started = True
                MutableHeaders(scope=message)["x-request-id"] = request_id
            await send(message)

        try:
            return await self._app(scope, receive, send_marked)
        except Exception as error:  # Starlette would answer outside this, with no id and no JSON.
            if started:
                raise
            return await error_response(error)(scope, receive, send_marked)


class BodyLimit:
    """Refuses a body as soon as it passes the limit."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        received = 0

        async def receive_counted() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > MAX_BODY_BYTES:
                raise HTTPException(413, f"The body is larger than {MAX_BODY_BYTES >> 20} MiB.")
            return message

        await self._app(scope, receive_counted, send)
