"""Answers on the port while the models load. It imports neither the engine nor FastAPI."""

import asyncio
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import TYPE_CHECKING

import uvicorn
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from npu_server.http.connections import uvicorn_config
from npu_server.http.dialects import ErrorDetail, dialect_of
from npu_server.settings import Limits

if TYPE_CHECKING:
    from npu_engine import Progress

_HEADERS = {"retry-after": "2", "connection": "close"}  # The next request may find it ready.
_LINGER_SECONDS = 1


class StartingApp:
    """Every request gets a 503, and that of /health holds each model's progress."""

    def __init__(self) -> None:
        self._progress: dict[str, Progress] = {}

    def record(self, progress: "Progress") -> None:
        self._progress[progress.model] = progress

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        while (await receive()).get("more_body"):  # Or closing would reset the connection.
            pass
        message = "The server is loading its models; try again soon."
        error: ErrorDetail = {
            "message": message,
            "type": "server_error",
            "param": None,
            "code": "starting",
        }
        body = dict(dialect_of(scope["path"]).error_body(503, error))
        if scope["path"] == "/health":
            body |= {"status": "starting", "models": [*map(asdict, [*self._progress.values()])]}
        await JSONResponse(body, 503, _HEADERS)(scope, receive, send)


class _StartingServer(uvicorn.Server):
    def __init__(self, app: StartingApp, limits: Limits) -> None:
        super().__init__(
            uvicorn_config(app, limits, lifespan="off", timeout_graceful_shutdown=_LINGER_SECONDS)
        )
        self.has_let_go = threading.Event()

    def run(self, sockets: list[socket.socket] | None = None) -> None:
        try:
            super().run(sockets)
        finally:
            self.has_let_go.set()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for server in self.servers:
            server.close()
        self.has_let_go.set()
        await asyncio.sleep(_LINGER_SECONDS)  # For those who have connected, and not yet asked.
        await super().shutdown(sockets)


@contextmanager
def answering(listener: socket.socket, limits: Limits) -> Iterator[StartingApp]:
    """From a thread. The port stays open after it, so connections wait for the real server."""
    app = StartingApp()
    server = _StartingServer(app, limits)
    threading.Thread(
        target=server.run, args=([listener.dup()],), name="npuserve-starting", daemon=True
    ).start()
    while not (server.started or server.has_let_go.wait(0.005)):  # Imports would hold it up.
        pass
    try:
        yield app
    finally:
        server.should_exit = True
        server.has_let_go.wait()
