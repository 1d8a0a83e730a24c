"""Gives each request or WebSocket an id, one line in the log, and one count."""

import asyncio
import logging
import re
import time
import uuid

from prometheus_client import Counter
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from npu_engine import EngineStoppedError
from npu_server.http import logs
from npu_server.http.errors import error_response

logger = logging.getLogger("npu_server.access")

_SAFE_ID = re.compile(r"[\w.:-]{1,128}", re.ASCII)
_POLLED = ("/health", "/metrics", "/stats")
_SWITCHED = 101
_CLIENT_LEFT = 499  # As nginx logs it.


class AccessLog:
    def __init__(self, app: ASGIApp, counter: Counter) -> None:
        self._app, self._counter = app, counter

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        given = Headers(scope=scope).get("x-request-id", "")
        request_id = given if _SAFE_ID.fullmatch(given) else f"req_{uuid.uuid4().hex}"
        token = logs.request_fields.set({"request_id": request_id})
        start, exchange = time.monotonic(), _Exchange(receive, send, request_id)
        try:
            return await self._app(scope, exchange.receive, exchange.send)
        # Starlette would answer outside this, with no id and no JSON.
        except (Exception, asyncio.CancelledError) as error:
            if exchange.status == _CLIENT_LEFT:
                return None
            if exchange.status:
                raise
            cause = (
                error
                if isinstance(error, Exception)
                else EngineStoppedError("The server is stopping.")
            )
            return await error_response(cause, scope["path"])(scope, receive, exchange.send)
        finally:
            self._record(scope, exchange.status or _CLIENT_LEFT, time.monotonic() - start)
            logs.request_fields.reset(token)

    def _record(self, scope: Scope, status: int, seconds: float) -> None:
        # The route's template, since a path or a query could hold anything.
        route = getattr(scope.get("route"), "path", "other")
        self._counter.labels(route, status).inc()
        if status != 200 or route not in _POLLED:
            fields = {
                "method": scope.get("method", "GET"),
                "route": route,
                "status": status,
                "seconds": round(seconds, 4),
                "client": (scope.get("client") or [None])[0],
            }
            logger.info("request", extra={"fields": fields})


class _Exchange:
    """Marks the reply with the id, and sees how it goes."""

    def __init__(self, receive: Receive, send: Send, request_id: str) -> None:
        self.status = 0
        self._receive, self._send, self._request_id = receive, send, request_id
        self._finished = False

    async def receive(self) -> Message:
        message = await self._receive()
        if message["type"] == "http.disconnect" and not self._finished:
            self.status = _CLIENT_LEFT
        return message

    async def send(self, message: Message) -> None:
        if message["type"].endswith(("http.response.start", "websocket.accept")):
            self.status = self.status or message.get("status", _SWITCHED)
            for name in ("x-request-id", "request-id"):  # OpenAI's name, and Anthropic's.
                MutableHeaders(scope=message)[name] = self._request_id
        else:
            self._finished = not message.get("more_body")
        await self._send(message)
