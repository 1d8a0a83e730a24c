"""Plain ASGI middleware. Starlette's BaseHTTPMiddleware would hide disconnects from the routes."""

import re
import uuid

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from npu_server.errors import error_response
from npu_server.settings import Limits

MAX_BODY_BYTES = 16 << 20
_FORM_ALLOWANCE = 4096  # For the fields around a file that is just within its limit.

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
    """Refuses a body as soon as it is known to pass the limit."""

    def __init__(self, app: ASGIApp, limits: Limits) -> None:
        self._app = app
        self._megabytes = limits.max_audio_megabytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers = Headers(scope=scope)
        limit, refusal = MAX_BODY_BYTES, f"The body is larger than {MAX_BODY_BYTES >> 20} MiB."
        is_form = headers.get("content-type", "").lower().startswith("multipart/form-data")
        if is_form and scope["path"].startswith("/v1/audio/"):  # A form's file is kept on disk.
            limit = int(self._megabytes * 1e6) + _FORM_ALLOWANCE
            refusal = f"The upload is larger than the limit of {self._megabytes:g} MB."
        stated, received = int(headers.get("content-length", 0)), 0

        async def receive_counted() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if max(stated, received) > limit:
                raise HTTPException(413, refusal)
            return message

        return await self._app(scope, receive_counted, send)
