"""A connection once it is a WebSocket: what it may make the server hold, and how it is drained."""

import asyncio
import logging
from collections.abc import Callable
from typing import Any, cast

from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import CloseCode

from npu_server.settings import Limits

WEBSOCKET_PATH = "/v1/realtime"  # Other paths answer as if no upgrade had been asked for.
# In a scope, if the app sets it: takes the bytes of an unfinished message, and says if they fit.
MAY_BUFFER = "npuserve.may_buffer"
DRAINING = "npuserve.draining"  # In a message with no data: the server is stopping.

_MOST_FRAGMENTS = 1 << 16  # Of one message. Empty ones would pass its limit on size.
_MOST_UNSENT = 1 << 20  # The app waits long before this, but answers to pings do not.
_PING_SECONDS = 20


def websocket_options(limits: Limits) -> dict[str, Any]:
    """A session may be silent, so it is a ping that tells whether its client has stalled."""
    logging.getLogger("uvicorn.error").addFilter(_is_the_servers_fault)
    return {
        "ws": WebSocketConnection,
        "ws_max_size": int(limits.max_body_mib * 2**20),
        "ws_ping_interval": min(_PING_SECONDS, limits.stall_timeout),
        "ws_ping_timeout": limits.stall_timeout,
        "ws_per_message_deflate": False,  # Sound hardly shrinks, and a small frame could be huge.
    }


def _is_the_servers_fault(record: logging.LogRecord) -> bool:
    """uvicorn logs a traceback when a client's text is not UTF-8."""
    return not str(record.msg).startswith("Invalid UTF-8 sequence")


class WebSocketConnection(WebSocketsSansIOProtocol):
    on_lost: Callable[[], None]
    _last_heard = 0.0

    def connection_lost(self, exc: Exception | None) -> None:
        self.on_lost()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._last_heard = self.loop.time()
        super().data_received(data)
        if self.close_sent or not self.handshake_initiated:
            return
        may_buffer = cast(dict[str, Any], self.scope).get(MAY_BUFFER, lambda _: True)
        if self.transport.get_write_buffer_size() > _MOST_UNSENT:
            self.transport.abort()
        elif len(self.frames) > _MOST_FRAGMENTS:
            self._fail(CloseCode.MESSAGE_TOO_BIG, "The message has too many fragments.")
        elif not may_buffer(len(self.conn.reader.buffer) + (self.conn.current_size or 0)):
            self._fail(CloseCode.TRY_AGAIN_LATER, "Others hold the memory for requests.")

    def keepalive_timeout(self) -> None:
        """A client that is sending, or is being held back, is there, even if its pong is late."""
        if self.read_paused or self._last_heard > self.ping_sent_at:
            self.pong_timer = None
            return self.schedule_ping()
        return super().keepalive_timeout()

    def shutdown(self) -> None:
        """uvicorn would close it at once, and what has been said would be lost."""
        if self.close_sent:
            return super().shutdown()
        queue = cast(asyncio.Queue[dict[str, Any]], self.queue)
        return queue.put_nowait({"type": "websocket.receive", DRAINING: True})

    def _fail(self, code: int, reason: str) -> None:
        self.conn.fail(code, reason)
        self.handle_parser_exception()
