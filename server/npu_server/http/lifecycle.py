"""How the server ends: by draining on a signal, or soon after its engine has failed."""

import asyncio
import math
import socket
import time
from typing import Protocol

import uvicorn
from starlette.types import ASGIApp

from npu_server.http.connections import uvicorn_config
from npu_server.settings import Limits

_UNHEALTHY_SECONDS = 3  # For which /health says 503 before the exit, so that a balancer sees it.
_LAST_WORDS_SECONDS = 5  # For the errors to reach their clients.


class Backend(Protocol):
    """An engine, or the ingress of several."""

    @property
    def healthy(self) -> bool: ...

    def close(self) -> None:
        """End what is unfinished, with an error."""


class DrainingServer(uvicorn.Server):
    def __init__(
        self, app: ASGIApp, backend: Backend, drain_seconds: float, limits: Limits | None = None
    ) -> None:
        super().__init__(uvicorn_config(app, limits or Limits()))
        self.failed = False
        self._backend, self._drain_seconds = backend, drain_seconds
        self._last_healthy = time.monotonic()

    async def on_tick(self, counter: int) -> bool:
        if self._backend.healthy:
            self._last_healthy = time.monotonic()
        self.failed = time.monotonic() - self._last_healthy > _UNHEALTHY_SECONDS
        return await super().on_tick(counter) or self.failed

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        seconds = 0 if self.failed else self._drain_seconds
        self.config.timeout_graceful_shutdown = math.ceil(seconds) + _LAST_WORDS_SECONDS
        asyncio.get_running_loop().call_later(seconds, self._backend.close)
        await super().shutdown(sockets)
