"""Gives each request an id, one line in the log, and one count."""

import logging
import re
import time
import uuid

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from npu_server import logs
from npu_server.errors import error_response
from npu_server.metrics import Metrics

logger = logging.getLogger("npu_server.access")

_SAFE_ID = re.compile(r"[\w.:-]{1,128}", re.ASCII)
_POLLED = ("/health", "/metrics", "/stats")
_CLIENT_LEFT = 499  # As nginx logs it.


class Record:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        given = Headers(scope=scope).get("x-request-id", "")
        request_id = given if _SAFE_ID.fullmatch(given) else f"req_{uuid.uuid4().hex}"
        token = logs.request_fields.set({"request_id": request_id})
        start, status = time.monotonic(), _CLIENT_LEFT

        async def send_marked(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                MutableHeaders(scope=message)["x-request-id"] = request_id
            await send(message)

        try:
            return await self._app(scope, receive, send_marked)
        except Exception as error:  # Starlette would answer outside this, with no id and no JSON.
            if status != _CLIENT_LEFT:
                raise
            return await error_response(error)(scope, receive, send_marked)
        finally:
            self._record(scope, status, time.monotonic() - start)
            logs.request_fields.reset(token)

    def _record(self, scope: Scope, status: int, seconds: float) -> None:
        # The route's template, since a path or a query could hold anything.
        route = getattr(scope.get("route"), "path", "other")
        self._metrics.http_requests.labels(route, status).inc()
        if status != 200 or route not in _POLLED:
            fields = {
                "method": scope["method"],
                "route": route,
                "status": status,
                "seconds": round(seconds, 4),
                "client": (scope.get("client") or [None])[0],
            }
            logger.info("request", extra={"fields": fields})
