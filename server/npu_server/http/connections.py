"""Holds a connection to limits before it has a request. It imports neither engine nor FastAPI."""

import asyncio
import json
import logging
import resource
import time
from contextlib import suppress
from functools import partial
from typing import Any, cast

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from npu_server.http.websockets import WEBSOCKET_PATH, WebSocketConnection, websocket_options
from npu_server.settings import Limits

logger = logging.getLogger(__name__)

MAX_HEAD_BYTES = 64 << 10
ARRIVAL = "npuserve.arrival"  # In a request's scope: the `time.monotonic` of its first byte.

_SOCKET_SHARE = 0.75  # Of the descriptors. The rest are for uploads, weights and pipes.
_MOST_TURNED_AWAY = 64
_SECONDS_BETWEEN_WARNINGS = 10


def uvicorn_config(app: ASGIApp, limits: Limits, **options: Any) -> uvicorn.Config:
    protocol: Any = partial(_Connection, _Connections(limits))
    return uvicorn.Config(
        app,
        http=protocol,
        log_config=None,
        access_log=False,
        **websocket_options(limits),
        **options,
    )


def raise_descriptor_limit(limits: Limits) -> None:
    """As far as the connections need. The usual soft limit is only 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 2 * limits.max_connections
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):  # macOS has a lower limit than the one that it states.
            allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
            resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
    if (most := _most_connections(limits)) < limits.max_connections:
        logger.warning("The limit on open files allows only %d connections; see `ulimit -n`.", most)


def _most_connections(limits: Limits) -> int:
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    is_unlimited = soft == resource.RLIM_INFINITY
    return int(min(limits.max_connections, float("inf") if is_unlimited else soft * _SOCKET_SHARE))


class _Connections:
    """Those of one server."""

    def __init__(self, limits: Limits) -> None:
        self.most, self.header_timeout = _most_connections(limits), limits.header_timeout
        self.open: set[_Connection] = set()
        # Those that owe a request's head, oldest first, each with the timer that will close it.
        self.idle: dict[_Connection, asyncio.TimerHandle] = {}
        # Those that were over the limit, and stay until they have had time to read that.
        self.turned_away: dict[_Connection, asyncio.TimerHandle] = {}
        self._next_warning: dict[str, float] = {}

    def warn(self, message: str) -> None:
        """Not each time, or a flood of connections would also fill the log."""
        if (now := time.monotonic()) >= self._next_warning.get(message, 0):
            self._next_warning[message] = now + _SECONDS_BETWEEN_WARNINGS
            logger.warning(message)


class _Connection(HttpToolsProtocol):
    def __init__(self, others: _Connections, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._all = others
        self._head_bytes = 0  # Since the last head or piece of a body, so trailers count too.
        self._is_refused = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        if len(self._all.open) >= self._all.most:
            self._all.warn(f"{self._all.most} connections are open, which is the limit.")
            if not self._all.idle:
                return self._turn_away()
            next(iter(self._all.idle))._drop()
        self._all.open.add(self)
        return self._await_head()

    def connection_lost(self, exc: Exception | None) -> None:
        self._all.open.discard(self)
        self._stop_awaiting()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        while data and not (self._is_refused or self.transport.is_closing()):
            if not (room := MAX_HEAD_BYTES - self._head_bytes):
                message = f"A request's line and headers are over {MAX_HEAD_BYTES >> 10} KiB."
                self._all.warn(message)
                return self._refuse(431, message, "invalid_request_error")
            piece, data = data[:room], data[room:]
            self._head_bytes += len(piece)
            super().data_received(piece)
        return None

    def on_message_begin(self) -> None:
        super().on_message_begin()
        cast(dict[str, Any], self.scope)[ARRIVAL] = time.monotonic()

    def on_headers_complete(self) -> None:
        self._head_bytes = 0
        self._stop_awaiting()
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        if self.cycle.response_complete:  # Many clients read a refusal only after sending all.
            self._await_head()
        super().on_body(body)

    def on_response_complete(self) -> None:
        if not (self.pipeline or self.transport.is_closing()):
            self._await_head()
        super().on_response_complete()

    def handle_websocket_upgrade(self) -> None:
        """It keeps its place among the open connections."""
        super().handle_websocket_upgrade()
        self._is_refused = True  # Nothing more is read as HTTP.
        websocket = cast(WebSocketConnection, self.transport.get_protocol())
        websocket.on_lost = partial(self._all.open.discard, self)

    def _should_upgrade(self) -> bool:
        return self.url.partition(b"?")[0] == WEBSOCKET_PATH.encode() and super()._should_upgrade()

    def _await_head(self) -> None:
        self._stop_awaiting()
        self._all.idle[self] = self.loop.call_later(self._all.header_timeout, self._time_out)

    def _stop_awaiting(self) -> None:
        if timer := self._all.idle.pop(self, None) or self._all.turned_away.pop(self, None):
            timer.cancel()

    def _turn_away(self) -> None:
        if len(others := self._all.turned_away) == _MOST_TURNED_AWAY:
            next(iter(others))._drop()
        others[self] = self.loop.call_later(self._all.header_timeout, self._drop)
        self._refuse(429, "Too many connections are open.", "rate_limit_error")

    def _time_out(self) -> None:
        if not (self.cycle or self._is_refused):
            self._all.warn("A connection sent no request within --header-timeout.")
        self._drop()

    def _drop(self) -> None:
        """What is left of its last reply is still sent."""
        self._all.open.discard(self)
        self._stop_awaiting()
        self.transport.close()

    def _refuse(self, status: int, message: str, kind: str) -> None:
        """It goes on reading, since a close with unread data could make the client lose this."""
        self._is_refused = True
        if self.cycle and not self.cycle.response_complete:
            return self._drop()
        error = {"message": message, "type": kind, "param": None, "code": None}
        body = json.dumps({"error": error}).encode()
        head = b"content-type: application/json\r\nconnection: close\r\ncontent-length: %d\r\n\r\n"
        self.transport.write(STATUS_LINE[status] + head % len(body) + body)
        return self.transport.write_eof()
